"""One pass up the ladder of repairs, which stops at the first action that leaves every chip well.

It runs in a detached process that inherits the device lock, so no reset is cut short or left unannounced.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from .._errors import HostError
from . import (
    detached,
    flash_record,
    flash_start,
    kmd,
    known_chips,
    pcie_links,
    repair_evidence,
    repair_record,
    resets,
    symptoms,
    tt_smi,
)
from .devices import ATTRIBUTE_SECONDS, BIND_SECONDS, PCI, other_cards, read_devices, stalled_addresses
from .firmware_checks import is_galaxy
from .holders import require_idle
from .known_chips import KnownChips
from .repair_record import LADDER, RECORD, RELOAD_DRIVER, RESCAN, RESET, RepairRecord
from .symptoms import Symptom
from .system import Host, wait_until

LOCK_SECONDS = 900
SECONDS = 1800
_NOTE_LENGTH = 200
# For how long a symptom may just be a chip on its way back.
_PATIENCE = {
    **dict.fromkeys((symptoms.MISSING, symptoms.UNBOUND, symptoms.NO_FIRMWARE), BIND_SECONDS),
    symptoms.SILENT: ATTRIBUTE_SECONDS,
}


@dataclass(frozen=True)
class Repair:
    attempt: str
    actions: Sequence[str] = LADDER
    always_reset: bool = False
    """Reset even if every chip seems well: a person has asked for it, or the host is cabled to one that is reset."""
    reset_whole_galaxy: bool = False
    """Reset a Galaxy even if most of its chips are well."""
    known: KnownChips = field(default_factory=KnownChips)
    accepted: Sequence[str] = ()

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Repair:
        """The repair that the module's options describe."""
        names = ("attempt", "actions", "always_reset", "reset_whole_galaxy", "accepted")
        known = known_chips.KNOWN.from_dict(options["known"], "the option known")
        return cls(known=known, **{name: options[name] for name in names})


def run(host: Host, repair: Repair) -> RepairRecord:
    with host.device_lock(LOCK_SECONDS) as lock:
        begin(host, repair)
        detached.start(lambda: climb(host, repair), keep=[lock])
    if not wait_until(lambda: not host.busy, SECONDS):
        raise HostError(f"the repair is still running after {SECONDS} s, and is left to finish", changed=True)
    record = RECORD.load(host)
    if not (record and record.finished_in == host.boot_id):
        raise HostError("the repair was cut off, and left no result", changed=True)
    return record


def begin(host: Host, repair: Repair) -> None:
    """Refuse what is not safe, and save the evidence. The caller holds the device lock."""
    flash = flash_record.load(host, writer_may_live=False)
    if flash and flash.needs_rewrite:
        raise HostError("its last flash did not end well, so no chip may be reset until that is written again")
    require_idle(host)
    known_chips.remember(host, repair.known)
    last = repair_record.load(host)
    if not (last and last.attempt == repair.attempt):
        if found := look(host, repair):
            repair_evidence.save(host, found)
        try:
            RECORD.save(host, RepairRecord(repair.attempt, hung_in=last.hung_in if last else ""))
        except OSError as error:
            raise HostError(f"nothing was tried, since {RECORD.path} cannot be written: {error.strerror}") from None


def climb(host: Host, repair: Repair) -> None:
    """Take the actions that this attempt has yet to take. The caller holds the device lock, and has called `begin`."""
    record = RECORD.load(host) or RepairRecord(repair.attempt)
    with resets.announced(host):
        # After a reboot, the chips may still be on their way.
        found = _settled(host, repair, ()) if record.finished_in else look(host, repair)
        for action in LADDER:
            if action not in repair.actions or action in record.tried:
                continue
            if not (found or (action == RESET and repair.always_reset)):
                continue
            record = replace(record, tried=(*record.tried, action))
            RECORD.save(host, record)
            try:
                if record.hung_in == host.boot_id:
                    raise HostError("passed over until a reboot, since an earlier reset never returned")
                _take(host, action, repair, found)
            except (HostError, OSError) as error:
                record = replace(record, notes=(*record.notes, f"{action}: {error}"[:_NOTE_LENGTH]))
                if isinstance(error, flash_start.HungError):
                    record = replace(record, hung_in=host.boot_id)
                    RECORD.save(host, record)
            found = _settled(host, repair, found if action != RELOAD_DRIVER else ())
        RECORD.save(host, replace(record, finished_in=host.boot_id))


