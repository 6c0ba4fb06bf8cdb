"""Structured logs: one JSON object on each line of standard error."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

LEVELS = ("debug", "info", "warning", "error")


class Log:
    def __init__(self, level: str = "info") -> None:
        self._shown = LEVELS[LEVELS.index(level) :]
        self.troubles: dict[str, str] = {}
        """The trouble that `once` was last told of, by subject."""

    def once(self, subject: str, level: str, trouble: str, **fields: Any) -> None:
        """Logs a trouble once, however long it lasts. An empty one says that it is over."""
        if trouble and trouble != self.troubles.get(subject):
            self(level, trouble, **fields)
        self.troubles[subject] = trouble

    def __call__(self, level: str, message: str, **fields: Any) -> None:
        if level in self._shown:
            now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            given = {key: value for key, value in fields.items() if value != ""}
            entry = {"ts": now, "level": level, "msg": message, **given}
            with suppress(OSError):
                sys.stderr.write(json.dumps(entry) + "\n")
                sys.stderr.flush()
