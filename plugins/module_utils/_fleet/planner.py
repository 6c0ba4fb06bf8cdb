"""The node state machine: one snapshot in, one step out.

    in service ── PREPARE ── WAIT ── TAKE_SLOT ─┐       another run's slot ── WAIT, or if it is silent ── ADOPT ─┐
        ┌───────────────────────────────────────┴──────────────────────────────────────────────────────────────┘
    OBSERVE ── CORDON ── EVICT ── BEGIN ── ACTIVATE (driver, firmware) ── RESUME ── UNCORDON ── RELEASE
        any of these ── FAIL ──► on to RESUME if the host is healthy, else PARK

Nothing here remembers a previous step. Each is derived from what is stored on the cluster and the host, and
each write is conditional on what it was derived from, so a run can die or race another at any point.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from .._host.facts import Facts
from . import budget, cordon, records
from .ledger import Failure, Ledger, Slot
from .nodes import Patch
from .pods import Evacuation, Pod, evacuation
from .policy import Policy
from .snapshot import Fault, Snapshot
from .triage import (
    Need,
    Triage,
    Verdict,
    current_version,
    doubt,
    is_retried,
    lapsed_failures,
    need_of,
    own_failure,
    triage,
)
from .vocabulary import DRIVER, UP_TO_DATE, Reason, State, Status, listing, timestamp

HOLDER_GRACE_SECONDS = 10  # a monitoring probe that has a device open for a moment fails nothing


class Step(Enum):
    REST = auto()
    """This run has nothing more to do for the node."""
    WAIT = auto()
    # Work on the host
    OBSERVE = auto()
    PREPARE = auto()
    ACTIVATE = auto()
    RESUME = auto()
    # Writes to the ledger
    TAKE_SLOT = auto()
    ADOPT = auto()
    BEGIN = auto()
    FAIL = auto()
    FORGET = auto()
    PARK = auto()
    RELEASE = auto()
    # Writes to the cluster
    CORDON = auto()
    EVICT = auto()
    UNCORDON = auto()


@dataclass(frozen=True)
class Decision:
    step: Step
    verdicts: tuple[Verdict, ...] = ()
    """The node's status under each policy; empty to leave it as it is."""
    policies: tuple[Policy, ...] = ()
    """Those that the step is for."""
    ledger: Ledger | None = None
    patch: Patch | None = None
    evict: tuple[Pod, ...] = ()
    foreign: bool = False
    """Another run drives the node and reports on it."""


def decide(snapshot: Snapshot) -> Decision:
    work, slot = triage(snapshot), snapshot.slot
    ours = slot is not None and slot.run == snapshot.run.id and not slot.parked
    if snapshot.progress.fault and (ours or slot is None or not snapshot.is_live(slot)):
        return _fail(snapshot, work.due, snapshot.progress.fault)
    if slot is None:
        return _in_service(snapshot, work)
    return _holding(snapshot, work, slot) if ours else _held_by_another(snapshot, work, slot)


def evacuation_for(snapshot: Snapshot, policies: Sequence[Policy]) -> Evacuation:
    rules = [policy.drain for policy in draining(snapshot, policies) if policy.drain]
    cordoned_at = cordon.since(snapshot.node) if cordon.is_set(snapshot.node, snapshot.cordon_owners) else 0
    run = snapshot.run
    return evacuation(snapshot.pods or (), rules, gates=run.gates, namespace=run.namespace, cordoned_at=cordoned_at)


def draining(snapshot: Snapshot, policies: Sequence[Policy]) -> list[Policy]:
    return [policy for policy in policies if need_of(snapshot, policy) is Need.DISRUPT and policy.drain]


def stubborn_holders(snapshot: Snapshot, policies: Sequence[Policy], facts: Facts) -> str:
    """Holders that nothing in the turn would remove. Evicting pods would then be harm for nothing."""
    disrupting = [policy for policy in policies if need_of(snapshot, policy) is Need.DISRUPT]
    if not disrupting or any(policy.maintenance or policy.upgrade("forceUnload") for policy in disrupting):
        return ""
    if snapshot.progress.has_hooks and draining(snapshot, policies):
        return ""
    going = {pod.uid for pod in evacuation_for(snapshot, policies).pods}
    names = {pod.uid: str(pod) for pod in snapshot.pods or ()}
    return listing(
        [
            str(replace(holder, pod=names.get(holder.pod_uid or "", holder.pod)))
            for holder in facts.holders
            if holder.pid and holder.pod_uid not in going
        ]
    )


