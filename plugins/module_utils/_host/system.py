"""The one door to a host: its files under a root, and its commands behind a prefix."""

from __future__ import annotations

import errno
import json
import os
import shutil
import signal
import stat
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from .._codec import Format
from .._errors import HostError
from .._files import is_locked, locked, write_atomically

STATE = "/var/lib/ttfleet"
NOT_FOUND = 127
_DEVICE_LOCK = f"{STATE}/devices.lock"
_PROBE_LOCK = f"{STATE}/probe.lock"
_PROBE_SECONDS = 30
_MAX_LINKS = 40
_ADMIN_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_Value = TypeVar("_Value")


class ReadError(HostError):
    """A file may well be there, and cannot be read."""

    def __init__(self, name: str, cause: str, *, denied: bool) -> None:
        advice = "; this needs root (become: true), and SELinux or AppArmor must allow it" if denied else ""
        super().__init__(f"cannot read {name}: {cause}{advice}")


def raise_unless_absent(name: str, error: OSError) -> None:
    """Raise ReadError unless the error means that there is no such file.

    A file of the kernel's that fails to read, as during a reset, is as good as absent. A denied one never is.
    """
    denied = isinstance(error, PermissionError)
    is_absent = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP) or name.startswith(("/sys/", "/proc/"))
    if denied or not is_absent:
        raise ReadError(name, error.strerror or str(error), denied=denied) from None


@dataclass(frozen=True)
class Outcome:
    code: int
    output: str

    @property
    def ok(self) -> bool:
        return self.code == 0

    def tail(self, lines: int = 12) -> str:
        return "\n".join(self.output.strip().splitlines()[-lines:])


