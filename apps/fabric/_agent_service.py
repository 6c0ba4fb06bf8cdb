"""The vendor's AgentService."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

import grpc

from ...plugins.module_utils._fabric.chips import BOARDS, Chip, Link, Topology
from ...plugins.plugin_utils._text import Json
from .._grpc import THREADS
from ._surveyor import Survey, Surveyor

NAME = "fabricmanager.agent.AgentService"


class AgentService:
    def __init__(self, surveyor: Surveyor, stopping: threading.Event) -> None:
        self._surveyor, self._stopping = surveyor, stopping
        self._watches = threading.Semaphore(THREADS // 2)

    def Ping(self, request: Any, _: grpc.ServicerContext) -> Json:
        return {"message": request.message}

    def GetTopology(self, *_: Any) -> Json:
        return _snapshot(self._surveyor.survey)

    def RediscoverTopology(self, *_: Any) -> Json:
        if not self._surveyor.looking.acquire(timeout=0.5):  # the routine look is brief, and a discovery is not
            return {"status": "REDISCOVER_ALREADY_IN_PROGRESS"}
        try:
            hindrance = self._surveyor.look(anew=True)
        finally:
            self._surveyor.looking.release()
        found = _snapshot(self._surveyor.survey)
        if "physical_topology" not in found:
            status = "REDISCOVER_FAILED"
        else:
            status = "REDISCOVER_FALLBACK" if hindrance else "REDISCOVER_OK"
        return {**found, "status": status, "message": hindrance}

    def WatchTopology(self, _: Any, context: grpc.ServicerContext) -> Iterator[Json]:
        if not self._watches.acquire(blocking=False):
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "there are too many watches")
        if not context.add_callback(self._watches.release):  # it has ended already
            self._watches.release()
        surveyor, sent = self._surveyor, None
        while context.is_active() and not self._stopping.is_set():
            with surveyor.changed:
                found, version = _snapshot(surveyor.survey), surveyor.version
            if found != sent:
                sent = found
                yield {**found, "version": version}
            with surveyor.changed:
                while surveyor.version == version and context.is_active() and not self._stopping.is_set():
                    surveyor.changed.wait(1)
        context.abort(grpc.StatusCode.UNAVAILABLE, "the agent is stopping")

    def RetrainLinks(self, request: Any, _: grpc.ServicerContext) -> Json:
        if not request.links:
            return {"status": "RETRAIN_LINKS_EMPTY_REQUEST"}
        return {"status": "RETRAIN_LINKS_UNAVAILABLE", "message": "ttfleet does not retrain links"}


def _snapshot(survey: Survey | None) -> Json:
    physical = _physical(survey.topology) if survey else {}
    if not (survey and physical["asics"]):
        return {"status": "TOPOLOGY_NOT_DISCOVERED"}
    return {"status": "TOPOLOGY_OK", "physical_topology": physical, "cluster_descriptor_yaml": survey.text}


def _physical(topology: Topology) -> Json:
    """The topology as the vendor's message, less the chips that have no device node or are only inferred from sysfs."""
    bound = (bundle for bundle in topology.bundles() if bundle[0].number is not None)
    chips = {chip.id: chip for bundle in bound for chip in bundle if chip.unique_id or not chip.is_remote}

    def ends(link: Link, near: str, far: str, peer: int) -> Json:
        return {
            f"{near}_asic_id": chips[link.chip].unique_id,
            f"{near}_channel": link.channel,
            f"{far}_asic_id": peer,
            f"{far}_channel": link.peer_channel,
        }

    links = (link for link in topology.links if chips.keys() >= {link.chip, link.peer})
    return {
        "asics": [_asic(chips[chip_id]) for chip_id in sorted(chips)],
        "local_connections": [ends(link, "src", "dst", chips[link.peer].unique_id) for link in links],
        "exit_nodes": [ends(link, "local", "remote", link.peer) for link in topology.exits if link.chip in chips],
        "discovery_method": "DISCOVERY_METHOD_UMD" if topology.knows_links else "DISCOVERY_METHOD_FALLBACK",
    }


def _asic(chip: Chip) -> Json:
    return {
        "unique_id": chip.unique_id,
        "board_type": BOARDS.index(chip.board),
        "tray_id": chip.tray,
        "asic_location": chip.location,
        "chip_arch": chip.arch,
        "memory_bytes": chip.memory,
        "pci_address": chip.address,
        "chip_id": chip.id,
        "is_mmio_capable": not chip.is_remote,
        "device_node_id": chip.number or 0,
        "device_node_path": chip.path,
    }