def look(host: Host, repair: Repair) -> tuple[Symptom, ...]:
    devices = read_devices(host)
    return symptoms.find(
        devices,
        other_cards(host),
        known=known_chips.load(host).updated(repair.known),
        stalled=stalled_addresses(host, devices),
        links=symptoms.of_links(pcie_links.flaws(host, devices)),
        accepted=repair.accepted,
        has_driver=True,  # or a driver that does not come back would pass for a cure
    )


def _settled(host: Host, repair: Repair, before: Sequence[Symptom]) -> tuple[Symptom, ...]:
    """The symptoms, once the chips have had time to come back. One that has not changed is not waited for."""
    began, unchanged = time.monotonic(), {(symptom.address, symptom.sign) for symptom in before}
    while True:
        found = look(host, repair)
        new = (symptom for symptom in found if (symptom.address, symptom.sign) not in unchanged)
        if time.monotonic() >= began + max((_PATIENCE.get(symptom.sign, 0) for symptom in new), default=0):
            return found
        time.sleep(0.2)


def _take(host: Host, action: str, repair: Repair, found: Sequence[Symptom]) -> None:
    require_idle(host)
    if action == RESCAN:
        _rescan(host, found)
    elif action == RESET:
        _reset(host, repair, found)
    elif not flash_start.reload_module(host):
        raise HostError(f"the file of tt-kmd {kmd.loaded_version(host)} is gone, so it could not be loaded again")


def _rescan(host: Host, found: Sequence[Symptom]) -> None:
    """Rescan the bus. With no hot-plug, the kernel finds a chip that has left only after it is told to let it go."""
    for symptom in found:
        if symptom.sign == symptoms.UNBOUND or _has_left(host, symptom.address):
            _write_one(host, f"{PCI}/{symptom.address}/remove")
    _write_one(host, "/sys/bus/pci/rescan")


def _has_left(host: Host, address: str) -> bool:
    """Whether even its vendor id reads as all ones. That of a chip that has only hung does not."""
    with suppress(OSError), host.path(f"{PCI}/{address}/config").open("rb", buffering=0) as config:
        return config.read(2) == b"\xff\xff"
    return False


def _write_one(host: Host, path: str) -> None:
    """Write 1 to a sysfs file, by a command: the kernel may never return, and a mounted /sys may be read-only."""
    host.check("sh", "-c", 'echo 1 >"$1"', "sh", path, timeout=120)


def _reset(host: Host, repair: Repair, found: Sequence[Symptom]) -> None:
    """Reset all the host's chips at once, since any may be cabled to the sick one."""
    devices = read_devices(host)
    if is_galaxy(devices):
        if any("galaxy" in (card.board or "") for card in other_cards(host)):
            raise HostError("passed over, since a Galaxy is reset as a whole, and another driver has part of this one")
        if not repair.reset_whole_galaxy and 2 * len(found) < len(known_chips.load(host).addresses):
            raise HostError("left for a later attempt, since a whole Galaxy's reset can cost the chips that are well")
    outcome = tt_smi.reset(host, galaxy=is_galaxy(devices))
    if outcome.code < 0:
        raise flash_start.HungError(f"it did not return within {tt_smi.SECONDS} s")
    if RESCAN in repair.actions and any(symptom.sign == symptoms.MISSING for symptom in look(host, repair)):
        _rescan(host, ())
    if not outcome.ok:
        raise HostError(f"tt-smi failed: {outcome.tail(1)}")
