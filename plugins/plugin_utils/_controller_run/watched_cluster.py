"""The cluster as watches show it, and which nodes have news."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ...module_utils._codec import UnreadableError
from .._jobs import job_manifest
from .._jobs.api import NodeJobs
from .._jobs.job_states import NodeJob
from .._kube.cache import Cache
from .._kube.client import Client
from .._kube.cluster import Cluster
from .._rules.components.registry import KINDS
from .._rules.ledger.model import Ledger
from .._rules.marks import ledger_copy
from .._rules.objects import node_report
from .._rules.objects.node import Node
from .._rules.objects.node_report import NodeReport
from .._rules.policy.component import Kind
from .._rules.policy.model import Policy
from .._rules.snapshot import Snapshot
from .._stores import configmap
from .._text import Json
from .settings import Settings

_POLICY_SECONDS = 1, 5  # between two reads of one: its status, which comes with it, grows with the fleet
_REST_FACTOR = 49


@dataclass(frozen=True)
class StoredPolicy:
    policy: Policy
    status: Json


class WatchedCluster:
    def __init__(self, settings: Settings, scratch: str) -> None:
        self.client = client = Client(settings.connection, scratch)
        self.cluster, self.store = Cluster(client), configmap.ClusterLedgerStore(client)
        self.node_jobs = NodeJobs(client, settings.run.namespace, settings.jobs)
        self._confirmed: dict[str, float] = {}
        self._last_ledger = Ledger()
        self._rebuilt: tuple[Ledger, Ledger] | None = None
        self._news: set[str] = set()
        self.on_news: Callable[[Iterable[str]], None] = lambda _: None
        """Called on a watch's thread, for whoever needs the news besides the one who takes it."""
        self.namespace = settings.run.namespace
        self._lock, self._bell = threading.Lock(), threading.Event()

        self.nodes = Cache(client, "/api/v1/nodes", Node.from_object, self._node_changed)
        self.reports = Cache(client, node_report.PATH, self._parse_report, lambda name, *_: self.tell(name))
        unread = f"{job_manifest.SELECTOR},!{job_manifest.READ}"
        self.jobs = Cache(client, self.node_jobs.path, _unread_job, self._job_changed, labelSelector=unread)
        only = f"metadata.name={configmap.NAME}"
        self._ledger = Cache(client, configmap.FOLDER, _parse_ledger, self._ledger_changed, fieldSelector=only)
        self._policies = {
            kind: Cache(client, kind.api_path(), _policy_parser(kind), self.ring, optional=True) for kind in KINDS
        }
        self._by_resource: dict[str, Cache[Any]] = {
            "Node": self.nodes,
            node_report.RESOURCE: self.reports,
            "Job": self.jobs,
            "ConfigMap": self._ledger,
            **{kind.resource: cache for kind, cache in self._policies.items()},
        }
        self._caches: list[Cache[Any]] = []
        client.on_answer = self._learn

    def start(self, *more: Cache[Any]) -> None:
        self._caches = [*self._by_resource.values(), *more]
        for cache in self._caches:
            cache.start(self.ring)

    @property
    def problem(self) -> str:
        """Why nothing may be decided from the view; empty if it is current."""
        return next((cache.problem for cache in self._caches if cache.problem), "")

    @property
    def is_starting(self) -> bool:
        """Whether `problem` says no more than that a first list has yet to end."""
        return next((cache.is_starting for cache in self._caches if cache.problem), False)

    def ledger(self) -> tuple[Ledger, str]:
        stored = self._ledger.get(configmap.NAME) or self._lost_ledger()
        if isinstance(stored, str):
            raise UnreadableError(stored)
        return stored

    def put_back_ledger(self) -> None:
        """Store a ledger that had to be rebuilt, so that what only this process remembers outlives it."""
        ledger, version = self.ledger()
        if not version and ledger != Ledger() and not self.store.swap(ledger, version):
            self.store.stored()

    def _lost_ledger(self) -> tuple[Ledger, str]:
        """A deleted ledger: as the watch last showed it, with what the nodes say. Empty if there never was one."""
        last, rebuilt = self._last_ledger, self._rebuilt
        if rebuilt is None or rebuilt[0] is not last:
            rebuilt = self._rebuilt = last, ledger_copy.merged(self.store.rebuilt(), last)
        return rebuilt[1], ""

    def policies(self) -> list[StoredPolicy]:
        return [one for cache in self._policies.values() for _, one in sorted(cache.copy().items())]

    def job_on(self, node: str) -> NodeJob | None:
        """The node's oldest Job whose answer nobody has taken."""
        jobs = (job for job in self.jobs.copy().values() if job.order.node == node)
        return min(jobs, key=lambda job: job.created, default=None)

    def reread(self, name: str) -> None:
        """Ask the API server itself for a node and the ledger, since a watch can lag by any amount."""
        self._ledger.reread(configmap.NAME, self.store.stored)
        self.nodes.reread(name, partial(self.cluster.node, name))

    def confirms(self, snapshot: Snapshot) -> bool:
        """Whether the snapshot's node and policies still hold, for a step that no precondition guards.

        The ledger is read too, and the caller must judge by that: other nodes' turns change it all the time.
        """
        self.reread(snapshot.node.name)
        for policy in snapshot.claims.owners:
            cache = self._policies[policy.kind]
            if (asked := time.monotonic()) > self._confirmed.get(policy.key, -math.inf):
                cache.reread(policy.name, partial(self.cluster.manifest, policy.kind, policy.name))
                least, most = _POLICY_SECONDS
                rest = _REST_FACTOR * (time.monotonic() - asked)
                self._confirmed[policy.key] = time.monotonic() + min(max(least, rest), most)
            stored = cache.get(policy.name)
            if not stored or (stored.policy.uid, stored.policy.generation) != (policy.uid, policy.generation):
                return False
        return not _differ(self.nodes.get(snapshot.node.name), snapshot.node)

    # News

    def tell(self, *nodes: str) -> None:
        with self._lock:
            self._news.update(nodes)
        self.on_news(nodes)
        self.ring()

    def ring(self, *_: object) -> None:
        self._bell.set()

    def wait(self, seconds: float) -> None:
        """Sleep until there is news. Call it before each look, never between a look and what follows from it."""
        self._bell.wait(max(0, seconds))
        self._bell.clear()

    def take_news(self) -> set[str]:
        with self._lock:
            news, self._news = self._news, set()
        return news

    def _learn(self, answer: Json) -> None:
        if cache := self._by_resource.get(answer.get("kind", "")):
            cache.put(answer)

    def _parse_report(self, report: Json) -> NodeReport:
        return NodeReport.from_object(report, self.client.now())

    def _node_changed(self, name: str, before: Node | None, after: Node | None) -> None:
        if _differ(before, after):
            self.tell(name)

    def _job_changed(self, _: str, *jobs: NodeJob | None) -> None:
        self.tell(*(job.order.node for job in jobs if job))

    def _ledger_changed(self, _: str, *stored: tuple[Ledger, str] | str | None) -> None:
        old, new = (one[0] if isinstance(one, tuple) else Ledger() for one in stored)
        if isinstance(stored[1], tuple):
            self._last_ledger = new
        self.tell(*(name for name in {*old.slots, *new.slots} if old.slots.get(name) != new.slots.get(name)))
        self.tell(*(name for name in {*old.repairs, *new.repairs} if old.repairs.get(name) != new.repairs.get(name)))
        for group, group_turn in {**old.group_turns, **new.group_turns}.items():
            if _front(old, group) != _front(new, group):
                self.tell(*group_turn.members)


