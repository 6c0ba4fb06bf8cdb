"""`ttfleet labeller`: turns the NodeTopologies into node labels, and says in each what is wrong with its links."""

from __future__ import annotations

import argparse
import threading
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ...plugins.module_utils._fabric.chips import Topology
from ...plugins.plugin_utils._kube.cache import Cache
from ...plugins.plugin_utils._kube.client import Client
from ...plugins.plugin_utils._rules.marks.cordon import RECEIPT
from ...plugins.plugin_utils._rules.states import PRESENCE_LABEL
from ...plugins.plugin_utils._text import Json
from ...plugins.plugin_utils._topology import labels, mesh, reports
from ...plugins.plugin_utils._topology.factory import Factory
from .._cluster import own_cluster
from .._factory_watch import FactoryWatch
from .._service import Service

_NFD = "nfd.node.kubernetes.io/"
_MOST_FAULTS = 100


@dataclass(frozen=True)
class _Node:
    labels: Mapping[str, str]
    has_nfd: bool
    in_turn: bool

    @classmethod
    def from_object(cls, node: Json) -> _Node:
        given, annotations = (node["metadata"].get(key, {}) for key in ("labels", "annotations"))
        own = {key: value for key, value in given.items() if key == PRESENCE_LABEL or key.startswith(labels.PREFIX)}
        return cls(own, any(key.startswith(_NFD) for key in annotations), RECEIPT in annotations)


class Labeller:
    def __init__(self, client: Client, kinds: Collection[str], service: Service) -> None:
        self._client, self._kinds, self._service = client, kinds, service
        self.news = threading.Event()
        self._nodes = Cache(client, "/api/v1/nodes", _Node.from_object, lambda *_: self.news.set())
        self._reports = Cache(client, reports.PATH, _parse_report, lambda *_: self.news.set())
        for cache in (self._nodes, self._reports):
            cache.start(self.news.set)

    @property
    def problem(self) -> str:
        return self._nodes.problem or self._reports.problem

    def converge(self, factory: Factory) -> None:
        nodes, stored = self._nodes.copy(), self._reports.copy()
        known = {name: report for name, (report, _) in stored.items() if name in nodes}
        hosts = {name: report.topology for name, report in known.items() if report.topology and report.cards != ()}
        joined = mesh.join(hosts, factory)
        peers, faults = joined.peers(), _by_host(joined.faults)
        # A reset takes links down. A group must not fall apart because it is being upgraded.
        held = {node.labels.get(labels.GROUP) for node in nodes.values() if node.in_turn} - {None}
        for name, report in known.items():
            node, group = nodes[name], joined.groups.get(name, ())
            wanted = self._for_cards(node, report.cards) if report.cards is not None else {}
            first_member = group[0] if group else ""
            status = reports.STATUS.to_dict(reports.StatusPart(first_member, tuple(faults[name][:_MOST_FAULTS])))
            if "fabric" in self._kinds and report.topology and node.labels.get(labels.GROUP) not in held:
                site = factory.site_of(name)
                wanted |= labels.for_fabric(hosts.get(name, Topology()), group, len(peers.get(name, ())), site)
            with self._service.surviving(name):
                self._label(name, {key: value for key, value in wanted.items() if node.labels.get(key) != value})
                if "fabric" in self._kinds and report.topology and status != stored[name][1]:
                    self._write(self._reports, f"{name}/status", {"status": status})
        for name in stored.keys() - nodes:
            with self._service.surviving(name):
                if not self._client.get(f"/api/v1/nodes/{name}"):
                    self._client.call_unless((404,), "DELETE", f"{reports.PATH}/{name}")

    def _for_cards(self, node: _Node, cards: Collection[tuple[str, str]]) -> labels.Labels:
        if node.in_turn and not cards:  # without its labels no policy would select it, and nobody would finish its turn
            return {}
        wanted = labels.for_cards(cards) if "cards" in self._kinds else {}
        if "presence-always" in self._kinds or ("presence" in self._kinds and not node.has_nfd):
            wanted[PRESENCE_LABEL] = "true" if cards else None
        return wanted

    def _label(self, name: str, changes: labels.Labels) -> None:
        if changes:
            self._write(self._nodes, name, {"metadata": {"labels": changes}})
            self._service.log("info", "labelled", node=name, labels=changes)

    def _write(self, cache: Cache[_Node] | Cache[tuple[reports.Report, Json]], name: str, patch: Json) -> None:
        if written := self._client.call_unless((404,), "PATCH", f"{cache.path}/{name}", patch):
            cache.put(written)


def _parse_report(stored: Json) -> tuple[reports.Report, Json]:
    return reports.Report.from_object(stored), stored.get("status", {})


def _by_host(faults: Collection[mesh.Fault]) -> defaultdict[str, list[mesh.Fault]]:
    by_host = defaultdict(list)
    for fault in faults:
        by_host[fault.host].append(fault)
    return by_host


def labeller(args: argparse.Namespace) -> None:
    service = Service()
    watch = FactoryWatch(args.factory, service)
    with own_cluster() as client:
        running, factory = Labeller(client, args.labels, service), None
        for look, _ in enumerate(service.every(1)):
            is_retry = look % 30 == 0  # a write may have failed
            is_due = running.news.is_set() or factory is not watch.current() or is_retry
            service.warn("watch", running.problem if look > 10 else "")
            if is_due and not running.problem:
                running.news.clear()
                running.converge(factory := watch.current())
