"""Whether a host has room for what the work will write, found before any drain."""

from __future__ import annotations

import errno
import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack

from .._errors import HostError
from .system import STATE, Host

KIB = 1 << 10
FOR_SETTINGS = 8 * KIB  # a small file, and its successor beside it
FOR_RECORDS = {STATE: 48 * KIB}
_FILES = 6
_KEEP_SIZE = 1
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def require(host: Host, *needs: Mapping[str, int]) -> None:
    """Raise unless there is room for all the needs, each of which maps folders to bytes.

    All is taken at once for a moment, in files with no name, so that shared file systems, quotas, inodes and root's
    reserve count as they will for the work.
    """
    with ExitStack() as stack:
        for folder, size in (item for need in needs for item in need.items()):
            path = host.path(folder)
            nearest = next(one for one in (path, *path.parents) if one.is_dir())
            try:
                files = [stack.enter_context(tempfile.TemporaryFile(dir=nearest)) for _ in range(_FILES)]
                os.posix_fallocate(files[0].fileno(), 0, max(size, 1))
            except OSError as error:
                if error.errno not in _NO_ROOM:
                    raise
                wanted = sum(need.get(folder, 0) for need in needs) // KIB
                raise HostError(f"{folder} has no room for the {wanted} KiB to be written: {error.strerror}") from None


def set_aside(descriptor: int, size: int) -> None:
    """Reserve room for a file to grow into, where its file system can. posix_fallocate would pad a log with zeros."""
    import ctypes  # late: only a flash comes here

    libc = ctypes.CDLL(None, use_errno=True)
    failed = libc.fallocate(descriptor, _KEEP_SIZE, ctypes.c_int64(0), ctypes.c_int64(size))
    if failed and (number := ctypes.get_errno()) in _NO_ROOM:
        raise OSError(number, os.strerror(number))


def size_of(host: Host, name: str) -> int:
    """The bytes that a file takes, or a folder with all in it, allowing for whole blocks."""
    path = host.path(name)
    return sum(one.lstat().st_size + 4 * KIB for one in (path, *path.rglob("*"))) if host.exists(name) else 0
