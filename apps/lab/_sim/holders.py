"""What holds a simulated device: real processes of the lab's own, shown in the host's /proc."""

from __future__ import annotations

import json
import os
import signal
from contextlib import suppress

from ....plugins.plugin_utils import _processes
from .hardware import replace_file
from .machine import Machine, spawn

TYPE_CHECKING = False  # importing typing would add a quarter to each simulated command
if TYPE_CHECKING:
    from typing import Any


def hold(machine: Machine, owner: str, command: str, *, pod: str = "", pod_uid: str = "", opener: str = "") -> None:
    """Start a holder for `owner`, unless it has one. Call it with the machine locked, like the others here.

    With an `opener`, the driver lists in its place a process of that command, which has no device.
    """
    if owner in listed(machine) or not machine.driver or not machine.live_chips:
        return
    pid = _start(machine, owner, command, _start(machine, f"{owner}.opener", opener, 0) if opener else None)
    slice_name = f"kubepods.slice/kubepods-besteffort-pod{pod_uid.replace('-', '_')}.slice" if pod else "system.slice"
    machine.write(f"/proc/{pid}/cgroup", f"0::/{slice_name}/{command}.{'service' if owner == command else 'scope'}")
    machine.path(f"/proc/{pid}/fd/3").symlink_to("/dev/tenstorrent/0")
    if pod:
        machine.path(f"/var/log/pods/{pod.replace('/', '_')}_{pod_uid}").mkdir(parents=True, exist_ok=True)
    refresh(machine)


def _start(machine: Machine, owner: str, command: str, listed_as: int | None) -> int:
    """Start a process, and return its pid. The driver lists `listed_as`: with None that pid, and with 0 none."""
    # It ends by itself once the lab is deleted.
    pid = spawn(["sh", "-c", 'while [ -d "$0" ]; do sleep 2; done', str(machine.hardware)])
    record = {"pid": pid, "process": _processes.identity(pid), "listed_as": pid if listed_as is None else listed_as}
    replace_file(machine.hardware / "holders" / owner, json.dumps(record))
    machine.write(f"/proc/{pid}/comm", command)
    machine.path(f"/proc/{pid}/fd").mkdir(exist_ok=True)
    return pid


def listed(machine: Machine) -> dict[str, dict[str, Any]]:
    return {path.name: json.loads(path.read_text()) for path in machine.hardware.glob("holders/[!.]*")}


def end(machine: Machine, owner: str) -> None:
    holder = listed(machine).get(owner)
    if holder and _processes.is_alive(holder["pid"], holder["process"]):
        with suppress(ProcessLookupError):
            os.killpg(holder["pid"], signal.SIGKILL)
    refresh(machine, ended=owner)


def end_all(machine: Machine) -> None:
    for owner in listed(machine):
        end(machine, owner)


def refresh(machine: Machine, ended: str = "") -> None:
    """Bring procfs in line with the processes that live."""
    pids = []
    for owner, holder in listed(machine).items():
        if owner != ended and _processes.is_alive(holder["pid"], holder["process"]):
            if holder["listed_as"]:
                pids.append(str(holder["listed_as"]))
        else:
            (machine.hardware / "holders" / owner).unlink()
            machine.remove(f"/proc/{holder['pid']}")
    if machine.driver and machine.live_chips and machine.read("/proc/driver/tenstorrent/0/pids") != "\n".join(pids):
        machine.write("/proc/driver/tenstorrent/0/pids", "\n".join(pids))
        machine.write("/sys/module/tenstorrent/refcnt", str(len(pids)))
