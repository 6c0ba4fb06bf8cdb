"""Creating node Jobs, putting them away, and storing what they saw."""

from __future__ import annotations

from dataclasses import replace

from .._kube.client import Client
from .._rules.objects import node_report
from .._rules.objects.node_report import Reading
from .._rules.policy.model import Policy
from .._text import Json
from . import job_manifest
from .job_states import JobPod, NodeJob
from .protocol import Cue, Order, Work


class NodeJobs:
    def __init__(self, client: Client, namespace: str, template: job_manifest.Template) -> None:
        self._client, self._template = client, template
        self.path = f"/apis/batch/v1/namespaces/{namespace}/jobs"
        self.pods_path = f"/api/v1/namespaces/{namespace}/pods"

    def start(self, order: Order, policy: Policy | None, image: str) -> NodeJob | None:
        """Create the Job. None while an earlier Job of that name must be left alone."""
        manifest = job_manifest.manifest(order, self._template, policy, image)
        for _ in range(2):
            if created := self._client.call_unless((409,), "POST", self.path, manifest):
                return NodeJob.from_object(created)
            earlier = self.read(manifest["metadata"]["name"])
            if earlier and not earlier.read:  # perhaps this very one, if the answer to its creation was lost
                return earlier
            if earlier and earlier.order.work is Work.ACTIVATE and not self.has_ended(earlier):
                break
            if earlier:
                self.delete(earlier)
        return None

    def read(self, name: str) -> NodeJob | None:
        job = self._client.get(f"{self.path}/{name}")
        return NodeJob.from_object(job) if job else None

    def pod(self, job: NodeJob) -> JobPod | None:
        pods = self._client.items(self.pods_path, labelSelector=f"{job_manifest.ATTEMPT}={job.order.attempt}")
        return next(map(JobPod.from_object, pods), None)

    def has_ended(self, job: NodeJob) -> bool:
        """An injected sidecar can keep a Job unfinished long after our container has ended."""
        return job.finished or bool((pod := self.pod(job)) and pod.answer)

    def cue(self, pod: JobPod, cue: Cue) -> Json | None:
        """Tell a waiting pod to go ahead or to leave. None if the pod has changed since it was read."""
        patch = {"metadata": {"resourceVersion": pod.version, "annotations": {job_manifest.CUE: cue}}}
        return self._client.call_unless((404, 409), "PATCH", f"{self.pods_path}/{pod.name}", patch)

    def mark_read(self, job: NodeJob) -> None:
        patch = {"metadata": {"uid": job.uid, "labels": {job_manifest.READ: "true"}}}
        self._client.call_unless((404, 409, 422), "PATCH", f"{self.path}/{job.name}", patch)

    def delete(self, job: NodeJob) -> None:
        options = {"propagationPolicy": "Background", "preconditions": {"uid": job.uid}}
        self._client.call_unless((404, 409), "DELETE", f"{self.path}/{job.name}", options)

    def store(self, order: Order, reading: Reading) -> None:
        lasting = replace(reading, facts=replace(reading.facts, holders=()))
        path, patch = (
            f"{node_report.PATH}/{order.node}/status",
            {"status": node_report.job_status(lasting, order.baseline)},
        )
        if not self._client.call_unless((404,), "PATCH", path, patch):  # no agent runs there
            report = {
                "apiVersion": node_report.API_VERSION,
                "kind": node_report.RESOURCE,
                "metadata": {"name": order.node},
            }
            self._client.call_unless((409,), "POST", node_report.PATH, report)
            self._client.call("PATCH", path, patch)
