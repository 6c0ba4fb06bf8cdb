"""The part of a drain that lies outside Kubernetes: Slurm's drain, and the wait for jobs and processes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from ....module_utils._host import slurm_drain
from ....module_utils._host.slurm import SlurmJob
from ..._text import listing, timestamp
from ..decision import Decision, Step, fail
from ..ledger.model import Slot
from ..objects.health import describe
from ..policy.model import Policy
from ..snapshot import Fault, Snapshot
from ..states import Reason, State, Status
from ..work.triage import Triage
from .plan import Drain

LONGEST_WAIT_SECONDS = 86400  # for work with no known end, before the others call the slot stuck
_OUTAGE_SECONDS = 1800
_GROUP_LOOK_SECONDS, _GROUP_JOB_LOOK_SECONDS = 10, 30
_LOOK_SECONDS, _JOB_LOOK_SECONDS = (2, 60), (5, 300)  # between two looks; each of the controller's is a Job


def tell_slurm(snapshot: Snapshot, action: str, work: Triage | None = None) -> Decision:
    """The step in which the host drains itself, returns itself, or cancels its jobs."""
    facts = snapshot.progress.facts
    sickness = describe(facts) if facts else ""
    if not sickness and facts and facts.lacks_driver:
        sickness = "no driver is loaded"
    inputs = {"action": action, "now": snapshot.now, "sickness": sickness}
    verdicts = work.verdicts(Status(State.CORDONING, Reason.CORDONING)) if work else ()
    return Decision(Step.TELL_SLURM, verdicts, work.due if work else (), inputs=inputs)


def closing_step(snapshot: Snapshot, work: Triage) -> Decision | None:
    """The step that keeps new jobs off the host, also after someone has resumed it. None if there is no need."""
    slurm = snapshot.slurm
    if slurm is None or slurm.error or (slurm.is_closed and (slurm.drained_at or not slurm.is_closed_by_us)):
        return None
    return tell_slurm(snapshot, slurm_drain.DRAIN, work)


def second_look(snapshot: Snapshot) -> Decision | None:
    """A new reading of a host that has waited, since someone may have resumed it in Slurm. None if needless."""
    return Decision(Step.OBSERVE) if snapshot.slurm and snapshot.progress.has_waited else None


def while_group_drains(snapshot: Snapshot, step: Decision) -> Decision:
    """`step`, or a look now and then for a member that is empty and waits. The others would reset its chips too."""
    pause = _GROUP_JOB_LOOK_SECONDS if snapshot.run.has_reports else _GROUP_LOOK_SECONDS
    is_due = snapshot.slurm and step.step is Step.WAIT and snapshot.now >= snapshot.progress.read_at + pause
    return Decision(Step.OBSERVE, step.verdicts, step.policies) if is_due else step


def waiting(snapshot: Snapshot, drain: Drain) -> Status | None:
    """The status of a node whose jobs or processes may still finish."""
    began = _began(snapshot)
    awaited = [(one, began + limit) for one, limit in drain.awaited_on_host(snapshot) if snapshot.now < began + limit]
    if not (awaited and snapshot.slot):
        return None
    ends, free_at = awaited[0][1], last_end(snapshot)
    then = "the jobs are cancelled" if snapshot.slurm and _cancels(drain) else "gives up"
    remarks = [f"waiting for {listing(job for job, _ in awaited)} to finish"]
    if 0 < free_at < math.inf:
        remarks.append(f"the time limit is {timestamp(min(free_at, 2**33))}")
    remarks.append("there is no timeout" if ends == math.inf else f"{then} at {timestamp(ends)}")
    return Status(State.DRAINING, Reason.WAITING_FOR_COMPLETION, "; ".join(remarks))


def next_step(snapshot: Snapshot, work: Triage, due: Sequence[Policy], drain: Drain, slot: Slot) -> Decision | None:
    """The next step toward a host with no jobs. None once it has none; a process that stays is for the work to find."""
    slurm, now = snapshot.slurm, snapshot.now
    if status := waiting(snapshot, drain):
        return _later_deadline(snapshot, drain, slot) or _look_or_wait(snapshot, work, due, status)
    if slurm and slurm.error:  # an outage of Slurm's controller is no failure of the node, until it lasts
        deadline = max(slot.deadline, (snapshot.progress.slurm_silent_since or now) + _OUTAGE_SECONDS)
        if now > deadline:
            return fail(snapshot, due, Fault(slurm.error, reason=Reason.SLURM_FAILED))
        message = f"{slurm.error}; gives up at {timestamp(deadline)}"
        return _look_or_wait(snapshot, work, due, Status(State.DRAINING, Reason.SLURM_UNREACHABLE, message))
    overdue = [(job, limit) for job, limit in drain.awaited_on_host(snapshot) if isinstance(job, SlurmJob)]
    if not overdue:
        return None
    names, patience = listing(job for job, _ in overdue), overdue[0][1]
    cancelled_at = snapshot.progress.jobs_cancelled_at
    if snapshot.progress.read_at < _began(snapshot) + patience:
        return Decision(Step.OBSERVE)
    if not _cancels(drain):
        advice = "raise waitForCompletion.timeoutSeconds, or set cancelSlurmJobs beside it"
        message = f"{names} still ran after {patience} s; {advice}"
        return fail(snapshot, due, Fault(message, reason=Reason.DRAIN_TIMEOUT))
    if not cancelled_at:
        cancelling = work.verdicts(Status(State.DRAINING, Reason.DRAINING, f"cancelling {names}"))
        return replace(tell_slurm(snapshot, slurm_drain.CANCEL), verdicts=cancelling)
    if snapshot.progress.read_at > cancelled_at + drain.timeout:
        message = f"drain timeout after {drain.timeout}s: {names} was cancelled, and has not ended"
        return fail(snapshot, due, Fault(message, reason=Reason.DRAIN_TIMEOUT))
    message = f"waiting for {names}, which was cancelled; gives up at {timestamp(cancelled_at + drain.timeout)}"
    return _look_or_wait(snapshot, work, due, Status(State.DRAINING, Reason.DRAINING, message))


def last_end(snapshot: Snapshot) -> float:
    """When the last of the host's Slurm jobs reaches its time limit. 0 with no job, and infinite with no limit."""
    return max((job.ends or math.inf for job in (snapshot.slurm.jobs if snapshot.slurm else ())), default=0)


