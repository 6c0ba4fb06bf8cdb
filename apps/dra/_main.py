"""`ttfleet dra-plugin`."""

from __future__ import annotations

import argparse
import socket
import threading
import time
from pathlib import Path

import grpc

from ...plugins.module_utils import _http
from ...plugins.plugin_utils._kube.client import Client
from ...plugins.plugin_utils._topology import descriptor
from .. import _grpc
from .._cluster import own_cluster
from .._service import Service
from ._allocator import Allocator
from ._cdi import Specs
from ._checkpoint import FILE
from ._kubelet_services import HEALTH, PLUGINS, REGISTRATION, HealthStream, Plugin, Registration
from ._offer import Offer
from ._release_resets import ReleaseResets
from ._slices import DRIVER, Slices

_FIRST_ANSWER_SECONDS = 20
_REGISTRATION_SECONDS = 10
_FRESH_SECONDS, _STUCK_SECONDS = 30, 180


def dra_plugin(args: argparse.Namespace) -> None:
    service = Service()
    own = (args.plugins_dir or args.kubelet_dir / "plugins") / DRIVER
    registry = args.registrar_dir or args.kubelet_dir / "plugins_registry"
    for folder in (own, registry):
        folder.mkdir(parents=True, exist_ok=True)
    allocator = Allocator(service, own / FILE, Specs(args.cdi_root))
    resets = ReleaseResets(service, allocator) if args.reset_on_release else None
    plugin = _Running(service, allocator, args.fabric_agent, resets)
    probes = {"/healthz": _http.probe(plugin.problem), "/readyz": _http.probe(plugin.unready)}
    _http.serve("--health-probe-bind-address", args.health_probe_bind_address, probes)
    with own_cluster() as client:
        if slices := plugin.take_over(client, registry, args.interval):
            plugin.serve(client, slices, own / "dra.sock", registry / f"{DRIVER}-reg.sock", args.interval)
    if resets:
        resets.finish()


class _Running:
    def __init__(self, service: Service, allocator: Allocator, fabric_agent: str, resets: ReleaseResets | None) -> None:
        self._service, self._node, self._allocator, self._fabric_agent = service, service.node, allocator, fabric_agent
        self._moved_at, self._descriptor = time.monotonic(), ""
        self._registration: Path | None = None
        self._registrar: Registration | None = None
        self._offer: Offer | None = None
        self._resets = resets

    def unready(self) -> str:
        return self._registrar.problem if self._registrar else self._service.troubles or "it is starting"

    def problem(self) -> str:
        if self._registration and not self._registration.is_socket():
            return f"{self._registration} is gone"
        return "it is stuck" if time.monotonic() > self._moved_at + _STUCK_SECONDS else ""

    def take_over(self, client: Client, registry: Path, interval: float) -> Slices | None:
        """Waits for the API, and for another driver of the same name to go. None if it is stopped meanwhile."""
        patience = time.monotonic() + _FIRST_ANSWER_SECONDS
        published: dict[str, str] = {}
        for _ in self._service.every(interval):
            self._moved_at = time.monotonic()
            with self._service.surviving("start"):
                slices = Slices(client, self._node)
                published |= dict(slices.addresses(ours_too=not self._allocator.has_names))
                rival = next(filter(_answers, registry.glob(f"{DRIVER}*-reg.sock")), None)
                if rival:
                    self._service.warn("rival", f"another DRA driver listens on {rival}; waiting for it to go")
                    continue
                self._service.warn("rival", "")
                self._allocator.adopt(published.items())
                # Names are for ever, so the first ones should follow the fabric's chip ids.
                if self._ask_fabric() or self._allocator.has_names or time.monotonic() > patience:
                    return slices
        return None

    def serve(self, client: Client, slices: Slices, endpoint: Path, registration: Path, interval: float) -> None:
        service = self._service
        claims = Plugin(service, client, slices.root, self._allocator, self._resets)
        health = HealthStream(service, self._fresh_offer, interval / 2)
        plugin = _grpc.new_server({**dict.fromkeys(PLUGINS, claims), **dict.fromkeys(HEALTH, health)})
        self._registrar = Registration(service, slices, endpoint, registration.parent)
        registrar = _grpc.new_server({REGISTRATION: self._registrar})
        patience = time.monotonic() + _REGISTRATION_SECONDS
        with _grpc.listening(plugin, [f"unix:{endpoint}"]), _grpc.listening(registrar, [f"unix:{registration}"]):
            self._registration = registration
            threading.Thread(target=self._follow_host, args=(interval,), daemon=True).start()
            if self._resets:
                threading.Thread(target=self._catch_up, args=(self._resets, interval), daemon=True).start()
            for look, _ in enumerate(service.every(interval / 2)):
                offer = self._offer
                # A claim on a node whose kubelet cannot reach the plugin would hang. A mere restart keeps the slice.
                if problem := self._registrar.problem:
                    offer = Offer() if time.monotonic() > patience else None
                service.warn("kubelet", f"no device is offered: {problem}" if problem and offer else "")
                with service.surviving("publish"):
                    if offer and slices.publish(offer):
                        service.log("info", "published the devices", devices=list(offer.fit))
                if look % 10 == 9:
                    self._ask_fabric()

    def _follow_host(self, interval: float) -> None:
        """Keep the offer current, in its own thread, so that the CDI specs stay right while the API is silent."""
        for _ in self._service.every(interval):
            with self._service.surviving("look"):
                self._offer = self._allocator.look()
            self._moved_at = time.monotonic()
            self._service.stop_if_state_is_stale()

    def _fresh_offer(self) -> Offer | None:
        """The latest offer. None while the look at the host is stuck, so that no stale health is reported."""
        return self._offer if time.monotonic() < self._moved_at + _FRESH_SECONDS else None

    def _catch_up(self, resets: ReleaseResets, interval: float) -> None:
        for _ in self._service.every(interval):
            resets.catch_up()

    def _ask_fabric(self) -> bool:
        """Returns whether there is no more to wait for. With no answer, the last descriptor stands, or sysfs alone."""
        if not self._fabric_agent:
            return True
        try:
            answer = _grpc.call(self._fabric_agent, "fabricmanager.agent.AgentService.GetTopology", seconds=2)
        except grpc.RpcError:
            return False
        if answer.cluster_descriptor_yaml not in ("", self._descriptor):
            self._descriptor = answer.cluster_descriptor_yaml
            with self._service.surviving("descriptor"):
                self._allocator.described = descriptor.parse(self._descriptor.encode(), "the fabric agent's descriptor")
        return bool(answer.physical_topology.asics)


def _answers(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(2)
        return probe.connect_ex(str(path)) == 0
