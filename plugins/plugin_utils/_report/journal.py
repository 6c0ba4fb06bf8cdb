"""What a playbook's workers tell the progress view, which runs in Ansible's main process: a file of JSON lines."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from .._text import Json


class Journal:
    active: Journal | None = None
    """Set by the view. The workers are forked later, and so inherit it."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        path.touch(mode=0o600)

    def write(self, kind: str, content: object) -> None:
        with suppress(OSError), self._path.open("ab", buffering=0) as stream:  # a full disk must not stop a rollout
            stream.write(json.dumps({"kind": kind, "content": content}).encode() + b"\n")

    def read(self) -> list[Json]:
        """The entries that are new and whole."""
        entries = []
        with suppress(OSError), self._path.open("rb") as stream:
            stream.seek(self._offset)
            for line in (line for line in stream if line.endswith(b"\n")):
                self._offset += len(line)
                with suppress(ValueError):
                    entries.append(json.loads(line))
        return entries
