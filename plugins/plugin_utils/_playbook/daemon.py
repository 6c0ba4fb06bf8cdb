"""A process that outlives the worker which starts it."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable


def start(serve: Callable[[], None]) -> None:
    # A fork, since a new Python would spend a second on imports just as the first nodes are drained.
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            _let_go()
            serve()
    finally:
        os._exit(0)


def _let_go() -> None:
    """Detach from the worker's files and signal handlers. Files are replaced, since objects still refer to them."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/dev/fd")):
        os.dup2(nothing, descriptor)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
