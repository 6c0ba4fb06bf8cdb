"""The validation of a node whose work has ended, while it is still out of service.

    DUE ── all checks pass ──► the node returns
     └── one fails ── ROLL_BACK ── ROLLED_BACK ── all checks pass ──► the node returns, with its failure on record
              └── nothing can go back ── FAILED ◄── one fails

That state is in the slot, so no run can return the node without it. Which checks have passed is only in a run's
progress: another run begins with the first.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....module_utils._host.facts import Facts
from ..._text import Json, listing, timestamp
from ..components.registry import software_of
from ..decision import Decision, Step, fail, save_slot
from ..drain import drain_steps
from ..drain.plan import Drain
from ..ledger.model import Failure, Phase, Slot, Validation
from ..policy.component import Need
from ..policy.model import Policy
from ..policy.validation_checks import Check
from ..snapshot import Fault, RunningCheck, Snapshot
from ..states import COMPONENT, UP_TO_DATE, Reason, State, Status
from ..work.failures import has_failed, is_retried, own_failure
from ..work.needs import need_of
from ..work.pending_validation import lacking, policies_for
from ..work.triage import Triage

VALIDATION_COMPONENT = "validation"
"""The label `COMPONENT` of a check's Job and pod."""
_MOST_LOSSES = 3


def programs(snapshot: Snapshot) -> list[str]:
    """The programs that the turn's checks need, which the reading of the host before its cordon looks for."""
    slot = snapshot.slot
    if not (slot and snapshot.owns_slot) or slot.touched or snapshot.progress.observed_in == slot.since:
        return []
    policies = (policy for policy in snapshot.claims.owners if policy.key in slot.serves)
    return sorted({check.command[0] for policy in policies for check in policy.checks if check.command})


def running(snapshot: Snapshot, check: Check) -> RunningCheck:
    """The record of the check: the one that there is, or else one that begins now."""
    known, facts = snapshot.progress.check, snapshot.progress.facts
    if known and known.id == check.id:
        return known
    return RunningCheck(check.id, snapshot.now, facts.boot_id if facts else "")


def rollback_step(snapshot: Snapshot, work: Triage, slot: Slot, facts: Facts) -> Decision | None:
    """The next step of a rollback that is due. It goes ahead on a host that seems broken: it may be half done."""
    if slot.validation is not Validation.ROLL_BACK:
        return None
    if snapshot.progress.rolled_back:
        return save_slot(snapshot, replace(slot, validation=Validation.ROLLED_BACK))
    policies = policies_for(snapshot, slot)
    policy, inputs = _way_back(snapshot, slot, policies, facts)
    if policy is None or inputs is None or facts.busy or snapshot.progress.losses >= _MOST_LOSSES:
        return save_slot(snapshot, replace(slot, validation=Validation.FAILED))
    message = f"{slot.failed_check}; going back to {policy.kind.name} {inputs['version']}"
    verdicts = ((policy, replace(policy.component.working, reason=Reason.ROLLING_BACK, message=message)),)
    rolling_back = Decision(Step.ROLL_BACK, verdicts, (policy,), inputs=inputs)
    return _stop_pods(snapshot, work, slot, policies) or _drain_again(snapshot, work, slot, policies) or rolling_back


