"""Commands for other people's pods, aimed at whatever would otherwise bring a pod back."""

from __future__ import annotations

from ....plugins.plugin_utils._rules.objects.pods import Pod
from ....plugins.plugin_utils._text import Json
from .._evidence import Case, Evidence


def owner_of(pod: Json) -> tuple[str, str]:
    """The kind and the name of what holds its template. Both are empty if nothing does."""
    metadata = pod.get("metadata", {})
    owners = sorted(metadata.get("ownerReferences", ()), key=lambda one: not one.get("controller"))
    kind, name = next(((owner["kind"], owner["name"]) for owner in owners), ("", ""))
    revision = metadata.get("labels", {}).get("pod-template-hash")
    if kind == "ReplicaSet" and revision:
        return "deployment", name.removesuffix(f"-{revision}")
    return (kind.lower(), name) if kind in ("ReplicaSet", "StatefulSet", "DaemonSet", "Job") else ("", "")


def delete(fleet: Evidence, pod: Pod) -> str:
    return fleet.shell.kubectl("delete", "pod", "-n", pod.namespace, pod.name)


def with_template(fleet: Evidence, pod: Json, spec: Json) -> str:
    return fleet.shell.patch(*owner_of(pod), {"spec": {"template": {"spec": spec}}}, pod["metadata"]["namespace"])


def send_away(fleet: Evidence, case: Case, pod: Pod) -> tuple[str, str]:
    """Advice and a command, for a pod that the drain leaves alone."""
    whole, gates = fleet.objects.pods.get(pod.uid, {}), case.snapshot.run.deploy_gates
    kind, name = owner_of(whole)
    if kind == "daemonset" and gates and case.drain:
        # Not a patch, which would replace whatever affinity it has.
        edit = fleet.shell.kubectl("edit", kind, name, "-n", pod.namespace)
        return f"give DaemonSet {name} a node affinity with {gates[0]} NotIn (false), so that it leaves", edit
    return "delete the pod" if case.drain else "the drain is off, so delete the pod", delete(fleet, pod)
