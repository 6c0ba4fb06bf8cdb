"""The process that sees a flash through, detached from Ansible.

It inherits the device lock, so the lock is held without a gap from the holder check to the stored result,
whatever happens to the module, the connection or the control node. Nothing here ever signals tt-flash.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from .._compatibility import revision
from .._errors import HostError
from . import bundle_record, detached, flash_record, flash_start, resets, shutdown, space, tt_flash
from .bundle_record import WrittenBundle
from .devices import Device, bound_addresses, read_devices, running_firmware
from .flash_record import FlashRecord
from .holders import require_idle
from .system import STATE, Host
from .tt_flash import Effect

# Given up if the disk fills during a flash, so that its result can still be stored.
_RESERVE, _RESERVE_BYTES = f"{STATE}/flash.reserve", 16 * space.KIB


@dataclass(frozen=True)
class Job:
    command: Sequence[str] | None
    """None if an earlier write only needs its reset."""
    marker: FlashRecord
    bundle: WrittenBundle
    rewrite: bool = False
    rebooted: bool = False
    """The host has rebooted since that write. If the chips still do not run it, it never reached their flash."""
    repeats: bool = False
    """It follows a write whose copy to an n300's second chip did not start."""

    @property
    def written(self) -> FlashRecord:
        return self.result(flash_record.UNVERIFIED, "the flash was written but not read back")

    def result(self, state: str, message: str = "") -> FlashRecord:
        return replace(self.marker, state=state, message=message)


def room(host: Host) -> tuple[Mapping[str, int], ...]:
    """What a flash writes, for `space.require`."""
    return space.FOR_RECORDS, {STATE: _log_bytes(host), os.path.dirname(shutdown.MOTD): space.FOR_SETTINGS}


def _log_bytes(host: Host) -> int:
    return (8 + 4 * len(read_devices(host))) * space.KIB


def start(host: Host, job: Job, lock: int) -> None:
    """Store the start marker and leave a writer behind that holds `lock`."""
    host.write(_RESERVE, os.urandom(_RESERVE_BYTES))  # random, since a file system may compress
    flash_record.save(host, job.marker if job.command else job.written)

    def write() -> None:
        """Flash, and store the result. A crash leaves the marker alone, which reads as an interrupted flash."""
        result = _see_through(host, job, lock)
        host.remove(_RESERVE)
        flash_record.save(host, result)

    detached.start(write, keep=[lock])


def _see_through(host: Host, job: Job, lock: int) -> FlashRecord:
    with resets.announced(host):
        was_silent = not all(running_firmware(host).values())
        if not job.command:
            return _start(host, job, is_reset=False, was_silent=was_silent)
        shutdown.outlast_shutdown(host)
        return _flash(host, job, job.command, lock, was_silent=was_silent)


def _flash(host: Host, job: Job, command: Sequence[str], lock: int, *, was_silent: bool) -> FlashRecord:
    effect, output = _write(host, job, command, lock)
    said = tt_flash.complaint(output)
    if effect in (Effect.DAMAGED, Effect.UNSEEN) or (effect is Effect.NOTHING and job.rewrite):
        message = f"the flash may be damaged, so do not reset or power off the host (tt-flash said: {said})"
        if effect is Effect.UNSEEN:
            message = f"a chip was refused, which hides how the others' writes ended; {message}"
        return job.result(flash_record.DAMAGED, message)
    if effect is Effect.NOTHING:
        shutdown.permit(host)
        if tt_flash.found_current(output) and _was_stale(host, job.marker):
            return job.result(flash_record.VERIFIED)
        return job.result(flash_record.REFUSED, f"nothing was flashed (tt-flash said: {said})")
    _save_written(host, job, to_all=effect is not Effect.AWAITS_COPY)
    shutdown.permit(host)
    if effect is Effect.AWAITS_COPY:
        return _copy_again(host, job, command, lock, was_silent=was_silent)
    return _start(host, job, is_reset=effect is Effect.WRITTEN, was_silent=was_silent)


def _was_stale(host: Host, record: FlashRecord) -> bool:
    """Whether only the driver's view was behind, as after a flash by someone else."""
    try:
        flash_start.reload_driver(host, record)
        flash_start.read_back(host, record)
    except (HostError, OSError):
        return False
    return True


def _copy_again(host: Host, job: Job, command: Sequence[str], lock: int, *, was_silent: bool) -> FlashRecord:
    """Repeat an n300's copy as tt-flash advises: a reset, and a forced write. After that only a reboot can help."""
    try:
        flash_start.start(host, job.written, is_reset=False, was_silent=was_silent)
        if job.repeats:
            flash_start.read_back(host, job.written)
        else:
            require_idle(host)
            flash_record.save(host, job.marker)
    except (HostError, OSError) as error:
        return _unverified(job, f"the copy to an n300's second chip did not start, and {error}", error)
    if job.repeats:  # the chips had this version before, so the read-back proves nothing
        return job.result(flash_record.REFUSED, "the copy to an n300's second chip never starts")
    return _flash(host, replace(job, rewrite=False, repeats=True), tt_flash.forced(command), lock, was_silent=False)


def _start(host: Host, job: Job, *, is_reset: bool, was_silent: bool) -> FlashRecord:
    try:
        flash_start.start(host, job.written, is_reset=is_reset, was_silent=was_silent)
        flash_start.read_back(host, job.written)
    except (HostError, OSError) as error:
        are_back = job.marker.local_chips <= bound_addresses(host)
        if job.rebooted and are_back and not isinstance(error, flash_start.HungError):
            return job.result(flash_record.REFUSED, "the write had no effect, even after a reboot")
        return _unverified(job, str(error), error)
    return job.result(flash_record.VERIFIED)


def _unverified(job: Job, why: str, error: Exception) -> FlashRecord:
    hung = isinstance(error, flash_start.HungError)
    return replace(job.written, hung=hung, message=f"the flash was written, but {why}")


def _save_written(host: Host, job: Job, *, to_all: bool) -> None:
    """Store that the write is whole, so that a power cut does not cause another."""

    def save() -> None:
        if to_all:
            bundle_record.RECORD.save(host, job.bundle)
        flash_record.save(host, job.written)

    try:
        save()
    except OSError:
        host.remove(_RESERVE)
        save()


def _write(host: Host, job: Job, command: Sequence[str], lock: int) -> tuple[Effect, str]:
    """Runs tt-flash. Returns what that did, and its output."""
    log = host.path(flash_record.LOG)
    try:
        makes = [_make(device) for device in read_devices(host)]
        shutdown.forbid(host)
        with log.open("wb") as stream:
            space.set_aside(stream.fileno(), _log_bytes(host))  # tt-flash would die of a print that fails
            process = host.spawn(command, stream.fileno(), keep=[lock])
    except OSError as error:
        return Effect.NOTHING, f"nothing, as it was not started: {error}"
    code = process.wait()
    output = log.read_text(errors="replace")
    is_partial = job.rewrite and tt_flash.passed_over(output, len(makes))
    return Effect.DAMAGED if is_partial else tt_flash.effect(output, code, makes), output


def _make(device: Device) -> tuple[object, ...]:
    """A key that is equal for chips that are alike. Each chip of a p300 has an image of its own."""
    side = device.address if (device.board or "").startswith("p300") else ""
    return device.board, revision(device.serial), device.firmware, side
