"""A sick node that gets no attempt now, or ever, is cordoned and left alone. That needs no slot, and evicts nothing."""

from __future__ import annotations

from dataclasses import replace

from ....module_utils._host.slurm_drain import QUARANTINE
from ..decision import Decision, Step
from ..drain import host_jobs
from ..ledger.model import Failure, Slot
from ..objects.health import describe
from ..scheduling import budget
from ..snapshot import Snapshot
from ..states import Reason, State
from ..work import repair_attempts, repair_holds
from ..work.failures import is_retried, own_failure

_BLOCKED = (
    *(Reason.GROUP_MEMBER_FAILED, Reason.GROUP_BLOCKED, Reason.GROUP_TOO_LARGE, Reason.CABLED_TO_OTHERS),
    *(Reason.SLOTS_STUCK, Reason.POD_NOT_EVICTABLE),
)
"""What keeps a repair that is due from beginning, until a person acts."""


def next_step(snapshot: Snapshot, otherwise: Decision) -> Decision | None:
    """The step toward quarantine that a node in service takes in place of `otherwise`, if any."""
    policy, facts, node = snapshot.repair_policy, snapshot.progress.facts, snapshot.node
    said = next((status for one, status in otherwise.verdicts if one is policy), None)
    if not (policy and facts and facts.symptoms and said) or snapshot.run.winding_down:
        return None
    is_blocked = said.reason in _BLOCKED and otherwise.step is Step.IDLE
    is_between = said.reason in (Reason.WAITING_FOR_REPAIR, Reason.REPAIR_FAILED)
    if not (is_blocked or is_between) or repair_attempts.is_asked(snapshot):
        return None
    failure = own_failure(snapshot, policy)
    is_spent = (failure and not is_retried(snapshot, failure)) or repair_holds.why_quarantined(snapshot, policy, facts)
    if (
        not (is_spent or is_blocked)
        or repair_holds.why_left_in_service(snapshot, policy, facts)
        or not budget.may_be_down(snapshot)
    ):
        return None
    if early := repair_holds.too_early(snapshot, policy, facts):
        return Decision(
            Step.WAIT, tuple((one, early if one is policy else status) for one, status in otherwise.verdicts)
        )
    confirmed_at = repair_holds.sick_since(snapshot) + policy.spec["afterSeconds"]
    if not snapshot.run.has_reports and snapshot.progress.observed_at < confirmed_at:
        return Decision(Step.OBSERVE)
    is_open = facts.slurm is not None and not (facts.slurm.is_closed or facts.slurm.error)
    if is_open and policy.drain and QUARANTINE not in snapshot.progress.slurm_failed:
        return host_jobs.tell_slurm(snapshot, QUARANTINE)

    slot = Slot.ownerless(snapshot.now, (policy.key,), tuple(sorted(snapshot.claims.keys)), in_cluster=node.in_cluster)
    slot = replace(slot, parked=describe(facts), sick=True, drained=node.in_cluster and bool(policy.drain))
    ledger = snapshot.ledger.with_slot(node.name, slot)
    if said.state is State.FAILED and (failure is None or failure.retried):
        subject = node.name, node.in_cluster, policy.failure_key, policy.revision
        cause = repair_holds.why_exhausted(snapshot, policy, facts) or said.message
        ledger = ledger.with_failures([Failure(*subject, snapshot.now, said.reason, cause)])
    return Decision(Step.SAVE, ledger=ledger)
