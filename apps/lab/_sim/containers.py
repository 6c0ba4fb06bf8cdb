"""The processes of a simulated host's containers, known by a variable that they inherit."""

from __future__ import annotations

import os
import signal
from contextlib import suppress
from pathlib import Path

from .hardware import replace_file
from .machine import Machine

VARIABLE = "TTFLEET_LAB_CONTAINER"


def enter(machine: Machine, uid: str) -> dict[str, str]:
    replace_file(machine.hardware / "containers" / uid, "")
    return {VARIABLE: str(machine.hardware / "containers" / uid)}


def terminate(machine: Machine, uid: str) -> None:
    """Send SIGTERM to every process of a container, and not only the first, as systemd does at a shutdown."""
    for pid in _members(machine.hardware / "containers" / uid):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)


def end(machine: Machine, uid: str) -> None:
    marker = machine.hardware / "containers" / uid
    # Stopped first, so that none sees another die and has time to say so.
    while pids := _members(marker):
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
    marker.unlink(missing_ok=True)


def end_all(machine: Machine) -> None:
    for marker in machine.hardware.glob("containers/[!.]*"):
        end(machine, marker.name)


def _members(marker: Path) -> list[int]:
    mark, pids = f"{VARIABLE}={marker}\0".encode(), []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if mark in Path(f"/proc/{name}/environ").read_bytes():
                pids.append(int(name))
    return pids
