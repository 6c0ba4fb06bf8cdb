"""What a turn that is ending adds to its node's history."""

from __future__ import annotations

from ....module_utils._turns import Software, Turn
from ..components.registry import software_of
from ..decision import Decision, Step
from ..marks import cordon
from ..policy.component import Need
from ..snapshot import Snapshot
from ..states import State
from ..work.needs import need_of

_CALLED_OFF, _UNDER_WAY = "CalledOff", "InProgress"
_LAST_STEPS = (Step.UNCORDON, Step.FREE_SLOT, Step.PARK)


def under_way(snapshot: Snapshot) -> Turn | None:
    """The turn that the node is in, once its work has begun. A parked node's is on record already."""
    slot = snapshot.slot
    if slot is None or slot.start is None or slot.parked:
        return None
    start, by = slot.start, f"run {slot.run}"
    return Turn(
        round(start.at, 1), None, start.software, Software(), _UNDER_WAY, by, "", start.policies, slot.maintenance
    )


def ended(snapshot: Snapshot, decision: Decision) -> Turn | None:
    """The turn that the step ends. None for any other step, and for a turn that disturbed nothing.

    It is stored before the slot is given up, so a run that is killed in between leaves that to the next.
    """
    slot, node, progress = snapshot.slot, snapshot.node, snapshot.progress
    if decision.step not in _LAST_STEPS or slot is None:
        return None
    start, is_drained = slot.start, not slot.touched and cordon.is_set(node, snapshot.cordon_owners)
    if not (start or is_drained):
        return None
    after = software_of(progress.facts) if progress.facts and not progress.obstacle else Software()
    began, before = (start.at, start.software) if start else (cordon.since(node), after)
    keys = start.policies if start else slot.serves
    failures = [one for one in snapshot.ledger.failures_of(node.name) if one.at >= began and not one.retried]
    is_left = any(need_of(snapshot, policy) is Need.DISRUPT for policy in snapshot.claims.owners if policy.key in keys)
    result = State.FAILED if failures or decision.step is Step.PARK else State.DONE
    return Turn(
        round(began, 1),
        round(snapshot.now, 1),
        before,
        after,
        _CALLED_OFF if result is State.DONE and is_left and before == after else result.value,
        snapshot.run.by,
        str(failures[0].reason) if failures else "",
        keys,
        slot.maintenance,
    )
