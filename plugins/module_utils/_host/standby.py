"""A process that is started before the cordon and takes one order later, so that no node is out of service while a
module starts.

It holds no lock and no device. It listens on a socket in a folder that only its own user may enter, and ends after
one order, or when none comes. Whoever cannot reach it runs the module in the ordinary way.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from . import detached

PATIENCE_SECONDS = 600
_ORDER_SECONDS = 10
_CLIENT = """\
import os, socket, struct, sys
peer = socket.socket(socket.AF_UNIX)
if peer.connect_ex(sys.argv[1]):
    sys.exit("the process has ended")
if struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1] != os.geteuid():
    sys.exit("another user has taken its place")
peer.sendall(bytes.fromhex(sys.argv[2]) + b"\\n")
print(peer.makefile().read())
"""
_Work = Callable[[Mapping[str, Any]], Mapping[str, Any]]


def start(work: _Work, is_wanted: Callable[[], bool]) -> dict[str, str]:
    """Returns what `command` needs to reach the process. Empty if the host has no place for its socket."""
    with socket.socket(socket.AF_UNIX) as listener:
        folder = ""
        try:
            folder = tempfile.mkdtemp(prefix="ttfleet-")
            listener.bind(path := os.path.join(folder, "socket"))
            listener.listen(1)
            detached.start(partial(_serve, listener, folder, work, is_wanted), keep=[listener.fileno()])
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            return {}
    return {"python": sys.executable, "socket": path}


def command(process: Mapping[str, str], order: Mapping[str, Any]) -> list[str]:
    """The command that gives the order and prints the answer. Others on the host can see it, so it takes no secret."""
    return [process["python"], "-SIc", _CLIENT, process["socket"], json.dumps(order).encode().hex()]


def _serve(listener: socket.socket, folder: str, work: _Work, is_wanted: Callable[[], bool]) -> None:
    at_work = signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # while it only waits, it holds up no shutdown
    try:
        peer = _await_peer(listener, is_wanted)
    finally:
        signal.signal(signal.SIGTERM, at_work)
        shutil.rmtree(folder, ignore_errors=True)
        listener.close()
    if peer:
        peer.settimeout(_ORDER_SECONDS)
        peer.sendall(json.dumps(work(json.loads(peer.makefile().readline()))).encode())


def _await_peer(listener: socket.socket, is_wanted: Callable[[], bool]) -> socket.socket | None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    listener.settimeout(1)
    while time.monotonic() < deadline and os.path.exists(listener.getsockname()) and is_wanted():
        try:
            return listener.accept()[0]
        except socket.timeout:
            continue
    return None