def _began(snapshot: Snapshot) -> float:
    """When the wait for jobs began. The host remembers a drain in Slurm, so a new run does not restart the clock."""
    return (snapshot.slurm.drained_at if snapshot.slurm else 0) or (snapshot.slot.since if snapshot.slot else 0)


def _cancels(drain: Drain) -> bool:
    return all(rule.cancels_jobs for rule in drain.rules)


def _later_deadline(snapshot: Snapshot, drain: Drain, slot: Slot) -> Decision | None:
    """The write that has other nodes wait for as long as the jobs may run. None if the slot's deadline allows that."""
    free_at, patience = last_end(snapshot), max(limit for _, limit in drain.awaited_on_host(snapshot))
    free_at = free_at if 0 < free_at < math.inf else slot.since + LONGEST_WAIT_SECONDS
    work = sum(policy.component.timeout for policy in drain.policies) + snapshot.run.work_timeout
    deadline = min(free_at, _began(snapshot) + patience) + drain.timeout + work
    if deadline <= slot.deadline:
        return None
    slots, joined = snapshot.ledger.slots, snapshot.group_turn.joined if snapshot.group_turn else [snapshot.node.name]
    later = {
        name: replace(slots[name], deadline=max(deadline, slots[name].deadline)) for name in joined if name in slots
    }
    return Decision(Step.SAVE, ledger=snapshot.ledger.with_slots({**slots, **later}))


def _look_or_wait(snapshot: Snapshot, work: Triage, due: Sequence[Policy], status: Status) -> Decision:
    """The step while jobs run: read the host, or wait. The longer that has lasted, the less often it is read."""
    progress = snapshot.progress
    least, most = _JOB_LOOK_SECONDS if snapshot.run.has_reports else _LOOK_SECONDS
    pause = min(max(least, (snapshot.now - max(_began(snapshot), progress.jobs_cancelled_at)) / 10), most)
    step = Step.OBSERVE if snapshot.now >= progress.read_at + pause else Step.WAIT
    return Decision(step, work.verdicts(status), tuple(due))
