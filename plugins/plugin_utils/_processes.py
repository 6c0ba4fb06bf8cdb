"""Telling whether a process on this machine still lives, without being fooled by a reused pid."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from pathlib import Path


def identity(pid: int) -> str:
    """A name for the process that no other ever has. Empty if it has ended, or with no /proc, as on macOS."""
    fields = _stat(pid)
    return f"{_machine()}/{pid}/{fields[19]}" if fields and _machine() else ""


def is_known_dead(process: str) -> bool:
    """Whether the process with this identity has ended. False for one elsewhere: only its heartbeat can tell."""
    machine, _, rest = process.partition("/")
    return bool(machine) and machine == _machine() and identity(int(rest.partition("/")[0])) != process


def is_alive(pid: int, process: str) -> bool:
    if process:
        return not is_known_dead(process)
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def count_children(pid: int) -> int | None:
    if not _machine():
        return None
    stats = (_stat(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return sum(1 for fields in stats if fields and int(fields[1]) == pid)


def cpu_ticks(pid: int) -> int:
    fields = _stat(pid)
    return int(fields[11]) + int(fields[12]) if fields else 0


@cache
def _machine() -> str:
    """A name for the scope in which pids and start times compare; empty if there is no telling.

    Pids compare only within one boot, one PID namespace and, where /proc hides other users, one user. Start times
    compare only within one time namespace. A host name says nothing: containers share theirs.
    """
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if boot and os.readlink("/proc/self") == str(os.getpid()):  # else /proc shows another namespace's pids
            others = (path for name in ("user", "time") if os.path.exists(path := f"/proc/self/ns/{name}"))
            namespaces = ":".join(str(os.stat(path).st_ino) for path in ("/proc/self/ns/pid", *others))
            return f"{boot}:{namespaces}:{os.getuid()}"
    return ""


def _stat(pid: int) -> list[str] | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except OSError:
        return None
    return fields if fields and fields[0] not in "ZX" else None
