"""One worker's handle on the run: its setup, the cluster if there is one, and the ledger."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from .._engine.health_gate_reader import GateWatch
from .._kube.client import Client
from .._kube.cluster import Cluster
from .._rules.components.registry import versioned_kinds
from .._rules.components.user_tasks import for_user_tasks
from .._rules.decision import Decision
from .._rules.drain.plan import needs_pods
from .._rules.fleet import matching
from .._rules.ledger.model import Ledger
from .._rules.objects.node import Node
from .._rules.planner.state_machine import decide
from .._rules.policy.model import Policy
from .._rules.snapshot import Snapshot
from .._stores.base import LedgerStore, update_ledger
from .._stores.configmap import ClusterLedgerStore
from .._stores.file import FileLedgerStore
from .._stores.remembering import RememberingStore
from . import read_cache
from .outbox import Outbox
from .workspace import Workspace

_POLICY_CACHE_SECONDS = 1
_OTHER_TOOLS_SECONDS = 5


class Console(Protocol):
    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def report(self, kind: str, content: object, text: str) -> None:
        """Say `text`, or else give `content` to the progress view."""


class Session:
    def __init__(self, workspace: Workspace, console: Console) -> None:
        self.workspace = workspace
        self.console = console
        self.setup = setup = workspace.setup()
        self.cluster = (
            Cluster(Client(setup.connection, str(workspace.folder), shared=True)) if setup.connection else None
        )
        self.store = RememberingStore(self._open_store(), workspace.folder / "ledgers", setup.run.id)
        self.outbox = Outbox(workspace.folder, setup.receiver)
        self._in_cluster: list[Policy] = []
        self._policies_expire = 0.0

    def _open_store(self) -> LedgerStore:
        if self.cluster:
            return ClusterLedgerStore(self.cluster.client)
        if self.setup.coordination_host:
            from .._stores.ssh import HostLedgerStore  # late, as most runs need none

            return HostLedgerStore(self.setup.coordination_host, self.workspace.folder, self.setup.clock_offset)
        return FileLedgerStore(self.setup.state_dir)

    def policies(self) -> tuple[Policy, ...]:
        """The policies as they are now: one in the cluster may be paused, edited or deleted at any time."""
        if self.cluster and time.monotonic() >= self._policies_expire:
            path = self.workspace.folder / "policies"
            self._policies_expire, self._in_cluster = read_cache.shared(
                path, _POLICY_CACHE_SECONDS, self.cluster.policies
            )
        policies = matching.combine(self._in_cluster, self.setup.from_file)
        if self.setup.approval:
            policies = tuple(map(self.setup.approval.restricted, policies))
        if self.setup.run.maintenance:
            # A repair's budget is for emergencies, and a MaintenancePolicy may select nodes that the user did not mean.
            upgrades = [policy for policy in policies if policy.kind in versioned_kinds()]
            lenders = upgrades or [policy for policy in policies if not policy.component.repairs] or policies
            return tuple(map(for_user_tasks, lenders))
        return tuple(map(self._as_found, policies))

    def _as_found(self, policy: Policy) -> Policy:
        digest, certificate = self.setup.references.get(policy.revision, ("", ""))
        if digest or certificate:
            policy = replace(policy, digest=digest, certificate=certificate)
        defect = self.setup.defects.get(policy.revision)
        return policy.without_source(defect) if defect else policy

    def taken_out(self, listed: Sequence[Node] | None = None) -> dict[str, str]:
        """The nodes that other tools have taken out. Unless the nodes are `listed`, it may be some seconds old."""
        cluster = self.cluster
        if cluster is None:
            return {}

        def read() -> dict[str, str]:
            nodes = cluster.nodes() if listed is None else listed
            return cluster.taken_by_requests() | {node.name: tool for node in nodes if (tool := node.taken_by)}

        return read_cache.shared(
            self.workspace.folder / "taken-out", _OTHER_TOOLS_SECONDS, read, renew=listed is not None
        )[1]

    def update_ledger(self, change: Callable[[Ledger], Ledger]) -> None:
        update_ledger(self.store, change)

    def with_pods(self, snapshot: Snapshot) -> Snapshot:
        return self.cluster.workloads.added_to(snapshot) if self.cluster and needs_pods(snapshot) else snapshot

    def with_links(self, snapshot: Snapshot) -> Snapshot:
        return self.cluster.with_links(snapshot) if self.cluster else snapshot

    def decided(self, snapshot: Snapshot) -> tuple[Snapshot, Decision]:
        return self.cluster.workloads.decided(snapshot, decide) if self.cluster else (snapshot, decide(snapshot))

    def gate_watch(self) -> GateWatch:
        client = self.cluster.client if self.cluster else None
        return GateWatch(self.workspace.folder, client, self.store.now, namespace=self.setup.run.namespace)
