"""The Node condition TenstorrentHealthy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from ....module_utils._host.facts import Facts
from ..._text import Json, listing, seconds_of, timestamp
from ..states import Reason

CONDITION = "TenstorrentHealthy"
ACCEPTED = "ttfleet.io/accepted-chips"
"""An admin's annotation: the PCI addresses whose absence or slow link is no fault."""
TRUE, FALSE, UNKNOWN = "True", "False", "Unknown"


@dataclass(frozen=True)
class Health:
    status: str
    reason: str
    message: str
    since: float = field(default=0, compare=False)

    @classmethod
    def from_conditions(cls, conditions: Iterable[Json]) -> Health | None:
        for condition in conditions:
            if condition["type"] == CONDITION:
                since = seconds_of(condition.get("lastTransitionTime"))
                return cls(condition["status"], condition.get("reason", ""), condition.get("message", ""), since)
        return None

    @classmethod
    def of(cls, facts: Facts) -> Health:
        if symptoms := facts.symptoms:
            return cls(FALSE, symptoms[0].sign, describe(facts))
        if facts.lacks_driver:
            addresses = listing([device.address for device in facts.devices])
            return cls(FALSE, Reason.DRIVER_NOT_LOADED, f"no driver is loaded for {addresses}")
        return cls(TRUE, "ChipsHealthy", "; ".join(["no chip shows a fault", *map(str, facts.links[:1])]))

    @classmethod
    def unknown(cls, why: str) -> Health:
        return cls(UNKNOWN, "NoReport", why)

    @property
    def is_sick(self) -> bool:
        """Whether a repair is called for. A node that has yet to get its driver only cannot be used."""
        return self.status == FALSE and self.reason != Reason.DRIVER_NOT_LOADED

    def to_condition(self, before: Health | None, now: float) -> Json:
        """The Node's condition. Its time is that of the first symptom, whatever others have followed."""
        is_same = before is not None and (before.status, before.is_sick) == (self.status, self.is_sick)
        return {
            "type": CONDITION,
            "status": self.status,
            "reason": str(self.reason),
            "message": self.message,
            "lastHeartbeatTime": timestamp(now),
            "lastTransitionTime": timestamp(before.since if before and is_same else now),
        }


def describe(facts: Facts) -> str:
    """Each sick chip with its sign. Empty if there is none."""
    return listing(facts.symptoms)
