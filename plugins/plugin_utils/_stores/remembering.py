"""A playbook's ledger, which the run puts back as it last wrote it if it is deleted meanwhile."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ...module_utils._files import write_atomically
from .._rules.ledger.model import Ledger
from .._rules.marks import ledger_copy
from .base import LedgerStore


class RememberingStore:
    """A store that keeps a copy, for what no node's record has: bare hosts, and slots that no node shows yet."""

    def __init__(self, store: LedgerStore, folder: Path, run_id: str) -> None:
        self._store, self._folder, self._run_id = store, folder, run_id
        self._pauses: Mapping[str, float] = {}

    def now(self) -> float:
        return self._store.now()

    def read(self) -> tuple[Ledger, str]:
        asked = time.monotonic_ns()
        ledger, version = self._store.read()
        if version and ledger.pauses != self._pauses:  # a person's, which may be the only change for a long time
            self._remember(ledger, asked)
        if version or not (last := self._last()):
            return ledger, version
        # Another run's nodes have moved on since, and say so themselves.
        slots = {name: slot for name, slot in last.slots.items() if slot.run == self._run_id or not slot.in_cluster}
        return ledger_copy.merged(ledger, last.with_slots(slots)), version

    def swap(self, ledger: Ledger, version: str) -> bool:
        # Of two writes that succeed, the later began after the earlier had been made.
        asked = time.monotonic_ns()
        if is_written := self._store.swap(ledger, version):
            self._remember(ledger, asked)
        return is_written

    def _remember(self, ledger: Ledger, asked: int) -> None:
        self._pauses = ledger.pauses
        write_atomically(self._folder / f"{asked:020}", ledger.dumps().encode(), durable=False)
        for older in self._copies()[:-1]:
            older.unlink(missing_ok=True)

    def _copies(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*"))

    def _last(self) -> Ledger | None:
        while copies := self._copies():
            with suppress(FileNotFoundError):  # a newer one has just replaced it
                return Ledger.loads(copies[-1].read_text(), str(copies[-1]))
        return None
