"""Asks the planner about each node that has news. The controller does so to learn whether anything is due, and its
run to learn what to do next, so the two cannot disagree."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._engine import health_gate_reader, pod_list
from .._engine.fleet_index import FleetIndex
from .._engine.pod_list import PodList
from .._rules.decision import Decision, Step
from .._rules.drain.plan import needs_pods, needs_volumes
from .._rules.groups import link_check
from .._rules.ledger.model import Ledger
from .._rules.marks import cordon, node_status
from .._rules.objects.node import Node
from .._rules.objects.other_tools import OUR_REASON
from .._rules.planner import startup_taint
from .._rules.planner.state_machine import decide
from .._rules.policy.component import Need
from .._rules.policy.health_gates import GateReading
from .._rules.policy.model import Policy
from .._rules.reporting.forecast import decide_as_if_prepared
from .._rules.snapshot import Progress, Snapshot, as_judged
from .._rules.states import PRESENCE_LABEL, Reason, State, Status
from .._rules.work.needs import current_version, need_of
from .._rules.work.triage import CHECKING, NO_DEVICE, triage
from .download_checks import DownloadChecks
from .pod_trials import PodTrials
from .settings import Settings
from .signing import Certificates
from .slot_queue import SlotQueue
from .watched_cluster import WatchedCluster

_RECHECK_SECONDS = 3
_PODS_SECONDS = 8
_AGENT_LAG_SECONDS = 15
_BUSY_SECONDS = 20
_SLURM_SECONDS = 120
_UNREAD_SECONDS = 600
# What ends these is not watched.
_POLLED = (
    *(Reason.POD_NOT_EVICTABLE, Reason.SLOTS_STUCK, Reason.TRANSIENT_API_ERROR, Reason.TOO_MANY_UNAVAILABLE),
    *(Reason.NO_WINDOW_FITS, Reason.CANARY_NOT_WATCHED, Reason.TOO_MANY_UNHEALTHY, Reason.OTHER_MAINTENANCE),
)
_NOT_READY = Status(State.PENDING, Reason.HOST_UNREACHABLE, "the node is not Ready; it goes ahead once it is")
_UNREPORTED = Status(State.PENDING, message="waiting for the agent's report; if none comes, a Job reads the host")


@dataclass(frozen=True)
class Assessment:
    snapshot: Snapshot
    decision: Decision
    ledger_version: str
    provisional: bool = False
    """It may be overturned in a moment, so the node is not labelled with it."""

    @property
    def needs_run(self) -> bool:
        return not self.decision.foreign and self.decision.step not in (Step.IDLE, Step.CLEAR_FAILURE)


@dataclass(frozen=True)
class _Unread:
    """The nodes that have given no facts yet. One that stays silent stops counting, or others would wait for ever."""

    since: dict[str, float] = field(default_factory=dict)

    def __contains__(self, name: object) -> bool:
        return name in self.since and time.monotonic() < self.since[str(name)] + _UNREAD_SECONDS


class NodeAssessor:
    def __init__(self, watched: WatchedCluster, settings: Settings, downloads: DownloadChecks, folder: Path) -> None:
        """`folder` has the gates' readings."""
        self._watched, self._downloads, self._agent_wait = watched, downloads, settings.agent_wait
        self.run = settings.run
        self.index = FleetIndex(require_presence=self.run.require_presence)
        self._folder, self._certificates = folder, Certificates(watched.cluster, self.run.namespace)
        self._pod_trials = PodTrials(watched.cluster, self.run.namespace)
        self._gates: dict[str, GateReading] = {}
        self._alarms: dict[str, float] = {}
        self._basis: object = None
        self._pods: dict[str, tuple[float, PodList | None]] = {}
        self._blind_since = dict.fromkeys(settings.unreported, float("-inf"))
        self._unread = _Unread(dict.fromkeys(settings.unreported, time.monotonic()))
        self.slot_queue = SlotQueue(watched, self.index, self._unread)
        self._unreported: set[str] = set()
        self._polled: set[str] = set()
        self._checking: set[str] = set()
        self._next_poll = 0.0

    def news(self) -> list[str]:
        """The nodes to look at now, slot holders first."""
        watched, now = self._watched, time.monotonic()
        self.run = replace(self.run, started=watched.client.now())  # a mended node's failure lapses at once
        changed, ledger = watched.take_news(), watched.ledger()[0]
        tried = (self._pod_trials.judged(stored.policy) for stored in watched.policies())
        policies = self._downloads.judge([self._certificates.added_to(policy) for policy in tried])
        if policies != self.index.policies:
            self.index.reset(policies)
            self._basis = None
        self._gates = health_gate_reader.load(self._folder) if any(policy.health_gates for policy in policies) else {}
        gates = [
            gate.state(self._gates.get(gate.id), self.run.started) for one in policies for gate in one.health_gates
        ]
        if self._basis != (basis := (ledger.failures, ledger.pauses, ledger.released, gates, self.run.winding_down)):
            self._basis = basis
            changed |= {*watched.nodes.copy(), *watched.reports.copy(), *ledger.named}
            watched.on_news(ledger.slots)
        for name in list(changed):
            changed |= self.index.put(name, watched.nodes.get(name), ledger)
        if now >= self._next_poll:
            self._next_poll = now + _RECHECK_SECONDS
            changed |= {*self._polled, *self._blind_since, *ledger.slots, *filter(watched.nodes.get, ledger.canaries)}
            changed |= {name for name, at in self._alarms.items() if at <= self.run.started}
        changed |= self._checking | self.slot_queue.choose_canaries(ledger)
        return sorted(self._in_scope(changed, ledger), key=lambda name: (name not in ledger.slots, name))

    @property
    def lags_behind_policies(self) -> bool:
        """Whether a policy has changed since `news` was last called."""
        stored = [(one.policy.uid, one.policy.generation) for one in self._watched.policies()]
        return stored != [(policy.uid, policy.generation) for policy in self.index.policies]

    def review_all(self) -> None:
        self._basis = None

    def recheck(self, name: str) -> None:
        self._polled.add(name)

    def unreported(self) -> frozenset[str]:
        return frozenset(self._unreported)

    def was_read(self, names: Iterable[str]) -> None:
        for name in names:
            self._blind_since.pop(name, None)
            self._unreported.discard(name)

    def confirmed(self, assessment: Assessment) -> Assessment:
        snapshot, decision = self._watched.cluster.workloads.decided(assessment.snapshot, self._decide)
        return replace(assessment, snapshot=snapshot, decision=decision)

    def under(self, assessment: Assessment, ledger: Ledger) -> Decision | None:
        """The same step, decided again if `ledger` is another. None if the node must be assessed afresh."""
        before = assessment.snapshot
        if ledger == before.ledger:
            return assessment.decision
        snapshot = replace(before, ledger=ledger, peers=self.slot_queue.peers(before.node.name, ledger))
        if _basis_of(snapshot) != _basis_of(before):
            return None
        decision = self._decide(snapshot)
        return decision if _step_of(decision) == _step_of(assessment.decision) else None

    def assess(
        self, name: str, memory: Progress | None = None, *, at_work: bool = False, awake_since: float = math.inf
    ) -> Assessment | None:
        """Build the node's snapshot and ask the planner. None for a node that does not exist.

        `memory` is what this run has done on it, and `at_work` says that a Job runs there.
        """
        self._polled.discard(name)
        self._checking.discard(name)
        self._alarms.pop(name, None)
        ledger, version = self._watched.ledger()
        node = self._watched.nodes.get(name) or self._deleted_at_work(name, ledger, memory)
        if node is None:
            self._pods.pop(name, None)
            self.slot_queue.put(name, None)
            self.was_read([name])
            return None
        snapshot = self._snapshot(node, ledger, memory or Progress())
        if not snapshot.owns_slot and (waiting := self._provisional(snapshot)):
            self.slot_queue.put(name, None)
            return Assessment(snapshot, waiting, version, provisional=True)
        progress = snapshot.progress
        if not snapshot.owns_slot:  # the agent would have spoken up if the host had changed
            progress = replace(progress, observed_at=max(progress.observed_at, node_status.last_observed(node)))
        snapshot = self.with_pods(replace(snapshot, progress=progress), at_work=at_work, awake_since=awake_since)
        snapshot = self._watched.cluster.with_links(snapshot)
        decision = self._decide(snapshot)
        if self.slot_queue.note(snapshot, decision):
            snapshot = replace(snapshot, peers=self.slot_queue.peers(name, ledger))
            decision = self._decide(snapshot)
        waits = [status for _, status in decision.verdicts]
        waits += [member.hindrance] if (member := self.slot_queue.member_states.get(name)) and member.hindrance else []
        if any(status.reason in _POLLED for status in waits):
            self._polled.add(name)
        if alarms := [status.until for status in waits if status.until]:
            self._alarms[name] = min(alarms)
        return Assessment(snapshot, decision, version)

    def _deleted_at_work(self, name: str, ledger: Ledger, memory: Progress | None) -> Node | None:
        """A stand-in for a deleted Node, which keeps its slot until the work on its host has ended or failed."""
        slot = ledger.slots.get(name)
        if not (slot and slot.in_cluster and slot.touched) or slot.parked:
            return None
        node = Node(name, deleted=True)
        is_anothers = slot.run != self.run.id and self._snapshot(node, ledger, Progress()).is_live(slot)
        return node if is_anothers or self._watched.job_on(name) or (memory and memory.fault) else None

    def _in_scope(self, names: set[str], ledger: Ledger) -> set[str]:
        if not self.run.winding_down:
            return names
        at_work = {*ledger.slots, *(job.order.node for job in self._watched.jobs.copy().values())}
        nodes = filter(None, map(self._watched.nodes.get, names))
        marked = {
            one.name for one in nodes if cordon.RECEIPT in one.annotations or OUR_REASON in one.lifecycle.values()
        }
        return (names & at_work) | marked

    def _snapshot(self, node: Node, ledger: Ledger, memory: Progress) -> Snapshot:
        now, peers = self._watched.client.now(), self.slot_queue.peers(node.name, ledger)
        snapshot = Snapshot(now, self.run, self.index.policies, ledger, node, memory, peers, gate_readings=self._gates)
        report = self._watched.reports.get(node.name)
        if snapshot.owns_slot and memory.facts:
            progress = replace(memory, facts=report.completed(memory.facts)) if report else memory
        else:
            reading = report and report.latest(node)
            facts, seen_at = (reading.facts, report.arrived) if report and reading else (None, 0)
            progress = replace(memory, facts=facts, observed_at=seen_at)
        snapshot = replace(snapshot, progress=as_judged(progress, node))
        obstacle = memory.obstacle or _obstacle(snapshot)
        return replace(snapshot, progress=replace(snapshot.progress, obstacle=obstacle)) if obstacle else snapshot

    def _provisional(self, snapshot: Snapshot) -> Decision | None:
        name, progress = snapshot.node.name, snapshot.progress
        if _lags_behind_record(snapshot):
            self._polled.add(name)
            return Decision(Step.IDLE)
        wanting = [
            policy
            for policy in snapshot.claims.owners
            if policy.has_download and not policy.defect and policy.revision not in progress.prepared
            if policy.awaits_digest or _may_be_behind(snapshot, policy)
        ]
        if snapshot.repair_policy and progress.facts and progress.facts.symptoms:  # which no download must hold up
            wanting = [policy for policy in wanting if policy in decide(self.with_pods(snapshot)).policies]
        digests = [] if self.run.winding_down else [self._downloads.digest(policy) for policy in wanting]
        if all(digests) and (self.run.winding_down or not any(policy.awaits_digest for policy in wanting)):
            return None
        self._checking.add(name)
        is_in_turn = snapshot.slot is not None and not snapshot.slot.parked  # and goes on showing how far it is
        return Decision(Step.IDLE, () if is_in_turn else triage(snapshot).verdicts(CHECKING))

    def _decide(self, snapshot: Snapshot) -> Decision:
        decision = decide(snapshot)
        if self._needs_reading(snapshot) and not decision.foreign:
            return Decision(Step.OBSERVE, triage(snapshot).settled if decision.step is Step.IDLE else ())
        if decision.step is Step.PREPARE and need_of(snapshot, decision.policies[0]) is not Need.LOAD:
            later = decide_as_if_prepared(snapshot)
            return later if later.step is Step.IDLE else decision  # or each run would prepare it in vain
        return decision

    def _needs_reading(self, snapshot: Snapshot) -> bool:
        """Whether a Job must read the host, because no report tells what it runs now."""
        node, facts = snapshot.node, snapshot.progress.facts
        matters = snapshot.slot is not None or any(not policy.defect for policy in snapshot.claims.owners)
        matters = matters or startup_taint.is_set(node)
        if facts is None and matters and node.ready:
            self._unread.since.setdefault(node.name, time.monotonic())
        else:
            self._unread.since.pop(node.name, None)
        is_known = facts is not None and not (facts.busy or _waits_for_slurm(snapshot))
        if snapshot.owns_slot or not (matters and node.ready) or is_known or self.run.winding_down:
            self.was_read([node.name])
            return False
        since = self._blind_since.setdefault(node.name, time.monotonic())
        patience = self._agent_wait if facts is None else _BUSY_SECONDS if facts.busy else _SLURM_SECONDS
        # No agent comes to a node that lacks the label, and a new one must not idle under its taint for that.
        is_new = facts is None and startup_taint.is_set(node) and PRESENCE_LABEL not in node.labels
        if is_new or time.monotonic() >= since + patience:
            self._unreported.add(node.name)
        return node.name in self._unreported

    def with_pods(self, snapshot: Snapshot, *, at_work: bool = False, awake_since: float = math.inf) -> Snapshot:
        """Add the node's pods. In its turn they are listed anew, unless that was done in this burst of steps."""
        name, now = snapshot.node.name, time.monotonic()
        listed_at, last = self._pods.get(name, (-math.inf, None))
        if not needs_pods(snapshot):
            self._pods.pop(name, None)
            return snapshot
        if last and listed_at > max(awake_since, now - pod_list.BURST_SECONDS) and last.serves(snapshot):
            return last.added_to(snapshot)
        if last and (at_work or not snapshot.owns_slot) and now < listed_at + _PODS_SECONDS:
            return replace(snapshot, pods=last.pods, pods_are_current=False)
        snapshot = self._watched.cluster.workloads.added_to(snapshot)
        self._pods[name] = time.monotonic(), PodList.of(snapshot)
        return snapshot


