"""The process that sees a flash through, detached from Ansible.

It inherits the device lock, so the lock is held without a gap from the holder check to the stored result,
whatever happens to the module, the connection or the control node. Nothing here ever signals tt-flash.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._errors import HostError
from .._versions import same_firmware
from . import flash_record, tt_flash
from .devices import ATTRIBUTE_SECONDS, BIND_SECONDS, bound_addresses, read_devices, running_firmware
from .flash_record import FlashRecord
from .holders import require_idle
from .system import Host, wait_until
from .tt_flash import Effect

_RESET_SECONDS = 300


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    marker: FlashRecord
    rewrite: bool


def start(host: Host, job: Job, lock: int) -> None:
    """Store the start marker and leave a writer behind that holds `lock`."""
    flash_record.save(host, job.marker)
    child = os.fork()
    if child:
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if os.fork() == 0:
            _detach(keep=lock)
            flash_record.save(host, _write_and_verify(host, job, lock))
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


def _write_and_verify(host: Host, job: Job, lock: int) -> FlashRecord:
    log = host.path(flash_record.LOG)
    try:
        with log.open("wb") as stream:
            process = host.spawn(job.command, stream.fileno(), keep=[lock])
    except OSError as error:
        output, effect = f"Error: {error}", Effect.NOTHING
    else:
        code = process.wait()
        output = log.read_text(errors="replace")
        effect = tt_flash.effect(output, code)
    said = f"tt-flash said: {tt_flash.complaint(output)}"

    if effect is Effect.DAMAGED or (effect is Effect.NOTHING and job.rewrite):
        message = f"the flash may be damaged, so do not reset or power off the host ({said})"
        return replace(job.marker, state=flash_record.DAMAGED, message=message)
    if effect is Effect.NOTHING:
        return replace(job.marker, state=flash_record.REFUSED, message=f"nothing was flashed ({said})")

    # The write is whole: from here on, a power cut must not cause another.
    written = replace(job.marker, state=flash_record.UNVERIFIED, message="the flash was written but not read back")
    flash_record.save(host, written)
    try:
        if effect is Effect.AWAITS_RESET:
            _reset(host)
        _read_back(host, written)
    except HostError as error:
        return replace(written, message=f"the flash was written, but {error}")
    return replace(written, state=flash_record.VERIFIED, message="")


def _reset(host: Host) -> None:
    require_idle(host, grace=10)
    galaxy = any((device.board or "").startswith("galaxy") for device in read_devices(host))
    outcome = host.run("tt-smi", "-glx_reset" if galaxy else "-r", timeout=_RESET_SECONDS)
    if not outcome.ok:
        raise HostError(f"the chips need a reset or a reboot to run it ({outcome.tail(1)})")


def _read_back(host: Host, record: FlashRecord) -> None:
    expected = set(record.chips)
    if not wait_until(lambda: expected <= bound_addresses(host), BIND_SECONDS):
        raise HostError(f"{', '.join(sorted(expected - bound_addresses(host)))} did not return after the reset")
    wait_until(lambda: all(running_firmware(host).values()), ATTRIBUTE_SECONDS)
    chips = running_firmware(host)
    strays = [
        f"{address} reads {chips.get(address) or 'nothing'}"
        for address in record.chips
        if not same_firmware(chips.get(address), record.readback)
    ]
    if strays:
        raise HostError(f"{', '.join(strays)} instead of {record.readback}")
