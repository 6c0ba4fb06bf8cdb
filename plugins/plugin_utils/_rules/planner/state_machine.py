"""The node state machine: one snapshot in, one step out.

    in service ── PREPARE ── WAIT ── DRY_RUN ── TAKE_SLOT ──┐    another run's slot ── WAIT, or if silent ── ADOPT ─┐
        ┌───────────────────────────────────────────────────┴───────────────────────────────────────────────────────┘
    OBSERVE ── CORDON ── EVICT ── BEGIN ── ACTIVATE (by `sequence`) ── VALIDATE ── RESUME ── UNCORDON ── FREE_SLOT
        any of these ── FAIL ──► on to RESUME if the host is healthy, else REBOOT if allowed, else PARK
    a node of Slurm takes TELL_SLURM after CORDON and before UNCORDON (drain/host_jobs.py)
    a maintenance is the last ACTIVATE, and one REBOOT then serves all the work (restart.py)
    the steps with a slot are in with_slot.py; a group's members wait for each other at each (groups/barrier.py)
    a failed VALIDATE is followed by ROLL_BACK and another, or else by PARK (validation.py)
    a repair is the first ACTIVATE; a sick node that gets none is parked with no turn (quarantine.py)
    a canary then soaks in service: WAIT and OBSERVE, until it passes (SAVE) or turns unhealthy (FAIL)

Nothing here remembers a previous step. Each is derived from what is stored on the cluster and the host, and
each write is conditional on what it was derived from, so a run can die or race another at any point.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....module_utils._host.devices import firmware_by_address
from ....module_utils._host.facts import Facts
from ..._text import timestamp
from ..decision import Decision, Step, fail
from ..drain.host_jobs import LONGEST_WAIT_SECONDS
from ..drain.plan import Drain
from ..groups import barrier, link_check, readiness
from ..ledger import overrides
from ..ledger.model import Phase, Slot, Validation
from ..marks import cordon, node_status
from ..policy.component import Need
from ..policy.model import Policy
from ..scheduling import budget, canary, queue_order, repair_first, start_conditions
from ..snapshot import Snapshot
from ..states import UP_TO_DATE, Reason, State, Status
from ..work import host_evidence
from ..work.failures import lapsed_failures
from ..work.host_health import why_unhealthy
from ..work.needs import need_of
from ..work.triage import Triage, Verdict, may_leave_parking, triage, unprepared
from . import quarantine, validation, with_slot

_DRY_RUN_SECONDS = 10
_LOOK_AGAIN_SECONDS = 5


def decide(snapshot: Snapshot) -> Decision:
    """The node's next step."""
    work, slot, ours = triage(snapshot), snapshot.slot, snapshot.owns_slot
    fault = snapshot.progress.fault
    if fault and (ours or slot is None or not snapshot.is_live(slot)):
        if slot and slot.unvalidated and not slot.parked and fault.reason == Reason.VALIDATION_FAILED:
            return validation.failed(snapshot, work, slot, fault)
        return fail(snapshot, work.due, fault)
    if slot is None:
        return Decision(Step.IDLE) if snapshot.node.deleted else _in_service(snapshot, work)
    return with_slot.next_step(snapshot, work, slot) if ours else _held_by_another(snapshot, work, slot)


# A node with no slot


def _in_service(snapshot: Snapshot, work: Triage) -> Decision:
    """The next step of a node with no slot: tidy its records, finish its checks, and then seek a turn."""
    if snapshot.node.name in snapshot.ledger.released:
        return _given_up(snapshot, work)
    if lapsed := lapsed_failures(snapshot):
        return Decision(Step.CLEAR_FAILURE, ledger=snapshot.ledger.without_failures(lapsed))
    if checking := link_check.recheck(snapshot, work) or canary.soak(snapshot, work):
        return checking
    progress = snapshot.progress
    if progress.facts is None or progress.obstacle:
        return Decision(Step.IDLE, work.settled)
    if node_status.last_observed(snapshot.node) > progress.observed_at:
        return Decision(Step.OBSERVE)
    if (recalled := host_evidence.added(snapshot, snapshot.ledger)) is not snapshot.ledger:
        return Decision(Step.SAVE, ledger=recalled)
    step = _toward_slot(snapshot, repair_first.with_upgrades(snapshot, work))
    return quarantine.next_step(snapshot, step) or step


