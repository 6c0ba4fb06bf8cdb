"""Keeps names, claims and CDI specs true to the host. A name stands for a PCI address, never for a device number."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from pathlib import Path

from ...plugins.module_utils._errors import HostError
from ...plugins.module_utils._fabric.chips import Chip, Topology
from ...plugins.module_utils._fabric.pulse import Pulse
from ...plugins.module_utils._fabric.sysfs import motherboard, topology_of
from ...plugins.module_utils._host import resets
from ...plugins.module_utils._host.devices import Device, read_devices
from .._service import Service
from ._cdi import Specs
from ._checkpoint import Checkpoint, Grant

Bundles = dict[str, tuple[Chip, ...]]


class Allocator:
    def __init__(self, service: Service, path: Path, specs: Specs) -> None:
        self._service, self._host, self._path, self._specs = service, service.host, path, specs
        self._lock, self._pulse = threading.RLock(), Pulse()
        self._unfit: set[str] = set()
        self.described: Topology | None = None
        loaded = Checkpoint.load(path)
        if loaded is None:
            path.replace(aside := path.with_suffix(".damaged"))
            service.log("warning", f"{path} is damaged; it is kept as {aside.name}, and rebuilt from the CDI specs")
        self._state = loaded or Checkpoint({}, {})

    @property
    def has_names(self) -> bool:
        return bool(self._state.addresses)

    def adopt(self, published: Iterable[tuple[str, str]]) -> None:
        """What another driver has prepared and published. Its slice is surer than a spec's device number."""
        addresses = {f"/dev/tenstorrent/{one.number}": one.address for one in read_devices(self._host)}
        known = set(self._state.claims)
        for uid, grant, path in self._specs.found():
            if uid not in known:
                self._state.claims[uid] = (*self._state.claims.get(uid, ()), grant)
                if path in addresses:
                    self._state.adopt_name(grant.device, addresses[path])
        for name, address in published:
            self._state.adopt_name(name, address)

    def look(self) -> Bundles:
        """Brings the specs up to date, and returns the devices that are fit for a claim."""
        with self._lock:
            devices = {device.address: device for device in read_devices(self._host)}
            bundles = topology_of(list(devices.values()), motherboard(self._host), self.described).bundles()
            bound = {self._state.name_of(bundle[0]): bundle for bundle in bundles if bundle[0].path}
            self._state.save(self._path)
            self._specs.write_common(self._host, self._service.node)
            paths = {name: bundle[0].path for name, bundle in bound.items()}
            for uid, grants in self._state.claims.items():
                self._specs.write_claim(uid, grants, paths)
            if not resets.must_keep_off(self._host):
                named = {name: devices[bundle[0].address] for name, bundle in bound.items()}
                self._unfit = {name for name in self._state.addresses if not self._is_alive(name, named.get(name))}
            return {name: bundle for name, bundle in bound.items() if name not in self._unfit}

    def prepared(self, uid: str) -> tuple[Grant, ...] | None:
        with self._lock:
            grants = self._state.claims.get(uid)
            if not grants or not all(grant.request for grant in grants):
                return None
            self.look()
            return grants

    def prepare(self, uid: str, grants: tuple[Grant, ...]) -> None:
        with self._lock:
            fit = self.look()
            for name in (grant.device for grant in grants if grant.device not in fit):
                if address := self._state.addresses.get(name):
                    raise HostError(f"device {name} at {address} is gone, unbound or unreadable, or has no heartbeat")
                raise HostError(f"this node has no device {name}")
            self._state.claims[uid] = grants
            self.look()

    def unprepare(self, uid: str) -> None:
        with self._lock:
            self._specs.remove(uid)  # first, or a restart would adopt it
            self._state.claims.pop(uid, None)
            self._state.save(self._path)

    def _is_alive(self, name: str, device: Device | None) -> bool:
        heartbeat = device and f"{device.folder}/tt_heartbeat"
        beat = (self._host.read(heartbeat) or "") if heartbeat and self._host.path(heartbeat).exists() else None
        trouble = "its heartbeat has stopped" * (self._pulse.is_alive(name, beat, time.monotonic()) is False)
        if device and device.blank:
            trouble = f"it answers with {device.blank}"
        self._service.warn(name, trouble and f"device {name} is withdrawn: {trouble}")
        return not trouble
