"""The Job that runs a validation's pod on one node."""

from __future__ import annotations

import hashlib

from .._rules.objects.pods import Pod
from .._rules.planner.validation import VALIDATION_COMPONENT
from .._rules.policy.validation_checks import Check
from .._rules.selectors import label_value
from .._rules.states import COMPONENT
from .._text import Json

_NODE = "ttfleet.io/node"
SELECTOR = f"{COMPONENT}={VALIDATION_COMPONENT}"
_DAY = 86400
_DEVICE_PATHS = {
    "ttfleet-devices": {"path": "/dev/tenstorrent", "type": "Directory"},
    "ttfleet-hugepages": {"path": "/dev/hugepages-1G", "type": "DirectoryOrCreate"},
}


def selector(node: str) -> str:
    """The label selector of the node's validation Jobs, and of their pods."""
    return f"{SELECTOR},{_NODE}={label_value(node)}"


def job_name(node: str, check: Check, began: float) -> str:
    """The name of one try's Job. Each try has its own, so that no earlier result is taken for this one's."""
    digest = hashlib.sha256(f"{node}/{check.id}/{began}".encode()).hexdigest()[:8]
    return f"{f'ttfleet-validate-{node}'[:54].rstrip('-.')}-{digest}"


def manifest(name: str, node: str, check: Check) -> Json:
    """The check's Job. It ends by itself at the check's timeout, also if the run that made it is gone."""
    metadata, spec = check.pod_template.get("metadata") or {}, check.pod_template["spec"]
    labels = {COMPONENT: VALIDATION_COMPONENT, _NODE: label_value(node)}
    # By affinity, since only the scheduler allocates a claim.
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    pod = {
        "automountServiceAccountToken": bool(spec.get("serviceAccountName")),
        **(spec if _asks_for_devices(spec) else _with_all_devices(spec)),
        "restartPolicy": "Never",
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
        "tolerations": [{"operator": "Exists"}],
    }
    template = {"metadata": {**metadata, "labels": {**(metadata.get("labels") or {}), **labels}}, "spec": pod}
    limits = {"backoffLimit": 0, "activeDeadlineSeconds": check.timeout, "ttlSecondsAfterFinished": _DAY}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {**limits, "template": template},
    }


def _asks_for_devices(spec: Json) -> bool:
    given = {key: value for key, value in spec.items() if value is not None}
    pod = Pod.from_object({"metadata": dict.fromkeys(("namespace", "name", "uid"), ""), "spec": given})
    return pod.uses_device or bool(spec.get("resourceClaims"))


def _with_all_devices(spec: Json) -> Json:
    """The spec with the host's device folders mounted. That needs no device plugin, but privileged containers."""

    def with_mounts(container: Json) -> Json:
        own = container.get("volumeMounts") or []
        taken = {mount.get("mountPath") for mount in own}
        added = [{"name": name, "mountPath": source["path"]} for name, source in _DEVICE_PATHS.items()]
        return {
            **container,
            "volumeMounts": [*own, *(mount for mount in added if mount["mountPath"] not in taken)],
            "securityContext": {"privileged": True, **(container.get("securityContext") or {})},
        }

    volumes = [{"name": name, "hostPath": path} for name, path in _DEVICE_PATHS.items()]
    containers = [with_mounts(container) for container in spec["containers"]]
    return {**spec, "containers": containers, "volumes": [*(spec.get("volumes") or ()), *volumes]}
