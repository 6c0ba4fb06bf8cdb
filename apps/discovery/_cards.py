"""`ttfleet discovery`: reports a node's PCI functions. It runs on every node, and needs no driver."""

from __future__ import annotations

import argparse

from ...plugins.module_utils._errors import HostError
from ...plugins.module_utils._fabric import reports
from ...plugins.module_utils._host.devices import PCI, read_devices
from ...plugins.module_utils._kube.topologies import TopologyPart
from .._cluster import own_cluster
from .._service import Service

_LOOKS_UNTIL_GONE = 12  # a reset takes the cards off the bus for a while


def discovery(args: argparse.Namespace) -> None:
    service = Service()
    node, host, absences = service.node, service.host, 0
    with own_cluster() as client:
        part = TopologyPart(client, node, "cards")
        for _ in service.every(args.interval):
            with service.surviving("report"):
                if not host.is_dir("/sys/bus"):
                    raise HostError(f"cannot see {PCI}: the host's /sys is not at {host.path('/sys')}")
                cards = reports.cards_part(read_devices(host))
                absences = absences + 1 if cards["count"] < (part.stored() or {}).get("count", 0) else 0
                if not 0 < absences < _LOOKS_UNTIL_GONE and part.send(cards):
                    service.log("info", "reported the cards", count=cards["count"])
