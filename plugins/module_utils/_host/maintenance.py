"""A MaintenancePolicy's work on one host, short of the reboot: run its command once, and record whether one is due."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._errors import HostError
from . import kmd, maintenance_record, space, user_command
from .facts import read_driver
from .maintenance_record import RECORD, MaintenanceRecord
from .system import STATE, Host

LOG = f"{STATE}/maintenance.log"
NEVER, IF_REQUIRED, ALWAYS = "Never", "IfRequired", "Always"


@dataclass(frozen=True)
class Maintenance:
    id: str = ""
    command: tuple[str, ...] = ()
    reboot: str = NEVER
    timeout: float = 3600

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Maintenance:
        return cls(options["id"], tuple(options["command"]), options["reboot"], options["timeout"])


def check(host: Host, wanted: Maintenance) -> None:
    """Raise for what can be seen to be wrong before the drain."""
    if wanted.command and not user_command.exists(host, wanted.command[0]):
        raise HostError(f"the host has no program {wanted.command[0]}, which the maintenance runs")
    if wanted.reboot != NEVER and not user_command.exists(host, "systemctl"):
        raise HostError("the host has no systemctl, by which it would be rebooted")
    space.require(host, space.FOR_RECORDS)
    if wanted.id in (record := maintenance_record.load(host)).done:  # perhaps too long ago for the facts to show
        _show_as_done(host, wanted, record)


def is_due(host: Host, wanted: Maintenance) -> bool:
    record = maintenance_record.load(host)
    if wanted.id:
        return wanted.id not in record.done
    return maintenance_record.asks_for_reboot(host) and not record.owes_reboot("", host.boot_id)


def run(host: Host, wanted: Maintenance) -> bool:
    """Returns whether there was anything to do. Raises if the command fails, or a reboot would cost the driver."""

    def command() -> str:
        return user_command.watch(host, wanted.command, wanted.timeout, LOG)

    was_due = is_due(host, wanted)
    if was_due and (problem := user_command.under_lock(host, lambda: carry_out(host, wanted, command))):
        raise HostError(problem, changed=True)
    require_driver_at_boot(host, wanted)
    return was_due


def carry_out(host: Host, wanted: Maintenance, command: Callable[[], str]) -> str:
    """Run and record the maintenance, under the caller's device lock. Like `command`, returns why it failed, or ""."""
    if not is_due(host, wanted):  # another run did it while this one waited for the lock
        return ""
    record, kernels, boot_id = maintenance_record.load(host), kmd.installed_kernels(host), host.boot_id
    failure = command() if wanted.command else ""
    added = set(kmd.installed_kernels(host)).difference(kernels)
    # Debian leaves no sentinel unless unattended-upgrades is installed, and Red Hat never does.
    is_required = maintenance_record.asks_for_reboot(host) or any(kmd.is_newer(kernel, host.kernel) for kernel in added)
    is_required |= record.reboot_from == boot_id
    if failure:
        record = replace(record, failure=failure, reboot_from=boot_id if wanted.id and is_required else "")
    else:
        reboots = wanted.reboot == ALWAYS or (wanted.reboot == IF_REQUIRED and is_required)
        done = (*record.done, wanted.id) if wanted.id else record.done
        record = MaintenanceRecord(done, reboot_from=boot_id if reboots else "")
    try:
        RECORD.save(host, replace(record, latest=wanted.id))
    except OSError as error:
        return failure or f"its command has run, but {RECORD.path} cannot be written: {error.strerror}"
    return failure


def require_driver_at_boot(host: Host, wanted: Maintenance) -> None:
    reboots = wanted.reboot != NEVER and maintenance_record.load(host).owes_reboot(wanted.id, host.boot_id)
    if reboots and (why := read_driver(host).why_lost_at_boot):
        raise HostError(f"the host was not rebooted, because {why}", changed=True)


def _show_as_done(host: Host, wanted: Maintenance, record: MaintenanceRecord) -> None:
    if wanted.id not in maintenance_record.recent(host).done:
        RECORD.save(host, replace(record, done=(*(one for one in record.done if one != wanted.id), wanted.id)))
