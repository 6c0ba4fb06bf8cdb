"""Where the chart is installed, found with no right but that to list pods."""

from __future__ import annotations

from .._rules.states import COMPONENT
from .client import Client


def namespaces(client: Client) -> list[str]:
    """The namespaces of the controller's pods or, while it has none, of the chart's other pods. Usually one."""
    for selector in (f"{COMPONENT}=controller", COMPONENT):
        # From the API server's cache: etcd has no index by label.
        pods = client.items("/api/v1/pods", labelSelector=selector, resourceVersion="0")
        live = (pod for pod in pods if pod.get("status", {}).get("phase") not in ("Succeeded", "Failed"))
        if found := {pod["metadata"]["namespace"] for pod in live}:
            return sorted(found)
    return []
