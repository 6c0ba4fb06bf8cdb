"""Kubernetes's conditions for a node's maintenance, by which other tools see ours."""

from __future__ import annotations

from ..decision import Decision
from ..ledger.model import Slot
from ..marks import node_status
from ..objects.node import Patch
from ..objects.other_tools import DRAINED, DRAINING, IN_PROGRESS, OUR_REASON, PLANNED
from ..policy.component import Need
from ..snapshot import Snapshot
from ..states import State
from ..work.needs import need_of
from ..work.triage import triage

_MESSAGES = {
    PLANNED: "ttfleet has work to do that takes the node out of service",
    IN_PROGRESS: "ttfleet has taken the node out of service",
    DRAINING: "ttfleet is draining the node",
    DRAINED: "ttfleet has drained the node",
}


def patch(snapshot: Snapshot, decision: Decision, out: Slot | None) -> Patch:
    """The node's conditions as they should be. One that another tool has set stays that tool's.

    `out` is the node's slot, if it is out of service.
    """
    node = snapshot.node
    wanted = {
        IN_PROGRESS: out is not None,
        DRAINING: out is not None and not (out.touched or out.is_in_doubt),
        DRAINED: out is not None and out.touched and out.drained,
    }
    if out:
        wanted[PLANNED] = False
    elif _is_planned(snapshot, decision):
        wanted[PLANNED] = True
    elif PLANNED in node.lifecycle and (decision.verdicts or not snapshot.claims.owners):
        wanted[PLANNED] = _is_pending_elsewhere(snapshot)
    ours = {name: is_true for name, is_true in wanted.items() if node.lifecycle.get(name, OUR_REASON) == OUR_REASON}
    conditions = {name: _MESSAGES[name] if is_true else None for name, is_true in ours.items()}
    return Patch(conditions=conditions).against(node)


def _is_planned(snapshot: Snapshot, decision: Decision) -> bool:
    """Whether the node waits for work that will take it out of service."""
    if not any(status.state is State.PENDING for _, status in decision.verdicts):
        return PLANNED in snapshot.node.lifecycle and bool(decision.policies)  # it is about to leave service
    return any(need_of(snapshot, policy) is Need.DISRUPT for policy in decision.policies or triage(snapshot).due)


def _is_pending_elsewhere(snapshot: Snapshot) -> bool:
    """Whether the node waits under a policy in a file that this run does not have."""
    known = {policy.key for policy in snapshot.policies}
    return any(
        record.from_file and record.state == State.PENDING and f"{kind.name}/{record.policy}" not in known
        for kind, record in node_status.read_all(snapshot.node).items()
    )
