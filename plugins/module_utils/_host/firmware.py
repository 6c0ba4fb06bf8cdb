"""Both halves of a firmware upgrade: stage and check the bundle, then have it written and read it back."""

from __future__ import annotations

import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from .._errors import ArtifactNeededError, HostError
from .._files import sha256_of
from .._versions import REMOTE, FlashRules
from . import (
    bundle_record,
    firmware_checks,
    flash_record,
    flash_refusal,
    flash_start,
    flash_writer,
    kmd,
    remote_chips,
    shutdown,
    space,
    tt_flash,
)
from .bundle import read_bundle
from .bundle_record import WrittenBundle
from .devices import other_cards, read_devices, still_ours, wait_for_attributes
from .flash_record import FlashRecord
from .holders import GRACE_SECONDS, require_idle
from .system import Host, wait_until

BUNDLES = "/var/cache/ttfleet/firmware"


@dataclass(frozen=True)
class Flash:
    version: str
    rules: FlashRules
    token: str = ""
    executable: str = "tt-flash"
    timeout: float = 900
    holder_grace: float = GRACE_SECONDS
    allow_reboot: bool = False
    driver: str = ""
    removed: tuple[str, ...] = ()
    """PCI addresses of cards that were taken out on purpose."""
    follows_repair: bool = False
    """Some chips cannot be read yet, so they are judged only by `activate`."""

    @property
    def bundle(self) -> str:
        return f"{BUNDLES}/fw_pack-{self.version}.fwbundle"


def prepare(host: Host, flash: Flash, *, source: Path | None, sha256: str | None, check_mode: bool) -> bool:
    """Returns whether anything had to be stored on the host. It opens no device."""
    amended = _write_off(host, flash, check_mode=check_mode)
    if not host.busy and not _is_due(host, flash):
        return amended
    record = _record(host)
    # Chips come and go under another run's swap or flash, so take the lock for a steady view.
    with nullcontext() if check_mode else host.device_lock(flash.timeout):
        may_amend = amended or (record is not None and record.state == flash_record.UNVERIFIED)
        is_judged = not (flash.follows_repair or (check_mode and may_amend))
        if is_judged and not _is_due_and_possible(host, flash, drained=False):
            return may_amend
    space.require(host, *flash_writer.room(host))
    firmware_checks.check_programs(host, readback=flash.rules.readback, tt_flash=flash.executable, driver=flash.driver)
    staged = host.path(flash.bundle)
    bundle = source or staged
    if not bundle.is_file():
        raise ArtifactNeededError(f"firmware {flash.version} is not on the host")
    if sha256 and sha256_of(bundle) != sha256.lower():
        raise HostError(f"the bundle's SHA-256 is {sha256_of(bundle)}, not {sha256}")
    contents = read_bundle(bundle, expected=flash.rules.readback)
    firmware_checks.check_boards(host, contents, may_reboot=flash.allow_reboot)
    if not check_mode and _recognise_stock(host, flash, bundle):
        amended = True
    if staged.is_file() and sha256_of(staged) == sha256_of(bundle):
        return amended
    return check_mode or host.write(flash.bundle, bundle.read_bytes())


def activate(host: Host, flash: Flash, *, check_mode: bool) -> bool:
    """Returns whether the host changed, or would. With `allow_reboot`, a write that awaits one is no error."""
    if not host.busy and not _is_due(host, flash):
        return False
    if check_mode:
        return True
    deadline = time.monotonic() + flash.timeout
    with host.device_lock(flash.timeout) as lock:
        if not _is_due_and_possible(host, flash, drained=True):  # an earlier run's flash may just have ended well
            return False
        if not host.is_file(flash.bundle):
            raise HostError(f"firmware {flash.version} is not on the host: prepare it first")
        read_bundle(host.path(flash.bundle), expected=flash.rules.readback)
        space.require(host, *flash_writer.room(host))
        require_idle(host, grace=flash.holder_grace)
        flash_writer.start(host, _job(host, flash), lock)
    if not wait_until(lambda: not host.busy, deadline - time.monotonic()):
        raise HostError(
            f"the flash is still running after {flash.timeout:.0f} s and is left to finish; see {flash_record.LOG}",
            changed=True,
        )
    record = _record(host)
    if record and (record.state == flash_record.VERIFIED or (flash.allow_reboot and awaits_reboot(host))):
        return True
    raise HostError(f"{record.message if record else 'no result'}; see {flash_record.LOG}", changed=True)


def awaits_reboot(host: Host) -> bool:
    record = _record(host)
    return record is not None and record.awaits_reboot(host.boot_id)


