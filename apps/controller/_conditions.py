"""Keeps each Node's condition TenstorrentHealthy true to its agent's report, with or without a policy or a run."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable

from ...plugins.plugin_utils._controller_run.watched_cluster import WatchedCluster
from ...plugins.plugin_utils._kube.cache import Cache
from ...plugins.plugin_utils._rules.objects.health import Health
from ...plugins.plugin_utils._rules.objects.node import Node
from ...plugins.plugin_utils._rules.reporting.node_health import health_of, is_loss_of_sight
from ...plugins.plugin_utils._rules.states import COMPONENT
from ...plugins.plugin_utils._text import Json
from .._logs import Log

_RESTART_SECONDS = 10  # an agent that is back within this was never gone
_WRITING_SECONDS = 0.5  # in one pass, so that a large fleet's first conditions hold up nothing else


class HealthConditions:
    def __init__(self, watched: WatchedCluster, log: Log) -> None:
        self._watched, self._log = watched, log
        self._news: set[str] = set()
        self._lock = threading.Lock()
        self._unseen_since: dict[str, float] = {}
        # An agent writes nothing while nothing changes, so only its pod can show that it has crashed.
        self.unready_agents = Cache(
            watched.client,
            f"/api/v1/namespaces/{watched.namespace}/pods",
            _node_if_unready,
            lambda _, *nodes: self._note(filter(None, nodes)),
            labelSelector=f"{COMPONENT}=agent",
        )
        watched.on_news = self._note

    def write(self) -> None:
        """Write the conditions of the nodes that have news, the sick ones first."""
        with self._lock:
            names, self._news = self._news | self._unseen_since.keys(), set()
        deadline = time.monotonic() + _WRITING_SECONDS
        try:
            changes = self._changes(names)
            names = {node.name for node, _ in changes}
            for node, health in sorted(changes, key=lambda change: not change[1].is_sick):
                if time.monotonic() > deadline:
                    self._watched.ring()
                    break
                self._watched.cluster.set_health(node, health)
                names.remove(node.name)
                if health.is_sick:
                    self._log("warning", health.message, node=node.name, reason=health.reason)
        finally:
            self._note(names)

    def remove_all(self) -> None:
        """Take the condition off every node, since nobody would keep it true."""
        for node in self._watched.nodes.copy().values():
            if node.health:
                self._watched.cluster.set_health(node, None)

    def _changes(self, names: Iterable[str]) -> list[tuple[Node, Health]]:
        watched, now, changes = self._watched, time.monotonic(), []
        slots, down = watched.ledger()[0].slots, set(self.unready_agents.copy().values())
        for name in names:
            node, since = watched.nodes.get(name), self._unseen_since.pop(name, now)
            health = node and health_of(node, watched.reports.get(name), slots.get(name), is_agent_down=name in down)
            if not (node and health) or health == node.health:
                continue
            if node.ready and is_loss_of_sight(node.health, health) and now < since + _RESTART_SECONDS:
                self._unseen_since[name] = since
            else:
                changes.append((node, health))
        return changes

    def _note(self, names: Iterable[str]) -> None:
        with self._lock:
            self._news.update(names)


def _node_if_unready(pod: Json) -> str | None:
    """The node of an agent's pod that is not ready. One that is being deleted says so in its last report."""
    conditions = pod.get("status", {}).get("conditions", ())
    is_ready = any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)
    return None if is_ready or "deletionTimestamp" in pod["metadata"] else pod["spec"].get("nodeName")
