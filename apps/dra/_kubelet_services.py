"""What the kubelet calls."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from ...plugins.module_utils._errors import FleetError, InputError
from ...plugins.plugin_utils._kube.client import Client
from ...plugins.plugin_utils._rules.selectors import DNS_NAME
from ...plugins.plugin_utils._text import Json
from .._service import Service
from . import _cdi
from ._allocator import Allocator
from ._checkpoint import Grant
from ._offer import Offer
from ._release_resets import ReleaseResets
from ._slices import DRIVER, Slices

REGISTRATION = "pluginregistration.Registration"
_VERSIONS = ("v1", "v1beta1")
PLUGINS = tuple(f"k8s.io.kubelet.pkg.apis.dra.{version}.DRAPlugin" for version in _VERSIONS)
HEALTH = ("v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth")
_HEALTH_SECONDS = 10  # the kubelet calls a device Unknown after 30


class Registration:
    def __init__(self, service: Service, slices: Slices, endpoint: Path, registry: Path) -> None:
        self._service, self._slices, self._endpoint = service, slices, endpoint
        self.problem = (
            f"no kubelet has noticed the plugin in {registry}; set the chart's "
            "tt-dra-driver.kubeletPlugin.kubeletDir to the kubelet's --root-dir"
        )
        """Why the kubelet would not call the plugin for a claim; empty once it would."""

    def GetInfo(self, *_: Any) -> Json:
        versions = [*(f"{version}.DRAPlugin" for version in _VERSIONS), *HEALTH]
        return {"type": "DRAPlugin", "name": DRIVER, "endpoint": str(self._endpoint), "supported_versions": versions}

    def NotifyRegistrationStatus(self, status: Any, _: Any) -> Json:
        self.problem = "" if status.plugin_registered else f"the kubelet refuses the plugin: {status.error}"
        self._service.log("error" if self.problem else "info", self.problem or "registered with the kubelet")
        self._slices.doubt()
        return {}


class HealthStream:
    """Shows each device's health in the status of the pod that has it."""

    def __init__(self, service: Service, latest: Callable[[], Offer | None], interval: float) -> None:
        self._service, self._latest, self._interval = service, latest, interval

    def NodeWatchResources(self, _: Any, context: Any) -> Iterator[Json]:
        sent, due = None, 0.0
        while context.is_active() and not self._service.stopping.wait(self._interval if sent else 0.05):
            offer = self._latest()
            if offer and (offer != sent or time.monotonic() >= due):
                sent, due = offer, time.monotonic() + _HEALTH_SECONDS
                yield {"devices": [self._health(name, offer) for name in sorted({*offer.bundles, *offer.sick})]}

    def _health(self, name: str, offer: Offer) -> Json:
        return {
            "device": {"pool_name": self._service.node, "device_name": name},
            "health": "UNHEALTHY" if name in offer.sick else "HEALTHY",
            "last_updated_time": int(time.time()),
            "message": str(offer.sick.get(name, "")),
        }


class Plugin:
    def __init__(
        self, service: Service, client: Client, api_root: str, allocator: Allocator, resets: ReleaseResets | None
    ) -> None:
        self._service, self._client, self._api_root, self._allocator = service, client, api_root, allocator
        self._resets = resets

    def NodePrepareResources(self, request: Any, _: Any) -> Json:
        return {"claims": {claim.uid: self._answer(claim, self._prepare, "prepared") for claim in request.claims}}

    def NodeUnprepareResources(self, request: Any, _: Any) -> Json:
        return {"claims": {claim.uid: self._answer(claim, self._unprepare, "unprepared") for claim in request.claims}}

    def _answer(self, claim: Any, work: Callable[[Any], Json], done: str) -> Json:
        name = f"{claim.namespace}/{claim.name}"
        try:
            if not all(re.fullmatch(DNS_NAME, part) for part in (claim.uid, claim.namespace, claim.name)):
                raise InputError("its UID, namespace or name is malformed")
            answer = work(claim)
        except (FleetError, OSError) as error:
            self._service.log("warning", str(error), claim=name)
            return {"error": f"claim {name}: {error}"}
        self._service.log("info", done, claim=name)
        return answer

    def _prepare(self, claim: Any) -> Json:
        grants = self._allocator.prepared(claim.uid)
        if grants is None:
            grants = self._grants(claim)
            with self._resets.held_off() if self._resets else nullcontext():
                self._reset_released()
                self._allocator.prepare(claim.uid, grants)
        devices = [
            {
                # With firstAvailable it is REQUEST/ALTERNATIVE, and a container can name only the request.
                "request_names": [grant.request.partition("/")[0]],
                "pool_name": self._service.node,
                "device_name": grant.device,
                "cdi_device_ids": _cdi.ids(claim.uid, grant),
            }
            for grant in grants
        ]
        return {"devices": devices}

    def _unprepare(self, claim: Any) -> Json:
        self._allocator.unprepare(claim.uid, owes_reset=self._resets is not None)
        self._reset_released()  # before the answer, since the claim keeps the device from others until then
        return {}

    def _reset_released(self) -> None:
        if self._resets:
            self._resets.catch_up()

    def _grants(self, claim: Any) -> tuple[Grant, ...]:
        stored = self._client.get(f"{self._api_root}/namespaces/{claim.namespace}/resourceclaims/{claim.name}")
        if not stored or stored["metadata"]["uid"] != claim.uid:
            raise InputError("it has been deleted or replaced")
        if "allocation" not in stored.get("status", {}):
            raise InputError("it is not allocated")
        devices = stored["status"]["allocation"].get("devices", {})
        if any(config.get("opaque", {}).get("driver") == DRIVER for config in devices.get("config", ())):
            raise InputError(f"{DRIVER} takes no opaque configuration")
        results = [result for result in devices.get("results", ()) if result["driver"] == DRIVER]
        if pool := next((result["pool"] for result in results if result["pool"] != self._service.node), None):
            raise InputError(f"its device is on {pool}")
        return tuple(Grant(result["device"], result["request"], bool(result.get("adminAccess"))) for result in results)