def staged_bundle(host: Host, flash: Flash) -> WrittenBundle:
    """What a flash would write. Raises if that is not the bundle that is asked for."""
    digest, wanted = sha256_of(host.path(flash.bundle)), flash.rules.bundle_sha256.lower()
    if wanted and digest != wanted:
        raise HostError(f"the bundle on the host has the SHA-256 {digest}, not {wanted}: prepare it again")
    return WrittenBundle(flash.rules.readback, digest, custom=bool(wanted))


def _record(host: Host) -> FlashRecord | None:
    return flash_record.load(host, writer_may_live=False)


def _is_due(host: Host, flash: Flash) -> bool:
    chips, written = remote_chips.every_chip(host), bundle_record.RECORD.load(host)
    return flash_record.is_due(chips, _record(host), written, flash.rules, flash.token)


def _recognise_stock(host: Host, flash: Flash, bundle: Path) -> bool:
    """Returns whether the custom bundle last written proves to be the release's own. Noting that saves a write."""
    if not flash.rules.stock:
        return False
    with host.device_lock(flash.timeout):
        written = bundle_record.RECORD.load(host)
        if not (written and written.custom and written.sha256 == sha256_of(bundle)):
            return False
        bundle_record.RECORD.save(host, replace(written, custom=False))
    return True


def _write_off(host: Host, flash: Flash, *, check_mode: bool) -> bool:
    """Stop waiting for the chips that will not be back. Returns whether the last flash still counted on any."""
    if not flash.removed:
        return False
    with nullcontext() if check_mode else host.device_lock(flash.timeout):
        record, gone = _record(host), set(flash.removed) - set(remote_chips.every_chip(host))
        if not record or not record.owed_chips:
            return False
        kept = tuple(address for address in record.chips if address.partition(REMOTE)[0] not in gone)
        if kept == record.chips:
            return False
        if not check_mode:
            flash_record.save(host, replace(record, chips=kept))
    return True


def _is_due_and_possible(host: Host, flash: Flash, *, drained: bool) -> bool:
    """False if there is nothing to do after all; raises if there is and it cannot be done."""
    if not flash.rules.continue_on_readback_failure:
        wait_for_attributes(host)
    if drained and remote_chips.in_question(host):
        remote_chips.refresh(host, grace=flash.holder_grace)
    chips, record = remote_chips.every_chip(host), _record(host)
    owed = sorted(still_ours(record.owed_chips if record else (), other_cards(host)))
    if record and record.state == flash_record.UNVERIFIED and not flash_start.strays(chips, record, owed):
        shutdown.permit(host)  # a reboot or a repair has done what the reset did not
        flash_record.save(host, replace(record, state=flash_record.VERIFIED, hung=False, message=""))
    if not _is_due(host, flash):
        return False
    lost = sorted(set(owed) - set(chips))
    if lost:
        advice = "if a card was taken out, run the playbook or the role with its address in firmware_removed_cards"
        raise HostError(f"{', '.join(lost)} did not return after the last flash; {advice}")
    if chips and not kmd.loaded_version(host):
        raise HostError("no driver is loaded, so the chips can be neither read nor flashed")
    awaits_read_back = record is not None and record.state == flash_record.UNVERIFIED
    later = remote_chips.in_question(host) if awaits_read_back else remote_chips.unread(host)
    known = {address: version for address, version in chips.items() if drained or address not in later}
    if refusal := flash_refusal.refusal(flash.rules, read_devices(host), known, record):
        if REMOTE in refusal:
            refusal += "; that chip is read again after a reboot, or a change of the driver or of tt-smi"
        raise HostError(refusal)
    return True


def _job(host: Host, flash: Flash) -> flash_writer.Job:
    chips, earlier, rules = remote_chips.every_chip(host), _record(host), flash.rules
    marker = FlashRecord(flash_record.RUNNING, rules.readback, flash.token, tuple(sorted(chips)), host.boot_id)
    bundle = staged_bundle(host, flash)
    replaces = bundle_record.is_another(bundle_record.RECORD.load(host), rules)
    rewrite = earlier is not None and earlier.needs_rewrite
    same = earlier is not None and (earlier.readback, earlier.token) == (marker.readback, marker.token)
    copy_failed = all(address.endswith(REMOTE) for address in rules.strays(chips))
    if earlier and same and earlier.state == flash_record.UNVERIFIED and not (copy_failed or replaces):
        return flash_writer.Job(None, marker, bundle, rebooted=earlier.boot_id != marker.boot_id)
    force = rewrite or replaces or rules.forces(chips) or rules.would_be_skipped(chips)
    command = tt_flash.command(
        flash.executable,
        flash.bundle,
        force=force,
        allow_major_downgrade=rules.allow_major_downgrade,
        reset=not firmware_checks.is_galaxy(read_devices(host)),  # its way can drop a Galaxy's NVMe drives
    )
    return flash_writer.Job(command, marker, bundle, rewrite)
