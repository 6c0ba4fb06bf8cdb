"""Passes the controller's cue to the module that waits for it, through a named pipe.

The module acts only if it reads the word, so it does nothing if this process dies or gives up.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...plugins.plugin_utils._jobs.protocol import Cue

_PATIENCE_SECONDS = 900  # after a longer drain, a new Job does the work


class Prompter:
    def __init__(self, pipe: Path, is_dismissed: Callable[[], bool]) -> None:
        os.mkfifo(pipe, 0o600)
        self.pipe, self._is_dismissed = pipe, is_dismissed
        self._deadline = time.monotonic() + _PATIENCE_SECONDS
        self._descriptor: int | None = None
        self.told: Cue | None = None

    def look(self) -> str:
        """Pass the cue on, once the module listens and the cue has come. Returns a line for the log, or nothing."""
        if self.told:
            return ""
        if self._descriptor is None:
            with suppress(OSError):  # until the module has opened its end
                self._descriptor = os.open(self.pipe, os.O_WRONLY | os.O_NONBLOCK)
                Path(os.environ["TTFLEET_READY_FILE"]).touch()
                return "standing by until the node is drained"
            return ""
        cue = Cue.OFF if self._is_dismissed() or time.monotonic() > self._deadline else _given()
        if not cue:
            return ""
        self.told = Cue.GO if cue == Cue.GO else Cue.OFF
        with suppress(BrokenPipeError):
            os.write(self._descriptor, self.told.encode())
        os.close(self._descriptor)
        return "the node is drained" if self.told is Cue.GO else "called off"


def _given() -> str:
    with suppress(OSError):
        return Path(os.environ["TTFLEET_CUE_FILE"]).read_text()
    return ""
