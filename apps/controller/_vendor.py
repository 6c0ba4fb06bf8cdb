"""What the vendor's operator has running. Two operators must never work on one fleet."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...plugins.plugin_utils._jobs.job_states import is_finished
from ...plugins.plugin_utils._kube.cache import Cache
from ...plugins.plugin_utils._kube.client import Client
from ...plugins.plugin_utils._rules.components.registry import DRIVER, FIRMWARE
from ...plugins.plugin_utils._rules.states import COMPONENT
from ...plugins.plugin_utils._text import Json, listing, seconds_of

_NAME = "tt-k8s-driver-manager"
_ITS_VARIABLES = {"FLASHER_IMAGE", "REQUIRE_TT_PCI_LABEL"}  # they tell even under a nameOverride
_DEAD_NODE_SECONDS = 60  # how long past its grace a deleted pod is waited for


class Vendor:
    """Watches the vendor's objects. Each cache holds the time until which an object counts."""

    def __init__(self, client: Client, on_change: Callable[..., None]) -> None:
        def watch(path: str, label: str, parse: Callable[[Json], float | None]) -> Cache[float]:
            return Cache(client, path, parse, on_change, key=_key, labelSelector=f"{label},!{COMPONENT}")

        self._client = client
        controller, pods = "app.kubernetes.io/component=controller", "/api/v1/pods"
        self._controllers = [
            watch("/apis/apps/v1/deployments", controller, _deployment),
            watch(pods, controller, _manager),
        ]
        self._flashes = [watch("/apis/batch/v1/jobs", FIRMWARE.key("cr"), _job), watch(pods, FIRMWARE.key("cr"), _pod)]
        self._daemon_sets = watch("/apis/apps/v1/daemonsets", DRIVER.key("cr"), _daemon_set)
        self._builders = watch(pods, DRIVER.key("cr"), _builder)
        self.caches: list[Cache[Any]] = [*self._controllers, *self._flashes, self._daemon_sets, self._builders]

    @property
    def has_controller(self) -> bool:
        return any(map(self._live, self._controllers))

    def objection(self) -> str:
        """Why ttfleet stands down; empty if it need not."""
        for caches, what, advice in (
            (self._controllers, "controller runs", "uninstall it, or scale it to zero"),
            (self._flashes, "flash Jobs run", "let them finish"),
            ([self._daemon_sets, self._builders], "builders would reload the old driver", "ttfleet removes them"),
        ):
            if names := next(filter(None, map(self._live, caches)), None):
                return f"the vendor's {what} ({listing(names)}); {advice}"
        return ""

    def remove_daemon_sets(self) -> list[str]:
        """Delete the DaemonSets that outlive their controller, because the policies own them. Returns their names.

        The driver stays loaded.
        """
        names = [] if self.has_controller else self._live(self._daemon_sets)
        for key in names:
            namespace, name = key.split("/")
            path = f"/apis/apps/v1/namespaces/{namespace}/daemonsets/{name}"
            self._client.call_unless((404,), "DELETE", path, {"propagationPolicy": "Background"})
            self._daemon_sets.forget(key)
        return names

    def _live(self, cache: Cache[float]) -> list[str]:
        return sorted(key for key, until in cache.copy().items() if self._client.now() < until)


def _key(item: Json) -> str:
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


def _is_manager(pod: Json) -> bool:
    labels = pod["metadata"].get("labels", {})
    variables = {variable["name"] for container in pod["spec"]["containers"] for variable in container.get("env", ())}
    is_set_up_so = "OPERATOR_NAMESPACE" in variables and not variables.isdisjoint(_ITS_VARIABLES)
    return COMPONENT not in labels and (_NAME in labels.get("app.kubernetes.io/name", "") or is_set_up_so)


def _deployment(deployment: Json) -> float | None:
    spec = deployment["spec"]
    return math.inf if spec.get("replicas", 1) and _is_manager(spec["template"]) else None


def _manager(pod: Json) -> float | None:
    return _pod(pod) if _is_manager(pod) else None


def _builder(pod: Json) -> float | None:
    return _pod(pod) if pod["metadata"]["name"].startswith("ttdrv-") else None


def _pod(pod: Json) -> float | None:
    if pod.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return None
    deleted = pod["metadata"].get("deletionTimestamp")
    return seconds_of(deleted) + _DEAD_NODE_SECONDS if deleted else math.inf


def _job(job: Json) -> float | None:
    return None if is_finished(job) else math.inf


def _daemon_set(daemon_set: Json) -> float | None:
    metadata = daemon_set["metadata"]
    return math.inf if metadata["name"].startswith("ttdrv-") and "deletionTimestamp" not in metadata else None
