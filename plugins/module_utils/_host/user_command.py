"""Running a command that a policy names, on a host whose devices nobody uses."""

from __future__ import annotations

import json
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from .._urls import scrubbed
from . import detached, services
from .holders import require_idle
from .system import NOT_FOUND, Host

LOCK_SECONDS = 60
_LOOK_UP = ("sh", "-c", 'command -v -- "$1"', "sh")
_LOG_BYTES = 1 << 20
_SHOWN_LINES, _SHOWN_CHARACTERS = 3, 400
_POLL_SECONDS = 0.1


def exists(host: Host, program: str) -> bool:
    return host.run(*_LOOK_UP, program).ok


def under_lock(host: Host, work: Callable[[], str]) -> str:
    """Do `work`, which returns why it failed, in a detached process that holds the device lock.

    So if this process is killed, the work's timeout still holds, and the next run waits for its end.
    """
    services.stop(host, services.stopped(host), check_mode=False)  # a reboot has started them again
    with host.device_lock(LOCK_SECONDS) as lock:
        require_idle(host)
        reading, writing = os.pipe()
        with open(reading, "rb") as pipe:
            try:
                detached.start(lambda: _report(writing, work()), keep=(lock, writing))
            finally:
                os.close(writing)
            return str(json.loads(pipe.read() or '"the process that watched it was killed"'))


def _report(descriptor: int, problem: str) -> None:
    os.write(descriptor, json.dumps(problem).encode())


def watch(host: Host, command: Sequence[str], timeout: float, log: str) -> str:
    """Run the command to its end. Returns why it failed; empty if it passed."""
    try:
        process = host.spawn(command, subprocess.PIPE, errors=subprocess.PIPE)
    except OSError as error:
        return f"{command[0]} cannot be started: {error.strerror}"
    output, errors, code = _follow(process, time.monotonic() + timeout)
    with suppress(OSError):  # a full disk is no verdict
        host.write(log, output, mode=0o600)
    if code == 0:
        return ""
    if code is None:
        ending = f"did not finish within {timeout:.0f} s"
    elif code == NOT_FOUND:
        ending = "was not found"
    elif code < 0:
        ending = f"was ended by signal {-code}"
    else:
        ending = f"exited with code {code}"
    # Never its standard output: more people can read a status than a host's log.
    said = " ".join(" ".join(errors.decode(errors="replace").strip().splitlines()[-_SHOWN_LINES:]).split())
    quoted = f": {scrubbed(said)[-_SHOWN_CHARACTERS:]}" if said else ""
    return f"{command[0]} {ending}{quoted} (its output is in {log} on the host)"


def _follow(process: subprocess.Popen[bytes], deadline: float) -> tuple[bytes, bytes, int | None]:
    """The end of all output, the end of standard error, and the exit code, which is None at the deadline."""
    output = errors = b""
    with selectors.DefaultSelector() as streams:
        for stream in filter(None, (process.stdout, process.stderr)):
            streams.register(stream, selectors.EVENT_READ)
        while time.monotonic() < deadline:
            has_ended = process.poll() is not None
            if has_ended:
                _end_group(process)
            ready = streams.select(0 if has_ended else _POLL_SECONDS)
            if has_ended and not ready:
                break
            for key, _ in ready:
                if not (chunk := os.read(key.fd, 1 << 16)):
                    streams.unregister(key.fileobj)
                output = (output + chunk)[-_LOG_BYTES:]
                if key.fileobj is process.stderr:
                    errors = (errors + chunk)[-4096:]
    code = process.poll()
    if code is None:
        for pid in descendants(process.pid):  # apt starts dpkg in a session of its own
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    _end_group(process)
    return output, errors, code


def descendants(pid: int) -> list[int]:
    """Its children, theirs and so on, whatever their session. A parent comes before its children."""
    children: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = [pid]
    for one in found:
        found.extend(children.pop(one, ()))
    return found[1:]


def _end_group(process: subprocess.Popen[bytes]) -> None:
    """End the command and its children, which may hold a device. One that is stuck in the kernel is not waited for."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