def _toward_slot(snapshot: Snapshot, work: Triage) -> Decision:
    """The next step toward a turn: prepare the node, unless something blocks it, and then line up."""
    for_group = readiness.wanted(snapshot, work)
    if not (work.due or for_group):
        return _rest(snapshot, work.settled)

    turn = readiness.own_part(snapshot, for_group) if for_group else work.due
    blocked = readiness.cut_off(snapshot, turn) or Drain.for_work(snapshot, turn).blocker(snapshot)
    if unprepared(snapshot, work.due) and (need_of(snapshot, work.due[0]) is Need.LOAD or not blocked):
        return _prepare(snapshot, work)
    if blocked and blocked.reason == Reason.TRANSIENT_API_ERROR:
        return Decision(Step.WAIT, work.verdicts(blocked), turn)
    if blocked:
        return _rest(snapshot, work.verdicts(blocked))
    return _line_up(snapshot, work, for_group)


def _line_up(snapshot: Snapshot, work: Triage, for_group: Sequence[Policy]) -> Decision:
    """The next step of a prepared node: wait, try the evictions as a dry run, or take the slot."""
    turn = readiness.own_part(snapshot, for_group) if for_group else work.due
    blocker = readiness.blocker(snapshot, work, for_group) if for_group else start_conditions.blocker(snapshot, turn)
    verdicts = work.verdicts(blocker.status if blocker else budget.queued(snapshot, turn))
    if blocker and not blocker.is_temporary:
        return _rest(snapshot, verdicts, turn)
    # Only when the answer matters, so that a long line costs no calls.
    if (not blocker or queue_order.seems_blocked(snapshot)) and snapshot.node.in_cluster:
        evict = Drain.for_work(snapshot, turn).without_awaited(snapshot).evict
        if evict and snapshot.now > snapshot.progress.dry_run.began + _DRY_RUN_SECONDS:
            return Decision(Step.DRY_RUN, verdicts, turn, evict=evict)
    if blocker:
        return Decision(Step.WAIT, verdicts, turn, waits_for_group=blocker.waits_for_group or not work.due)
    return replace(_take_slot(snapshot, turn, Step.TAKE_SLOT, for_group=for_group), verdicts=verdicts)


def _given_up(snapshot: Snapshot, work: Triage) -> Decision:
    """The step for a released node. Its cordon stays, and an admin who lifts that has taken the node back."""
    node, ledger = snapshot.node, snapshot.ledger
    if cordon.RECEIPT in node.annotations and not node.unschedulable:
        return Decision(Step.SAVE, ledger=overrides.forgotten(ledger, [node.name]))
    return Decision(Step.IDLE, work.settled)


def _rest(snapshot: Snapshot, verdicts: tuple[Verdict, ...], policies: tuple[Policy, ...] = ()) -> Decision:
    """Come to rest, after undoing what a turn left with no slot: its record is lost, or a cordon was handed over."""
    facts = snapshot.progress.facts
    if facts and not (snapshot.run.maintenance or snapshot.slot):
        is_held_in_slurm = facts.slurm and facts.slurm.is_held
        if facts.stopped_services or is_held_in_slurm or _has_idle_cordon(snapshot, verdicts, facts):
            return _take_slot(snapshot, (), Step.TAKE_SLOT, touched=True)
    return Decision(Step.IDLE, verdicts, policies)


