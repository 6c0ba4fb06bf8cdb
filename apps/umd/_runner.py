"""Runs the probe under the lock that a driver swap and a flash take, so that it never has a device open during one."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...plugins.module_utils._errors import HostError
from ...plugins.module_utils._fabric import descriptor
from ...plugins.module_utils._fabric.chips import UMD, Topology
from ...plugins.module_utils._fleet.vocabulary import Json
from ...plugins.module_utils._host.system import Host

_SECONDS = 120


@dataclass(frozen=True)
class Probed:
    text: str
    topology: Topology
    readings: Json
    """By chip id."""


def probe(host: Host, is_called_off: Callable[[], bool], *, readings: bool = False) -> Probed:
    with host.device_lock(0) as lock, tempfile.TemporaryDirectory(prefix="ttfleet-") as scratch:
        folder = Path(scratch)
        command = [sys.executable, "-P", "-m", f"{__package__}._probe", scratch, *["--readings"] * readings]
        with (folder / "log").open("wb") as log:
            child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=[lock])
        if _wait(child, is_called_off):
            said = (folder / "log").read_text(errors="replace").strip().splitlines()
            cause = next((line for line in reversed(said) if "rror" in line), f"exit code {child.returncode}")
            raise HostError(f"UMD failed: {cause[:300]}")
        content = (folder / "descriptor.yaml").read_bytes()
        topology = descriptor.parse(content, "UMD's descriptor", UMD)
        if not topology.chips:
            raise HostError("UMD finds no chip")
        return Probed(content.decode(), topology, json.loads((folder / "readings.json").read_bytes()))


def _wait(child: subprocess.Popen[bytes], is_called_off: Callable[[], bool]) -> int:
    deadline = time.monotonic() + _SECONDS
    try:
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                return child.wait(1)
            if is_called_off():
                raise HostError("UMD was stopped, to let go of the devices")
        raise HostError(f"UMD did not answer within {_SECONDS} s")
    finally:
        child.kill()
        with suppress(subprocess.TimeoutExpired):  # one that is stuck in the kernel keeps the lock, as it should
            child.wait(5)
