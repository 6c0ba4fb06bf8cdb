"""How the controller and its run talk: through a private folder, since Ansible stands between them.

The run acts only while it has a permit, which the controller renews with its Lease. So the run of a controller
that is deposed, frozen or killed stops by itself.
"""

from __future__ import annotations

import json
import os
import pickle
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from ...module_utils._errors import FleetError, InputError
from ...module_utils._files import write_atomically
from .. import _processes
from .._text import Json
from .settings import Settings


class Journal(Protocol):
    def __call__(self, level: str, message: str, **fields: Any) -> None:
        """An entry with the field `count` is also a sample for the metrics."""


class RunFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scratch = folder / "scratch"
        """For what a run leaves, since it may be killed."""
        self._offset = 0
        self._pulsed = 0.0

    # The controller's side

    def open(self, settings: Settings) -> None:
        write_atomically(self.folder / "settings", pickle.dumps(settings), mode=0o600, durable=False)
        (self.folder / "journal").write_text("")
        self.scratch.mkdir(exist_ok=True)
        (self.folder / "pulse").unlink(missing_ok=True)
        self._offset = 0

    def permit(self, until: float, *, winding_down: bool) -> None:
        self._write("permit", [until, winding_down, os.getpid(), _processes.identity(os.getpid())])

    def entries(self) -> Iterator[Json]:
        """The journal's entries that the run has added since the last call."""
        with (self.folder / "journal").open("rb") as stream:
            stream.seek(self._offset)
            for line in stream:
                if not line.endswith(b"\n"):  # it is being written, and its rest must not pass for a line
                    return
                self._offset += len(line)
                yield json.loads(line)

    def pulse(self) -> tuple[float, int, str] | None:
        """When the run last showed life, and its process."""
        try:
            at, pid, process = json.loads((self.folder / "pulse").read_bytes())
        except FileNotFoundError:
            return None
        return at, pid, process

    # The run's side

    def settings(self) -> Settings:
        try:
            settings: Settings = pickle.loads((self.folder / "settings").read_bytes())
        except FileNotFoundError:
            raise InputError("the step fleet is run by `ttfleet controller`, and not by hand") from None
        return settings

    def require_permit(self) -> bool:
        """Raise unless the controller still leads, and show that the run lives. Returns whether to wind down."""
        until, winding_down, pid, process = json.loads((self.folder / "permit").read_bytes())
        now = time.monotonic()
        if now > until or not _processes.is_alive(pid, process):
            raise PermitEndedError("the controller no longer leads")
        if now > self._pulsed + 1:
            self._pulsed = now
            self._write("pulse", [now, os.getpid(), _processes.identity(os.getpid())])
        return bool(winding_down)

    def journal(self, level: str, message: str, **fields: Any) -> None:
        with (self.folder / "journal").open("a") as stream:
            stream.write(json.dumps({"level": level, "message": message, **fields}) + "\n")

    def _write(self, name: str, value: object) -> None:
        write_atomically(self.folder / name, json.dumps(value).encode(), durable=False)


class PermitEndedError(FleetError):
    pass
