"""The Services that a rollout itself depends on, so that a drain which empties one holds up the next node."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from ....plugins.plugin_utils._rules.policy.model import Policy
from ....plugins.plugin_utils._text import Json

_WRITTEN = {"*", "*/*", "nodes", "pods", "pods/eviction", "jobs", "configmaps"}
_Name = tuple[str, str]


def needed(
    slices: Iterable[Json], webhooks: Iterable[Json], policies: Iterable[Policy], mirror: str, namespace: str
) -> dict[_Name, tuple[str, frozenset[str]]]:
    """Each needed Service's use and ready pods. A name with no dot is looked up in `namespace`, the controller's."""
    uses = {**dict(_admitters(webhooks)), **dict(_addressed(policies, mirror, namespace))}
    found: dict[_Name, tuple[str, frozenset[str]]] = {}
    for endpoint_slice in slices:
        metadata, endpoints = endpoint_slice["metadata"], endpoint_slice.get("endpoints") or ()
        labels = metadata.get("labels", {})
        name = metadata["namespace"], labels.get("kubernetes.io/service-name", "")
        if use := "the cluster's DNS" if labels.get("k8s-app") == "kube-dns" else uses.get(name):
            ready = (endpoint for endpoint in endpoints if endpoint.get("conditions", {}).get("ready", True))
            earlier = found[name][1] if name in found else frozenset()
            found[name] = use, earlier.union(endpoint.get("targetRef", {}).get("uid", "") for endpoint in ready)
    return found


def _admitters(configurations: Iterable[Json]) -> Iterator[tuple[_Name, str]]:
    for hook in (hook for configuration in configurations for hook in configuration.get("webhooks", ())):
        service = hook["clientConfig"].get("service")
        resources = {resource for rule in hook.get("rules", ()) for resource in rule.get("resources", ())}
        if service and hook.get("failurePolicy") == "Fail" and resources & _WRITTEN:
            yield (service["namespace"], service["name"]), f"webhook {hook['name']}, which must admit ttfleet's writes"


def _addressed(policies: Iterable[Policy], mirror: str, namespace: str) -> Iterator[tuple[_Name, str]]:
    urls = {mirror: "the mirror"}
    for policy in policies:
        urls[policy.url] = f"where {policy} downloads from"
        urls |= {
            gate.spec.get("prometheus", {}).get("url", ""): f"health gate {gate.name}" for gate in policy.health_gates
        }
    for url, use in urls.items():
        with suppress(ValueError):
            name, *rest = (urlsplit(url).hostname or "").split(".")
            if name and rest[1:2] in ([], ["svc"]):
                yield (rest[0] if rest else namespace, name), use