def next_step(snapshot: Snapshot, work: Triage, slot: Slot) -> Decision | None:
    """The next step of a node that is otherwise fit to return. None once it may."""
    progress, facts, policies = snapshot.progress, snapshot.progress.facts, policies_for(snapshot, slot)
    if not (slot.unvalidated and facts) or _is_unchanged(snapshot, slot, policies, facts):
        return None
    # A policy that is deleted under the run's eyes takes its checks along. Another run may just have other policies.
    if (keys := lacking(snapshot, slot)) and (slot.adopted or not all(one.has_readable_checks for one in policies)):
        why = slot.failed_check or f"a run had no usable policy in place of {listing(keys)}"
        return save_slot(snapshot, replace(slot, validation=Validation.FAILED, failed_check=why))
    check = _pending(snapshot, policies)
    if (check is None or check.command) and (stopping := _stop_pods(snapshot, work, slot, policies)):
        return stopping
    if check is None:
        return _passed(snapshot, slot, policies)
    begun = running(snapshot, check)
    if begun.boot_id != facts.boot_id or progress.losses >= _MOST_LOSSES:
        why = "the host rebooted during it" if begun.boot_id != facts.boot_id else "the host was lost during each try"
        return failed(snapshot, work, slot, Fault(why))
    if progress.check is None and (draining := _drain_again(snapshot, work, slot, policies)):
        return draining
    after = ", after the rollback" if slot.validation is Validation.ROLLED_BACK else ""
    message = f"running validation {check.name}{after}; gives up at {timestamp(begun.began + check.timeout)}"
    status = Status(State.UNCORDONING, Reason.VALIDATING, "; ".join(filter(None, (message, begun.delay))))
    step, owners = Step.VALIDATE if check.command else Step.VALIDATE_IN_POD, _with_check(policies, check)
    return Decision(step, _involved(work, slot, policies).verdicts(status), owners, check=check)


def failed(snapshot: Snapshot, work: Triage, slot: Slot, fault: Fault) -> Decision:
    """Record the failure of the check or the rollback that was under way, along with what follows from it."""
    policies, facts = policies_for(snapshot, slot), snapshot.progress.facts
    begun, checks = snapshot.progress.check, (check for policy in policies for check in policy.checks)
    check = next((one for one in checks if begun and one.id == begun.id), None) or _pending(snapshot, policies)
    blamed, state = _with_check(policies, check) or policies, Validation.FAILED
    message = f"validation {check.name} failed: {fault.message}" if check else f"validation failed: {fault.message}"
    if slot.validation is Validation.ROLL_BACK:
        message = f"{slot.failed_check}; going back failed too: {fault.message}"
    elif slot.validation is Validation.ROLLED_BACK:
        again = "it failed the same way" if message == slot.failed_check else message
        message = f"{slot.failed_check}; {again} after the rollback"
    elif facts and (policy := _way_back(snapshot, slot, blamed, facts)[0]):
        blamed, state = (policy,), Validation.ROLL_BACK  # the others are blamed only if that does not help
    ledger = snapshot.ledger.with_slot(snapshot.node.name, replace(slot, validation=state, failed_check=message[:1000]))
    # One that has been edited since its work did not ask for what failed, and must stay free to mend it.
    blamed = tuple(one for one in blamed if one not in work.due or own_failure(snapshot, one))
    if not blamed:
        return Decision(Step.FAIL, ledger=ledger)
    return fail(replace(snapshot, ledger=ledger), blamed, Fault(message, reason=Reason.VALIDATION_FAILED))


def _pending(snapshot: Snapshot, policies: Sequence[Policy]) -> Check | None:
    """The first check that has yet to pass. A bare host that only goes along with its group runs no pod."""
    checks = (check for policy in policies for check in policy.checks if check.command or snapshot.node.in_cluster)
    return next((check for check in checks if check.id not in snapshot.progress.passed), None)


def _with_check(policies: Sequence[Policy], check: Check | None) -> tuple[Policy, ...]:
    return tuple(policy for policy in policies if check in policy.checks)


def _is_unchanged(snapshot: Snapshot, slot: Slot, policies: Sequence[Policy], facts: Facts) -> bool:
    """Whether the turn ended before its work, and so has nothing to prove."""
    failures = snapshot.ledger.failures_of(snapshot.node.name)
    if slot.attempt or slot.failed_check or any(failure.reason == Reason.VALIDATION_FAILED for failure in failures):
        return False
    if not slot.start or slot.start.software != software_of(facts):
        return False
    is_called_off = bool(slot.group) and slot.phase < Phase.WORKED
    if not is_called_off and any(policy.component.changes_system for policy in policies):
        return False
    return is_called_off or has_failed(snapshot) or any(need_of(snapshot, one) is Need.DISRUPT for one in policies)


