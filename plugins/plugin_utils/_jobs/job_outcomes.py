"""What a node Job's end, or its delay, means for its node."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...module_utils._host import flash_record
from .._rules.decision import Decision, Step
from .._rules.marks import node_status
from .._rules.planner.progress import (
    Activated,
    Asked,
    CheckPassed,
    CheckRuns,
    Event,
    Failed,
    JobAnswered,
    JobLost,
    Observed,
    Prepared,
    Rebooted,
    Resumed,
    RolledBack,
    SlurmTold,
    Unconfirmed,
    Unreachable,
)
from .._rules.policy.component import Need
from .._rules.policy.model import Policy
from .._rules.snapshot import Fault, Progress, RunningCheck, Snapshot
from .._rules.states import Reason, State, Status
from .._rules.work.needs import need_of
from .._text import timestamp
from .job_states import JobPod, NodeJob
from .protocol import Answer, Order, Work

START_SECONDS = 300  # only a prepare Job can wait for its image as long as it takes
_QUIET_START_SECONDS = 20
_MOST_LOSSES = 3


def policy_of(snapshot: Snapshot, order: Order) -> Policy | None:
    """The policy that gave the order. None once it has been deleted, or edited to want something else."""
    return next((policy for policy in snapshot.claims.owners if policy.revision == order.revision), None)


def ending(snapshot: Snapshot, job: NodeJob, pod: JobPod | None) -> Answer | None:
    """The Job's answer, or one in its place when it is too late. None while it is worth waiting for."""
    order, now, node = job.order, snapshot.now, snapshot.node
    answer = pod.answer if pod else None
    # A reboot cuts its Job off. While the kubelet is away, the pod still shows as running.
    if order.work is Work.REBOOT and pod and (answer == Answer() if answer else pod.started):
        if answer and node.ready and node.boot_id != order.baseline.boot_id:
            return answer
        late = Fault(f"the node is not back from its reboot after {order.timeout:.0f} s", reason=Reason.REBOOT_FAILED)
        return Answer(fault=late) if now > job.created + order.timeout else None
    if answer:
        return answer
    if pod and pod.started:
        late = Fault(f"it is still running after {order.timeout:.0f} s, and is left to finish")
        return Answer(fault=late) if now > pod.started + order.timeout else None
    is_urgent = order.work is Work.OBSERVE or (snapshot.slot and not snapshot.slot.parked)
    if is_urgent and now > job.created + START_SECONDS:
        return Answer(fault=Fault(f"it did not start within {START_SECONDS} s: {why_not_started(job, pod)}"))
    return None


def meanwhile(snapshot: Snapshot, decision: Decision, job: NodeJob, pod: JobPod | None) -> Decision:
    """What to publish while the Job is awaited. The planner's `decision` does not know of it."""
    order = job.order
    own = next((one for one in snapshot.claims.owners if (one.kind.name, one.name) == (order.kind, order.policy)), None)
    if order.node in snapshot.ledger.released:
        return decision
    if order.work is Work.ACTIVATE and own:
        return Decision(Step.ACTIVATE, ((own, _delayed(snapshot, job, pod, own, own.component.working)),), (own,))
    if decision.foreign or order.work not in (Work.PREPARE, Work.OBSERVE):
        return Decision(Step.WAIT, foreign=decision.foreign)
    own = own or next(iter(snapshot.claims.owners), None)
    verdicts = [
        (one, _delayed(snapshot, job, pod, one, said) if one is own else said) for one, said in decision.verdicts
    ]
    if own and not verdicts and (record := node_status.read(snapshot.node, own.kind)) and record.is_about(own):
        verdicts = [(own, _delayed(snapshot, job, pod, own, record.status))]
    return Decision(Step.WAIT, tuple(verdicts))


def _delayed(snapshot: Snapshot, job: NodeJob, pod: JobPod | None, policy: Policy, usual: Status) -> Status:
    if pod and pod.cannot_pull:
        message = f"cannot pull {job.image} ({pod.cause}); it goes ahead once the image can be had"
        return replace(policy.kind.pull_failed, message=message)
    if (pod and (pod.started or pod.answer)) or snapshot.now < job.created + _QUIET_START_SECONDS:
        return usual
    waiting = f"Job {job.name} has not started since {timestamp(job.created)}: {why_not_started(job, pod)}"
    return replace(usual, reason=Reason.JOB_NOT_STARTED, message=waiting, routine=False)


