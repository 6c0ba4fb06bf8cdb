"""A simulated host's part in the lab's real Slurm: its slurmd, its commands, and the device that each job holds."""

from __future__ import annotations

import json
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ....plugins.plugin_utils import _processes
from . import holders
from .hardware import replace_file
from .kmod import CommandError
from .machine import Machine, spawn

LAUNCHER = "slurmd"
"""The script in a host's hardware folder that starts its slurmd. A host that has none is no node of Slurm."""
CLIENTS = ("scontrol", "squeue", "scancel")


def run_client(machine: Machine, args: Sequence[str]) -> str:
    """`env`, which here runs only Slurm's own commands: the real ones."""
    import subprocess  # late: each simulated command is a new Python

    count = next((at for at, word in enumerate(args) if "=" not in word), len(args))
    settings, (name, *rest) = dict(word.split("=", 1) for word in args[:count]), args[count:] or [""]
    if name not in CLIENTS or not (machine.hardware / LAUNCHER).exists():
        raise CommandError(f"env: '{name}': No such file or directory", 127)
    if machine.has_fault("slurm-unreachable"):
        raise CommandError("slurm_load_node error: Unable to contact slurm controller (connect failure)")
    if name == "scancel" or rest[:1] == ["update"]:
        machine.log(name, args=rest, holders=machine.use_count)
    command = [str(machine.lab / "bin" / name), *rest]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **settings})
    if done.returncode:
        raise CommandError((done.stdout + done.stderr).strip(), done.returncode)
    return done.stdout.rstrip("\n")


def job(machine: Machine, args: Sequence[str]) -> str:
    """Hold or free a job's device. The lab's prolog and epilog call it, with `begins` or `ends` and the job's id."""
    with machine.lock():
        if args[0] == "begins":
            holders.hold(machine, f"job-{args[1]}", "train-model")
        else:
            holders.end(machine, f"job-{args[1]}")
    return ""


def start(machine: Machine, *, rebooted: bool = False) -> None:
    launcher = machine.hardware / LAUNCHER
    if not launcher.exists() or (rebooted and machine.has_fault("slurmd-stays-down")):
        return
    # Slurm sees a reboot only if it is later, in whole seconds, than the node's last answer.
    pid = spawn(["sh", "-c", 'sleep 2; exec "$0" -b', str(launcher)] if rebooted else [str(launcher)])
    replace_file(_record(machine), json.dumps([pid, _processes.identity(pid)]))
    machine.write(f"/proc/{pid}/comm", "slurmd")
    machine.write(f"/proc/{pid}/cmdline", "/usr/sbin/slurmd\0-D\0-s\0")
    machine.path(f"/proc/{pid}/fd").mkdir(exist_ok=True)


def stop(machine: Machine) -> None:
    """End its slurmd and its jobs, as a power cut would."""
    if not _record(machine).exists():
        return
    pid, process = json.loads(_record(machine).read_text())
    for victim in [*(_family(pid) if _processes.is_alive(pid, process) else ()), *_steps(machine)]:
        with suppress(ProcessLookupError):
            os.kill(victim, signal.SIGKILL)
    machine.remove(f"/proc/{pid}")
    _record(machine).unlink()


def _record(machine: Machine) -> Path:
    return machine.lab / "control-plane" / f"slurmd-{machine.name}.pid"


def _steps(machine: Machine) -> Iterator[int]:
    """The pids of the host's jobs. Each slurmstepd has left its slurmd, and listens on a socket in the spool."""
    import socket
    import struct

    for path in (machine.lab / "slurm/run").resolve().glob(f"{machine.name}/{machine.name}_*"):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as channel:
            channel.connect(str(path))
            yield from _family(struct.unpack("3i", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])


def _family(pid: int) -> list[int]:
    from ....plugins.module_utils._host.user_command import descendants  # late, as above

    return [pid, *descendants(pid)]
