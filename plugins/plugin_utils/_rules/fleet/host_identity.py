"""Which node an inventory host is. Getting this wrong would drain one machine and upgrade another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ....module_utils._errors import InputError
from ....module_utils._host.devices import Device
from ....module_utils._host.facts import Facts
from ....module_utils._host.kmd import Driver
from ..components.driver import INSTALL_MODE
from ..components.registry import DRIVER, FIRMWARE, REPAIR
from ..marks import node_status
from ..objects.node import Node
from ..selectors import label_value
from ..states import HOSTNAME_LABEL, PRESENCE_LABEL, Reason, State, Status


@dataclass(frozen=True)
class InventoryHost:
    name: str
    address: str = ""
    node_name: str = ""
    standalone: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    command_prefix: tuple[str, ...] = ()


class NodeFinder:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._by_name = {node.name: node for node in nodes}
        self._by_trait: Mapping[str, list[Node]] = defaultdict(list)
        self._claimed: dict[str, str] = {}
        for node in nodes:
            for trait in {node.boot_id, *node.addresses} - {""}:
                self._by_trait[trait].append(node)

    def find(self, host: InventoryHost, facts: Facts | None) -> tuple[Node, Status | None]:
        """The host's node, and what forbids work on it, if anything does."""
        node = None if host.standalone else self._in_cluster(host, facts)
        for identity in filter(None, (node.name if node else host.name, facts.boot_id if facts else "")):
            other = self._claimed.setdefault(identity, host.name)
            if other != host.name:
                raise InputError(f"inventory hosts {other} and {host.name} are the same machine; keep one of them")
        if node:
            return node, None
        if host.name in self._by_name:
            why = "is ttfleet_standalone" if host.standalone else "is another machine"
            raise InputError(f"inventory host {host.name} has the name of a node, but {why}; give it another name")
        if facts and facts.kubelet and not host.standalone:
            message = (
                "it runs a kubelet, but is no node of a cluster that this run can see, so it cannot be drained;"
                " check KUBECONFIG, or set ttfleet_node_name or ttfleet_standalone"
            )
            return bare_node(host, facts), Status(State.PENDING, Reason.NODE_NOT_FOUND, message)
        return bare_node(host, facts), None

    def _in_cluster(self, host: InventoryHost, facts: Facts | None) -> Node | None:
        by_boot = self._only(facts.boot_id) if facts else None
        if host.node_name:
            if host.node_name not in self._by_name:
                raise InputError(f"host {host.name}: ttfleet_node_name: there is no node named {host.node_name}")
            if by_boot and by_boot.name != host.node_name:
                raise InputError(f"host {host.name}: ttfleet_node_name: by its boot ID it is node {by_boot.name}")
            return self._by_name[host.node_name]
        if by_boot or (facts and not facts.kubelet):
            return by_boot
        # The node's boot ID lags after a reboot, and an unreachable host shows none.
        names = (host.name, facts.hostname.lower() if facts else "", host.address)
        return next(filter(None, (self._by_name.get(name) or self._only(name) for name in names)), None)

    def _only(self, trait: str) -> Node | None:
        nodes = self._by_trait.get(trait, ())
        return nodes[0] if len(nodes) == 1 else None


def bare_node(host: InventoryHost, facts: Facts | None) -> Node:
    """The node that stands for a host outside a cluster.

    A host that cannot be reached is taken to have a device, so that it is reported and not passed over.
    """
    labels = {HOSTNAME_LABEL: label_value(host.name), "kubernetes.io/os": "linux"}
    if facts is None or facts.devices or facts.other_cards:
        labels[PRESENCE_LABEL] = "true"
    elif facts.known.addresses:
        labels[REPAIR.owner_label] = ""  # as a node keeps it that has lost its last card
    return Node(host.name, {**labels, **host.labels}, in_cluster=False)


def facts_from_labels(node: Node) -> Facts:
    """The best guess at a host that cannot be asked: what the last run wrote on its node."""
    driver = node_status.labelled_version(node, DRIVER)
    dkms = ("its install-mode label says so",) if node.labels.get(INSTALL_MODE) == "host" else ()
    firmware = node_status.labelled_version(node, FIRMWARE) or None
    return Facts(
        driver=Driver(loaded=driver or "unknown", installed=driver, ours=True, signed=True, dkms=dkms),
        devices=(Device("the node", "unknown", None, 0, firmware, None, None),),
    )


def assumed_facts(*, in_cluster: bool) -> Facts:
    """The facts of a host that is not to be read: it has a device, and nothing is wrong with it."""
    return Facts(kubelet=in_cluster, devices=(Device("the node", "unknown", None, 0, None, None, None),))
