"""Reading what a cluster holds beside its nodes. A list that is forbidden is noted, and the rest goes on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...plugins.plugin_utils import _processes
from ...plugins.plugin_utils._jobs.job_manifest import READ, SELECTOR
from ...plugins.plugin_utils._kube import lease
from ...plugins.plugin_utils._kube.client import ApiError, Client
from ...plugins.plugin_utils._rules.components.registry import KINDS
from ...plugins.plugin_utils._rules.objects import node_report
from ...plugins.plugin_utils._rules.objects.pods import Pod
from ...plugins.plugin_utils._rules.selectors import Selector
from ...plugins.plugin_utils._rules.states import COMPONENT, PRESENCE_LABEL
from ...plugins.plugin_utils._text import Json, seconds_of
from ._evidence import Lease, Objects


class Reader:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.forbidden: dict[str, str] = {}
        self._absent: list[str] = []

    def items(self, path: str, **query: str) -> list[Json]:
        _, root, group, *_, plural = path.split("/")
        try:
            return list(self.client.items(path, **query))
        except ApiError as error:
            if error.status == 403:
                self.forbidden[f"{plural}.{group}" if root == "apis" else plural] = str(error)
            elif error.status == 404:
                self._absent.append(plural)
            else:
                raise
        return []

    def installation(self) -> Objects:
        manifests = {
            f"{kind.name}/{manifest['metadata']['name']}": manifest
            for kind in KINDS
            for manifest in self.items(kind.api_path())
        }
        for kind in KINDS:
            if not kind.is_the_vendors():  # a role from before they came is enough
                self.forbidden.pop(f"{kind.plural}.{kind.api_group()}", None)
        reports = {report["metadata"]["name"]: report for report in self.items(node_report.PATH)}
        daemon_sets = self.items("/apis/apps/v1/daemonsets")
        leases = self.items(lease.ALL_PATH, fieldSelector=lease.BY_NAME)
        return Objects(
            missing_crds=list(self._absent),
            leases=[self._lease(stored) for stored in leases],
            manifests=manifests,
            reports=reports,
            deployments=self.items("/apis/apps/v1/deployments", labelSelector=f"{COMPONENT}=controller"),
            agents=[one for one in daemon_sets if one["metadata"].get("labels", {}).get(COMPONENT) == "agent"],
            jobs=self.items("/apis/batch/v1/jobs", labelSelector=f"{SELECTOR},!{READ}"),
            own_pods=self.items("/api/v1/pods", labelSelector=COMPONENT),
            device_services=[pod for daemon_set in daemon_sets for pod in self._unready_device_pods(daemon_set)],
            forbidden=self.forbidden,
        )

    def with_pods(self, objects: Objects, pods: Iterable[Pod]) -> Objects:
        """`objects` with these pods in full. They are listed, since a rollout's rights do not include getting a pod."""
        wanted = {pod.uid: pod.namespace for pod in pods}
        listed = (pod for name in set(wanted.values()) for pod in self.client.items(f"/api/v1/namespaces/{name}/pods"))
        return replace(objects, pods={uid: pod for pod in listed if (uid := pod["metadata"]["uid"]) in wanted})

    def webhooks(self) -> list[Json]:
        root = "/apis/admissionregistration.k8s.io/v1"
        return [one for kind in ("validating", "mutating") for one in self.items(f"{root}/{kind}webhookconfigurations")]

    def _lease(self, stored: Json) -> Lease:
        metadata, spec = stored["metadata"], stored.get("spec", {})
        holder, renewed = spec.get("holderIdentity", ""), seconds_of(spec.get("renewTime"))
        is_held = bool(lease.holder_at(stored, self.client.now()))
        is_dead = _processes.is_known_dead(metadata.get("annotations", {}).get(lease.PROCESS, ""))
        return Lease(metadata["namespace"], holder, renewed, is_held and not is_dead)

    def _unready_device_pods(self, daemon_set: Json) -> Sequence[Json]:
        metadata, template = daemon_set["metadata"], daemon_set["spec"]["template"]["spec"]
        uses_device = Pod.from_object({"metadata": metadata, "spec": template}).uses_device
        if not uses_device or PRESENCE_LABEL in template.get("nodeSelector", {}):
            return []
        selector = Selector.from_object(daemon_set["spec"]["selector"]).as_text()
        pods = self.items(f"/api/v1/namespaces/{metadata['namespace']}/pods", labelSelector=selector)
        return [pod for pod in pods if not _is_ready(pod)]


def _is_ready(pod: Json) -> bool:
    containers = pod.get("status", {}).get("containerStatuses", ())
    return bool(containers) and all(container.get("ready") for container in containers)
