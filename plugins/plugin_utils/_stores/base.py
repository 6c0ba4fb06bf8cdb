"""What every store of the ledger offers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from .._rules.ledger.model import Ledger


class LedgerStore(Protocol):
    """Where the ledger is kept. The version of one that does not exist is empty."""

    def now(self) -> float: ...

    def read(self) -> tuple[Ledger, str]: ...

    def swap(self, ledger: Ledger, version: str) -> bool: ...


def update_ledger(store: LedgerStore, change: Callable[[Ledger], Ledger]) -> tuple[Ledger, Ledger]:
    """Change the ledger, and return it as it was and as it is. A rebuilt one is written even if nothing changes."""
    while True:
        ledger, version = store.read()
        changed = change(ledger)
        if (changed == ledger and (version or ledger == Ledger())) or store.swap(changed, version):
            return ledger, changed