def events(snapshot: Snapshot, job: NodeJob, answer: Answer, cause: str) -> Iterator[Event]:
    """What the Job's answer says has happened. `cause` says why the answer is empty, if it is."""
    order, reading, fault = job.order, answer.reading, answer.fault
    seen_at = max(snapshot.now, node_status.last_observed(snapshot.node))
    yield Observed(reading.facts, seen_at, order.slot_since) if reading else Unconfirmed()
    if order.work is not Work.REBOOT and (answer.download_failed or not (reading or fault)):
        if snapshot.progress.losses + 1 < _MOST_LOSSES:
            yield JobLost(order.revision if order.work is Work.ACTIVATE else "")
            return
        fault = fault or Fault(f"it ended {_MOST_LOSSES} times without an answer ({cause})")
    fault = _blame(snapshot, job, fault)
    progress = replace(snapshot.progress, facts=reading.facts if reading else None)
    if order.work is Work.OBSERVE:
        yield Asked(snapshot.now, order.slot_since)
        yield from _after_reading(progress, fault)
    elif order.work in (Work.VALIDATE, Work.ROLL_BACK):
        yield from _after_validation(snapshot, job, fault)
    elif order.work is Work.SLURM:
        yield SlurmTold(order.inputs["action"], snapshot.now, failed=fault is not None)
        yield from [Failed(replace(fault, reason=Reason.SLURM_FAILED))] if fault else ()
    else:
        yield from _after_work(replace(snapshot, progress=progress), order, fault)


def _after_reading(progress: Progress, fault: Fault | None) -> Iterator[Event]:
    if fault and fault.reason == Reason.VALIDATION_FAILED:  # it was read, and lacks a program
        yield Failed(fault)
        return
    if fault:
        yield Unreachable(Status(State.PENDING, Reason.HOST_UNREACHABLE, fault.message))
        return
    # A flash whose Job was lost may have run to its end. Only one that was cut short is written again unasked.
    flash = progress.facts.flash if progress.facts else None
    has_ended = flash and flash.state not in (flash_record.RUNNING, flash_record.INTERRUPTED)
    if flash and has_ended and progress.unanswered and flash.token == progress.unanswered:
        yield Activated([flash.token])


def _after_validation(snapshot: Snapshot, job: NodeJob, fault: Fault | None) -> Iterator[Event]:
    """The events of a check or a rollback. There are none if a run that was killed has recorded this answer already."""
    order, slot, facts = job.order, snapshot.slot, snapshot.progress.facts
    if slot is None or slot.parked or not slot.unvalidated or slot.validation != order.inputs["stage"]:
        return
    if order.work is Work.VALIDATE:
        yield CheckRuns(RunningCheck(order.inputs["id"], job.created, facts.boot_id if facts else ""))
    success = CheckPassed(order.inputs["id"]) if order.work is Work.VALIDATE else RolledBack()
    yield Failed(replace(fault, reason=Reason.VALIDATION_FAILED)) if fault else success


def _after_work(snapshot: Snapshot, order: Order, fault: Fault | None) -> Iterator[Event]:
    """The events of a Job that did more than read. `snapshot` has the facts that it found."""
    policy = policy_of(snapshot, order)
    if fault and (policy or not order.revision):
        yield Failed(fault)
    yield Rebooted() if order.work is Work.REBOOT else JobAnswered()
    if order.work is Work.RESUME:
        yield Resumed(failed=fault is not None)
    elif order.work is Work.ACTIVATE:
        yield Activated([order.revision])
    elif policy and need_of(snapshot, policy) not in (None, Need.NOTHING):  # else the Job has staged nothing
        yield Prepared([order.revision])


def _blame(snapshot: Snapshot, job: NodeJob, fault: Fault | None) -> Fault | None:
    log = f"kubectl logs -n {snapshot.run.namespace} job/{job.name}"
    return fault and replace(fault, kind=job.order.kind, message=f"{fault.message} ({log})")


def why_not_started(job: NodeJob, pod: JobPod | None) -> str:
    if pod is None:
        return f"it has no pod, as when a namespace forbids privileged ones; see kubectl describe job {job.name}"
    return pod.cause or "the kubelet has not taken its pod"
