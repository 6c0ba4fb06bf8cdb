"""The host's own account of its last flash. It outlives the run, the connection and a power cut."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from .._codec import FLAG, TEXT, TEXTS, Format, NewerFormatError, Struct
from .._versions import REMOTE, FlashRules
from .bundle_record import WrittenBundle, is_another
from .system import STATE, Host, Record

PATH = f"{STATE}/flash.json"
LOG = f"{STATE}/flash.log"

RUNNING = "running"
INTERRUPTED = "interrupted"  # never stored: a start marker whose writer is gone
DAMAGED = "damaged"
UNVERIFIED = "unverified"  # the write is whole, but the chips did not read back
REFUSED = "refused"  # the chips run what they ran before
VERIFIED = "verified"


@dataclass(frozen=True)
class FlashRecord:
    state: str
    readback: str
    token: str
    chips: tuple[str, ...]
    boot_id: str = ""
    hung: bool = False
    """A reset never returned, so the chips may be in any state until a reboot."""
    message: str = ""

    @property
    def needs_rewrite(self) -> bool:
        """Whether the flash may hold half an image, whatever version it claims."""
        return self.state in (RUNNING, INTERRUPTED, DAMAGED)

    @property
    def owed_chips(self) -> tuple[str, ...]:
        """Chips that were there before a flash that has not been shown to work."""
        return () if self.state in (VERIFIED, REFUSED) else self.chips

    @property
    def local_chips(self) -> set[str]:
        """Those of its chips that are on the PCI bus."""
        return {address for address in self.chips if not address.endswith(REMOTE)}

    def awaits_reboot(self, boot_id: str) -> bool:
        return self.state == UNVERIFIED and self.boot_id == boot_id

    def served(self, token: str) -> bool:
        """Whether the forced write that `token` stands for has been made."""
        return self.token == token and self.state == VERIFIED


FLASH = Struct(
    FlashRecord,
    {"state": TEXT, "readback": TEXT, "token": TEXT, "chips": TEXTS, "boot_id": TEXT, "hung": FLAG, "message": TEXT},
)
RECORD = Record(PATH, Format(FLASH))


def is_due(
    chips: Mapping[str, str | None],
    record: FlashRecord | None,
    written: WrittenBundle | None,
    rules: FlashRules,
    token: str,
) -> bool:
    """The one test of "done", for the planner and the host alike. Zero chips never pass."""
    if not chips or rules.strays(chips) or is_another(written, rules):
        return True
    if record and record.state not in (VERIFIED, REFUSED):
        return True
    return rules.force_write and not (record and record.served(token))


def load(host: Host, *, writer_may_live: bool) -> FlashRecord | None:
    record = RECORD.load(host)
    if record and record.state not in (RUNNING, INTERRUPTED, DAMAGED, UNVERIFIED, REFUSED, VERIFIED):
        raise NewerFormatError(f"{PATH} was written by a newer ttfleet (its state is unknown); use that release")
    if record and record.state == RUNNING and not writer_may_live:
        return replace(record, state=INTERRUPTED, message="a flash was started and left no result")
    return record


def save(host: Host, record: FlashRecord) -> None:
    RECORD.save(host, record)
