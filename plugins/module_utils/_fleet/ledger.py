"""The slots and failures that every run shares.

They are one record, changed by compare-and-swap, so no node can take a freed slot without seeing the
failure that freed it.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace

from .._errors import FleetError

FORMAT = 1
HEARTBEAT_SECONDS = 10
SILENCE_SECONDS = 60
_MESSAGES_KEPT = 100  # the record must fit in a ConfigMap even when a whole fleet fails
_MESSAGE_LENGTH = 1500


@dataclass(frozen=True)
class Slot:
    run: str
    process: str
    """Lets a later run on the same machine see at once that this one is dead."""
    heartbeat: float
    since: float
    deadline: float
    """When other nodes stop waiting for it."""
    serves: tuple[str, ...]
    counts_for: tuple[str, ...]
    """Every policy that selected the node: it is out of service for all of them."""
    in_cluster: bool
    maintenance: bool = False
    touched: bool = False
    """Hooks or host work may have begun, so the host must be seen healthy before it returns."""
    drained: bool = False
    """The drain hooks may have run, so the resume hooks must."""
    bound: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    """With `bound`, the chips as they were before the work."""
    parked: str = ""
    """Why the node stays out of service."""


@dataclass(frozen=True)
class Failure:
    node: str
    in_cluster: bool
    policy: str
    revision: str
    at: float
    reason: str
    message: str = ""


@dataclass(frozen=True)
class Ledger:
    slots: Mapping[str, Slot] = field(default_factory=dict)
    failures: tuple[Failure, ...] = ()

    def with_slot(self, node: str, slot: Slot) -> Ledger:
        return replace(self, slots={**self.slots, node: slot})

    def without_slot(self, node: str) -> Ledger:
        return replace(self, slots={name: slot for name, slot in self.slots.items() if name != node})

    def with_failures(self, new: Iterable[Failure]) -> Ledger:
        by_subject = {(failure.node, failure.policy): failure for failure in (*self.failures, *new)}
        return replace(self, failures=tuple(by_subject.values()))

    def without_failures(self, old: Iterable[Failure]) -> Ledger:
        dropped = set(old)
        return replace(self, failures=tuple(failure for failure in self.failures if failure not in dropped))

    def without_deleted(self, nodes: Collection[str]) -> Ledger:
        """Forget cluster nodes that are not among `nodes`: nobody could ever finish them."""
        slots = {name: slot for name, slot in self.slots.items() if name in nodes or not slot.in_cluster}
        return Ledger(slots, tuple(one for one in self.failures if one.node in nodes or not one.in_cluster))

    def with_heartbeat(self, run: str, now: float) -> Ledger:
        beating = {name: slot for name, slot in self.slots.items() if slot.run == run and not slot.parked}
        return replace(self, slots={**self.slots, **{name: replace(s, heartbeat=now) for name, s in beating.items()}})

    def dumps(self) -> str:
        failures = [
            asdict(replace(failure, message=_shorten(failure.message) if index < _MESSAGES_KEPT else ""))
            for index, failure in enumerate(self.failures)
        ]
        slots = {name: asdict(slot) for name, slot in self.slots.items()}
        return json.dumps({"format": FORMAT, "slots": slots, "failures": failures}, separators=(",", ":"))

    @classmethod
    def loads(cls, text: str, where: str) -> Ledger:
        """A record that cannot be read is never treated as empty: that would free every slot."""
        try:
            data = json.loads(text)
            if data["format"] != FORMAT:
                raise FleetError(f"{where} is in format {data['format']}, which needs a newer ttfleet")
            slots = {
                name: Slot(**{key: tuple(item) if isinstance(item, list) else item for key, item in slot.items()})  # type: ignore[arg-type]
                for name, slot in data["slots"].items()
            }
            return cls(slots, tuple(Failure(**failure) for failure in data["failures"]))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise FleetError(f"{where} is damaged ({error}); delete it once no rollout is running") from error


def _shorten(message: str) -> str:
    half = _MESSAGE_LENGTH // 2
    return message if len(message) <= _MESSAGE_LENGTH else f"{message[: half - 3]} ... {message[-half + 2 :]}"