# A node with no slot


def _in_service(snapshot: Snapshot, work: Triage) -> Decision:
    if lapsed := lapsed_failures(snapshot):
        return Decision(Step.FORGET, ledger=snapshot.ledger.without_failures(lapsed))
    progress = snapshot.progress
    if progress.facts is None or progress.obstacle:
        return Decision(Step.REST, work.settled)
    if records.last_observed(snapshot.node) > progress.observed_at:
        return Decision(Step.OBSERVE)
    if not work.due:
        return _rest(snapshot, work.settled)

    blocked = _drain_blocker(snapshot, work.due)
    loads = need_of(snapshot, work.due[0]) is Need.LOAD
    if _unprepared(snapshot, work.due) and (loads or not blocked):
        return _prepare(snapshot, work)
    if blocked and blocked.reason == Reason.TRANSIENT_API_ERROR:
        return Decision(Step.WAIT, work.verdicts(blocked), work.due)
    if blocked:
        return _rest(snapshot, work.verdicts(blocked))
    if shortage := budget.shortage(snapshot, work.due):
        return Decision(Step.WAIT if shortage.will_pass else Step.REST, work.verdicts(shortage.status), work.due)
    taking = _take_slot(snapshot, work.due, Step.TAKE_SLOT)
    return replace(taking, verdicts=work.verdicts(budget.queued(snapshot, work.due)))


def _rest(snapshot: Snapshot, verdicts: tuple[Verdict, ...]) -> Decision:
    """First clear a cordon of ours that has no slot: the record was deleted, or the cordon was handed over."""
    finished = all(status.state in UP_TO_DATE for _, status in verdicts)
    if cordon.lift(snapshot.node, snapshot.cordon_owners) and (finished or cordon.receipt(snapshot.node)):
        return _take_slot(snapshot, (), Step.TAKE_SLOT, touched=True)
    return Decision(Step.REST, verdicts)


def _unprepared(snapshot: Snapshot, policies: Sequence[Policy]) -> list[Policy]:
    prepared = snapshot.progress.prepared
    return [policy for policy in policies if not policy.maintenance and policy.revision not in prepared]


def _prepare(snapshot: Snapshot, work: Triage) -> Decision:
    status = Status(State.PENDING, message="preparing, with its workloads still running; then it waits for a slot")
    return Decision(Step.PREPARE, work.verdicts(status), work.due)


def _drain_blocker(snapshot: Snapshot, policies: Sequence[Policy]) -> Status | None:
    drains = draining(snapshot, policies)
    if snapshot.pods is None:
        return Status(State.PENDING, Reason.TRANSIENT_API_ERROR, "its pods cannot be listed; trying again")
    if drains and cordon.is_foreign(snapshot.node, snapshot.cordon_owners):
        handover = f"{drains[0].kind.key('cordoned-by')}={drains[0].name}"
        message = f"someone else cordoned the node; uncordon it, or hand it over with the annotation {handover}"
        return Status(State.PENDING, Reason.EXTERNAL_CORDON, message)
    if refusals := evacuation_for(snapshot, policies).refusals:
        return Status(State.PENDING, Reason.POD_NOT_EVICTABLE, f"waiting for {refusals}")
    return None


def _take_slot(snapshot: Snapshot, policies: Sequence[Policy], step: Step, *, touched: bool = False) -> Decision:
    now, run, old = snapshot.now, snapshot.run, snapshot.slot
    waits = [policy.drain.timeout for policy in policies if policy.drain]
    waits += [policy.upgrade("flashTimeoutSeconds") or 0 for policy in policies]
    slot = Slot(
        run=run.id,
        process=run.process,
        heartbeat=now,
        since=now,
        deadline=now + sum(waits) + run.work_timeout,
        serves=tuple(policy.key for policy in policies),
        counts_for=tuple(sorted(snapshot.claims.keys.union(old.counts_for if old else ()))),
        in_cluster=snapshot.node.in_cluster,
        touched=touched or (old is not None and old.touched),
        drained=old is not None and old.drained,
        bound=old.bound if old else (),
        readable=old.readable if old else (),
    )
    return Decision(step, policies=tuple(policies), ledger=snapshot.ledger.with_slot(snapshot.node.name, slot))