def _has_idle_cordon(snapshot: Snapshot, verdicts: tuple[Verdict, ...], facts: Facts) -> bool:
    """Whether the node has a cordon that is ours to lift, and that no work needs any more."""
    node = snapshot.node
    if not cordon.lift(node, snapshot.cordon_owners):
        return False
    if (held := cordon.receipt(node)) and not held.by_task:
        return True
    # The vendor's operator also leaves a node cordoned because its flash failed, and keeps no record of the chips.
    abandoned = (
        cordon.is_left_by_vendor(node) and bool(facts.bound) and all(firmware_by_address(facts.devices).values())
    )
    return not snapshot.run.winding_down and (abandoned or all(status.state in UP_TO_DATE for _, status in verdicts))


def _prepare(snapshot: Snapshot, work: Triage) -> Decision:
    return Decision(Step.PREPARE, work.verdicts(node_status.PREPARING), work.due)


def _take_slot(
    snapshot: Snapshot,
    policies: Sequence[Policy],
    step: Step,
    *,
    touched: bool = False,
    for_group: Sequence[Policy] = (),
) -> Decision:
    """The write that gives this run the node's slot: a new one, or the one that it has."""
    now, run = snapshot.now, snapshot.run
    waits: list[float] = [policy.drain.timeout for policy in policies if policy.drain]
    awaited = Drain.for_work(snapshot, policies).awaited(snapshot)
    waits += [min(max((limit for _, limit in awaited), default=0), LONGEST_WAIT_SECONDS)]
    slot = Slot(
        run=run.id,
        process=run.process,
        heartbeat=now,
        since=now,
        deadline=now + sum(waits) + with_slot.work_seconds(snapshot, policies),
        serves=tuple(policy.key for policy in policies),
        counts_for=tuple(sorted(snapshot.claims.keys)),
        in_cluster=snapshot.node.in_cluster,
        maintenance=run.maintenance,
        touched=touched,
    )
    if snapshot.slot:
        slot = _continued(slot, snapshot.slot)
    if for_group:
        ledger = readiness.joined(snapshot, slot, for_group)
    else:
        ledger = snapshot.ledger.with_slot(snapshot.node.name, slot)
    return Decision(step, policies=tuple(policies), ledger=canary.enlisted(snapshot, policies, ledger))


def _continued(slot: Slot, old: Slot) -> Slot:
    """`slot` with what it inherits from the one that it replaces."""
    slot = replace(
        slot,
        adopted=True,
        counts_for=tuple(sorted({*slot.counts_for, *old.counts_for})),
        touched=slot.touched or old.touched,
        drained=old.drained,
        bound=old.bound,
        readable=old.readable,
        stalled=old.stalled,
        links=old.links,
        sick=old.sick,
        unvalidated=old.unvalidated,
        failed_check=old.failed_check,
    )
    if old.parked:  # leaving the parking is a turn of its own, with another try
        state = Validation.DUE if old.validation is Validation.FAILED else old.validation
        return replace(slot, start=old.start and replace(old.start, at=slot.since), validation=state)
    slot = replace(slot, start=old.start, validation=old.validation, boot_id=old.boot_id, attempt=old.attempt)
    if not old.group:
        return slot
    # Short of the work, the node must be seen empty again.
    phase = old.phase if old.phase >= Phase.WORKING else Phase.JOINED
    return replace(slot, group=old.group, phase=phase, works=old.works)


# A node whose slot is another run's, or parked


