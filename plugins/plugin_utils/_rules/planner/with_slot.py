"""The steps for a node whose slot is ours, from the first look at it to its release."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....module_utils._host import slurm_drain
from ....module_utils._host.facts import Facts
from ..components import sequence
from ..components.registry import software_of
from ..decision import Decision, Step, begin, fail
from ..drain import drain_steps, host_jobs
from ..drain.plan import Drain, is_cordoned, stubborn_holders
from ..groups import barrier, link_check
from ..ledger.model import Phase, Slot, TurnStart, Validation
from ..marks import cordon
from ..objects.health import describe
from ..policy.component import Need
from ..policy.model import Policy, includes_repair, validation_seconds
from ..scheduling import budget, canary, start_conditions
from ..snapshot import Fault, Snapshot
from ..states import Reason, State, Status
from ..work import pause, repair_attempts, repair_holds
from ..work.failures import failed_members, has_failed, own_failure, why_deselected
from ..work.host_health import NOT_VALIDATED, is_kubelet_away, why_unhealthy
from ..work.needs import need_of
from ..work.triage import RESUME_FAILED, SLURM_REFUSED, Triage, unprepared
from . import restart, validation

HOLDER_GRACE_SECONDS = 10  # a monitoring probe that has a device open for a moment fails nothing


def next_step(snapshot: Snapshot, work: Triage, slot: Slot) -> Decision:
    """The next step of a node whose slot this run drives."""
    progress, facts = snapshot.progress, snapshot.progress.facts
    if progress.observed_in != slot.since or (not slot.touched and repair_holds.is_news(snapshot)):
        return Decision(Step.OBSERVE)  # it may have waited for hours: look again before anything is disturbed
    if facts is None or progress.obstacle:
        return _leave(snapshot, work, slot, "it cannot be reached")
    overdue = facts.flash is not None and facts.flash.needs_rewrite and has_failed(snapshot)
    if facts.busy and not overdue and snapshot.now <= slot.deadline:
        return Decision(Step.OBSERVE)  # work that outlived its run or its connection, or another run's check
    if step := restart.power_is_back(snapshot, slot, facts):
        return step

    due = [policy for policy in work.due if policy.key in slot.serves and not unprepared(snapshot, [policy])]
    undone = [policy for policy in due if policy.revision in progress.attempted]
    if undone and not restart.waits_for_maintenance(undone, due, facts):
        fault = Fault(undone[0].component.why_not_in_place(facts), undone[0].kind.name)
        return _last_resort(snapshot, work, slot, undone, facts) or fail(snapshot, due, fault)
    due = sequence.possible(facts, [one for one in due if one not in undone])  # this turn may serve only one of them
    turn = barrier.serving(snapshot, slot) if slot.group else due
    drain, untouched = Drain.for_work(snapshot, turn), not slot.touched and not is_cordoned(snapshot)
    is_through = barrier.is_through(snapshot, slot, due) if slot.group else not due
    if snapshot.node.deleted or cordon.why_unreadable(snapshot.node):  # nothing would keep pods off it
        return _leave(snapshot, work, slot, why_unhealthy(facts, slot) or (NOT_VALIDATED if slot.unvalidated else ""))
    is_through = is_through or progress.resumed or _has_fallen_sick(snapshot, work, slot, facts)
    if is_through or _is_called_off(snapshot, slot, turn, drain, untouched=untouched):
        return _finish(snapshot, work, slot, drain, facts)
    if untouched and (in_use := _in_use(snapshot, turn, facts, slot.since)):
        return in_use
    if slot.group and slot.phase < Phase.WORKING:
        return _drain_with_group(snapshot, barrier.with_up_to_date_policies(work, slot), slot, due, facts)
    step = drain_steps.next_step(snapshot, work, due, drain, slot.since) or barrier.resuming(snapshot, work, slot)
    return step or host_jobs.second_look(snapshot) or _activate(snapshot, slot, due, facts)


def _last_resort(snapshot: Snapshot, work: Triage, slot: Slot, undone: list[Policy], facts: Facts) -> Decision | None:
    """A step toward a restart, for work that has ended and is still needed. None if none could help, or may."""
    if not undone[0].component.repairs:
        return restart.to_finish(snapshot, work, slot, undone, facts)
    if not (facts.symptoms or facts.lacks_driver) or (slot.attempt and slot.attempt.by_hand):
        return None
    rebooting = restart.reboot(snapshot, work, slot, undone, facts)
    return rebooting or restart.power_cycle(snapshot, work, slot, undone[0], facts)


def _finish(snapshot: Snapshot, work: Triage, slot: Slot, drain: Drain, facts: Facts) -> Decision:
    """The next step of a turn whose work is done, has failed, or is called off."""
    along = barrier.with_up_to_date_policies(work, slot)
    if not barrier.has_begun(snapshot) and (waiting := drain_steps.giving_way(snapshot, along, drain, slot)):
        return waiting
    if rolling_back := validation.rollback_step(snapshot, work, slot, facts):
        return rolling_back
    if is_kubelet_away(snapshot.node, slot, facts):
        return restart.await_kubelet(snapshot, work, slot) or _leave(snapshot, work, slot, restart.KUBELET_AWAY)
    trouble = why_unhealthy(facts, slot)
    failed = [one for one in snapshot.claims.owners if own_failure(snapshot, one) and not one.component.repairs]
    may_help = slot.touched and trouble not in ("", NOT_VALIDATED)
    rebooting = restart.reboot(snapshot, work, slot, failed, facts) if may_help else None
    return rebooting or _leave(snapshot, work, slot, trouble)


def _has_fallen_sick(snapshot: Snapshot, work: Triage, slot: Slot, facts: Facts) -> bool:
    """Whether an upgrade that has yet to touch the host must give way. It would be blamed for the chip."""
    is_repair = includes_repair(barrier.serving(snapshot, slot))
    if slot.touched or slot.sick or is_repair or barrier.has_begun(snapshot):
        return False
    is_unreadable = any(status.reason == Reason.CHIP_UNREADABLE for _, status in work.settled)
    return is_unreadable or repair_holds.is_coming(snapshot, facts)


def _is_called_off(snapshot: Snapshot, slot: Slot, turn: Sequence[Policy], drain: Drain, *, untouched: bool) -> bool:
    """Whether a turn whose work has not begun must be given up."""
    if barrier.has_begun(snapshot):
        return False
    has_new_group = snapshot.group and not slot.group and any(need_of(snapshot, one) is Need.DISRUPT for one in turn)
    if untouched and (has_new_group or drain.blocker(snapshot)):
        return True
    is_taken = snapshot.progress.gave_way or drain.taken_by_another(snapshot)
    if not slot.touched and (is_taken or budget.would_lose_quorum(snapshot, turn)):
        return True
    asking = [policy for policy in turn if not snapshot.group_turn or policy.key in snapshot.group_turn.serves]
    # The wait for a job can take days, and has disturbed nothing.
    may_stop = untouched or drain_steps.awaiting_completion(snapshot, drain)
    is_let_go = not slot.group and all(why_deselected(snapshot, policy) for policy in turn)
    return bool(may_stop) and (is_let_go or pause.must_give_up_slot(snapshot, asking))


def _in_use(snapshot: Snapshot, turn: Sequence[Policy], facts: Facts, since: float) -> Decision | None:
    """The failure of a node whose devices a process holds, after a short grace. None if none does."""
    if not (holders := stubborn_holders(snapshot, turn, facts)):
        return None
    if snapshot.now < since + HOLDER_GRACE_SECONDS:
        return Decision(Step.OBSERVE)
    return fail(snapshot, turn, Fault(f"the devices are in use by {holders}, which no drain would stop"))


def _drain_with_group(snapshot: Snapshot, work: Triage, slot: Slot, due: list[Policy], facts: Facts) -> Decision:
    """The next step of a member's drain, taken only once the whole group has reached the same phase."""
    turn, works = barrier.serving(snapshot, slot), bool(due)
    drain = Drain.for_work(snapshot, turn)
    step = drain_steps.next_step(snapshot, work, turn, drain, slot.since)
    closes_node = step and (step.step is Step.CORDON or step == host_jobs.closing_step(snapshot, work))
    if closes_node:
        return barrier.when_all_reach(snapshot, work, slot, Phase.READY, step, works=works)
    if step and snapshot.pods is None:
        return step
    if drain_steps.awaiting_completion(snapshot, drain):
        return barrier.when_all_reach(snapshot, work, slot, Phase.CORDONED, step, works=works)
    step = step or _look_at_slurm(snapshot, slot) or _after_eviction(snapshot, work, slot, drain, facts, works=works)
    if step:
        return barrier.when_all_reach(snapshot, work, slot, Phase.SETTLED, step, works=works)
    step = barrier.when_all_reach(snapshot, work, slot, Phase.EMPTY, None, works=works)
    return step if barrier.has_begun(snapshot) else host_jobs.while_group_drains(snapshot, step)


