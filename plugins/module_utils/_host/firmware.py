"""Both halves of a firmware upgrade: stage and check the bundle, then have it written and read it back."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path

from .._errors import ArtifactNeededError, HostError
from .._files import sha256_of
from .._versions import FlashRules
from . import flash_record, flash_writer, kmd, tt_flash
from .bundle import read_bundle
from .devices import BUNDLE_FOLDERS, read_devices, running_firmware
from .flash_record import FlashRecord
from .holders import require_idle
from .system import Host, wait_until

_BUNDLES = "/var/cache/ttfleet/firmware"


@dataclass(frozen=True)
class Flash:
    version: str
    rules: FlashRules
    token: str = ""
    executable: str = "tt-flash"
    timeout: float = 900
    holder_grace: float = 10

    @property
    def bundle(self) -> str:
        return f"{_BUNDLES}/fw_pack-{self.version}.fwbundle"


def prepare(host: Host, flash: Flash, *, source: Path | None, sha256: str | None, check_mode: bool) -> bool:
    """Returns whether the bundle had to be staged."""
    # Chips come and go under another run's swap or flash, so wait for a steady view.
    if not wait_until(lambda: not host.busy, flash.timeout):
        raise HostError(f"an earlier flash is still running; see {flash_record.LOG}")
    record = flash_record.load(host, writer_may_live=False)
    if not _is_due(host, flash, record):
        return False
    try:
        _check_chips(host, flash, record)
    except HostError:
        if not host.busy:
            raise
    tt_flash.check_installed(host, flash.executable)
    staged = host.path(flash.bundle)
    bundle = source or staged
    if not bundle.is_file():
        raise ArtifactNeededError(f"firmware {flash.version} is not on the host")
    _check_bundle(host, flash, bundle, sha256)
    if staged.is_file() and sha256_of(staged) == sha256_of(bundle):
        return False
    return check_mode or host.write(flash.bundle, bundle.read_bytes())


def activate(host: Host, flash: Flash, *, check_mode: bool) -> bool:
    """Returns whether the host changed, or would."""
    if not host.busy and not _is_due(host, flash, flash_record.load(host, writer_may_live=False)):
        return False
    if check_mode:
        return True
    deadline = time.monotonic() + flash.timeout
    with host.device_lock(flash.timeout) as lock:
        earlier = flash_record.load(host, writer_may_live=False)
        if not _is_due(host, flash, earlier):  # an earlier run's flash has just ended well
            return False
        _check_chips(host, flash, earlier)
        if not host.path(flash.bundle).is_file():
            raise HostError(f"firmware {flash.version} is not on the host: prepare it first")
        _check_bundle(host, flash, host.path(flash.bundle), None)
        require_idle(host, grace=flash.holder_grace)
        flash_writer.start(host, _job(host, flash, earlier), lock)
    if not wait_until(lambda: not host.busy, deadline - time.monotonic()):
        raise HostError(
            f"the flash is still running after {flash.timeout:.0f} s and is left to finish; see {flash_record.LOG}",
            changed=True,
        )
    record = flash_record.load(host, writer_may_live=False)
    if not record or record.state != flash_record.VERIFIED:
        changed = not record or record.state != flash_record.REFUSED
        raise HostError(f"{record.message if record else 'no result'}; see {flash_record.LOG}", changed=changed)
    return True


def _is_due(host: Host, flash: Flash, record: FlashRecord | None) -> bool:
    return flash_record.is_due(running_firmware(host), record, flash.rules, flash.token)


def _check_chips(host: Host, flash: Flash, record: FlashRecord | None) -> None:
    chips = running_firmware(host)
    lost = sorted(set(record.owed_chips if record else ()) - set(chips))
    if lost:
        raise HostError(
            f"{', '.join(lost)} did not return after the last flash; if that is expected, delete {flash_record.PATH}"
        )
    if chips and not kmd.loaded_version(host):
        raise HostError("no driver is loaded, so the chips can be neither read nor flashed")
    refusal = flash.rules.refusal(chips)
    if refusal:
        raise HostError(refusal)


def _check_bundle(host: Host, flash: Flash, path: Path, sha256: str | None) -> None:
    if sha256 and sha256_of(path) != sha256.lower():
        raise HostError(f"the bundle's SHA-256 is {sha256_of(path)}, not {sha256}")
    bundle = read_bundle(path, expected=flash.rules.readback)
    for device in read_devices(host):
        folders = BUNDLE_FOLDERS.get(device.board or "")
        if folders and bundle.folders.isdisjoint(folders):
            raise HostError(f"bundle {bundle.version} has no image for the {device.board} at {device.address}")


def _job(host: Host, flash: Flash, earlier: FlashRecord | None) -> flash_writer.Job:
    chips = running_firmware(host)
    rewrite = earlier is not None and earlier.needs_rewrite
    return flash_writer.Job(
        command=tt_flash.command(
            flash.executable,
            flash.bundle,
            force=rewrite or flash.rules.forces(chips),
            allow_major_downgrade=flash.rules.allow_major_downgrade,
        ),
        marker=FlashRecord(flash_record.RUNNING, flash.rules.readback, flash.token, tuple(sorted(chips))),
        rewrite=rewrite,
    )
