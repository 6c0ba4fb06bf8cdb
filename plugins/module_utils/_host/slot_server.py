"""What runs on a coordination host: one request to a line, and one answer, until the connection ends.

It does not read the record, so runs of any release can share it. The files are those of a run on that host itself.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._files import locked, write_atomically

MARK = "ttfleet-slots "
"""Begins an answer, since a login script may print too."""
_LOCK_SECONDS = 10


def serve() -> None:
    for line in sys.stdin:
        try:
            answer = _answer(json.loads(line))
        except (OSError, UnicodeError) as error:
            answer = {"error": str(error), "transient": isinstance(error, TimeoutError)}
        print(f"\n{MARK}{json.dumps({**answer, 'now': time.time()})}", flush=True)


def _answer(request: dict[str, str]) -> dict[str, Any]:
    path = Path(request["folder"], "slots.json")
    if "text" not in request:
        content = _content(path)
        # Said now, and not by the first write, with hosts already prepared.
        nearest = next(folder for folder in path.parents if folder.exists())
        writable = os.access(nearest, os.W_OK | os.X_OK)
        return {"text": content.decode(), "version": _version(content), "writable": writable}
    with locked(path.with_suffix(".lock"), timeout=_LOCK_SECONDS) as lock:
        with suppress(PermissionError):  # so that the users of a shared folder can all take it
            os.fchmod(lock, 0o660)
        if _version(_content(path)) != request["version"]:
            return {"swapped": False}
        write_atomically(path, request["text"].encode())
    return {"swapped": True}


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


def _version(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
