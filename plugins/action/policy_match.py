"""Says which nodes each policy selects and owns. The options are documented in modules/policy_match.py."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils import _urls
from ..module_utils._errors import InputError
from ..plugin_utils._actions.cluster_action import FleetAction
from ..plugin_utils._kube import connection
from ..plugin_utils._playbook.options import RUN_OPTIONS
from ..plugin_utils._policy_files import read_policy_file
from ..plugin_utils._rules.fleet import matching
from ..plugin_utils._rules.objects.node import Node
from ..plugin_utils._settings import run_settings
from ..plugin_utils._text import Json


class ActionModule(FleetAction):
    options: ClassVar[dict[str, Any]] = {
        "policy": RUN_OPTIONS["policy"],
        "nodes": {"type": "dict"},
        "require_presence_label": RUN_OPTIONS["require_presence_label"],
        **connection.OPTIONS,
    }

    def perform(self, args: Json) -> Json:
        from_file = None if args["policy"] is None else read_policy_file(args["policy"])
        cluster = self.cluster(args) if from_file is None or args["nodes"] is None else None
        policies = matching.combine(cluster.policies() if cluster else [], from_file)
        nodes = cluster.nodes() if cluster and args["nodes"] is None else _given_nodes(args["nodes"])
        presence = run_settings(args).require_presence
        claims = {node.name: matching.claims(policies, node, require_presence=presence) for node in nodes}
        return {
            "policies": [
                {
                    "kind": policy.kind.name,
                    "name": policy.name,
                    "spec": _without_secrets(policy.spec),
                    "problem": policy.defect.message if policy.defect else "",
                    "nodes": [name for name, held in claims.items() if policy in held.owners],
                    "conflicts": {
                        name: status.message
                        for name, held in claims.items()
                        for loser, status in held.conflicts
                        if loser is policy
                    },
                    "excluded": {
                        node.name: why
                        for node in nodes
                        if (why := matching.exclusion(policy, node, require_presence=presence))
                    },
                }
                for policy in policies
                if policy.served
            ]
        }


def _without_secrets(value: Any, key: str = "") -> Any:
    """Ansible logs a task's result."""
    if isinstance(value, dict):
        return {name: _without_secrets(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    return _urls.shown(value) if key in ("url", "bundleURL") and isinstance(value, str) else value


def _given_nodes(given: Json) -> list[Node]:
    for name, labels in given.items():
        if not isinstance(labels, dict) or not all(isinstance(value, str) for value in labels.values()):
            raise InputError(f"nodes.{name}: must map each label to text")
    return [Node(name, labels) for name, labels in given.items()]
