"""File handling that survives a crash or a second writer."""

from __future__ import annotations

import fcntl
import hashlib
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def opened(path: Path | str, flags: int, *, within: int | None = None) -> Iterator[int]:
    """A descriptor that is closed afterwards. `within` is an open folder, and a new file is its owner's alone."""
    descriptor = os.open(path, flags, 0o600, dir_fd=within)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: bytes, *, mode: int = 0o644, durable: bool = True) -> None:
    """Replace a file so that readers see the old or the new one. With `durable`, that holds after a power cut too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fchmod(descriptor, mode)
            if durable:
                os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    if durable:
        with opened(path.parent, os.O_RDONLY) as folder:
            os.fsync(folder)


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        for block in iter(lambda: stream.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def locked(path: Path, *, timeout: float) -> Iterator[int]:
    """Hold an exclusive lock, or raise TimeoutError. A child that inherits the descriptor keeps the lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with opened(path, os.O_RDWR | os.O_CREAT) as descriptor:
        deadline = time.monotonic() + timeout
        while not _try_lock(descriptor, fcntl.LOCK_EX):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{path} is still locked after {timeout:.0f} s")
            time.sleep(0.02)
        yield descriptor


def is_locked(path: Path) -> bool:
    with suppress(FileNotFoundError), opened(path, os.O_RDONLY) as descriptor:
        return not _try_lock(descriptor, fcntl.LOCK_SH)
    return False


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
