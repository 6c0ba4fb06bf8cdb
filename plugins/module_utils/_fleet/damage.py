"""Whether a host's devices can be trusted with workloads."""

from __future__ import annotations

from .._host.facts import Facts
from .._versions import REMOTE
from .ledger import Slot
from .vocabulary import listing


def doubt(facts: Facts, slot: Slot) -> str:
    """Why the host's devices cannot be trusted with workloads; empty if they can."""
    if facts.busy:
        return "a flash or a driver swap is still running"
    if trouble := damage(facts):
        return trouble
    if lost := sorted(set(slot.bound) - facts.bound):
        return f"{listing(lost)} did not come back"
    if mute := sorted(address for address in slot.readable if not facts.firmware.get(address)):
        return f"the firmware of {listing(mute)} cannot be read"
    if stalled := sorted(set(facts.stalled) - set(slot.stalled)):
        return f"the heartbeat of {listing(stalled)} stands still"
    return ""


def damage(facts: Facts) -> str:
    """What the host's own records say that unfinished work has left wrong; empty if nothing."""
    flash = facts.flash
    if flash and flash.needs_rewrite:
        return "its last flash did not end well and must be written again"
    if flash and flash.hung and flash.boot_id == facts.boot_id:
        return "a reset of its chips never returned"
    owed = [address for address in (flash.owed_chips if flash else ()) if not address.endswith(REMOTE)]
    lost = sorted({*owed, *facts.driver.unbound} - facts.bound)
    return f"{listing(lost)} did not come back" if lost else ""
