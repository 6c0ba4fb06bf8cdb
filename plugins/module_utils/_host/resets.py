"""The sign that a host's chips may be in reset. To read a chip that is away from the bus can crash the host.

It is a lock, so it ends with its process, and any user may test it, which the device lock does not allow.
"""

from __future__ import annotations

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from weakref import WeakSet

from .._files import is_locked
from .system import STATE, Host

_SIGN = f"{STATE}/reset.lock"
_announcers: WeakSet[Host] = WeakSet()


@contextmanager
def announced(host: Host) -> Iterator[None]:
    """Keep every other reader off the chips. The caller holds the device lock."""
    with ExitStack() as stack:
        with suppress(OSError):  # a full disk must not stop a flash
            path = host.path(_SIGN)
            # A new file each time, so that no reader can be holding it.
            descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.fchmod(descriptor, 0o644)
            os.replace(temporary, path)
        _announcers.add(host)
        stack.callback(_announcers.discard, host)
        yield


def must_keep_off(host: Host) -> bool:
    """Whether someone else has announced a reset."""
    with suppress(OSError):
        return host not in _announcers and is_locked(host.path(_SIGN))
    return False