# A node whose slot is another run's, or parked


def _held_by_another(snapshot: Snapshot, work: Triage, slot: Slot) -> Decision:
    progress, live = snapshot.progress, snapshot.is_live(slot)
    if progress.facts is None and not progress.obstacle:
        return Decision(Step.REST, work.settled, foreign=live)
    # A parked node gets one more try from each run that began after it was parked.
    if slot.parked and (slot.heartbeat >= snapshot.run.started or progress.obstacle or not snapshot.run.retry):
        parked = Status(State.FAILED, Reason.NONE, f"the node stays out of service because {slot.parked}")
        return Decision(Step.REST, work.verdicts(parked))
    if _unprepared(snapshot, work.due) and not progress.fault:
        return replace(_prepare(snapshot, work), foreign=live, verdicts=())
    if not live:
        joining = [one for one in work.due if one.key in slot.serves or budget.may_join(snapshot, one)]
        return _take_slot(snapshot, joining, Step.ADOPT)
    waiting = Status(State.PENDING, message=f"run {slot.run} has been at work on it since {timestamp(slot.since)}")
    verdicts = (*((policy, waiting) for policy in snapshot.claims.owners), *snapshot.claims.conflicts)
    patient = snapshot.now <= slot.deadline and not progress.obstacle
    return Decision(Step.WAIT if patient else Step.REST, verdicts, work.due, foreign=True)


# A node whose slot is ours


def _holding(snapshot: Snapshot, work: Triage, slot: Slot) -> Decision:
    progress, facts = snapshot.progress, snapshot.progress.facts
    if progress.observed_in != slot.since:
        return Decision(Step.OBSERVE)  # it may have waited for hours: look again before anything is disturbed
    if facts is None or progress.obstacle:
        return _leave(snapshot, work, slot, "it cannot be reached")
    if facts.busy and not _has_failed(snapshot) and snapshot.now <= slot.deadline:
        return Decision(Step.OBSERVE)  # a flash that outlived its run or its connection

    due = [policy for policy in work.due if policy.key in slot.serves and not _unprepared(snapshot, [policy])]
    for policy in due:
        if policy.revision in progress.attempted:
            return _fail(snapshot, due, _not_read_back(policy, facts))
    blocked = not slot.touched and not _is_cordoned(snapshot) and _drain_blocker(snapshot, due)
    if not due or blocked or progress.resumed:
        return _leave(snapshot, work, slot, doubt(facts, slot))
    return _drain(snapshot, work, slot, due, facts) or _activate(snapshot, slot, due, facts)


def _is_cordoned(snapshot: Snapshot) -> bool:
    return cordon.is_set(snapshot.node, snapshot.cordon_owners)


def _has_failed(snapshot: Snapshot) -> bool:
    failures = (own_failure(snapshot, policy) for policy in snapshot.claims.owners)
    return any(failure and not is_retried(snapshot, failure) for failure in failures)


def _not_read_back(policy: Policy, facts: Facts) -> Fault:
    message = f"the host reads back {current_version(policy, facts) or 'nothing'}, and {policy.target} is not in place"
    cause = facts.flash.message if policy.kind != DRIVER and facts.flash else ""
    return Fault(f"{message}: {cause}" if cause else message, policy.kind.name)


