"""Node Jobs that do not start."""

from __future__ import annotations

from collections.abc import Iterator

from ....plugins.plugin_utils._jobs import job_outcomes
from ....plugins.plugin_utils._jobs.job_manifest import ATTEMPT
from ....plugins.plugin_utils._jobs.job_states import JobPod, NodeJob
from ....plugins.plugin_utils._rules.components.registry import FIRMWARE
from ....plugins.plugin_utils._text import Json, timestamp
from .._evidence import Evidence
from .._findings import Code, Finding

_UNTAKEN_SECONDS = 20


def check(fleet: Evidence) -> Iterator[Finding]:
    pods = {pod["metadata"]["labels"].get(ATTEMPT): pod for pod in fleet.objects.own_pods}
    for manifest in fleet.objects.jobs:
        job = NodeJob.from_object(manifest)
        if job is None or job.read or job.finished or job.order.node not in fleet.cases:
            continue
        whole = pods.get(job.order.attempt)
        pod, namespace = JobPod.from_object(whole) if whole else None, manifest["metadata"]["namespace"]
        if whole and pod and pod.cannot_pull:
            yield _no_image(fleet, job, pod, whole)
        elif not (pod and (pod.started or pod.answer)):
            # A kubelet that gives a cause is at work, and a large image takes minutes.
            patience = job_outcomes.START_SECONDS if pod and pod.cause else _UNTAKEN_SECONDS
            if fleet.now > job.created + patience:
                yield _not_started(fleet, job, pod, namespace)


def _no_image(fleet: Evidence, job: NodeJob, pod: JobPod, whole: Json) -> Finding:
    order, namespace = job.order, whole["metadata"]["namespace"]
    code = Code.FLASHER_IMAGE_PULL_FAILED if order.kind == FIRMWARE.name else Code.BUILDER_IMAGE_PULL_FAILED
    message = f"it cannot pull {job.image} ({pod.cause})"
    policy = next((policy for policy in fleet.policies if policy.key == f"{order.kind}/{order.policy}"), None)
    if policy and policy.image == job.image:
        message += f"; without its own image, {policy} uses the chart's{fleet.git_advice(policy)}"
        fix = fleet.shell.edit(policy, {policy.kind.image_block: {"image": None}})
    else:
        message += "; push it, or set the chart's registry or imagePullSecrets. Then this spares the kubelet's back-off"
        fix = fleet.shell.kubectl("delete", "job", "-n", namespace, job.name)
    return Finding(order.node, code, message, [fix])


def _not_started(fleet: Evidence, job: NodeJob, pod: JobPod | None, namespace: str) -> Finding:
    node, shell = job.order.node, fleet.shell
    message = f"Job {job.name} has not started since {timestamp(job.created)}: {job_outcomes.why_not_started(job, pod)}"
    if pod is None:
        fix = shell.kubectl(
            "label", "namespace", namespace, "pod-security.kubernetes.io/enforce=privileged", "--overwrite"
        )
    elif pod.cause:
        fix = shell.kubectl("describe", "pods", "-n", namespace, "-l", f"{ATTEMPT}={job.order.attempt}")
    else:
        fix = fleet.on_host(fleet.cases[node], "systemctl", "restart", "kubelet")
    return Finding(node, Code.JOB_NOT_STARTING, message, [fix])
