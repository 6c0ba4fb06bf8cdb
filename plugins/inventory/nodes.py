from __future__ import annotations

DOCUMENTATION = r"""
name: nodes
short_description: A cluster's Tenstorrent nodes as hosts
description:
  - Reads a file whose name ends in C(ttfleet.yml) or C(ttfleet.yaml).
  - Every host is in the group C(tenstorrent), and in groups such as C(board_n150), C(driver_2_8_0),
    C(firmware_19_8_0_0), C(policy_driver_NAME) and C(policy_firmware_NAME).
  - Its variable C(ttfleet_node) has C(labels), C(ready), C(cordoned), C(boards), C(driver), C(firmware) and
    C(policies).
  - Boards and versions come from the agents' reports, or else from the nodes' labels, or are C(unknown).
author: The ttfleet developers
options:
  plugin:
    description: Marks the file as this plugin's.
    type: str
    required: true
    choices: [ttfleet.tenstorrent.nodes]
  label_selector:
    description: Only the nodes that match, in kubectl's syntax.
    type: str
    default: ""
  address_types:
    description: C(ansible_host) is the node's first address of these types. With none, its name is used.
    type: list
    elements: str
    choices: [InternalIP, ExternalIP, InternalDNS, ExternalDNS, Hostname]
    default: [InternalIP, ExternalIP]
extends_documentation_fragment:
  - ansible.builtin.constructed
  - ttfleet.tenstorrent._k8s
  - ttfleet.tenstorrent._k8s.presence
"""

EXAMPLES = r"""
# cluster.ttfleet.yml
plugin: ttfleet.tenstorrent.nodes
context: production
label_selector: pool=training
keyed_groups:
  - key: ttfleet_node.labels['topology.kubernetes.io/zone']
    prefix: zone
groups:
  down: ttfleet_node.cordoned or not ttfleet_node.ready
compose:
  ansible_user: "'ubuntu'"
"""

from collections.abc import Iterator
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin, Constructable

from ..module_utils import _urls
from ..module_utils._errors import FleetError, InputError
from ..plugin_utils._kube import connection
from ..plugin_utils._kube.client import temporary_client
from ..plugin_utils._kube.cluster import Cluster
from ..plugin_utils._rules.fleet import inventory_groups
from ..plugin_utils._rules.objects.node import Node
from ..plugin_utils._rules.policy import schema
from ..plugin_utils._rules.selectors import Selector
from ..plugin_utils._rules.states import PRESENCE_LABEL
from ..plugin_utils._settings import connection_for, run_settings
from ..plugin_utils._text import Json, plain

_NARROWING = ("label_selector", "kubeconfig", "context", "host", "impersonate_user")


class InventoryModule(BaseInventoryPlugin, Constructable):
    NAME = "ttfleet.tenstorrent.nodes"

    def verify_file(self, path: str) -> bool:
        return bool(super().verify_file(path)) and path.endswith(("ttfleet.yml", "ttfleet.yaml"))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        given = self._read_config_data(path)
        try:
            self._refuse_unknown(given)
            hosts = dict(self._hosts(plain(self.get_options())))
        except FleetError as error:
            raise AnsibleParserError(f"{path}: {error}") from None
        for name, variables in hosts.items():
            self._add(name, variables)

    def _refuse_unknown(self, given: Json) -> None:
        """Refuse a misspelt option or a blank one, which would give hosts that nobody meant."""
        known = [*self.get_options(), *(name for one in connection.OPTIONS.values() for name in one.get("aliases", ()))]
        for name in map(str, given):
            if name not in known:
                raise InputError(f"{_urls.shown(name)}: {schema.unknown_field((), name, known).cause}")
        for name in _NARROWING:
            if name in given and given[name] is None:
                raise InputError(f"{name}: has no value; give it one, or remove the line")

    def _hosts(self, options: Json) -> Iterator[tuple[str, Json]]:
        try:
            selector = Selector.from_text(options["label_selector"])
        except ValueError as error:
            raise InputError(f"label_selector: {error}") from None
        presence = f"{PRESENCE_LABEL}=true" if run_settings(options).require_presence else ""
        # So that a rollout drains these nodes, and not their namesakes in the default context.
        named = (key for key in ("kubeconfig", "context") if isinstance(options[key], str))
        same_cluster = {f"ttfleet_{key}": options[key] for key in named}
        with temporary_client(connection_for(options, cluster=True)) as client:
            cluster = Cluster(client)
            policies, reports = cluster.policies(), cluster.reports()
            for stored in client.items("/api/v1/nodes", labelSelector=presence):
                node, address = Node.from_object(stored), inventory_groups.address(stored, options["address_types"])
                if selector.first_unmet(node.labels):
                    continue
                described = inventory_groups.describe(node, reports.get(node.name), policies)
                own = {"ansible_host": address or node.name, "ttfleet_node_name": node.name, "ttfleet_node": described}
                yield node.name, own | same_cluster

    def _add(self, name: str, variables: Json) -> None:
        for group in inventory_groups.groups(variables["ttfleet_node"]):
            self.inventory.add_host(name, self.inventory.add_group(group))
        for key, value in variables.items():
            self.inventory.set_variable(name, key, value)
        strict, known = self.get_option("strict"), self.inventory.get_host(name).get_vars()
        self._set_composite_vars(self.get_option("compose"), known, name, strict)
        self._add_host_to_composed_groups(self.get_option("groups"), {}, name, strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), {}, name, strict)
