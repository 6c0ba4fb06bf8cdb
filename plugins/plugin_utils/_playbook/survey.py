"""The whole fleet at one moment: a snapshot of every node, for planning and for the closing report."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ...module_utils._errors import InputError
from .._engine import health_gate_reader
from .._engine.fleet_index import FleetIndex, dead_runs
from .._engine.status_writer import StatusWriter, as_recorded, reports_of
from .._kube.cluster import Cluster
from .._rules.decision import Decision, Step
from .._rules.fleet import matching
from .._rules.fleet.host_identity import NodeFinder, facts_from_labels
from .._rules.groups import readiness
from .._rules.ledger.model import SILENCE_SECONDS, Ledger
from .._rules.marks import node_status
from .._rules.marks.node_status import Report
from .._rules.objects.node import Node
from .._rules.planner import upkeep
from .._rules.planner.state_machine import decide
from .._rules.reporting.forecast import PlanEntry, forecast, in_order
from .._rules.snapshot import MemberState, Peers, Progress, Snapshot, as_judged
from .._rules.states import PRESENCE_LABEL, Reason, State, Status
from .._rules.work import host_evidence
from .._rules.work.failures import lapsed_failures
from .._rules.work.triage import UNOBSERVED, triage
from .._text import Json
from . import references
from .session import Session
from .workspace import Entry, Stage

_IN_ANOTHER_SLICE = Status(State.PENDING, message="it is in another slice of this job; run the job unsliced")


class Survey:
    def __init__(self, session: Session, *, trust_labels: bool = False) -> None:
        """With `trust_labels`, a node with no inventory host runs what its agent, or else its labels, say."""
        self._session = session
        setup = session.setup
        if setup.looks_for in ("", "programs"):  # the others compare no host with a policy
            references.look_up(session)
        self.policies = session.policies()
        self.served = [policy for policy in self.policies if policy.served]
        ledger, version = session.store.read()
        if setup.looks_for and not version:  # a run that was alive would have put it back
            ledger = ledger.with_slots({name: replace(one, heartbeat=one.since) for name, one in ledger.slots.items()})
        in_cluster = session.cluster.nodes() if session.cluster else []
        self.entries = _identify(session.workspace.entries(), in_cluster, first=not setup.rounds)
        nodes = {entry.node.name: entry.node for entry in self.entries.values() if not entry.node.in_cluster}
        nodes |= {node.name: node for node in in_cluster}
        planned = setup.approval.hosts if setup.approval else {}
        elsewhere = {name: node for name, node in planned.items() if name not in nodes}  # in the other slices
        unfinished = frozenset(name for name, entry in self.entries.items() if _is_workable(entry))
        self.bare_nodes = {name: _as_peer(one) for name, one in self.entries.items() if not one.node.in_cluster}
        self.bare_nodes |= elsewhere
        left_out = {name: one for name, one in setup.left_out.items() if name not in nodes and name not in elsewhere}
        self.index = FleetIndex(self.policies, require_presence=setup.run.require_presence)
        for name, node in (nodes | elsewhere).items():
            self.index.put(name, node, ledger)
        for name, node in left_out.items():
            self.index.put_in_group(name, node, ledger)
        if not setup.rounds:  # from then on the heartbeat process reads them
            session.gate_watch().read_now(self.served)
        gates = health_gate_reader.load(session.workspace.folder)
        ledger, now = self._without_deleted(ledger, nodes), session.store.now()

        reports = session.cluster.reports() if session.cluster and trust_labels else {}

        def progress(node: Node) -> Progress:
            if node.name in self.entries:
                return self.entries[node.name].progress
            reading = reports[node.name].latest(node) if node.name in reports else None
            facts = reading.facts if reading else facts_from_labels(node)
            return Progress(facts, observed_at=math.inf) if trust_labels else Progress()

        self.member_states = dict.fromkeys(elsewhere, MemberState(hindrance=_IN_ANOTHER_SLICE))
        self.member_states |= dict.fromkeys(left_out, MemberState(hindrance=UNOBSERVED))
        peers = Peers(
            unfinished=unfinished,
            attended=unfinished,
            nodes=nodes | self.bare_nodes,
            seen=frozenset(nodes),
            member_states=self.member_states,
            taken_out=session.taken_out(in_cluster),
        )
        peers = self.index.added_to(peers, ledger)
        bare = [
            Snapshot(
                now, setup.run, self.policies, ledger, node, as_judged(progress(node), node), peers, gate_readings=gates
            )
            for _, node in sorted(nodes.items())
        ]
        for snapshot in bare:
            self.index.note_facts(snapshot)
            ledger = host_evidence.added(snapshot, ledger) if snapshot.node.name in self.entries else ledger
        bare = [replace(one, ledger=ledger) for one in bare] if bare and ledger is not bare[0].ledger else bare
        self.ledger = ledger
        # First what is due in each group, which says whose pods matter.
        self.member_states |= {one.node.name: readiness.member_state(one) for one in bare if one.group}
        self.snapshots = {one.node.name: session.with_links(session.with_pods(one)) for one in bare}
        grouped = {name: one for name, one in self.snapshots.items() if one.group}
        self.member_states |= {
            name: readiness.member_state(one, self._disruption_budgets) for name, one in grouped.items()
        }

    def _without_deleted(self, ledger: Ledger, nodes: Iterable[str]) -> Ledger:
        """`ledger` without the deleted Nodes, except those on whose hosts another run is still at work."""
        now, over = self._session.store.now(), {self._session.setup.run.id, *dead_runs(ledger)}
        slots = (item for item in ledger.slots.items() if item[1].touched and not item[1].parked)
        at_work = (name for name, slot in slots if slot.run not in over and now < slot.heartbeat + SILENCE_SECONDS)
        return ledger.without_deleted({*nodes, *at_work})

    def require_sources(self) -> None:
        """Raises if a node waits for what a policy file points at. A cluster's policy must not hold up the others."""
        if not any(policy.file and policy.lacks_source for policy in self.served):
            return
        for snapshot in self.snapshots.values():
            for policy, status in triage(snapshot).settled:
                if policy.file and policy.lacks_source and status == policy.defect:
                    raise InputError(f"{policy.origin}: {policy}: {status.message}")

    def warnings(self) -> Iterator[str]:
        presence = self._session.setup.run.require_presence
        ours = [self.snapshots[name] for name in self.entries if name in self.snapshots] or self.snapshots.values()
        for policy in self.served:
            if policy.defect:
                yield f"{policy} from {policy.origin}: {policy.defect.message}"
            elif why := matching.why_no_match(policy, (one.node for one in ours), require_presence=presence):
                yield why
        if not self.served:
            yield "the cluster has no policy; apply one, or give a file"
        for snapshot in ours:
            facts, node = snapshot.progress.facts, snapshot.node
            if presence and facts and facts.kernel and facts.devices and PRESENCE_LABEL not in node.labels:
                yield f"{node.name} has a device but not the label {PRESENCE_LABEL}, so no policy selects it"

    def forecast(self) -> list[PlanEntry]:
        return forecast(self.snapshots.values(), self._disruption_budgets)

    def in_order(self) -> list[Snapshot]:
        """This run's hosts in the order of their turns. Others are left out, so that none waits for a canary there."""
        return in_order((one for name, one in self.snapshots.items() if name in self.entries), self._disruption_budgets)

    @cached_property
    def _disruption_budgets(self) -> list[Json]:
        return self._session.cluster.workloads.disruption_budgets() if self._session.cluster else []

    def tidy_ledger(self) -> None:
        """Add what only the hosts know, and drop what no longer says anything, by value, so that nothing newer goes."""
        lapsed = [failure for one in self.snapshots.values() if not one.slot for failure in lapsed_failures(one)]
        cluster = self._session.cluster

        def tidied(ledger: Ledger) -> Ledger:
            ledger = ledger.without_failures(lapsed)
            for name in self.entries.keys() & self.snapshots.keys():
                if name in self.snapshots[name].ledger.named:
                    ledger = host_evidence.added(replace(self.snapshots[name], ledger=ledger), ledger)
            return ledger

        self._session.update_ledger(tidied)
        ledger = self._session.store.read()[0]
        if cluster and self._without_deleted(ledger, self.snapshots) != ledger:
            self._session.update_ledger(lambda now: self._without_deleted(now, [one.name for one in cluster.nodes()]))
        for name, snapshot in self.snapshots.items():
            self.snapshots[name] = replace(snapshot, ledger=snapshot.ledger.without_failures(lapsed))

    def publish(self, *, is_last: bool = False) -> None:
        """Bring every node's marks, and every served policy's status, up to date."""
        if not self._session.cluster or self._session.setup.run.maintenance:
            return
        writer = StatusWriter(self._session.cluster, self._session.console.warn)
        by_policy: dict[str, dict[str, Report]] = {policy.key: {} for policy in self.served}
        for name, snapshot in self.snapshots.items():
            if snapshot.node.in_cluster:
                for report in self._mark(self._session.cluster, writer, snapshot):
                    by_policy[report.policy.key][name] = report
        for policy in self.served:
            in_cluster = self.index.matched[policy.key].difference(self.bare_nodes)
            writer.set_status(policy, by_policy[policy.key], keep=in_cluster, is_last=is_last)

    def _mark(self, cluster: Cluster, writer: StatusWriter, snapshot: Snapshot) -> list[Report]:
        """Bring the node's marks up to date. Returns what the policies' status should say of it."""
        while True:
            node, progress, decision = snapshot.node, snapshot.progress, decide(snapshot)
            seen = bool(progress.facts or progress.obstacle) and progress.observed_at >= node_status.last_observed(node)
            reports = reports_of(snapshot, decision) if seen and not decision.foreign else []
            is_driven = snapshot.slot is not None and snapshot.is_live(snapshot.slot)
            resting = Decision(Step.IDLE, decision.verdicts, decision.policies) if reports else Decision(Step.IDLE)
            marks = upkeep.Upkeep() if is_driven else upkeep.of(snapshot, resting)
            if writer.mark(node, reports, progress.observed_at, marks):
                return reports or as_recorded(snapshot, UNOBSERVED)
            changed = cluster.node(node.name)
            if changed is None:
                return []
            snapshot = replace(snapshot, node=changed, ledger=self._session.store.read()[0])


def _identify(entries: Sequence[Entry], in_cluster: Sequence[Node], *, first: bool) -> dict[str, Entry]:
    finder = NodeFinder(in_cluster)
    for entry in entries if first else ():
        entry.node, obstacle = finder.find(entry.host, entry.progress.facts)
        entry.progress = replace(entry.progress, obstacle=entry.progress.obstacle or obstacle)
    return {entry.node.name: entry for entry in entries}


def _as_peer(entry: Entry) -> Node:
    obstacle, slurm = entry.progress.obstacle, entry.progress.facts and entry.progress.facts.slurm
    is_reached = not (obstacle and obstacle.reason == Reason.HOST_UNREACHABLE)
    return replace(entry.node, ready=is_reached, unschedulable=bool(slurm and slurm.is_closed and not slurm.is_held))


def _is_workable(entry: Entry) -> bool:
    return entry.stage is Stage.QUEUED and not entry.progress.obstacle
