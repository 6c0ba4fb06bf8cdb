"""What the controller puts off, though the planner would take the step now."""

from __future__ import annotations

from ..decision import Decision, Step
from ..policy.model import includes_repair
from ..snapshot import Snapshot
from . import queue_order

OUTAGE_SECONDS = 120
"""How long a node that stops being Ready in mid-turn is waited for, before the planner hears of it."""


def while_crowded(snapshot: Snapshot, decision: Decision) -> Decision:
    """The decision, or a wait if it would begin a turn. A repair, or a member whose group waits, is never held."""
    is_repair = includes_repair(decision.policies)
    if snapshot.slot or snapshot.pending_group_turn or is_repair or not decision.policies:
        return decision
    leads_to_slot = decision.step is Step.DRY_RUN and not queue_order.seems_blocked(snapshot)
    if decision.step is Step.TAKE_SLOT or leads_to_slot:
        return Decision(Step.WAIT, decision.verdicts, decision.policies)
    return decision


def is_down_in_turn(snapshot: Snapshot) -> bool:
    """Whether the node is not Ready, and this run has begun the work on its host."""
    return not snapshot.node.ready and snapshot.owns_slot and bool(snapshot.slot and snapshot.slot.touched)