def _held_by_another(snapshot: Snapshot, work: Triage, slot: Slot) -> Decision:
    """The next step of a node whose slot this run does not drive: leave it, wait for it, or adopt it."""
    progress, live = snapshot.progress, snapshot.is_live(slot)
    if progress.facts is None and not progress.obstacle:
        return Decision(Step.IDLE, work.settled, foreign=live)
    if slot.parked and not may_leave_parking(snapshot, work, slot):
        parked = Status(State.FAILED, Reason.NONE, f"the node stays out of service because {slot.parked}")
        if slot.is_quarantine and snapshot.repair_policy in work.due:
            parked = replace(parked, state=State.PENDING, reason=Reason.WAITING_FOR_REPAIR)
        return Decision(Step.IDLE, work.verdicts(parked))
    if snapshot.run.maintenance and not slot.maintenance and not live:
        unfinished = Status(State.PENDING, Reason.SLOTS_STUCK, "a rollout left it out of service; run that again first")
        return Decision(Step.IDLE, work.verdicts(unfinished))
    if slot.parked and slot.is_quarantine and snapshot.repair_policy in work.due:
        return _toward_slot(snapshot, work)  # it has given up its place in the budget
    if unprepared(snapshot, work.due) and not progress.fault:
        return replace(_prepare(snapshot, work), foreign=live, verdicts=())
    if not live:
        return _adopt(snapshot, work, slot)
    waiting = Status(State.PENDING, message=f"run {slot.run} has been at work on it since {timestamp(slot.since)}")
    verdicts = (*((policy, waiting) for policy in snapshot.claims.owners), *snapshot.claims.conflicts)
    patient = snapshot.now <= slot.deadline and not progress.obstacle
    return Decision(Step.WAIT if patient else Step.IDLE, verdicts, work.due, foreign=True)


def _adopt(snapshot: Snapshot, work: Triage, slot: Slot) -> Decision:
    """The step that takes over a parked or abandoned slot, for the work that may go ahead under it."""
    facts = snapshot.progress.facts
    if slot.group and not slot.parked:
        return _take_slot(snapshot, barrier.serving(snapshot, slot), Step.ADOPT)
    if snapshot.group and slot.parked and facts:
        return _unpark_with_group(snapshot, work, slot, facts) or _take_slot(snapshot, (), Step.ADOPT)
    serves = () if slot.is_quarantine and not slot.bound else slot.serves  # its place in the budget was given up
    joining = [policy for policy in work.due if policy.key in serves or start_conditions.may_join(snapshot, policy)]
    alone = [policy for policy in joining if not (snapshot.group and need_of(snapshot, policy) is Need.DISRUPT)]
    is_vain = slot.validation is Validation.FAILED or (
        facts is not None
        and bool(facts.symptoms or facts.lacks_driver)
        and (slot.sick or snapshot.repair_policy in work.due)
    )
    if slot.parked and is_vain and work.due and not alone:  # it would only be parked again
        waiting = replace(budget.queued(snapshot, work.due), until=snapshot.now + _LOOK_AGAIN_SECONDS)
        return Decision(Step.IDLE, work.verdicts(waiting))
    # A maintenance that is done still lends its reboot to a flash, and answers for the kubelet after it.
    served = barrier.serving(snapshot, slot) if slot.touched and not slot.parked else []
    lending = [policy for policy in served if policy.component.plans_reboot and policy not in alone]
    return _take_slot(snapshot, [*alone, *lending], Step.ADOPT)


def _unpark_with_group(snapshot: Snapshot, work: Triage, slot: Slot, facts: Facts) -> Decision | None:
    """The step of a parked node whose work disturbs its group. None if it had better return to service first."""
    policies = readiness.wanted(snapshot, work)
    disrupts = any(need_of(snapshot, policy) is Need.DISRUPT for policy in work.due)
    if not (policies and (snapshot.pending_group_turn or disrupts)):
        return None
    decision = _line_up(snapshot, work, policies)
    if decision.step in (Step.TAKE_SLOT, Step.DRY_RUN):
        return decision
    if not why_unhealthy(facts, slot):
        return None
    parked = f"the node stays out of service because {slot.parked}"
    verdicts = []
    for policy, status in decision.verdicts:
        explained = replace(status, message=f"{parked}; {status.message}", routine=False)
        verdicts.append((policy, explained if policy in work.due else status))
    return replace(decision, verdicts=tuple(verdicts))