def _look_at_slurm(snapshot: Snapshot, slot: Slot) -> Decision | None:
    """The new reading that a member in Slurm needs after a wait, for its own jobs or the others'. None if none."""
    if snapshot.slurm and not barrier.is_settled(snapshot):
        return Decision(Step.OBSERVE)
    return host_jobs.second_look(snapshot) if slot.phase < Phase.EMPTY else None


def _after_eviction(
    snapshot: Snapshot, work: Triage, slot: Slot, drain: Drain, facts: Facts, *, works: bool
) -> Decision | None:
    """What a member with no workloads still does to count as empty: BEGIN, its hooks, and a look for holders."""
    progress, turn = snapshot.progress, barrier.serving(snapshot, slot)
    owes_hooks = bool(drain) and progress.owes_hooks
    is_touched = works or owes_hooks or any(policy.checks for policy in turn)
    if is_touched and (begun := _begun(snapshot, slot, turn, facts, works=works)) != slot:
        return begin(snapshot, begun, turn)
    if owes_hooks:
        return Decision(Step.RUN_HOOKS, work.verdicts(Status(State.DRAINING, Reason.DRAINING)))
    if progress.hooks_ended and slot.phase < Phase.EMPTY:
        return _in_use(snapshot, turn, facts, progress.hooks_ended)
    return None


