"""Reports one node's state under one policy. The options are documented in modules/node_state.py."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils._errors import InputError
from ..plugin_utils._actions.cluster_action import FleetAction
from ..plugin_utils._engine.status_writer import StatusWriter
from ..plugin_utils._kube import connection
from ..plugin_utils._kube.cluster import Cluster
from ..plugin_utils._rules.components.registry import kind_named, versioned_kinds
from ..plugin_utils._rules.marks import node_status
from ..plugin_utils._rules.marks.node_status import Report
from ..plugin_utils._rules.policy.component import Kind
from ..plugin_utils._rules.policy.model import Policy
from ..plugin_utils._rules.states import State, Status
from ..plugin_utils._text import Json


class ActionModule(FleetAction):
    options: ClassVar[dict[str, Any]] = {
        "name": {"type": "str", "required": True},
        "kind": {"type": "str", "required": True, "choices": [kind.name for kind in versioned_kinds()]},
        "policy": {"type": "str", "required": True},
        "state": {
            "type": "str",
            "required": True,
            "choices": [state.value for state in State if state is not State.REPAIRING],
        },
        "reason": {"type": "str", "default": ""},
        "detail": {"type": "str", "default": ""},
        "current_version": {"type": "str"},
        "desired_version": {"type": "str"},
        **connection.OPTIONS,
    }

    def perform(self, args: Json) -> Json:
        kind, status = kind_named(args["kind"]), Status(State(args["state"]), args["reason"], args["detail"])
        if status.state not in kind.states:
            raise InputError(f"state: a {kind.name} policy has no state {status.state}")
        cluster = self.cluster(args)
        policy, writer = _policy(cluster, kind, args), StatusWriter(cluster, self.warn)
        while True:
            node, now = cluster.node(args["name"]), cluster.client.now()
            if node is None:
                raise InputError(f"name: the cluster has no node named {args['name']}")
            report = Report(policy, status, args["current_version"] or node_status.labelled_version(node, kind))
            marked = bool(node_status.marks(node, [report], observed_at=now, now=now, also=None))
            if self.check_mode or writer.mark(node, [report], now):
                return {"changed": writer.set_status(policy, {node.name: report}, dry=self.check_mode) or marked}


def _policy(cluster: Cluster, kind: Kind, args: Json) -> Policy:
    if manifest := cluster.manifest(kind, args["policy"]):
        return Policy.from_manifest(kind, manifest)
    if not args["desired_version"]:
        raise InputError(f"policy: the cluster has no {kind.resource} {args['policy']}; give desired_version instead")
    return Policy(kind, args["policy"], {"version": args["desired_version"]}, file="a task")