def _drain(snapshot: Snapshot, work: Triage, slot: Slot, due: list[Policy], facts: Facts) -> Decision | None:
    """None once the node is empty, or if it needs no drain."""
    node, now = snapshot.node, snapshot.now
    if not slot.touched and not _is_cordoned(snapshot) and (holders := stubborn_holders(snapshot, due, facts)):
        if now < slot.since + HOLDER_GRACE_SECONDS:
            return Decision(Step.OBSERVE)
        return _fail(snapshot, due, Fault(f"the devices are in use by {holders}, which no drain would stop"))
    drains = draining(snapshot, due)
    if not drains or not node.in_cluster:
        return None
    if not _is_cordoned(snapshot) and not cordon.is_foreign(node, snapshot.cordon_owners):
        patch = cordon.impose(node, [(policy.kind, policy.name) for policy in drains], snapshot.run.gates, now)
        return Decision(Step.CORDON, work.verdicts(Status(State.CORDONING, Reason.CORDONING)), tuple(due), patch=patch)

    timeout = min(policy.drain.timeout for policy in drains if policy.drain)
    deadline = max(slot.since, cordon.since(node) + 1) + timeout  # cordoned-at is rounded down
    pods, evictions = evacuation_for(snapshot, due), snapshot.progress.evictions
    remaining = ["a list of its pods"] if snapshot.pods is None else evictions.remaining(pods, now)
    if not remaining:
        return None
    if now > deadline and snapshot.pods is not None:  # an outage of the API is no failure of the node
        message = f"drain timeout after {timeout}s: {listing(remaining, 20)}"
        return _fail(snapshot, due, Fault(message, reason=Reason.DRAIN_TIMEOUT))
    reason = Reason.EVICTION_BLOCKED if any(pod.uid in evictions.denied for pod in pods.evict) else Reason.DRAINING
    message = f"waiting for {listing(remaining)}; gives up at {timestamp(deadline)}"
    status = Status(State.DRAINING, Reason.TRANSIENT_API_ERROR if snapshot.pods is None else reason, message)
    return Decision(Step.EVICT if pods.evict else Step.WAIT, work.verdicts(status), tuple(due), evict=pods.evict)


def _activate(snapshot: Snapshot, slot: Slot, due: list[Policy], facts: Facts) -> Decision:
    readable = {address for address, version in facts.firmware.items() if version}
    begun = replace(
        slot,
        touched=True,
        drained=slot.drained or bool(draining(snapshot, due)),
        bound=tuple(sorted(facts.bound.union(slot.bound))),
        readable=tuple(sorted(readable.union(slot.readable))),
    )
    if begun != slot:
        return Decision(Step.BEGIN, policies=tuple(due), ledger=snapshot.ledger.with_slot(snapshot.node.name, begun))
    # The other kind keeps the status that it has: it is not yet at work, or not Done while the node is out.
    return Decision(Step.ACTIVATE, ((due[0], due[0].kind.working),), tuple(due))


def _leave(snapshot: Snapshot, work: Triage, slot: Slot, trouble: str) -> Decision:
    ledger, node, progress = snapshot.ledger, snapshot.node, snapshot.progress

    def park(why: str) -> Decision:
        if snapshot.claims.owners and not _has_failed(snapshot):
            return _fail(snapshot, (), Fault("", reason=progress.obstacle.reason if progress.obstacle else ""))
        return Decision(
            Step.PARK, ledger=ledger.with_slot(node.name, replace(slot, parked=why, heartbeat=snapshot.now))
        )

    if slot.touched and trouble:
        return park(trouble)
    if slot.touched and not progress.resumed:
        return Decision(Step.RESUME)
    if patch := cordon.lift(node, snapshot.cordon_owners):
        uncordoning = Status(State.UNCORDONING, Reason.UNCORDONING)
        verdicts = tuple(
            (policy, uncordoning if status.state is State.DONE and policy.key in slot.serves else status)
            for policy, status in work.settled
        )
        return Decision(Step.UNCORDON, verdicts, patch=patch)
    if progress.resume_failed:
        return park("its resume hook failed")
    return Decision(Step.RELEASE, ledger=ledger.without_slot(node.name))


def _fail(snapshot: Snapshot, due: Sequence[Policy], fault: Fault) -> Decision:
    owners, serves = snapshot.claims.owners, snapshot.slot.serves if snapshot.slot else ()
    blamed = (
        [policy for policy in owners if policy.kind.name == fault.kind]
        or due
        or [policy for policy in owners if policy.key in serves]
        or owners
    )
    node, at = snapshot.node, max(snapshot.now, snapshot.run.started)
    failures = [
        Failure(
            node.name,
            node.in_cluster,
            policy.key,
            policy.revision,
            at,
            fault.reason or policy.kind.failed,
            fault.message,
        )
        for policy in blamed
    ]
    return Decision(Step.FAIL, ledger=snapshot.ledger.with_failures(failures))