def work_seconds(snapshot: Snapshot, policies: Sequence[Policy]) -> float:
    """The longest that a turn may take once its node is empty."""
    own = sum(policy.component.timeout + policy.component.reboot_timeout for policy in policies)
    return own + 2 * validation_seconds(snapshot.claims.owners) + snapshot.run.work_timeout


def _begun(snapshot: Snapshot, slot: Slot, policies: Sequence[Policy], facts: Facts, *, works: bool = True) -> Slot:
    """`slot` as it must be stored before the first of `policies` works on the host."""
    is_repair = policies[0].component.repairs
    policies = policies[:1] if is_repair else policies  # the others may never get their part
    readable = {address for address, version in facts.firmware.items() if version}
    start = slot.start or TurnStart(cordon.since(snapshot.node) or snapshot.now, software_of(facts), ())
    begun = replace(
        slot,
        touched=True,
        deadline=slot.deadline if slot.touched else max(slot.deadline, snapshot.now + work_seconds(snapshot, policies)),
        start=replace(start, policies=tuple(sorted({*start.policies, *(policy.key for policy in policies)}))),
        unvalidated=tuple(sorted({*slot.unvalidated, *(policy.key for policy in policies if policy.checks)})),
        validation=Validation.DUE,
        drained=slot.drained or bool(Drain.for_work(snapshot, policies)),
        bound=tuple(sorted(facts.bound.union(slot.bound))),
        readable=tuple(sorted(readable.union(slot.readable))),
        stalled=slot.stalled if slot.touched else facts.stalled,
    )
    if is_repair:  # its chips are judged by their symptoms, so that a card which is taken out can be accepted
        attempt = repair_attempts.attempt_for(snapshot, policies[0], slot, facts) if works else slot.attempt
        return replace(begun, bound=slot.bound, readable=slot.readable, sick=slot.sick or works, attempt=attempt)
    begun = replace(
        begun, sick=False, attempt=None, stalled=facts.stalled if slot.sick and not slot.bound else begun.stalled
    )
    is_meant_to_lose_devices = policies[0].component.removes_driver
    return replace(begun, bound=(), readable=()) if is_meant_to_lose_devices else begun


def _activate(snapshot: Snapshot, slot: Slot, due: list[Policy], facts: Facts) -> Decision:
    """The step that runs the first due policy's work, after BEGIN has stored that it will."""
    if (begun := _begun(snapshot, slot, due, facts)) != slot:
        return begin(snapshot, begun, due)
    # The other kind keeps the status that it has: it is not yet at work, or not Done while the node is out.
    working, inputs = due[0].component.working, due[0].component.inputs_beside(barrier.serving(snapshot, slot))
    if slot.attempt:
        working = replace(working, message=describe(facts))
        inputs = repair_attempts.role_inputs(snapshot, slot.attempt, facts)
    return Decision(Step.ACTIVATE, ((due[0], working),), tuple(due), inputs=inputs or None)


