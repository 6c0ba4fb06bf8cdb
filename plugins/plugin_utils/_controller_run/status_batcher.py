"""Publishes verdicts: on each node at once, and in each policy's status a few times a second at most."""

from __future__ import annotations

import math
import time
from dataclasses import replace

from .._engine.status_writer import StatusWriter, as_recorded, reports_of
from .._kube.client import ApiError
from .._rules.components.registry import versioned_kinds
from .._rules.decision import Decision
from .._rules.ledger.model import Ledger
from .._rules.marks import node_status
from .._rules.marks.node_status import Report
from .._rules.objects import node_report
from .._rules.reporting import policy_status
from .._rules.snapshot import Progress, Snapshot
from .._rules.states import Reason, State, Status
from .assessor import Assessment, NodeAssessor
from .run_files import Journal
from .watched_cluster import WatchedCluster

_UNKNOWN = Status(State.PENDING, message="its turn under this policy has yet to come")
_FLUSH_SECONDS = 0.2
_REST_FACTOR = 19  # the status of a large fleet is written less often, and takes a twentieth of the time
_REST_SECONDS_PER_NODE = 0.02  # at most, or one slow answer of the API would leave the status stale for minutes


class StatusBatcher:
    def __init__(self, watched: WatchedCluster, assessor: NodeAssessor, journal: Journal) -> None:
        self._watched, self._assessor, self._journal = watched, assessor, journal
        self._writer = StatusWriter(watched.cluster, lambda text: journal("warning", text))
        self._next_flush = 0.0
        self.reset()

    def reset(self) -> None:
        """Drop the cached reports, since another process may have published newer ones."""
        self._reports: dict[str, list[Report]] = {}
        self._troubles: dict[str, str] = {}
        self._flushed: object = None
        self._stalls_at = math.inf
        self.is_flushed = True

    def show(self, assessment: Assessment, decision: Decision | None = None) -> bool:
        """Publish the assessment's status without taking its step, or else `decision` with its patch."""
        decision = decision or replace(assessment.decision, patch=None)
        return self.publish(assessment.snapshot, decision, is_provisional=assessment.provisional)

    def publish(self, snapshot: Snapshot, decision: Decision, *, is_provisional: bool = False) -> bool:
        """Mark the node now, and the status with the next flush. False if the node has changed since the snapshot."""
        node = snapshot.node
        if node.deleted:
            self._keep(node.name, [])
            return True
        reports = [] if decision.foreign else reports_of(snapshot, decision)
        if not is_provisional:
            if not self._writer.publish(snapshot, decision, reports, lambda: self._is_current(snapshot)):
                self._watched.reread(node.name)
                return False
            self._log(snapshot, reports)
        told = {report.policy.key for report in reports}
        self._keep(
            node.name, [*reports, *(one for one in as_recorded(snapshot, _UNKNOWN) if one.policy.key not in told)]
        )
        return True

    def publish_error(self, name: str, error: Exception, stage: str = "") -> None:
        """Show an error that says nothing of the node itself, and after which the step is tried again."""
        node, message = self._watched.nodes.get(name), f"{str(error) or repr(error)}; trying again"
        if self._troubles.get(name) != message:
            self._troubles[name] = message
            self._journal("error", message, node=name)
        if node is None:
            return
        snapshot = Snapshot(0, self._assessor.run, self._assessor.index.policies, Ledger(), node, Progress())
        reason = Reason.TRANSIENT_API_ERROR if isinstance(error, ApiError) else Reason.INTERNAL_ERROR
        reports = [
            replace(one, status=Status(State.PENDING, reason, message)) if one.owns and not node.unschedulable else one
            for one in as_recorded(snapshot, _UNKNOWN)
        ]
        self._keep(name, reports)
        for policy in snapshot.claims.owners:
            self._journal("debug", message, count="error", policy=policy.key, stage=stage)

    def forget(self, name: str) -> None:
        """Drop a deleted node from the status and the ledger. Only its failures outlive it."""
        watched = self._watched
        self._keep(name, [])
        self._troubles.pop(name, None)
        watched.reread(name)
        if watched.nodes.get(name):
            return
        ledger, version = watched.ledger()
        if (rest := ledger.without_deleted(ledger.named - {name})) != ledger and not watched.store.swap(rest, version):
            watched.tell(name)
        if watched.reports.get(name):
            watched.client.call_unless((404,), "DELETE", f"{node_report.PATH}/{name}")

    def flush(self, *, now: bool = False) -> bool:
        """Write the policies' status, unless it was written a moment ago. Returns whether nothing is left to write."""
        watched, index, began = self._watched, self._assessor.index, time.monotonic()
        stored = {one.policy.key: one for one in watched.policies()}
        watched.put_back_ledger()
        if self.is_flushed and self._flushed == stored and watched.client.now() < self._stalls_at:
            return True
        if began < self._next_flush and not now:
            return False
        self.is_flushed, self._flushed = True, None  # first, since a node may have news while this writes
        for policy in index.policies:
            current = stored.get(policy.key)
            if not current or (current.policy.uid, current.policy.generation) != (policy.uid, policy.generation):
                continue  # the next look is about the new one
            reports = {name: one for name, own in self._reports.items() for one in own if one.policy.key == policy.key}
            matched, note = index.matched[policy.key], index.note(policy, self._has_device)
            reports = {name: one for name, one in reports.items() if name in matched}
            is_partial = not reports or current.status.get("observedGeneration") != policy.generation
            if self._assessor.run.winding_down and is_partial:
                continue  # it has looked at only the nodes in mid-turn
            if (
                policy_status.updated(policy, current.status, reports, matched, watched.client.now(), note)
                != current.status
            ):
                self._writer.set_status(policy, reports, keep=matched, note=note)
        self._flushed = stored
        self._stalls_at = min(
            (policy_status.stalls_at(one.policy, one.status) for one in stored.values()), default=math.inf
        )
        longest = max(1, _REST_SECONDS_PER_NODE * sum(map(len, index.matched.values())))
        rest = min(_REST_FACTOR * (time.monotonic() - began), longest)
        self._next_flush = time.monotonic() + max(_FLUSH_SECONDS, rest)
        return True

    def _is_current(self, snapshot: Snapshot) -> bool:
        """Whether the node and its slot are unchanged. A watch may lag behind a playbook that has just returned it."""
        return (
            self._watched.confirms(snapshot)
            and self._watched.ledger()[0].slots.get(snapshot.node.name) == snapshot.slot
        )

    def _keep(self, name: str, reports: list[Report]) -> None:
        self.is_flushed = self.is_flushed and self._reports.get(name, []) == reports
        if reports:
            self._reports[name] = reports
        else:
            self._reports.pop(name, None)

    def _has_device(self, name: str) -> bool:
        node, report = self._watched.nodes.get(name), self._watched.reports.get(name)
        reading = report and (report.agent or report.job)
        if reading:
            return bool(reading.facts.devices)
        return node is not None and any(kind.version_label in node.labels for kind in versioned_kinds())

    def _log(self, snapshot: Snapshot, reports: list[Report]) -> None:
        for report in reports:
            if report.owns and node_status.is_transition(snapshot.node, report):
                said = report.status
                fields = {"node": snapshot.node.name, "policy": report.policy.key, "state": said.state}
                self._journal("warning" if said.is_warning else "info", str(said), **fields, reason=said.reason)
