"""What one node's turn depends on in the rest of the fleet."""

from __future__ import annotations

from .. import _processes
from .._rules.ledger.model import Ledger


def dead_runs(ledger: Ledger) -> frozenset[str]:
    runs = {(slot.run, slot.process) for slot in ledger.slots.values()}
    return frozenset(run for run, process in runs if _processes.is_known_dead(process))
