"""The host's own account of its maintenance, and whether it asks for a reboot."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .._codec import TEXT, TEXTS, Format, Struct
from .system import STATE, Host, Record

# Debian's and Ubuntu's, under both of its names, and SUSE's.
_SENTINELS = ("/run/reboot-required", "/var/run/reboot-required", "/run/reboot-needed")
_IDS_IN_FACTS = 16  # a Galaxy's facts must fit a Job's answer


@dataclass(frozen=True)
class MaintenanceRecord:
    done: tuple[str, ...] = ()
    """The ids whose command has succeeded, the latest last."""
    latest: str = ""
    """The id that the next two are about. Empty for a policy that has none."""
    reboot_from: str = ""
    """The boot ID under which it called for a reboot. Any other shows that the reboot has happened."""
    failure: str = ""

    def owes_reboot(self, identity: str, boot_id: str) -> bool:
        return self.latest == identity and bool(self.reboot_from) and self.reboot_from == boot_id


MAINTENANCE = Struct(MaintenanceRecord, {"done": TEXTS, "latest": TEXT, "reboot_from": TEXT, "failure": TEXT})
RECORD = Record(f"{STATE}/maintenance.json", Format(MAINTENANCE))


def load(host: Host) -> MaintenanceRecord:
    """The host's record. One that cannot be read raises: taken for empty, it would have every id done again."""
    return RECORD.load(host) or MaintenanceRecord()


def recent(host: Host) -> MaintenanceRecord:
    record = load(host)
    return replace(record, done=record.done[-_IDS_IN_FACTS:])


def asks_for_reboot(host: Host) -> bool:
    return any(map(host.exists, _SENTINELS))
