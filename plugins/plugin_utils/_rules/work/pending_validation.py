"""Which of a run's policies have the checks that a slot still asks for."""

from __future__ import annotations

from ..ledger.model import Slot
from ..policy.model import Policy
from ..snapshot import Snapshot


def policies_for(snapshot: Snapshot, slot: Slot) -> tuple[Policy, ...]:
    """The policies whose checks the slot asks for. They go by kind, since one that turns back may have a new name."""
    kinds = set(map(_kind, slot.unvalidated))
    return tuple(policy for policy in snapshot.claims.owners if policy.kind.name in kinds)


def lacking(snapshot: Snapshot, slot: Slot) -> list[str]:
    """The keys in the slot for whose kind the run has no policy, or none whose checks can be read."""
    usable = {policy.kind.name for policy in snapshot.claims.owners if policy.has_readable_checks}
    return [key for key in slot.unvalidated if _kind(key) not in usable]


def _kind(key: str) -> str:
    return key.partition("/")[0]