def _front(ledger: Ledger, group: str) -> object:
    """What the members of a group wait for. Waking them all for each one's step would cost the square of its size."""
    group_turn = ledger.group_turns.get(group)
    slots = [slot for slot in ledger.slots.values() if slot.group == group and not slot.parked]
    phases = [min((slot.phase for slot in slots if slot.works == works), default=None) for works in (False, True)]
    return group_turn and (group_turn.over, bool(group_turn.awaited), phases)


def _differ(before: Node | None, after: Node | None) -> bool:
    """Whether the node has changed in more than the kubelet's heartbeat."""
    return before is None or after is None or replace(before, resource_version=after.resource_version) != after


def _unread_job(job: Json) -> NodeJob | None:
    parsed = NodeJob.from_object(job)
    return None if parsed is None or parsed.read or "deletionTimestamp" in job["metadata"] else parsed


def _parse_ledger(stored: Json) -> tuple[Ledger, str] | str:
    try:
        return configmap.unpack(stored)
    except UnreadableError as error:
        return str(error)


def _policy_parser(kind: Kind) -> Callable[[Json], StoredPolicy | None]:
    def parse(manifest: Json) -> StoredPolicy | None:
        gone = "deletionTimestamp" in manifest["metadata"]
        return None if gone else StoredPolicy(Policy.from_manifest(kind, manifest), manifest.get("status", {}))

    return parse
