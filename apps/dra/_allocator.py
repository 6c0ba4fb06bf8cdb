"""Keeps names, claims and CDI specs true to the host. A name stands for a PCI address, never for a device number."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from ...plugins.module_utils._errors import HostError
from ...plugins.module_utils._fabric.chips import Topology
from ...plugins.module_utils._fabric.pulse import Pulse
from ...plugins.module_utils._fabric.sysfs import motherboard, topology_of
from ...plugins.module_utils._host import known_chips, pcie_links, resets, symptoms
from ...plugins.module_utils._host.devices import PCI, Device, read_devices
from ...plugins.module_utils._host.known_chips import KnownChips
from ...plugins.module_utils._host.symptoms import Symptom
from .._service import Service
from ._cdi import Specs
from ._checkpoint import Checkpoint, Grant
from ._offer import Offer

_RESET_FAILED = "ResetFailed"


class Allocator:
    def __init__(self, service: Service, path: Path, specs: Specs) -> None:
        self._service, self._host, self._path, self._specs = service, service.host, path, specs
        self._lock, self._pulse = threading.RLock(), Pulse()
        self._offer, self._topology = Offer(), Topology()
        self._known = known_chips.load(self._host)
        self.unclean: Collection[str] = ()
        """The addresses whose reset has failed."""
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
        """Take over another driver's claims and names. Its slice is surer than a spec's device number."""
        addresses = {f"/dev/tenstorrent/{device.number}": device.address for device in read_devices(self._host)}
        known = set(self._state.claims)
        for uid, grant, path in self._specs.found():
            if uid not in known:
                self._state.claims[uid] = (*self._state.claims.get(uid, ()), grant)
                if path in addresses:
                    self._state.adopt_name(grant.device, addresses[path])
        for name, address in published:
            self._state.adopt_name(name, address)

    def look(self) -> Offer:
        """Brings the specs up to date, and returns what there is to offer."""
        with self._lock:
            devices = {device.address: device for device in read_devices(self._host)}
            self._topology = topology_of(list(devices.values()), motherboard(self._host), self.described)
            bundles = self._topology.bundles()
            bound = {self._state.name_of(bundle[0]): bundle for bundle in bundles if bundle[0].path}
            self._state.save(self._path)
            self._specs.write_common(self._host, self._service.node)
            paths = {name: bundle[0].path for name, bundle in bound.items()}
            for uid, grants in self._state.claims.items():
                self._specs.write_claim(uid, grants, paths)
            sick = self._offer.sick
            if not resets.must_keep_off(self._host):
                found = {name: self._symptom(name, devices.get(at)) for name, at in self._state.addresses.items()}
                sick = {name: symptom for name, symptom in found.items() if symptom}
            # A chip that reads all ones no longer tells its identity.
            offered = bound | {name: self._offer.bundles.get(name, bound[name]) for name in sick if name in bound}
            roots = {address: self._offer.pcie_roots.get(address) or self._pcie_root(address) for address in devices}
            self._offer = Offer(offered, sick, roots)
            return self._offer

    def to_reset(self) -> list[str]:
        """The addresses of the released devices and all that are cabled to them, if those are well and unclaimed."""
        with self._lock:
            addresses = self._state.addresses
            claimed = {addresses.get(grant.device) for grants in self._state.claims.values() for grant in grants}
            sick = (symptom.address for symptom in self._offer.sick.values() if symptom.sign != _RESET_FAILED)
            claimed.update(sick)  # those are left to a repair, which saves the evidence and counts its attempts
            together = (self._topology.cabled_to(addresses.get(name, "")) for name in self._state.released)
            return sorted({address for group in together if claimed.isdisjoint(group) for address in group})

    def note_reset(self, addresses: Collection[str]) -> None:
        with self._lock:
            state = self._state
            state.released = tuple(name for name in state.released if state.addresses.get(name) not in addresses)
            state.save(self._path)

    def prepared(self, uid: str) -> tuple[Grant, ...] | None:
        with self._lock:
            grants = self._state.claims.get(uid)
            if not grants or not all(grant.request for grant in grants):
                return None
            self.look()
            return grants

    def prepare(self, uid: str, grants: tuple[Grant, ...]) -> None:
        with self._lock:
            fit = self.look().fit
            for grant in grants:
                if grant.device not in fit:
                    raise HostError(self._why_unfit(grant.device))
            self._state.claims[uid] = grants
            self.look()

    def unprepare(self, uid: str, *, owes_reset: bool) -> None:
        with self._lock:
            self._specs.remove(uid)  # first, or a restart would adopt it
            used = [grant.device for grant in self._state.claims.pop(uid, ()) if owes_reset and not grant.admin]
            self._state.released = tuple(sorted({*self._state.released, *used}))
            self._state.save(self._path)

    def _why_unfit(self, name: str) -> str:
        address = self._state.addresses.get(name)
        if address in self.unclean:
            return f"device {name} could not be reset after its last claim"
        if address:
            return f"device {name} at {address} is gone, unbound or unreadable, or has no heartbeat"
        return f"this node has no device {name}"

    def _symptom(self, name: str, device: Device | None) -> Symptom | None:
        """What keeps the device from a claim, if anything. A slow link does not: the chip works."""
        address, heartbeat = self._state.addresses[name], device and f"{device.folder}/tt_heartbeat"
        beat = (self._host.read(heartbeat) or "") if heartbeat and self._host.path(heartbeat).exists() else None
        stalled = [address] if self._pulse.is_alive(name, beat, time.monotonic()) is False else []
        if device is None:
            return Symptom(address, symptoms.MISSING, "is gone from the bus")
        if device.firmware and address not in self._known.readable:
            self._known = KnownChips(readable=(*self._known.readable, address))
        found = symptoms.of_device(device, self._known, stalled)
        if not found and pcie_links.is_down(self._host, device):
            found = Symptom(address, symptoms.LINK_DOWN, pcie_links.DOWN)
        if not found and address in self.unclean:
            found = Symptom(address, _RESET_FAILED, "could not be reset after its last claim")
        is_news = found is not None and found.sign != symptoms.UNBOUND  # a host with no driver is no cause to warn
        self._service.warn(name, f"device {name} gets no claim: {found}" if is_news else "")
        return found

    def _pcie_root(self, address: str) -> str:
        with suppress(OSError):
            path = os.readlink(self._host.path(PCI) / address)
            if root := re.search(r"devices/(pci[0-9a-f]+:[0-9a-f]{2})/", path):
                return root[1]
        return ""
