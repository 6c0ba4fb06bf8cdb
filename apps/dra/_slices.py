"""A node's ResourceSlice, with the vendor's attributes, in whichever version of the API the cluster has."""

from __future__ import annotations

import time
from collections.abc import Iterator

from ...plugins.module_utils._errors import FleetError
from ...plugins.module_utils._fabric.chips import BOARDS, Chip
from ...plugins.plugin_utils._kube.client import Client
from ...plugins.plugin_utils._text import Json
from ._offer import Offer

DRIVER = "tenstorrent.com"
TAINT = f"{DRIVER}/unhealthy"
_TAINTS_SECONDS = 600
_GROUP = "resource.k8s.io"
_VERSIONS = ("v1", "v1beta2", "v1beta1")
_OURS = {"app.kubernetes.io/managed-by": "ttfleet"}
_RECHECK_SECONDS = 30  # the kubelet deletes the slices of a driver that it does not know at that moment
_LONGEST_TEXT = 64


class Slices:
    def __init__(self, client: Client, node: str) -> None:
        served = {entry["version"] for entry in (client.get(f"/apis/{_GROUP}") or {}).get("versions", ())}
        version = next((known for known in _VERSIONS if known in served), None)
        if version is None:
            raise FleetError(f"the cluster has no {_GROUP}: DRA needs Kubernetes 1.34, or 1.33 with its feature gate")
        self._client, self._node, self._version = client, node, version
        self.root = f"/apis/{_GROUP}/{version}"
        self._sent: list[Json] | None = None
        self._recheck_at = 0.0
        self._has_taints = False
        self._retry_taints_at = 0.0

    def doubt(self) -> None:
        """Have the next `publish` read the stored slice again."""
        self._recheck_at = 0

    def addresses(self, *, ours_too: bool) -> Iterator[tuple[str, str]]:
        """The names that the vendor's driver has published, each with its PCI address."""
        for stored in self._stored():
            if _is_ours(stored) and not ours_too:
                continue
            for device in stored["spec"].get("devices") or ():
                if address := _fields(device).get("attributes", {}).get("pciAddress", {}).get("string"):
                    yield device["name"], address.lower()

    def publish(self, offer: Offer) -> bool:
        """Returns whether the slice was written. A sick device is tainted, or withdrawn where there are no taints."""
        devices = [self._device(name, offer) for name in offer.bundles]
        if len(offer.fit) < len(devices) and not self._keeps_taints(devices):
            devices = [self._device(name, offer) for name in offer.fit]
        if devices == self._sent and time.monotonic() < self._recheck_at:
            return False
        self._recheck_at = time.monotonic() + _RECHECK_SECONDS
        self._sent, stored = None, self._stored()
        published = [_as_sent(one["spec"].get("devices") or []) for one in stored]
        is_current = published == [devices] and _is_ours(stored[0])
        if not is_current:
            self._replace(stored, devices)
        self._sent = devices
        return not is_current

    def _keeps_taints(self, devices: list[Json]) -> bool:
        """Whether the API server keeps a device's taints. It takes a dry run, since they are dropped in silence."""
        if time.monotonic() >= self._retry_taints_at:
            body = {**self._body(devices, 1), "metadata": {"generateName": "ttfleet-"}}
            tried = self._client.call_unless((400, 422), "POST", f"{self.root}/resourceslices?dryRun=All", body)
            kept = tried["spec"]["devices"] if tried else ()
            self._has_taints = any(_fields(device).get("taints") for device in kept)
            self._retry_taints_at = time.monotonic() + _TAINTS_SECONDS
        return self._has_taints

    def _body(self, devices: list[Json], generation: int) -> Json:
        pool = {"name": self._node, "generation": generation, "resourceSliceCount": 1}
        return {
            "apiVersion": f"{_GROUP}/{self._version}",
            "kind": "ResourceSlice",
            "spec": {"driver": DRIVER, "nodeName": self._node, "pool": pool, "devices": devices},
        }

    def _stored(self) -> list[Json]:
        selector = f"spec.nodeName={self._node},spec.driver={DRIVER}"
        return list(self._client.items(f"{self.root}/resourceslices", fieldSelector=selector))

    def _replace(self, stored: list[Json], devices: list[Json]) -> None:
        path = f"{self.root}/resourceslices"
        body = self._body(devices, 1 + max((one["spec"]["pool"]["generation"] for one in stored), default=0))
        if stored:
            metadata = {**stored[0]["metadata"], "labels": _OURS}
            self._client.call("PUT", f"{path}/{metadata['name']}", {**body, "metadata": metadata})
        else:
            uid = self._client.call("GET", f"/api/v1/nodes/{self._node}")["metadata"]["uid"]
            owner = {"apiVersion": "v1", "kind": "Node", "name": self._node, "uid": uid, "controller": True}
            metadata = {
                "name": f"{self._node[:200].rstrip('.-')}-{uid[:8]}-{DRIVER}",
                "labels": _OURS,
                "ownerReferences": [owner],
            }
            self._client.call("POST", path, {**body, "metadata": metadata})
        for extra in stored[1:]:
            self._client.call_unless((404,), "DELETE", f"{path}/{extra['metadata']['name']}")

    def _device(self, name: str, offer: Offer) -> Json:
        bundle, symptom = offer.bundles[name], offer.sick.get(name)
        standard = {"pciBusID": bundle[0].address, "pcieRoot": offer.pcie_roots.get(bundle[0].address)}
        attributes = {f"resource.kubernetes.io/{key}": {"string": text} for key, text in standard.items() if text}
        taints = {"taints": [{"key": TAINT, "value": symptom.sign, "effect": "NoSchedule"}]} if symptom else {}
        gibibytes = sum(chip.memory for chip in bundle) >> 30
        capacity = {"capacity": {"memory": {"value": f"{gibibytes}Gi"}}} if gibibytes else {}
        described = {"attributes": _attributes(*bundle) | attributes, **capacity, **taints}
        return {"name": name, **({"basic": described} if self._version == "v1beta1" else described)}


def _fields(device: Json) -> Json:
    """A device's attributes, capacity and taints, which v1beta1 keeps under `basic`."""
    fields: Json = device.get("basic", device)
    return fields


def _as_sent(devices: list[Json]) -> list[Json]:
    """The stored devices, less the time that the API server gives each taint."""
    for device in devices:
        for taint in _fields(device).get("taints", ()):
            taint.pop("timeAdded", None)
    return devices


def _is_ours(stored: Json) -> bool:
    return bool(stored["metadata"].get("labels", {}).items() >= _OURS.items())


def _attributes(chip: Chip, *remote: Chip) -> Json:
    numbers = {
        "chipID": chip.id,
        "trayID": chip.tray,
        "asicLocation": chip.location,
        "boardType": BOARDS.index(chip.board),
        "chipCount": 1 + len(remote),
    }
    texts = {
        "vendor": "tenstorrent",
        "chipArch": chip.arch,
        "boardName": chip.board,
        "uniqueID": str(chip.unique_id),
        "pciAddress": chip.address,
        "remoteChipIDs": ",".join(str(one.id) for one in remote),
        "remoteUniqueIDs": ",".join(str(one.unique_id) for one in remote if one.unique_id),
    }
    return {
        **{name: {"int": number} for name, number in numbers.items()},
        **{name: {"string": text} for name, text in texts.items() if 0 < len(text) <= _LONGEST_TEXT},
    }
