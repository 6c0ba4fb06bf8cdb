"""The process that sees a flash through, detached from Ansible.

It inherits the device lock, so the lock is held without a gap from the holder check to the stored result,
whatever happens to the module, the connection or the control node. Nothing here ever signals tt-flash.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from .._errors import HostError
from .._versions import REMOTE, same_firmware
from . import bundle_record, flash_record, kmd, remote_chips, shutdown, space, tt_flash
from .bundle_record import WrittenBundle
from .devices import ATTRIBUTE_SECONDS, BIND_SECONDS, bound_addresses, read_devices, running_firmware
from .firmware_checks import is_galaxy
from .flash_record import FlashRecord
from .holders import require_idle
from .system import STATE, Host, wait_until
from .tt_flash import Effect

_RESET_SECONDS = 300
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
    """Since that earlier write. If the chips still do not run it, it never reached their flash."""

    @property
    def written(self) -> FlashRecord:
        return replace(self.marker, state=flash_record.UNVERIFIED, message="the flash was written but not read back")


class _HungError(HostError):
    pass


def room(host: Host) -> tuple[Mapping[str, int], ...]:
    """What a flash writes, for `space.require`."""
    return space.FOR_RECORDS, {STATE: _log_bytes(host), os.path.dirname(shutdown.MOTD): space.FOR_SETTINGS}


def _log_bytes(host: Host) -> int:
    return (8 + 4 * len(read_devices(host))) * space.KIB


def start(host: Host, job: Job, lock: int) -> None:
    """Store the start marker and leave a writer behind that holds `lock`."""
    host.write(_RESERVE, os.urandom(_RESERVE_BYTES))  # random, since a file system may compress
    flash_record.save(host, job.marker if job.command else job.written)
    child = os.fork()
    if child:
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if os.fork() == 0:
            _detach(keep=lock)
            result = _see_through(host, job, lock)
            host.remove(_RESERVE)
            flash_record.save(host, result)
    finally:
        os._exit(0)  # a crash leaves the marker alone, which reads as an interrupted flash


def _detach(keep: int) -> None:
    # Handlers and not SIG_IGN, which tt-flash would inherit: it needs SIGTERM to end its own workers.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    os.chdir("/")
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    os.closerange(3, keep)
    os.closerange(keep + 1, 1024)


def _see_through(host: Host, job: Job, lock: int) -> FlashRecord:
    effect = Effect.AWAITS_RESET
    if job.command:
        shutdown.outlast_shutdown(host)
        effect, said = _write(host, job.command, lock)
        if effect is Effect.DAMAGED or (effect is Effect.NOTHING and job.rewrite):
            message = f"the flash may be damaged, so do not reset or power off the host (tt-flash said: {said})"
            return replace(job.marker, state=flash_record.DAMAGED, message=message)
        if effect is Effect.NOTHING:
            shutdown.permit(host)
            # A refusal for one chip hides what tt-flash did to the others.
            partly = len(job.marker.chips) > 1 and tt_flash.is_refusal(said)
            outcome = "a chip was refused, and others may hold the new image" if partly else "nothing was flashed"
            return replace(job.marker, state=flash_record.REFUSED, message=f"{outcome} (tt-flash said: {said})")
        _save_written(host, job)
        shutdown.permit(host)
    try:
        if effect is Effect.AWAITS_RESET:
            _reset(host, job.written)
        _read_back(host, job.written)
    except (HostError, OSError) as error:
        hung = isinstance(error, _HungError)
        if job.rebooted and not hung and _local(job.marker) <= bound_addresses(host):
            return replace(
                job.marker, state=flash_record.REFUSED, message="the write had no effect, even after a reboot"
            )
        return replace(job.written, hung=hung, message=f"the flash was written, but {error}")
    return replace(job.written, state=flash_record.VERIFIED, message="")


def _save_written(host: Host, job: Job) -> None:
    """From here on, a power cut must not cause another write."""

    def save() -> None:
        bundle_record.RECORD.save(host, job.bundle)
        flash_record.save(host, job.written)

    try:
        save()
    except OSError:
        host.remove(_RESERVE)
        save()


def _write(host: Host, command: Sequence[str], lock: int) -> tuple[Effect, str]:
    log = host.path(flash_record.LOG)
    try:
        shutdown.forbid(host)
        with log.open("wb") as stream:
            space.set_aside(stream.fileno(), _log_bytes(host))  # tt-flash would die of a print that fails
            process = host.spawn(command, stream.fileno(), keep=[lock])
    except OSError as error:
        return Effect.NOTHING, f"nothing, as it was not started: {error}"
    code = process.wait()
    output = log.read_text(errors="replace")
    return tt_flash.effect(output, code), tt_flash.complaint(output)


def _reset(host: Host, record: FlashRecord) -> None:
    require_idle(host, grace=10)
    outcome = host.run("tt-smi", "-glx_reset" if is_galaxy(read_devices(host)) else "-r", timeout=_RESET_SECONDS)
    if outcome.code < 0:
        raise _HungError(f"the reset did not return within {_RESET_SECONDS} s; reboot the host")
    if not outcome.ok:
        raise HostError(f"the chips need a reset or a reboot to run it ({outcome.tail(1)})")
    if not wait_until(lambda: not strays(running_firmware(host), record, _local(record)), BIND_SECONDS):
        # After a reset that failed part-way, the driver can keep a stale view until it is loaded again.
        require_idle(host, grace=10)
        if kmd.installed_version(host, host.kernel) == kmd.loaded_version(host):
            host.check("rmmod", kmd.MODULE)
            host.check("modprobe", kmd.MODULE)


def _read_back(host: Host, record: FlashRecord) -> None:
    expected = _local(record)
    patience = ATTRIBUTE_SECONDS if is_galaxy(read_devices(host)) else BIND_SECONDS
    if not wait_until(lambda: expected <= bound_addresses(host), patience):
        raise HostError(f"{', '.join(sorted(expected - bound_addresses(host)))} did not return after the reset")
    wait_until(lambda: all(running_firmware(host).values()), ATTRIBUTE_SECONDS)
    remote_chips.refresh(host)
    if behind := strays(remote_chips.every_chip(host), record, record.chips):
        raise HostError(f"{', '.join(behind)} instead of {record.readback}; a reboot may start the new firmware")


def _local(record: FlashRecord) -> set[str]:
    return {address for address in record.chips if not address.endswith(REMOTE)}


def strays(chips: Mapping[str, str | None], record: FlashRecord, addresses: Iterable[str]) -> list[str]:
    behind = (address for address in addresses if not same_firmware(chips.get(address), record.readback))
    return [f"{address} reads {chips.get(address) or 'nothing'}" for address in behind]
