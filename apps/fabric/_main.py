"""`ttfleet fabric-agent`."""

from __future__ import annotations

import argparse

from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ...plugins.plugin_utils._kube.topologies import TopologyPart
from ...plugins.plugin_utils._topology import reports
from .. import _grpc
from .._cluster import own_cluster
from .._service import Service
from ._agent_service import NAME, AgentService
from ._own_node import OwnNode
from ._surveyor import Settings, Surveyor


def fabric_agent(args: argparse.Namespace) -> None:
    service = Service()
    node = service.node
    staged = args.descriptor / f"{node}.yaml" if args.descriptor and args.descriptor.is_dir() else args.descriptor
    settings = Settings(staged, args.remember, args.rediscover_interval, args.discover_while_in_use)
    with own_cluster() as client:
        own = OwnNode(client, node)
        surveyor = Surveyor(service.host, settings, lambda: service.stopping.is_set() or own.is_in_turn())
        server = _grpc.new_server({NAME: AgentService(surveyor, service.stopping)})
        part = TopologyPart(client, node, "fabric")
        healthy = health.HealthServicer()
        healthy.set(NAME, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(healthy, server)
        reflection.enable_server_reflection((NAME, health.SERVICE_NAME, reflection.SERVICE_NAME), server)
        with _grpc.listening(server, args.listen or ["[::]:50053"]):
            for _ in service.every(args.interval):
                with service.surviving("report"):
                    _report(service, surveyor, part, own.request())
                service.stop_if_state_is_stale()


def _report(service: Service, surveyor: Surveyor, part: TopologyPart, request: str) -> None:
    with surveyor.looking:
        hindrance = surveyor.look(anew=bool(request))
    answers = request if request and not hindrance else (part.stored() or {}).get("answers", "")
    service.warn("links", f"cannot check the links: {hindrance}" if request and hindrance else "")
    assert surveyor.survey
    topology = surveyor.survey.topology
    service.warn("topology", "; ".join(topology.problems))
    if part.send(reports.fabric_part(topology, answers)):
        service.log("info", "reported the topology", source=topology.source, chips=len(topology.chips))