class Host:
    """Every path given to a method, or in a command, is absolute as the host sees it. What may not be read raises
    ReadError, and never counts as missing."""

    def __init__(
        self, root: str = "/", prefix: Sequence[str] = (), environment: Mapping[str, str] | None = None
    ) -> None:
        self._root = Path(root)
        self._prefix = list(prefix)
        self._environment = {
            **os.environ,
            "LC_ALL": "C.UTF-8",
            "DEBIAN_FRONTEND": "noninteractive",
            "PATH": f"{os.environ.get('PATH', '/bin')}:{_ADMIN_PATH}",
            **(environment or {}),
        }
        if not self._root.is_dir():
            raise HostError(f"host_root {root} is not a folder")

    def path(self, name: str) -> Path:
        """Where `name` is for this process. Absolute links are followed inside the root, as the host would."""
        return Path(self._locate(name))

    def _locate(self, name: str) -> str:
        """`path` as text, since pathlib would take most of the time of a look at the chips."""
        root = str(self._root)
        if root == "/":
            return name
        if name.startswith("/sys/"):  # the kernel's links there are all relative
            return root + name
        done: list[str] = []
        links, todo = 0, name.split("/")
        while todo:
            part = todo.pop(0)
            here = "/".join((root, *done, part))
            if part == "..":
                done = done[:-1]
            elif part in ("", "."):
                continue
            elif links < _MAX_LINKS and os.path.islink(here):
                links += 1
                target = os.readlink(here)
                done = [] if target.startswith("/") else done
                todo = target.split("/") + todo
            else:
                done.append(part)
        return "/".join((root, *done))

    def read(self, name: str) -> str | None:
        """A small text file, or None if there is none."""
        try:
            with open(self._locate(name), "rb", buffering=0) as stream:
                return stream.read().decode(errors="replace").strip()
        except OSError as error:
            raise_unless_absent(name, error)
            return None

    def exists(self, name: str) -> bool:
        return self._status(name) is not None

    def is_file(self, name: str) -> bool:
        return (status := self._status(name)) is not None and stat.S_ISREG(status.st_mode)

    def is_dir(self, name: str) -> bool:
        return (status := self._status(name)) is not None and stat.S_ISDIR(status.st_mode)

    def _status(self, name: str) -> os.stat_result | None:
        try:
            return os.stat(self._locate(name))
        except OSError as error:
            raise_unless_absent(name, error)
            return None

    def stamp(self, name: str) -> tuple[int, ...] | None:
        """A value that changes whenever the file does; None if there is no file."""
        status = self._status(name)
        return (status.st_ino, status.st_size, status.st_ctime_ns) if status else None

    def entries(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self._locate(folder)))
        except OSError as error:
            raise_unless_absent(folder, error)
            return []

    def write(self, name: str, content: bytes, *, mode: int = 0o644) -> bool:
        """Returns whether the file had to change."""
        path = self.path(name)
        if path.is_file() and path.read_bytes() == content:
            return False
        try:
            write_atomically(path, content, mode=mode)
        except OSError as error:  # which names a temporary file, or none
            raise OSError(error.errno, error.strerror, name) from None
        return True

    def remove(self, name: str) -> None:
        """Remove a file or a whole folder; of a link, only the link."""
        folder, _, entry = name.rpartition("/")
        path = self.path(folder) / entry
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    @property
    def kernel(self) -> str:
        release = self.read("/proc/sys/kernel/osrelease")
        if not release:
            raise HostError(f"cannot read the kernel's release from {self.path('/proc/sys/kernel/osrelease')}")
        return release

    @property
    def boot_id(self) -> str:
        return self.read("/proc/sys/kernel/random/boot_id") or ""

    def spawn(
        self, command: Sequence[str], output: int, keep: Sequence[int] = (), errors: int = subprocess.STDOUT
    ) -> subprocess.Popen[bytes]:
        """Start a command in a session of its own, so that no signal meant for Ansible reaches it."""
        return subprocess.Popen(
            [*self._prefix, *command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            pass_fds=keep,
            start_new_session=True,
            env=self._environment,
        )

    def run(self, *command: str, timeout: float = 300) -> Outcome:
        try:
            process = self.spawn(command, subprocess.PIPE)
        except FileNotFoundError as error:
            return Outcome(NOT_FOUND, f"{error.filename}: command not found")
        try:
            output = process.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired:
            # Not waited for: a command stuck in the kernel outlives SIGKILL.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return Outcome(-signal.SIGKILL, f"{command[0]} did not finish within {timeout:.0f} s")
        return Outcome(process.returncode, output.decode(errors="replace"))

    def check(self, *command: str, timeout: float = 300) -> Outcome:
        outcome = self.run(*command, timeout=timeout)
        if not outcome.ok:
            raise HostError(f"{' '.join(command)} failed: {outcome.tail()}")
        return outcome

    @contextmanager
    def device_lock(self, timeout: float) -> Iterator[int]:
        """Held by whoever unloads, flashes or resets, whichever run started it."""
        with self._lock(_DEVICE_LOCK, timeout, "another driver swap or flash is still running") as descriptor:
            if self.path(_PROBE_LOCK).exists():
                with self.probe_lock():
                    pass
            yield descriptor

    def probe_lock(self) -> AbstractContextManager[int]:
        """Held by a device service while it has a device open. It must let go as soon as the host is `busy`."""
        return self._lock(_PROBE_LOCK, _PROBE_SECONDS, "a device service still has the devices open")

    @contextmanager
    def _lock(self, name: str, timeout: float, refusal: str) -> Iterator[int]:
        with ExitStack() as stack:
            try:
                descriptor = stack.enter_context(locked(self.path(name), timeout=timeout))
            except TimeoutError:
                raise HostError(f"{refusal} after {timeout:.0f} s") from None
            yield descriptor

    @property
    def busy(self) -> bool:
        return is_locked(self.path(_DEVICE_LOCK))


@dataclass(frozen=True)
class Record(Generic[_Value]):
    """A file on the host in one of ttfleet's formats."""

    path: str
    format: Format[_Value]

    def load(self, host: Host) -> _Value | None:
        """The stored value; None if there is none. A damaged one, or a newer release's, raises UnreadableError."""
        try:
            return self.format.loads(host.path(self.path).read_bytes(), self.path)
        except OSError as error:
            raise_unless_absent(self.path, error)
            return None

    def save(self, host: Host, value: _Value) -> None:
        host.write(self.path, json.dumps(self.format.to_dict(value), indent=2, sort_keys=True).encode() + b"\n")


def wait_until(condition: Callable[[], object], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.1)
    return True


def uptime() -> float:
    """The seconds since boot, which are the same in every container of a host, and never set back."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
