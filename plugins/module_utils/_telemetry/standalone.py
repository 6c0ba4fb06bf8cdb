"""The exporter as systemd runs it, from the archive that the module `telemetry` installs."""

from __future__ import annotations

import os
import signal
import socket
import sys
from collections.abc import Mapping

from .. import _http
from .._errors import FleetError
from .._host.system import Host
from .exporter import Exporter


def main(address: str, host_root: str, version: str, identity: Mapping[str, str]) -> None:
    """Serve the metrics, or with `--once` print them and end."""
    troubles: dict[str, str] = {}

    def warn(chip: str, trouble: str) -> None:
        if trouble and trouble != troubles.get(chip):
            print(trouble, file=sys.stderr, flush=True)
        troubles[chip] = trouble

    try:
        exporter = Exporter(Host(host_root), version, lambda: identity, warn)
        if sys.argv[1:] == ["--once"]:
            sys.stdout.buffer.write(exporter.scrape())
            return
        pages = {"/metrics": lambda: (200, exporter.scrape()), "/api/status": _http.probe(lambda: "")}
        _http.serve("telemetry_address", address, pages)
    except FleetError as error:
        sys.exit(str(error))
    if systemd := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(b"READY=1", systemd.replace("@", "\0", 1))
    signal.pause()
