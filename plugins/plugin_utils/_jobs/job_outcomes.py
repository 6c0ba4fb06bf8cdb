"""What a node Job's end, or its delay, means for its node."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils._host import flash_record
from .._rules.decision import Decision, Step
from .._rules.marks import node_status
from .._rules.policy.model import Policy
from .._rules.snapshot import Fault, Progress, Snapshot
from .._rules.states import Reason, State, Status
from .._rules.work.needs import Need, need
from .._text import timestamp
from .job_states import JobPod, NodeJob
from .protocol import Answer, Order, Work

START_SECONDS = 300  # only a prepare Job can wait for its image as long as it takes
_QUIET_START_SECONDS = 20
_MOST_LOSSES = 3


def policy_of(snapshot: Snapshot, order: Order) -> Policy | None:
    """None once it has been deleted, or edited to want something else."""
    return next((policy for policy in snapshot.claims.owners if policy.revision == order.revision), None)


def ending(snapshot: Snapshot, job: NodeJob, pod: JobPod | None) -> Answer | None:
    """The Job's answer, or one in its place when it is too late. None while it is worth waiting for."""
    order, now, node = job.order, snapshot.now, snapshot.node
    answer = pod.answer if pod else None
    if order.work is Work.REBOOT and pod and answer == Answer():  # cut off, as it should be
        if node.ready and node.boot_id != order.baseline.boot_id:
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
        return Decision(Step.ACTIVATE, ((own, _delayed(snapshot, job, pod, own, own.working)),), (own,))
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


def after(snapshot: Snapshot, progress: Progress, job: NodeJob, answer: Answer, cause: str) -> Progress:
    """`progress` with the answer taken in. `cause` says why it is empty, if it is."""
    order, policy, fault = job.order, policy_of(snapshot, job.order), answer.fault
    if answer.reading:
        seen_at = max(snapshot.now, node_status.last_observed(snapshot.node))
        progress = replace(progress, facts=answer.reading.facts, observed_at=seen_at, obstacle=None)
    progress = replace(progress, observed_in=order.slot_since if answer.reading else None)
    if order.work is Work.REBOOT:  # the firmware is then read back by one more activation
        return replace(progress, rebooted=True, attempted=frozenset(), fault=_blame(snapshot, job, fault))
    if answer.download_failed or not (answer.reading or fault):
        if progress.losses + 1 < _MOST_LOSSES:
            unanswered = order.revision if order.work is Work.ACTIVATE else progress.unanswered
            return replace(progress, losses=progress.losses + 1, unanswered=unanswered)
        fault = fault or Fault(f"it ended {_MOST_LOSSES} times without an answer ({cause})")
    fault = _blame(snapshot, job, fault)
    if order.work is Work.OBSERVE:
        return _observed(replace(progress, read_at=snapshot.now), order, fault)
    progress = replace(progress, losses=0, unanswered="", fault=fault if policy or not order.revision else None)
    if order.work is Work.RESUME:
        return replace(progress, resumed=True, resume_failed=fault is not None)
    if order.work is Work.ACTIVATE:
        return replace(progress, attempted=progress.attempted | {order.revision})
    # A Job that found nothing to do has staged nothing.
    staged = policy and progress.facts and need(policy, progress.facts, progress.options) is not Need.NOTHING
    return replace(progress, prepared=progress.prepared | {order.revision}) if staged else progress


def _observed(progress: Progress, order: Order, fault: Fault | None) -> Progress:
    if fault:
        obstacle = Status(State.PENDING, Reason.HOST_UNREACHABLE, fault.message)
        return replace(progress, obstacle=obstacle, observed_in=order.slot_since, losses=0)
    # A flash whose Job was lost may have run to its end. Only one that was cut short is written again unasked.
    flash = progress.facts.flash if progress.facts else None
    ended = flash and flash.state not in (flash_record.RUNNING, flash_record.INTERRUPTED)
    if flash and ended and progress.unanswered and flash.token == progress.unanswered:
        return replace(progress, attempted=progress.attempted | {flash.token})
    return progress


def _blame(snapshot: Snapshot, job: NodeJob, fault: Fault | None) -> Fault | None:
    log = f"kubectl logs -n {snapshot.run.namespace} job/{job.name}"
    return fault and replace(fault, kind=job.order.kind, message=f"{fault.message} ({log})")


def why_not_started(job: NodeJob, pod: JobPod | None) -> str:
    if pod is None:
        return f"it has no pod, as when a namespace forbids privileged ones; see kubectl describe job {job.name}"
    return pod.cause or "the kubelet has not taken its pod"
