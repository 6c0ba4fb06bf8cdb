"""The host's own account of its last repair. With it, no action is taken twice in one attempt, whatever is killed."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from .._codec import TEXT, TEXTS, Format, Struct, UnreadableError
from .system import STATE, Host, Record

RESCAN, RESET, RELOAD_DRIVER = "rescan", "reset", "reloadDriver"
LADDER = (RESCAN, RESET, RELOAD_DRIVER)
"""The actions that need no restart of the host, the gentlest first."""
EVIDENCE = f"{STATE}/evidence"


@dataclass(frozen=True)
class RepairRecord:
    attempt: str
    tried: tuple[str, ...] = ()
    """The actions so far. Each is stored before it begins."""
    notes: tuple[str, ...] = ()
    """Why an action failed, or was passed over."""
    finished_in: str = ""
    """The boot ID under which the chips were last read back."""
    hung_in: str = ""
    """The boot ID under which a reset never returned. Until the next boot, no attempt touches the chips."""

    @property
    def failed_reset(self) -> list[str]:
        """The note on the reset, if it has one. On a host that seems well, nothing else shows that it failed."""
        return [note for note in self.notes if note.startswith(f"{RESET}:")]


REPAIR = Struct(RepairRecord, {"attempt": TEXT, "tried": TEXTS, "notes": TEXTS, "finished_in": TEXT, "hung_in": TEXT})
RECORD = Record(f"{STATE}/repair.json", Format(REPAIR))


def load(host: Host) -> RepairRecord | None:
    """The host's record; None also if it cannot be read, so that the next attempt replaces it."""
    with suppress(UnreadableError):
        return RECORD.load(host)
    return None
