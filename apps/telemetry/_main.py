"""`ttfleet telemetry`."""

from __future__ import annotations

import argparse
from importlib.metadata import version

from ...plugins.module_utils import _http
from ...plugins.module_utils._telemetry.exporter import Exporter
from .._factory_watch import FactoryWatch
from .._service import Service
from ._collector import Collector


def telemetry(args: argparse.Namespace) -> None:
    service = Service()
    node, watch = service.node, FactoryWatch(args.factory, service, cables=False)

    def identity() -> dict[str, str]:
        return {"hostname": node, **watch.current().site_of(node)}

    collector = Collector(service, identity) if args.open_devices else None
    source = collector or Exporter(service.host, version("ttfleet"), identity, service.warn)
    watch.current()
    pages = {"/metrics": lambda: (200, source.scrape()), "/api/status": _http.probe(lambda: "")}
    _http.serve("--bind-address", args.bind_address, pages)
    for _ in service.every(args.interval):
        service.stop_if_state_is_stale()
        if collector:
            collector.sample()