def _basis_of(snapshot: Snapshot) -> object:
    """The node's own slot, less its heartbeat, and what has to be read for it."""
    slot = snapshot.slot and replace(snapshot.slot, heartbeat=0)
    return slot, needs_pods(snapshot), needs_volumes(snapshot), link_check.are_needed(snapshot)


def _step_of(decision: Decision) -> object:
    return replace(decision, ledger=None, verdicts=()), decision.ledger is None


def _may_be_behind(snapshot: Snapshot, policy: Policy) -> bool:
    return need_of(snapshot, policy) not in (Need.NOTHING, Need.HOST_MANAGED)


def _waits_for_slurm(snapshot: Snapshot) -> bool:
    """Whether work is held up by what a Job has found in Slurm. No agent would tell when that changes."""
    slurm = snapshot.slurm
    return (
        slurm is not None
        and bool(slurm.error or slurm.is_anothers)
        and not snapshot.slot
        and bool(triage(snapshot).due)
    )


def _obstacle(snapshot: Snapshot) -> Status | None:
    node, facts = snapshot.node, snapshot.progress.facts
    if not node.ready and (snapshot.slot or any(_may_be_behind(snapshot, one) for one in snapshot.claims.owners)):
        return _NOT_READY
    if facts is None:
        return _UNREPORTED
    has_lost_all = snapshot.repair_policy is not None and bool(facts.symptoms)
    is_wanted = has_lost_all or snapshot.slot or any(one.component.selects_all_nodes for one in snapshot.claims.owners)
    return None if facts.devices or is_wanted or node.labels.get(PRESENCE_LABEL) == "true" else NO_DEVICE


def _lags_behind_record(snapshot: Snapshot) -> bool:
    """Whether a playbook has just seen another version there, which the agent has yet to notice."""
    progress, node = snapshot.progress, snapshot.node
    return progress.facts is not None and any(
        progress.observed_at < record.observed_at > snapshot.now - _AGENT_LAG_SECONDS
        and record.version != current_version(policy, progress.facts)
        for policy in snapshot.claims.owners
        if (record := node_status.read(node, policy.kind))
    )
