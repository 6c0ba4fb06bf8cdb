"""What the kubelet calls."""

from __future__ import annotations

import re
from collections.abc import Callable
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
from ._slices import DRIVER, Slices

REGISTRATION = "pluginregistration.Registration"
_VERSIONS = ("v1", "v1beta1")
PLUGINS = tuple(f"k8s.io.kubelet.pkg.apis.dra.{version}.DRAPlugin" for version in _VERSIONS)


class Registration:
    def __init__(self, service: Service, slices: Slices, endpoint: Path, registry: Path) -> None:
        self._service, self._slices, self._endpoint = service, slices, endpoint
        self.problem = (
            f"no kubelet has noticed the plugin in {registry}; set the chart's "
            "tt-dra-driver.kubeletPlugin.kubeletDir to the kubelet's --root-dir"
        )
        """Why the kubelet would not call the plugin for a claim; empty once it would."""

    def GetInfo(self, *_: Any) -> Json:
        versions = [f"{version}.DRAPlugin" for version in _VERSIONS]
        return {"type": "DRAPlugin", "name": DRIVER, "endpoint": str(self._endpoint), "supported_versions": versions}

    def NotifyRegistrationStatus(self, status: Any, _: Any) -> Json:
        self.problem = "" if status.plugin_registered else f"the kubelet refuses the plugin: {status.error}"
        self._service.log("error" if self.problem else "info", self.problem or "registered with the kubelet")
        self._slices.doubt()
        return {}


class Plugin:
    def __init__(self, service: Service, client: Client, api_root: str, allocator: Allocator) -> None:
        self._service, self._client, self._api_root, self._allocator = service, client, api_root, allocator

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
            self._allocator.prepare(claim.uid, grants := self._grants(claim))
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
        self._allocator.unprepare(claim.uid)
        return {}

    def _grants(self, claim: Any) -> tuple[Grant, ...]:
        stored = self._client.get(f"{self._api_root}/namespaces/{claim.namespace}/resourceclaims/{claim.name}")
        if not stored or stored["metadata"]["uid"] != claim.uid:
            raise InputError("it has been deleted or replaced")
        if "allocation" not in stored.get("status", {}):
            raise InputError("it is not allocated")
        devices = stored["status"]["allocation"].get("devices", {})
        if any(one.get("opaque", {}).get("driver") == DRIVER for one in devices.get("config", ())):
            raise InputError(f"{DRIVER} takes no opaque configuration")
        results = [one for one in devices.get("results", ()) if one["driver"] == DRIVER]
        if pool := next((one["pool"] for one in results if one["pool"] != self._service.node), None):
            raise InputError(f"its device is on {pool}")
        return tuple(Grant(one["device"], one["request"], bool(one.get("adminAccess"))) for one in results)
