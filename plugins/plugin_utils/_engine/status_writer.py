"""Tells the cluster where nodes stand: their labels and annotations, each policy's status, and Events."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from .._kube.client import ApiError
from .._kube.cluster import Cluster
from .._rules.decision import Decision, Step
from .._rules.fleet.matching import is_incumbent
from .._rules.marks import node_status
from .._rules.marks.node_status import Report
from .._rules.objects.node import Node
from .._rules.planner import upkeep
from .._rules.planner.upkeep import Upkeep
from .._rules.policy.model import Policy
from .._rules.reporting import policy_status
from .._rules.snapshot import Snapshot
from .._rules.states import Reason, Status
from .._rules.work.needs import current_version
from .._text import Json

_NO_UPKEEP = Upkeep()


def reports_of(snapshot: Snapshot, decision: Decision) -> list[Report]:
    facts, node = snapshot.progress.facts, snapshot.node
    flashing = decision.step is Step.ACTIVATE and decision.policies[0].component.writes_flash
    half_written = flashing or bool(facts.flash and facts.flash.needs_rewrite) if facts else None
    return [
        Report(
            policy,
            verdict,
            version=current_version(policy, facts) if facts else node_status.labelled_version(node, policy.kind),
            owns=_marks_node(snapshot, policy),
            half_written=half_written,
            tt_smi=facts.tt_smi if facts else "",
            job=_last_job(node, policy),
        )
        for policy, verdict in decision.verdicts
    ]


def as_recorded(snapshot: Snapshot, unknown: Status) -> list[Report]:
    """The reports that the node's own marks give, for a node that this run knows nothing newer about."""
    node = snapshot.node

    def recorded(policy: Policy) -> Report:
        record = node_status.read(node, policy.kind)
        status = record.status if record and record.is_about(policy) else policy.defect or unknown
        return Report(policy, status, node_status.labelled_version(node, policy.kind), job=_last_job(node, policy))

    conflicts = (Report(policy, status, owns=False) for policy, status in snapshot.claims.conflicts)
    return [*map(recorded, snapshot.claims.owners), *conflicts]


def _marks_node(snapshot: Snapshot, policy: Policy) -> bool:
    """Whether the policy labels the node. One that cannot work does so only if it had the node before."""
    is_owner = any(policy is owner for owner in snapshot.claims.owners)
    return is_owner and (not policy.defect or is_incumbent(policy, snapshot.node))


def _last_job(node: Node, policy: Policy) -> str:
    return node.annotations.get(policy.kind.job_annotation, "")


class StatusWriter:
    """Writes marks, status and Events. A status or an Event that is refused is only a warning, to strand no node."""

    def __init__(self, cluster: Cluster, warn: Callable[[str], None]) -> None:
        self._cluster = cluster
        self._warn = warn

    def publish(
        self,
        snapshot: Snapshot,
        decision: Decision,
        reports: Sequence[Report],
        is_current: Callable[[], bool] = lambda: True,
    ) -> bool:
        """One write for the decision's reports, its patch and the node's upkeep. False if the node changed first.

        `is_current` is asked before a cordon is put back for another run, as the snapshot's ledger may be old.
        """
        node = snapshot.node
        if decision.foreign or node.deleted or not node.in_cluster:
            return True
        marks = upkeep.of(snapshot, decision)
        if marks.due.unschedulable and not snapshot.owns_slot and not is_current():
            return False
        return self.mark(node, reports, snapshot.progress.observed_at, marks)

    def mark(self, node: Node, reports: Sequence[Report], observed_at: float, also: Upkeep = _NO_UPKEEP) -> bool:
        """One write for the reports and `also`. False if the node changed first, and nothing was written."""
        now = self._cluster.client.now()
        patch = node_status.marks(node, reports, observed_at=observed_at, now=now, also=also.due)
        if not patch:
            return True
        if not self._cluster.patch_node(node, patch | also.along):
            return False
        # Whoever wins the write raises the Event, so there is one for each transition.
        for report in reports:
            if report.owns and node_status.is_transition(node, report):
                self._raise_event(report.policy, node.name, report.status)
        return True

    def set_status(
        self,
        policy: Policy,
        reports: Mapping[str, Report],
        *,
        keep: Collection[str] | None = None,
        dry: bool = False,
        note: str = "",
        is_last: bool = False,
    ) -> bool:
        """Merge the reports into the policy's `.status`. Returns whether that had to change."""
        while not policy.file:
            manifest = self._cluster.manifest(policy.kind, policy.name)
            if manifest is None or manifest["metadata"]["uid"] != policy.uid:
                break
            old: Json = manifest.get("status", {})
            new = policy_status.updated(policy, old, reports, keep, self._cluster.client.now(), note, is_last=is_last)
            if new == old or dry:
                return new != old
            try:
                if not self._cluster.replace_status(policy.kind, manifest, new):
                    continue
            except ApiError as error:
                if error.is_transient:
                    raise
                self._warn(f"cannot write the status of {policy}; are ttfleet's CRDs installed? {error}")
                break
            for name, report in reports.items():
                if report.status.reason == Reason.NODE_CONFLICT and policy_status.is_transition(old, name, report):
                    self._raise_event(policy, name, report.status)
            if policy.defect and policy_status.is_new_defect(policy, old):
                self._raise_event(policy, "", policy.defect)
            return True
        return False

    def _raise_event(self, policy: Policy, node: str, news: Status) -> None:
        if not news.reason:
            return
        try:
            self._cluster.raise_event(policy, node, news)
        except ApiError as error:
            self._warn(f"cannot raise an Event for {node or policy}: {error}")
