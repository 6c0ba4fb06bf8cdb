"""Runs the probe, and ends it as soon as a driver swap or a flash wants the devices."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ...plugins.module_utils._errors import HostError
from ...plugins.module_utils._fabric.chips import UMD, Topology
from ...plugins.module_utils._host.holders import use_count
from ...plugins.module_utils._host.system import Host
from ...plugins.plugin_utils._text import Json
from ...plugins.plugin_utils._topology import descriptor

_SECONDS = 120
_TICK_SECONDS = 0.02
_SIGHTINGS = 3


@dataclass(frozen=True)
class Probed:
    text: str
    topology: Topology
    readings: Json
    """By chip id."""


class CalledOffError(HostError):
    def __init__(self) -> None:
        super().__init__("an upgrade or a workload wants the devices")


def probe(host: Host, is_called_off: Callable[[], bool], *, readings: bool = False, alone: bool = True) -> Probed:
    """Ask UMD. With `alone`, it opens no device while another process has one, and gives way to one that comes."""
    with host.probe_lock() as lock, tempfile.TemporaryDirectory(prefix="ttfleet-") as scratch:
        # Asked only now: whoever takes the device lock later will wait for ours.
        if host.busy or (alone and use_count(host)):
            raise CalledOffError
        folder = Path(scratch)
        command = [sys.executable, "-P", "-m", f"{__package__}._probe", scratch]
        if readings:
            command.append("--readings")
        with (folder / "log").open("wb") as log:
            child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=[lock])
        if _wait(host, child, is_called_off, alone=alone):
            said = (folder / "log").read_text(errors="replace").strip().splitlines()
            cause = next((line for line in reversed(said) if "rror" in line), f"exit code {child.returncode}")
            raise HostError(f"UMD failed: {cause[:300]}")
        content = (folder / "descriptor.yaml").read_bytes()
        topology = descriptor.parse(content, "UMD's descriptor", UMD)
        if not topology.chips:
            raise HostError("UMD finds no chip")
        return Probed(content.decode(), topology, json.loads((folder / "readings.json").read_bytes()))


def _wait(host: Host, child: subprocess.Popen[bytes], is_called_off: Callable[[], bool], *, alone: bool) -> int:
    deadline, ticks = time.monotonic() + _SECONDS, count(1)
    sightings = 0
    try:
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                return child.wait(_TICK_SECONDS)
            # One sighting may be a file that the probe itself has opened and closed meanwhile.
            sightings = sightings + 1 if alone and _has_company(host, child.pid) else 0
            if host.busy or sightings >= _SIGHTINGS or (next(ticks) % 50 == 0 and is_called_off()):
                raise CalledOffError
        raise HostError(f"UMD did not answer within {_SECONDS} s")
    finally:
        child.kill()
        with suppress(subprocess.TimeoutExpired):  # one that is stuck in the kernel keeps the lock, as it should
            child.wait(5)


def _has_company(host: Host, pid: int) -> bool:
    """Whether another process has a device. The probe's files come and go, so are counted before and after."""
    before, users = _open_devices(pid), use_count(host)
    return users > max(before, _open_devices(pid))


def _open_devices(pid: int) -> int:
    opened = 0
    for link in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            if str(link.readlink()).startswith("/dev/tenstorrent/"):
                opened += 1
    return opened
