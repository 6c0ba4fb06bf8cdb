"""Kubernetes's conditions for a node's maintenance, by which other tools see ours."""

from __future__ import annotations

from ..decision import Decision
from ..ledger.model import Slot
from ..objects.node import Patch
from ..objects.other_tools import DRAINED, DRAINING, IN_PROGRESS, OUR_REASON, PLANNED
from ..policy.component import Need
from ..snapshot import Snapshot
from ..work.needs import need_of

_MESSAGES = {
    PLANNED: "ttfleet has work to do that takes the node out of service",
    IN_PROGRESS: "ttfleet has taken the node out of service",
    DRAINING: "ttfleet is draining the node",
    DRAINED: "ttfleet has drained the node",
}


def patch(snapshot: Snapshot, decision: Decision, out: Slot | None) -> Patch:
    """`out` is the node's slot, if it is out of service. A condition that another tool has set stays that tool's."""
    node = snapshot.node
    wanted = {
        IN_PROGRESS: out is not None,
        DRAINING: out is not None and not (out.touched or out.is_in_doubt),
        DRAINED: out is not None and out.touched and out.drained,
    }
    if out or not snapshot.claims.owners:
        wanted[PLANNED] = False
    elif decision.verdicts:  # a step that says nothing of the node leaves this as it is
        wanted[PLANNED] = any(need_of(snapshot, policy) is Need.DISRUPT for policy in decision.policies)
    ours = {name: is_true for name, is_true in wanted.items() if node.lifecycle.get(name, OUR_REASON) == OUR_REASON}
    return Patch(conditions={name: _MESSAGES[name] if is_true else None for name, is_true in ours.items()}).against(
        node
    )