def _way_back(
    snapshot: Snapshot, slot: Slot, policies: Sequence[Policy], facts: Facts
) -> tuple[Policy, Json] | tuple[None, None]:
    """The policy whose work can be undone, with the inputs for that. Never while the node's group is in service."""
    group_turn, now = snapshot.group_turn, software_of(facts)
    is_group_out = group_turn is not None and not group_turn.over
    if slot.start is None or ((slot.group or snapshot.group) and not is_group_out):
        return None, None
    for policy in policies:
        before = slot.start.software.of(policy.kind.name)
        has_changed = before != now.of(policy.kind.name) or slot.validation is Validation.ROLL_BACK
        if before[0] and has_changed and (inputs := policy.component.rollback_inputs(facts, before[0])):
            return policy, inputs
    return None, None


def _involved(work: Triage, slot: Slot, policies: Sequence[Policy]) -> Triage:
    """`work` with the turn's policies as due, since none is Done before the node has passed."""
    worked = slot.start.policies if slot.start else ()
    done = [policy for policy, status in work.settled if policy.key in worked and status.state in UP_TO_DATE]
    return work.with_due([*policies, *(policy for policy in done if policy not in policies)])


def _stop_pods(snapshot: Snapshot, work: Triage, slot: Slot, policies: Sequence[Policy]) -> Decision | None:
    """The wait for the pods of checks that nobody follows any more, which a drain spares. None if there are none."""
    own = (pod for pod in snapshot.pods or () if pod.namespace == snapshot.run.namespace and not pod.finished)
    names = [str(pod) for pod in own if pod.labels.get(COMPONENT) == VALIDATION_COMPONENT]
    if not names or snapshot.now > slot.deadline:
        return None
    message = f"waiting for {listing(names)}, of an earlier check, to go; gives up at {timestamp(slot.deadline)}"
    status = Status(State.UNCORDONING, Reason.VALIDATING, message)
    return Decision(Step.VALIDATE_IN_POD, _involved(work, slot, policies).verdicts(status))


def _drain_again(snapshot: Snapshot, work: Triage, slot: Slot, policies: Sequence[Policy]) -> Decision | None:
    """The next step of another drain, since pods may have come after the work. None once the node is empty."""
    drain, since = Drain(tuple(policy for policy in policies if policy.drain)), snapshot.progress.observed_at
    step = drain_steps.next_step(snapshot, _involved(work, slot, policies), policies, drain, since)
    if not (step and step.step is Step.FAIL and step.ledger):
        return step
    ended = replace(slot, validation=Validation.FAILED, failed_check=slot.failed_check or "it could not be drained")
    return replace(step, ledger=step.ledger.with_slot(snapshot.node.name, ended))


def _passed(snapshot: Snapshot, slot: Slot, policies: Sequence[Policy]) -> Decision:
    """End the validation. Its failures end too, except that of a policy whose work was rolled back."""
    ledger = snapshot.ledger
    own = {one.policy: one for one in ledger.failures_of(snapshot.node.name) if one.reason == Reason.VALIDATION_FAILED}
    mended: list[Failure] = []
    for policy in (one for one in policies if one.failure_key in own):
        failure = own[policy.failure_key]
        if need_of(snapshot, policy) is Need.NOTHING and (not failure.repaired or is_retried(snapshot, failure)):
            mended.append(failure)
        elif slot.validation is Validation.ROLLED_BACK and slot.start:
            back = f"{policy.kind.name} {slot.start.software.of(policy.kind.name)[0]} is back, and passes"
            ledger = ledger.with_failures([replace(failure, message=f"{slot.failed_check}; {back}")])
    done = replace(slot, unvalidated=(), validation=Validation.DUE, failed_check="")
    return save_slot(replace(snapshot, ledger=ledger.without_failures(mended)), done)
