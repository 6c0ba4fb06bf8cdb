"""The marks that a node must carry whatever its next step is. They go with every status that is published.

So a cordon that another tool lifts is put back, and a Node that registers anew gets its marks again.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ..components.registry import kind_named
from ..decision import Decision, Step
from ..drain import drain_steps
from ..groups import link_check
from ..ledger.model import Slot
from ..marks import cordon, ledger_copy, node_status, protection, turn_history
from ..objects.node import Node, Patch
from ..snapshot import Snapshot
from ..states import Reason
from ..work.triage import triage
from . import lifecycle, startup_taint, turn_record

_RETURNING = (Step.UNCORDON, Step.FREE_SLOT)


@dataclass(frozen=True)
class Upkeep:
    """Marks to write. `due` is worth a write, and includes the step's own patch; `along` only goes with one."""

    due: Patch = field(default_factory=Patch)
    along: Patch = field(default_factory=Patch)


def of(snapshot: Snapshot, decision: Decision) -> Upkeep:
    """The marks to write along with this decision."""
    node, ledger, own = snapshot.node, snapshot.ledger, decision.patch or Patch()
    if decision.step in _RETURNING and (own or decision.ledger is not None):
        ledger = ledger.without_slot(node.name)
    elif not snapshot.slot and cordon.RECEIPT in node.annotations and node.name not in ledger.released:
        return Upkeep(own)  # a cordon may be newer than the ledger as it was read
    slot, facts = ledger.slots.get(node.name), snapshot.progress.facts
    is_half_written = (
        bool(facts.flash and facts.flash.needs_rewrite) if facts else node_status.DO_NOT_REBOOT in node.labels
    )
    is_out = slot is not None and (
        slot.touched or slot.sick or bool(own.unschedulable) or cordon.RECEIPT in node.annotations
    )
    due = Patch()
    if is_out:
        due |= protection.impose(node)
    elif not is_half_written:
        due |= protection.lift(node)
    # The status that follows FREE_SLOT takes them along, unless a task's cordon stays.
    if decision.step is not Step.FREE_SLOT or cordon.RECEIPT in node.annotations:
        due |= lifecycle.patch(snapshot, decision, slot if is_out else None)
    if slot:
        due |= lost_cordon(node, slot, snapshot.run.deploy_gates, snapshot.now)
        due |= node_status.orphaned(node, snapshot.claims.keys, slot.parked, snapshot.now)
    elif not (snapshot.slot or snapshot.run.maintenance):
        due |= node_status.disown(node, snapshot.policies, snapshot.claims.keys, is_half_written=is_half_written)
        if not snapshot.run.winding_down:
            due |= startup_taint.lift(snapshot)
        if not link_check.is_requested_again(snapshot):
            due |= link_check.withdrawal(node)
    if turn := turn_record.ended(snapshot, decision):
        due |= turn_history.with_turn(node, turn)
    # A maintenance run leaves no status, so only its copy tells a node that it has returned from one that is new.
    part = ledger_copy.part_of(snapshot.ledger if snapshot.run.maintenance else ledger, node.name)
    if part.pauses and not _carries_pause(snapshot):
        part = replace(part, pauses={})
    copy = ledger_copy.patch(node, part)
    return Upkeep(due | own | (copy if copy and ledger_copy.is_outdated(node, part) else Patch()), copy)


def _carries_pause(snapshot: Snapshot) -> bool:
    """Whether the node's copy has the pauses. Only some do, so that a pause costs no write to every node."""
    copy = ledger_copy.read(snapshot.node)
    return bool(copy and copy.pauses) or any(status.reason == Reason.PAUSED for _, status in triage(snapshot).settled)


def lost_cordon(node: Node, slot: Slot, gates: tuple[str, ...], now: float) -> Patch:
    """The cordon that a node with this slot should have, and has not. Empty for one that we have just returned."""
    if node.unschedulable or cordon.why_unreadable(node):
        return Patch()
    receipt = cordon.receipt(node)
    if receipt:
        names = {} if receipt.by_task else receipt.owners
    else:
        is_new = not (ledger_copy.ANNOTATION in node.annotations or node_status.read_all(node))
        keys = (slot.serves or slot.counts_for) if slot.drained and (slot.parked or is_new) else ()
        names = dict(key.split("/", 1) for key in keys)
    owners = [(kind_named(kind), name) for kind, name in names.items()]
    return cordon.impose(node, owners, gates, drain_steps.cordon_time(node, slot, now)) if owners else Patch()
