"""Cordons and drains one node, or returns it. The options are documented in modules/drain.py."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any, ClassVar

from ..module_utils._errors import FleetError, InputError
from ..plugin_utils._actions.cluster_action import FleetAction
from ..plugin_utils._kube import connection
from ..plugin_utils._kube.client import ApiError
from ..plugin_utils._playbook.options import RUN_OPTIONS
from ..plugin_utils._rules.components.registry import kind_named, versioned_kinds
from ..plugin_utils._rules.drain.disruptions import next_evictions, within_budgets
from ..plugin_utils._rules.drain.pod_filter import evacuation
from ..plugin_utils._rules.marks import cordon
from ..plugin_utils._rules.objects.node import Node
from ..plugin_utils._rules.objects.pods import Evacuation, Evictions
from ..plugin_utils._rules.policy.drain_rules import DrainRules
from ..plugin_utils._rules.selectors import Selector
from ..plugin_utils._rules.states import Reason
from ..plugin_utils._settings import operator_namespace, run_settings
from ..plugin_utils._text import Json, listing

_LONGEST_PAUSE = 2


class ActionModule(FleetAction):
    options: ClassVar[dict[str, Any]] = {
        "name": {"type": "str", "required": True},
        "state": {"type": "str", "choices": ["drained", "released"], "default": "drained"},
        "owner": {"type": "str", "default": "ttfleet"},
        "kind": {"type": "str", "choices": [kind.name for kind in versioned_kinds()], "default": "driver"},
        "force": {"type": "bool", "default": False},
        "delete_empty_dir": {"type": "bool", "default": False},
        "full_node": {"type": "bool", "default": True},
        "pod_selector_label": {"type": "str", "default": ""},
        "timeout": {"type": "int", "default": 600},
        "deploy_gates": RUN_OPTIONS["deploy_gates"],
        "operator_namespace": RUN_OPTIONS["operator_namespace"],
        **connection.OPTIONS,
    }

    def perform(self, args: Json) -> Json:
        try:
            others = Selector.from_text(args["pod_selector_label"]) if args["full_node"] else None
        except ValueError as error:
            raise InputError(f"pod_selector_label: {error}") from None
        self._rules = DrainRules(args["force"], args["delete_empty_dir"], args["timeout"], others)
        self._settings, self._name, self._cluster = run_settings(args), args["name"], self.cluster(args)
        if args["state"] == "drained":
            self._settings = replace(self._settings, namespace=operator_namespace(args, self._cluster.client))
        self._owners = [(kind_named(args["kind"]), args["owner"])]
        return {"changed": self._release()} if args["state"] == "released" else self._drain()

    def _node(self) -> Node:
        node = self._cluster.node(self._name)
        if node is None:
            raise InputError(f"name: the cluster has no node named {self._name}")
        return node

    def _is_anothers(self, node: Node) -> bool:
        """A rollout's cordon is ttfleet's, but not this task's."""
        held = cordon.receipt(node)
        return held is not None and dict(held.owners) != {kind.name: name for kind, name in self._owners}

    def _release(self) -> bool:
        while not self._is_anothers(node := self._node()) and (patch := cordon.lift(node, self._owners)):
            if self.check_mode or self._cluster.patch_node(node, patch):
                return True
        return False

    def _drain(self) -> Json:
        cordoned, deadline = False, time.monotonic() + self._rules.timeout
        while not cordoned:
            node = self._node()
            if node.unschedulable and (self._is_anothers(node) or cordon.is_foreign(node, self._owners)):
                return {"failed": True, "reason": Reason.EXTERNAL_CORDON.value, "msg": "someone else cordoned the node"}
            if cordon.is_set(node, self._owners):
                break
            if not self.check_mode and (refusals := self._evacuation(node).refusals):
                if time.monotonic() > deadline:
                    return {"changed": False, "evicted": [], **self._timed_out(refusals)}
                time.sleep(_LONGEST_PAUSE)
                continue
            patch = cordon.impose(
                node, self._owners, self._settings.deploy_gates, self._cluster.client.now(), by_task=True
            )
            cordoned = self.check_mode or self._cluster.patch_node(node, patch)
        if self.check_mode:
            found = self._evacuation(node)
            pods, refused = list(map(str, found.evict)), [f"{pod} ({why})" for pod, why in found.refused]
            return {"changed": cordoned or bool(pods), "evicted": pods, "blocked_by": refused}
        evicted: set[str] = set()
        try:
            remaining = self._evict(self._node(), evicted, deadline)
        except FleetError:
            self._release()
            raise
        result = {"changed": cordoned or bool(evicted), "evicted": sorted(evicted)}
        if not remaining:
            return result
        self._release()
        return {**result, **self._timed_out(listing(remaining, 20))}

    def _timed_out(self, remaining: str) -> Json:
        message = f"drain timeout after {self._rules.timeout}s: {remaining}"
        return {"failed": True, "reason": Reason.DRAIN_TIMEOUT.value, "msg": message}

    def _evacuation(self, node: Node) -> Evacuation:
        gates, namespace = self._settings.deploy_gates, self._settings.namespace
        pods = self._cluster.workloads.pods(node.name)
        found = evacuation(pods, [self._rules], gates=gates, namespace=namespace, cordoned_at=cordon.since(node))
        return within_budgets(found)

    def _evict(self, node: Node, evicted: set[str], deadline: float) -> list[str]:
        """Returns what is still there at the deadline."""
        evictions, pause = Evictions(), 0.05
        while True:
            try:
                pods = self._evacuation(node)
                remaining = evictions.remaining(pods, time.monotonic())
                if remaining:
                    evict = next_evictions(pods)
                    evictions = evictions.after(evict, self._cluster.workloads.evict(evict), time.monotonic())
                    evicted.update(str(pod) for pod in evict if pod.uid not in evictions.denied)
                    remaining = evictions.remaining(pods, time.monotonic())
            except ApiError as error:
                if not error.is_transient:
                    raise
                remaining = [str(error)]
            if not remaining or time.monotonic() > deadline:
                return remaining
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
