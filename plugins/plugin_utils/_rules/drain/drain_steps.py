"""The steps that empty a node which holds a slot."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._text import listing, timestamp
from ..decision import Decision, Step, fail
from ..ledger.model import Slot
from ..marks import cordon
from ..objects.node import Node
from ..policy.model import Policy
from ..snapshot import Fault, Snapshot
from ..states import Reason, State, Status
from ..work.triage import Triage
from . import host_jobs
from .disruptions import next_evictions
from .plan import Drain, is_cordoned


def next_step(snapshot: Snapshot, work: Triage, due: Sequence[Policy], drain: Drain, since: float) -> Decision | None:
    """The next step of the drain. None once the node is empty, or if it needs no drain."""
    node, now = snapshot.node, snapshot.now
    if not drain:
        return None
    if node.in_cluster and not is_cordoned(snapshot) and not cordon.is_foreign(node, snapshot.cordon_owners):
        owners = [(policy.kind, policy.name) for policy in drain.policies]
        patch = cordon.impose(node, owners, snapshot.run.deploy_gates, cordon_time(node, snapshot.slot, now))
        return Decision(Step.CORDON, work.verdicts(Status(State.CORDONING, Reason.CORDONING)), tuple(due), patch=patch)
    on_host = host_jobs.next_step(snapshot, work, due, drain, snapshot.slot) if snapshot.slot else None
    if (step := host_jobs.closing_step(snapshot, work) or on_host) or not node.in_cluster:
        return step
    if waiting := awaiting_completion(snapshot, drain):
        return Decision(Step.WAIT, work.verdicts(waiting), tuple(due))
    return _evicting_step(snapshot, work, due, drain, since)


def _evicting_step(
    snapshot: Snapshot, work: Triage, due: Sequence[Policy], drain: Drain, since: float
) -> Decision | None:
    """The step that evicts pods, waits for them, or fails at the drain's timeout. None once they are gone."""
    node, now = snapshot.node, snapshot.now
    pods, evictions = drain.pods(snapshot), snapshot.progress.evictions
    remaining = ["a list of its pods"] if snapshot.pods is None else evictions.remaining(pods, now)
    reason = Reason.EVICTION_BLOCKED if any(pod.uid in evictions.denied for pod in pods.evict) else Reason.DRAINING
    advice = ""
    if not remaining and drain.reboot:
        remaining, reason = list(snapshot.volumes), Reason.VOLUMES_ATTACHED
        advice = f"; if its CSI driver cannot detach it, `ttfleet detach {node.name}` forces that"
    if not remaining:
        return None
    waited = snapshot.drains_with_group or snapshot.slurm is not None or any(rule.waits for rule in drain.rules)
    # The waits for completion and for the group have their own ends, and cordoned-at is rounded down.
    wait_ended = (evictions.began or now) if waited else 0
    deadline = max(since, cordon.since(node) + 1, wait_ended) + drain.timeout
    if now > deadline and snapshot.pods is not None:  # an outage of the API is no failure of the node
        message = f"drain timeout after {drain.timeout}s: {listing(remaining, 20)}{advice}"
        return fail(snapshot, due, Fault(message, reason=Reason.DRAIN_TIMEOUT))
    message = f"waiting for {listing(remaining)}; gives up at {timestamp(deadline)}{advice}"
    status = Status(State.DRAINING, Reason.TRANSIENT_API_ERROR if snapshot.pods is None else reason, message)
    evict = next_evictions(pods)
    evicts = evict or (waited and not evictions.began and snapshot.pods is not None)
    return Decision(Step.EVICT if evicts else Step.WAIT, work.verdicts(status), tuple(due), evict=evict)


def giving_way(snapshot: Snapshot, work: Triage, drain: Drain, slot: Slot) -> Decision | None:
    """The wait of a node that another tool has taken under our cordon. That tool counts on the cordon to stay."""
    taken = drain.taken_by_another(snapshot) if is_cordoned(snapshot) and not slot.touched else None
    if not taken or taken.reason != Reason.OTHER_MAINTENANCE or snapshot.now > slot.deadline:
        return None
    message = f"{taken.message}; it stays cordoned meanwhile, until {timestamp(slot.deadline)} at most"
    return Decision(Step.WAIT, work.verdicts(Status(State.DRAINING, taken.reason, message)), work.due)


def cordon_time(node: Node, slot: Slot | None, now: float) -> float:
    """The time to write on a cordon. One put back in mid-drain keeps its time, and so the drain its deadline."""
    since = cordon.since(node) if cordon.receipt(node) and slot and not slot.touched else 0
    return since if slot and since >= int(slot.since) else now


def awaiting_completion(snapshot: Snapshot, drain: Drain) -> Status | None:
    """The status of a node whose jobs may still finish. It is cordoned, so no new pod takes an ended one's place."""
    slot = snapshot.slot
    if not slot or slot.touched or snapshot.progress.evictions.began:
        return None
    if on_host := host_jobs.waiting(snapshot, drain):
        return on_host
    began = cordon.since(snapshot.node) + 1 if is_cordoned(snapshot) else slot.since
    awaited = [(pod, began + limit) for pod, limit in drain.awaited(snapshot) if snapshot.now < began + limit]
    if not awaited:
        return None
    ends = max(end for _, end in awaited)
    then = "there is no timeout" if ends == math.inf else f"the drain goes ahead at {timestamp(ends)}"
    message = f"waiting for {listing(list(dict.fromkeys(str(pod) for pod, _ in awaited)))} to finish; {then}"
    return Status(State.DRAINING, Reason.WAITING_FOR_COMPLETION, message)
