"""A process as procfs shows it: whether it has a device, and ending it without hitting an heir to its pid."""

from __future__ import annotations

import errno
import os
import re
import signal
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .system import Host

_NODES = "/dev/tenstorrent"
_NODE = re.compile(rf"{_NODES}/[0-9]+( \(deleted\))?")
_PIDFD_SEND_SIGNAL = 424  # on every architecture that the driver runs on


def device_numbers(host: Host) -> set[int]:
    numbers = set()
    for name in host.entries(_NODES):
        with suppress(OSError):
            status = host.path(f"{_NODES}/{name}").stat()
            if stat.S_ISCHR(status.st_mode):
                numbers.add(status.st_rdev)
    return numbers


def has_device(host: Host, pid: int, numbers: Collection[int]) -> bool | None:
    """None if the process is there, and may not be looked into."""
    try:
        with _opened(host.path("/proc") / str(pid)) as process:
            return _shows_device(process, numbers)
    except (FileNotFoundError, ProcessLookupError):
        return False
    except PermissionError:
        return None


def kill_if_holder(host: Host, pid: int, numbers: Collection[int]) -> None:
    """Its open folder in /proc stands for that one process, both for the look and for the signal."""
    gone = (FileNotFoundError, ProcessLookupError, PermissionError)
    with suppress(*gone), _opened(host.path("/proc") / str(pid)) as process:
        # By number only where the kernel cannot do better: before 5.1, or from outside the host's PID namespace.
        if _shows_device(process, numbers) and not _send_kill(process):
            host.run("kill", "-KILL", str(pid))


@contextmanager
def _opened(folder: Path | str, within: int | None = None) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY, dir_fd=within)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _listed(process: int, name: str) -> list[str]:
    with _opened(name, process) as folder:
        return os.listdir(folder)


def _shows_device(process: int, numbers: Collection[int]) -> bool | None:
    try:
        descriptors = _listed(process, "fd")
    except FileNotFoundError:
        return None
    if any(_is_device(process, target, link, numbers) for target, link in _files(process, descriptors)):
        return True
    # A first thread that has ended shows nothing, while the others run on.
    for thread in [] if descriptors else _threads(process):
        with suppress(FileNotFoundError, ProcessLookupError), _opened(f"task/{thread}", process) as task:
            if any(_is_device(task, target, link, numbers) for target, link in _files(task, _listed(task, "fd"))):
                return True
    return False


def _threads(process: int) -> list[str]:
    with suppress(FileNotFoundError):
        return _listed(process, "task")
    return []


def _text(process: int, name: str) -> str:
    with suppress(FileNotFoundError), open(os.open(name, os.O_RDONLY, dir_fd=process), errors="replace") as stream:
        return stream.read()
    return ""


def _files(process: int, descriptors: list[str]) -> Iterator[tuple[str, str]]:
    """The name of each open or mapped file, and the link that leads to it. A mapping outlives its descriptor."""
    for link in (f"fd/{number}" for number in descriptors):
        with suppress(FileNotFoundError):
            yield os.readlink(link, dir_fd=process), link
    for fields in (line.split(None, 5) for line in _text(process, "maps").splitlines() if "/dev/" in line):
        start, _, end = fields[0].partition("-")
        yield fields[-1], f"map_files/{int(start, 16):x}-{int(end, 16):x}"


def _is_device(process: int, target: str, link: str, numbers: Collection[int]) -> bool:
    if _NODE.fullmatch(target):
        return True
    if "/dev/" in target:  # a container may have it under another name; to stat any file could hang on a dead mount
        with suppress(OSError):
            status = os.stat(link, dir_fd=process)
            return stat.S_ISCHR(status.st_mode) and status.st_rdev in numbers
    return False


def _send_kill(process: int) -> bool:
    """Returns whether the process has the signal, or is gone. Python 3.8 has no signal.pidfd_send_signal."""
    import ctypes  # late: few runs come here

    arguments = (_PIDFD_SEND_SIGNAL, process, signal.SIGKILL, 0, 0)
    failed = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, arguments))
    return not failed or ctypes.get_errno() == errno.ESRCH
