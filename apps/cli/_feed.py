"""Reads the board from a cluster: once, or again and again from watches."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from ...plugins.module_utils._codec import UnreadableError
from ...plugins.plugin_utils._engine import rbac
from ...plugins.plugin_utils._kube import lease
from ...plugins.plugin_utils._kube.cache import Cache
from ...plugins.plugin_utils._kube.client import ApiError, Client, tolerating
from ...plugins.plugin_utils._rules.components.registry import KINDS
from ...plugins.plugin_utils._rules.ledger.model import SILENCE_SECONDS, Ledger
from ...plugins.plugin_utils._rules.objects.health import Health
from ...plugins.plugin_utils._rules.objects.node import Node
from ...plugins.plugin_utils._rules.policy.component import Kind
from ...plugins.plugin_utils._rules.policy.model import Policy
from ...plugins.plugin_utils._rules.reporting.overview import NodeSummary, PolicyProgress, standings
from ...plugins.plugin_utils._stores import configmap
from ...plugins.plugin_utils._text import Json
from ._connect import operator_namespace

_NODES = "/api/v1/nodes"
_SECONDS = 1.0
_POLL_SECONDS = 3.0
_REST_FACTOR = 4  # a large fleet is looked at less often
_LONGEST_REST_SECONDS = 15  # a read that hung says nothing of the fleet's size
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Board:
    now: float
    standings: list[PolicyProgress]
    controller: str | None
    """The leader, as NAMESPACE/NAME. Empty if there is none, and None if we may not ask."""
    is_attended: bool
    """Whether a controller or a playbook may be at work."""
    problem: str = ""
    """Why all this may be out of date."""
    standing_down: str = ""
    """Why the controller leaves the fleet to the vendor's operator. It holds no Lease meanwhile."""
    unhealthy: Mapping[str, Health] = field(default_factory=dict)
    """The conditions of the nodes that have a sick chip."""


class Feed:
    def __init__(self, client: Client, namespace: str | None) -> None:
        self._client, self._namespace = client, namespace
        self._kinds = [
            kind for kind in KINDS if kind.is_the_vendors() or not rbac.missing(client, [_right("list", kind)])
        ]
        self._parsers: dict[str, Callable[[Json], Any]] = {
            _NODES: lambda node: NodeSummary.of(Node.from_object(node)),
            **{kind.api_path(): partial(_policy, kind) for kind in self._kinds},
        }
        self._optional = self._parsers.keys() - {_NODES}  # a playbook needs no CRD
        self._caches: dict[str, Cache[Any]] = {}
        self._found_in = ""

    def read(self) -> Board:
        members, *by_kind = map(self._objects, self._parsers)
        # After the nodes, so that a failure is never seen without the retry that was asked for it.
        stored, ledger, problem = _if_allowed(configmap.ClusterLedgerStore(self._client).stored), Ledger(), ""
        try:
            ledger = configmap.unpack(stored)[0] if stored else ledger
        except UnreadableError as error:
            problem = str(error)
        now, controller = self._client.now(), _if_allowed(self._controller)
        in_turn = any(now - slot.heartbeat < SILENCE_SECONDS for slot in ledger.slots.values() if not slot.parked)
        policies = [pair for found in by_kind for pair in found.values()]
        said = {name: member.node.health for name, member in sorted(members.items())}
        return Board(
            now,
            standings(policies, members, ledger, now),
            controller,
            is_attended=controller != "" or in_turn,
            problem=problem,
            standing_down=standing_down(status for _, status in policies),
            unhealthy={name: health for name, health in said.items() if health and health.is_sick},
        )

    def follow(self) -> Iterator[Board]:
        """Boards without end. The first must be readable; in a later outage the last is repeated, with its problem."""
        # An API server that is starting up denies rights and kinds that it has, so no later error is believed.
        self._optional = {path for path in self._optional if self._client.get(f"{path}?limit=1") is None}
        pause = _SECONDS if self._watch() else _POLL_SECONDS
        began, board = time.monotonic(), self.read()
        while True:
            yield board
            time.sleep(max(pause, min(_REST_FACTOR * (time.monotonic() - began), _LONGEST_REST_SECONDS)))
            began = time.monotonic()
            try:
                board = self.read()
            except ApiError as error:
                board = replace(board, now=self._client.now(), problem=str(error))

    def _watch(self) -> bool:
        """Start the watches. Returns False if we have no right to, and must list instead."""
        rights = [rbac.Right("watch", "nodes"), *(_right("watch", kind) for kind in self._kinds)]
        if rbac.missing(self._client, rights):
            return False
        for path, parse in self._parsers.items():
            self._caches[path] = Cache(self._client, path, parse, lambda *_: None, optional=path in self._optional)
            listed = threading.Event()
            self._caches[path].start(listed.set)
            listed.wait()
        return True

    def _objects(self, path: str) -> dict[str, Any]:
        if cache := self._caches.get(path):
            if cache.problem:
                raise ApiError(cache.problem)
            return cache.copy()
        try:
            parsed = ((item["metadata"]["name"], self._parsers[path](item)) for item in self._client.items(path))
            return {name: value for name, value in parsed if value}
        except ApiError as error:
            if error.status == 404 and path in self._optional:
                return {}
            raise

    def _controller(self) -> str:
        namespace = self._found_in or operator_namespace(self._client, self._namespace)
        holder = lease.holder_at(lease.read(self._client, namespace), self._client.now())
        self._found_in = namespace if holder else ""
        return f"{namespace}/{holder}" if holder else ""


def standing_down(statuses: Iterable[Json]) -> str:
    conditions = (condition for status in statuses for condition in status.get("conditions", ()))
    return next((condition.get("message", "") for condition in conditions if condition["type"] == "StandingDown"), "")


def _right(verb: str, kind: Kind) -> rbac.Right:
    return rbac.Right(verb, kind.plural, kind.api_group())


def _policy(kind: Kind, manifest: Json) -> tuple[Policy, Json] | None:
    is_gone = "deletionTimestamp" in manifest["metadata"]
    return None if is_gone else (Policy.from_manifest(kind, manifest), manifest.get("status", {}))


def _if_allowed(read: Callable[[], _Value]) -> _Value | None:
    with tolerating(403):
        return read()
    return None