def _leave(snapshot: Snapshot, work: Triage, slot: Slot, trouble: str) -> Decision:
    """The next step back to service: validate, resume, uncordon, free the slot. With `trouble`, the node is parked."""
    ledger, node, progress = snapshot.ledger, snapshot.node, snapshot.progress

    if progress.facts and progress.facts.symptoms and not slot.sick and _is_out_for_repair(snapshot, slot):
        slot, trouble = replace(slot, sick=True, drained=True), describe(progress.facts)
    if (slot.touched or slot.sick) and trouble:
        return _park(snapshot, slot, trouble)
    validating = validation.next_step(snapshot, work, slot)
    if step := (barrier.step_after_work(snapshot, work, slot, validating) if slot.group else None) or validating:
        return step
    if slot.touched and not progress.resumed:
        return Decision(Step.RESUME)
    if stuck := RESUME_FAILED if progress.resume_failed else cordon.why_unreadable(node):
        return _park(snapshot, slot, stuck)
    if step := _return_to_slurm(snapshot, slot, trouble):
        return step
    if patch := cordon.lift(node, snapshot.cordon_owners, snapshot.run.deploy_gates) | link_check.withdrawal(node):
        uncordoning = Status(State.UNCORDONING, Reason.UNCORDONING)
        verdicts = tuple(
            (policy, uncordoning if status.state is State.DONE and policy.key in slot.serves else status)
            for policy, status in work.settled
        )
        return Decision(Step.UNCORDON, verdicts, patch=patch)
    has_worked = slot.touched and (not slot.group or slot.phase > Phase.EMPTY)
    ledger = start_conditions.with_turn(snapshot, slot, ledger) if has_worked else canary.withdrawn(snapshot, ledger)
    return Decision(Step.FREE_SLOT, ledger=repair_attempts.with_return(snapshot, slot, ledger).without_slot(node.name))


def _return_to_slurm(snapshot: Snapshot, slot: Slot, trouble: str) -> Decision | None:
    """The step that undoes our drain there, or a health check's once the chips are well. None if there is none."""
    progress, facts, slurm = snapshot.progress, snapshot.progress.facts, snapshot.slurm
    if not (facts and slurm and (slurm.is_held or (slurm.is_sick and not (facts.symptoms or facts.lacks_driver)))):
        return None
    if progress.obstacle or slurm_drain.RESUME in progress.slurm_failed:
        return _park(snapshot, slot, trouble if progress.obstacle else SLURM_REFUSED)
    return host_jobs.tell_slurm(snapshot, slurm_drain.RESUME)


def _park(snapshot: Snapshot, slot: Slot, why: str) -> Decision:
    """Leave the node out of service, once a failure says why. A sick node can have failed only its repair."""
    obstacle, repair = snapshot.progress.obstacle, snapshot.repair_policy
    fault = Fault("", reason=obstacle.reason if obstacle else "")
    if not slot.sick:
        is_unexplained = bool(snapshot.claims.owners) and not has_failed(snapshot)
    elif repair and not own_failure(snapshot, repair):
        mates = failed_members(snapshot, [repair]) if slot.group else []
        if mates:
            fault = Fault(f"its group failed on {mates[0].node}: {mates[0].message}", reason=mates[0].reason)
        is_unexplained = bool(slot.attempt or mates)
    else:
        is_unexplained = False
    if is_unexplained and why != NOT_VALIDATED:  # a validation has blamed whom it concerns
        return fail(snapshot, [repair] if repair and slot.sick else (), fault)
    ledger = snapshot.ledger.with_slot(snapshot.node.name, replace(slot, parked=why, heartbeat=snapshot.now))
    return Decision(Step.PARK, ledger=canary.withdrawn(snapshot, ledger) if slot.sick and not slot.bound else ledger)


def _is_out_for_repair(snapshot: Snapshot, slot: Slot) -> bool:
    """Whether a sick node's cordon must stay for a repair that has not begun, as when its drain has timed out."""
    policy, facts = snapshot.repair_policy, snapshot.progress.facts
    if not (policy and facts) or slot.bound or not is_cordoned(snapshot):
        return False
    return policy.key in slot.serves or repair_holds.is_coming(snapshot, facts)
