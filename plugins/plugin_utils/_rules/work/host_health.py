"""Whether a host's devices can be trusted with workloads."""

from __future__ import annotations

from ....module_utils._host.devices import still_ours, unreadable
from ....module_utils._host.facts import Facts
from ....module_utils._versions import REMOTE
from ..._text import listing
from ..ledger.model import Slot, Validation
from ..objects.health import describe
from ..objects.node import Node

NOT_VALIDATED = "it has not passed its validation"


def why_unhealthy(facts: Facts, slot: Slot) -> str:
    """Why the host's devices cannot be trusted with workloads; empty if they can."""
    if facts.busy:
        return "a flash or a driver swap is still running"
    if trouble := damage(facts):
        return trouble
    if slot.sick and facts.symptoms:
        return describe(facts)
    if slot.sick and facts.lacks_driver:
        return "no driver is loaded"
    if lost := sorted(still_ours(slot.bound, facts.other_cards) - facts.bound):
        return f"{listing(lost)} did not come back"
    was_readable = still_ours(slot.readable, facts.other_cards)
    if mute := sorted(address for address in was_readable if not facts.firmware.get(address)):
        return f"the firmware of {listing(mute)} cannot be read"
    if stalled := sorted(set(facts.stalled) - set(slot.stalled)):
        blank = unreadable(device for device in facts.devices if device.address in stalled)
        return listing(blank) or f"the heartbeat of {listing(stalled)} stands still"
    return NOT_VALIDATED if slot.validation is Validation.FAILED else ""


def damage(facts: Facts) -> str:
    """What the host's own records say that unfinished work has left wrong; empty if nothing."""
    flash = facts.flash
    if flash and flash.needs_rewrite:
        return "its last flash did not end well and must be written again"
    if flash and flash.hung and flash.boot_id == facts.boot_id:
        return "a reset of its chips never returned"
    owed = [address for address in (flash.owed_chips if flash else ()) if not address.endswith(REMOTE)]
    lost = sorted(still_ours([*owed, *facts.driver.unbound], facts.other_cards) - facts.bound)
    return f"{listing(lost)} did not come back" if lost else ""


def is_kubelet_away(node: Node, slot: Slot, facts: Facts) -> bool:
    """Whether the host is back from its reboot, and its node is not. Ready alone may be left over from before."""
    has_rebooted = slot.boot_id not in ("", facts.boot_id)
    return node.in_cluster and has_rebooted and (node.boot_id == slot.boot_id or not node.ready)
