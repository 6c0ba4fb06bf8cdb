"""`ttfleet must-gather`. It never asks for a Secret, nor for any ConfigMap but the slots."""

from __future__ import annotations

import argparse
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from ...plugins.module_utils._errors import FleetError, InputError
from ...plugins.plugin_utils._engine import rbac
from ...plugins.plugin_utils._kube import lease, volumes
from ...plugins.plugin_utils._kube.client import ApiError, Client
from ...plugins.plugin_utils._rules.components.registry import KINDS
from ...plugins.plugin_utils._rules.objects import node_report
from ...plugins.plugin_utils._rules.states import COMPONENT
from ...plugins.plugin_utils._stores.configmap import ClusterLedgerStore
from ...plugins.plugin_utils._text import Json, listing, timestamp
from ..cli._connect import connected, operator_namespace, optional_connection
from ..cli._policies import read_named
from ..cli._survey import Stderr, inventories_of
from . import _pod_logs
from ._archive import Archive, private_file
from ._doctor import as_data, examined
from ._redaction import Redactor
from ._rules import diagnose

_OURS = {"labelSelector": COMPONENT}
_LISTS: dict[str, tuple[str, dict[str, str]]] = {
    **{f"{kind.name}-policies": (kind.api_path(), {}) for kind in KINDS},
    "nodes": ("/api/v1/nodes", {}),
    "node-reports": (node_report.PATH, {}),
    "leases": (lease.ALL_PATH, {"fieldSelector": lease.BY_NAME}),
    "deployments": ("/apis/apps/v1/deployments", _OURS),
    "daemon-sets": ("/apis/apps/v1/daemonsets", _OURS),
    "jobs": ("/apis/batch/v1/jobs", _OURS),
    "disruption-budgets": ("/apis/policy/v1/poddisruptionbudgets", {}),
    "volume-attachments": (volumes.PATH, {}),
}


def must_gather(args: argparse.Namespace) -> int:
    has_cluster = bool(optional_connection(args))
    if not inventories_of(args) and not has_cluster:
        raise InputError("there is nothing to gather: give an inventory, or set KUBECONFIG")
    path = Path(args.output or time.strftime("ttfleet-must-gather-%Y%m%dT%H%M%SZ.tar.gz", time.gmtime()))
    redactor = Redactor()
    redactor.learn_environment(os.environ)
    redactor.data({"args": args.ansible_args})
    gathering = _Gathering(Archive(redactor))
    about = {"ttfleet": version("ttfleet"), "time": timestamp(time.time())}
    with private_file(path) as stream:
        if has_cluster:
            with connected(args) as client:
                about["kubernetes"] = client.call("GET", "/version").get("gitVersion", "")
                for credential in client.credentials():
                    redactor.learn(credential)
                gathering.cluster(client, args.namespace)
        gathering.diagnosis(args, is_all=not has_cluster)
        gathering.archive.write(stream, about)
    print(path)
    if gathering.forbidden:
        raise FleetError(f"the archive lacks {listing(gathering.forbidden)}, for want of rights; see its summary.json")
    if problems := list(gathering.archive.problems):
        Stderr().warn(f"{listing(problems, 3)} could not be gathered in full; see the archive's summary.json")
    return 0


class _Gathering:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.forbidden: list[str] = []

    def cluster(self, client: Client, namespace: str | None) -> None:
        for name, (path, query) in _LISTS.items():
            with self._part(f"cluster/{name}.json") as file:
                self.archive.add_list(file, client.items(path, **query))
        with self._part("slots.json") as file:
            self.archive.add(file, json.loads(ClusterLedgerStore(client).read()[0].dumps()))
        pods: list[Json] = []
        with self._part("cluster/pods.json") as file:
            pods += client.items(f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods", **_OURS)
            self.archive.add_list(file, pods)
        for kind in (*(kind.resource for kind in KINDS), "Node"):
            with self._part(f"events/{kind}.json") as file:
                self.archive.add_list(file, client.items("/api/v1/events", fieldSelector=f"involvedObject.kind={kind}"))
        namespaces = {pod["metadata"]["namespace"] for pod in pods}
        with self._part("events/namespaces"):
            namespaces = namespaces or {operator_namespace(client, namespace)}
        for name in sorted(namespaces):
            with self._part(f"events/namespaces/{name}.json") as file:
                self.archive.add_list(file, client.items(f"/api/v1/namespaces/{name}/events"))
        errors = _pod_logs.gather(client, self.archive, _pod_logs.logs_of(pods))
        if any(error.status == 403 for error in errors):
            self.forbidden.append("logs")

    def diagnosis(self, args: argparse.Namespace, *, is_all: bool) -> None:
        """Add the findings and the hosts' facts. With `is_all` there is no other part, so an error is fatal."""
        if args.filename is not None:
            policies = read_named(args, args.filename)
            manifests = ({"kind": one.kind.resource, "name": one.name, "spec": one.spec} for one in policies)
            self.archive.add_list("policy-file.json", manifests)
        with self._part("findings.json", is_essential=is_all) as file:
            # Ansible's arguments may hold any variable.
            fleet = examined(args, repeat_args=False)
            self.archive.add(file, as_data(diagnose(fleet)))
            if is_all:
                self.archive.add("slots.json", json.loads(fleet.ledger.dumps()))
            hosts = [(case, case.host) for case in fleet.cases.values() if case.host]
            for case, host in hosts:
                if obstacle := case.snapshot.progress.obstacle:
                    self.archive.problems[f"hosts.json: {host.name}"] = obstacle.message
            entries = (
                {"host": host.name, "node": case.name, "facts": case.facts.to_dict()}
                | ({"programs": asdict(case.programs)} if case.programs else {})
                for case, host in hosts
                if case.facts
            )
            if hosts:
                self.archive.add_list("hosts.json", entries)

    @contextmanager
    def _part(self, name: str, *, is_essential: bool = False) -> Iterator[str]:
        try:
            yield name
        except FleetError as error:
            status = error.status if isinstance(error, ApiError) else None
            if is_essential or status == 401:
                raise
            self.archive.problems[name] = str(error)
            if status == 403 or rbac.MISSING in str(error):
                self.forbidden.append(name)
