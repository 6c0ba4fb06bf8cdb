"""What each node runs, with no regard to any policy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ....module_utils._host.facts import Facts
from ..._text import Json
from ..components.registry import DRIVER, FIRMWARE
from ..ledger.model import Slot
from ..objects.health import describe
from ..snapshot import Snapshot
from ..states import PRESENCE_LABEL
from ..work.host_health import why_unhealthy

_UNREPORTED = "no agent reports on it, and it is in no inventory that was read"


@dataclass(frozen=True)
class InventoryEntry:
    """None stands for what is not there, or not known."""

    name: str
    boards: tuple[str, ...] = ()
    """One for each device."""
    driver: str | None = None
    driver_owner: str | None = None
    firmware: str | None = None
    kernel: str | None = None
    healthy: bool | None = None
    problem: str = ""

    def to_dict(self) -> Json:
        return {
            "name": self.name,
            "boards": list(self.boards),
            "driver": self.driver,
            "driverOwner": self.driver_owner,
            "firmware": self.firmware,
            "kernel": self.kernel,
            "healthy": self.healthy,
            "problem": self.problem or None,
        }


def known_facts(snapshot: Snapshot) -> Facts | None:
    """The facts, if they were read from the host. Those that are guessed from labels name no kernel."""
    facts = snapshot.progress.facts
    return facts if facts and facts.kernel else None


def why_unknown(snapshot: Snapshot) -> str:
    obstacle = snapshot.progress.obstacle
    return f"it cannot be read: {obstacle.message}" if obstacle else _UNREPORTED


def has_device(snapshot: Snapshot) -> bool:
    """Whether the node has a card, or is labelled as if it had: that may be one that it has lost."""
    facts = known_facts(snapshot)
    return (
        bool(facts and (facts.known.addresses or facts.devices or facts.other_cards))
        or snapshot.node.labels.get(PRESENCE_LABEL) == "true"
    )


def entry_of(snapshot: Snapshot) -> InventoryEntry:
    name, facts = snapshot.node.name, known_facts(snapshot)
    if facts is None:
        return InventoryEntry(name, problem=why_unknown(snapshot))
    problem = _problem(snapshot, facts)
    is_changing = facts.busy or not snapshot.node.ready  # so its last report may be out of date
    return InventoryEntry(
        name,
        boards=tuple(device.board or device.architecture for device in facts.devices),
        driver=DRIVER.current_version(facts) or None,
        driver_owner=_driver_owner(facts),
        firmware=FIRMWARE.current_version(facts) or None,
        kernel=facts.kernel,
        healthy=None if is_changing else not problem,
        problem=problem,
    )


def folded(entries: Iterable[InventoryEntry]) -> list[tuple[InventoryEntry, list[str]]]:
    """Each distinct entry, less its name, with the nodes that have it. The commonest comes first."""
    names: dict[InventoryEntry, list[str]] = {}
    for entry in entries:
        names.setdefault(replace(entry, name=""), []).append(entry.name)
    return sorted(names.items(), key=lambda pair: (-len(pair[1]), pair[1]))


def _driver_owner(facts: Facts) -> str | None:
    driver = facts.driver
    if driver.dkms:
        return "dkms"
    if driver.own_copy:
        return "ttfleet"
    if driver.is_managed:
        return "tt-operator"
    return "other" if driver.loaded or driver.installed else None


def _problem(snapshot: Snapshot, facts: Facts) -> str:
    if not snapshot.node.ready:
        return "the node is not Ready"
    if facts.symptoms:
        return describe(facts)
    if not facts.devices:
        return "" if facts.other_cards or not has_device(snapshot) else "it has the label of a device, and no device"
    # A slot knows which chips there were, and whether the validation failed.
    slot = snapshot.slot or Slot.ownerless(0, (), (), in_cluster=False)
    if trouble := why_unhealthy(facts, replace(slot, stalled=())):
        return trouble
    if not facts.driver.loaded:
        return "no driver is loaded"
    return facts.hugepages
