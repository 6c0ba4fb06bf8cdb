"""A driver's Job is started before the cordon and stands by, so that no node is out of service while it starts.

Its cue is an annotation of its pod, which the kubelet shows it as a file. Giving the cue and calling it off are both
conditional on the pod's version, so only one of them can happen.
"""

from __future__ import annotations

from dataclasses import replace

from .._rules.decision import Decision, Step
from .._rules.snapshot import Snapshot
from .job_states import JobPod, NodeJob
from .protocol import Cue, Order

_START_SECONDS = 20  # after this the drain goes ahead, ready or not
_ON_THE_WAY = (Step.CORDON, Step.EVICT, Step.WAIT, Step.BEGIN, Step.ACTIVATE)


def is_worthwhile(snapshot: Snapshot, decision: Decision) -> bool:
    """Whether to start the Job before the cordon. A flash is better not asked for until the node is empty."""
    first, slot = decision.policies[0], snapshot.slot
    return bool(first.component.standby_module) and not snapshot.slurm and not (slot and (slot.touched or slot.group))


def is_standing_by(job: NodeJob, pod: JobPod | None, *, touched: bool) -> bool:
    """Whether the Job still waits for its cue. Once the host is `touched`, a pod that has ended may have had it."""
    return job.order.on_cue and not (pod and (pod.cue == Cue.GO or (pod.answer and touched)))


def is_of_use(snapshot: Snapshot, decision: Decision, job: NodeJob, pod: JobPod | None) -> bool:
    slot = snapshot.slot
    in_turn = slot is not None and snapshot.owns_slot and slot.since == job.order.slot_since
    return in_turn and decision.step in _ON_THE_WAY and not (pod and (pod.answer or pod.cue))


def is_awaited(snapshot: Snapshot, job: NodeJob, pod: JobPod | None) -> bool:
    return not (pod and (pod.ready or pod.cannot_pull)) and snapshot.now < job.created + _START_SECONDS


def does_the_same(waiting: Order, wanted: Order) -> bool:
    """Whether the waiting Job's order is still the one wanted. Its policy may have been edited during the drain."""
    return replace(wanted, attempt=waiting.attempt, baseline=waiting.baseline, on_cue=True) == waiting
