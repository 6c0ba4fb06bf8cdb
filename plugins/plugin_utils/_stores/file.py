"""The ledger without a cluster: a locked file on the control node."""

from __future__ import annotations

import os
import time
from pathlib import Path

from ...module_utils._files import locked, write_atomically
from .._rules.ledger.model import Ledger


def default_state_dir() -> str:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.environ.get("TTFLEET_STATE_DIR") or f"{home}/ttfleet"


class FileLedgerStore:
    """The ledger in slots.json. Its version is the file's whole text."""

    def __init__(self, folder: str) -> None:
        self._path = Path(folder, "slots.json")

    def now(self) -> float:
        return time.time()

    def read(self) -> tuple[Ledger, str]:
        text = self._text()
        return Ledger.loads(text, str(self._path)) if text else Ledger(), text

    def read_text(self) -> tuple[str, str]:
        text = self._text()
        return text, text

    def swap(self, ledger: Ledger, version: str) -> bool:
        with locked(self._path.with_suffix(".lock"), timeout=60):
            if self._text() != version:
                return False
            write_atomically(self._path, ledger.dumps().encode())
        return True

    def _text(self) -> str:
        try:
            return self._path.read_text(errors="replace")
        except FileNotFoundError:
            return ""
