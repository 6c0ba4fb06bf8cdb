"""The reads and writes of a rollout, in its own terms."""

from __future__ import annotations

import base64
import uuid
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import quote

from .._rules.components.registry import KINDS
from .._rules.groups import link_check
from .._rules.objects import node_report, other_tools
from .._rules.objects.health import CONDITION, TRUE, Health
from .._rules.objects.node import Node, Patch
from .._rules.objects.node_report import NodeReport
from .._rules.policy.component import Kind
from .._rules.policy.model import Policy
from .._rules.snapshot import Snapshot
from .._rules.states import Status
from .._text import Json, timestamp
from .._topology import reports as topologies
from .client import Client, StrategicPatch, tolerating
from .validation_jobs import ValidationJobs
from .workloads import Workloads

_EVENT_SOURCE = "tt-k8s-driver-manager"  # users' filters and alerts know the vendor's name


class Cluster:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.workloads = Workloads(client)
        self.validation_jobs = ValidationJobs(client)
        self._may_set_conditions = True

    def nodes(self) -> list[Node]:
        return [Node.from_object(node) for node in self.client.items("/api/v1/nodes")]

    def node(self, name: str) -> Node | None:
        node = self.client.get(f"/api/v1/nodes/{name}")
        return Node.from_object(node) if node else None

    def patch_node(self, node: Node, patch: Patch) -> bool:
        """Write the patch. False, with nothing written, if the node has changed since it was read."""
        body: Json = {
            "metadata": {
                "resourceVersion": node.resource_version,
                "labels": dict(patch.labels),
                "annotations": dict(patch.annotations),
            }
        }
        path = f"/api/v1/nodes/{node.name}"
        if patch.changes_spec:  # the conditions go with the next write
            spec: Json = {}
            if patch.taints is not None:
                spec["taints"] = list(patch.taints)
            if patch.unschedulable is not None:
                spec["unschedulable"] = patch.unschedulable or None
            return self._unless_changed("PATCH", path, {**body, "spec": spec})
        if patch.conditions and self._may_set_conditions:
            # The status takes labels and annotations too, so they cost no call of their own.
            status = {"conditions": [self._condition(*entry) for entry in patch.conditions.items()]}
            with tolerating(403):
                return self._unless_changed("PATCH", f"{path}/status", StrategicPatch(body, status=status))
            self._may_set_conditions = False
        if not (patch.labels or patch.annotations):
            return True
        return self._unless_changed("PATCH", path, body)

    def _condition(self, name: str, message: str | None) -> Json:
        if message is None:
            return {"type": name, "$patch": "delete"}
        times = dict.fromkeys(("lastTransitionTime", "lastHeartbeatTime"), timestamp(self.client.now()))
        return {"type": name, "status": TRUE, "reason": other_tools.OUR_REASON, "message": message, **times}

    def taken_by_requests(self) -> dict[str, str]:
        """The nodes that a NodeMaintenance has taken out. Empty where there is no such kind, or no right to ask."""
        requests: list[Json] = []
        for api in other_tools.NODE_MAINTENANCES:
            with tolerating(403, 404):
                requests += self.client.items(f"{api}/nodemaintenances")
        return other_tools.taken_by_requests(requests)

    def policies(self) -> list[Policy]:
        return [Policy.from_manifest(kind, manifest) for kind in KINDS for manifest in self._manifests(kind)]

    def reports(self) -> dict[str, NodeReport]:
        """The agents' reports by node. Empty where there is no agent, or no right to ask."""
        with tolerating(403, 404):
            stored = self.client.items(node_report.PATH)
            return {report["metadata"]["name"]: NodeReport.from_object(report, 0) for report in stored}
        return {}

    def with_links(self, snapshot: Snapshot) -> Snapshot:
        stored = self.client.get(f"{topologies.PATH}/{snapshot.node.name}") if link_check.are_needed(snapshot) else None
        return replace(snapshot, links=topologies.links_of(stored)) if stored else snapshot

    def has_crd(self, kind: Kind) -> bool:
        served = (self.client.get(f"/apis/{kind.api_version}") or {}).get("resources", ())
        return any(resource["name"] == kind.plural for resource in served)

    def manifest(self, kind: Kind, name: str) -> Json | None:
        return self.client.get(f"{kind.api_path()}/{name}")

    def replace_status(self, kind: Kind, manifest: Json, status: Json) -> bool:
        path = f"{kind.api_path()}/{manifest['metadata']['name']}/status"
        return self._unless_changed("PUT", path, {**manifest, "status": status})

    def raise_event(self, policy: Policy, node: str, status: Status) -> None:
        kind, message = policy.kind, ": ".join(filter(None, (node, status.message)))
        subject = {"apiVersion": kind.api_version, "kind": kind.resource, "name": policy.name, "uid": policy.uid}
        self._raise(subject, status.reason, message, is_warning=status.is_warning)

    def set_health(self, node: Node, health: Health | None) -> None:
        """Write the Node's condition, or with None remove it. An Event tells of a sickness, and of its end."""
        entry = (
            health.to_condition(node.health, self.client.now()) if health else {"type": CONDITION, "$patch": "delete"}
        )
        patch = StrategicPatch(status={"conditions": [entry]})
        stored = self.client.call_unless((404,), "PATCH", f"/api/v1/nodes/{node.name}/status", patch)
        if stored and health and (health.is_sick or (node.health and node.health.is_sick)):
            subject = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": stored["metadata"]["uid"]}
            self._raise(subject, health.reason, health.message, is_warning=health.status != TRUE)

    def _raise(self, subject: Json, reason: str, message: str, *, is_warning: bool) -> None:
        now = timestamp(self.client.now())
        event = {
            "metadata": {"name": f"{subject['name'][:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"},
            "involvedObject": subject,
            "reason": reason,
            "message": message,
            "type": "Warning" if is_warning else "Normal",
            "source": {"component": _EVENT_SOURCE},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._unless_changed("POST", "/api/v1/namespaces/default/events", event)

    def secret(self, namespace: str, name: str) -> dict[str, bytes]:
        """A Secret's decoded data. Empty if there is no such Secret."""
        secret = self.client.get(f"/api/v1/namespaces/{quote(namespace, safe='')}/secrets/{quote(name, safe='')}") or {}
        return {key: base64.b64decode(value) for key, value in secret.get("data", {}).items()}

    def _unless_changed(self, method: str, path: str, body: Json) -> bool:
        return self.client.call_unless((404, 409), method, path, body) is not None

    def _manifests(self, kind: Kind) -> Iterator[Json]:
        harmless = (404,) if kind.is_the_vendors() else (403, 404)  # a policy file needs no CRD in the cluster
        with tolerating(*harmless):
            for manifest in self.client.items(kind.api_path()):
                if "deletionTimestamp" not in manifest["metadata"]:
                    yield manifest
