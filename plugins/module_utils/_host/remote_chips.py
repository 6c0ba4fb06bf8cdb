"""The second chip of an n300. sysfs does not show it, so what tt-smi last said of it is kept on the host.

A reading holds while the same board's local chip runs the same firmware: a flash by anyone changes that.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from .._codec import TEXT, Format, Maybe, Named, Struct
from .._versions import REMOTE
from . import tt_smi
from .devices import Device, firmware_by_address, read_devices
from .system import STATE, Host, Record


@dataclass(frozen=True)
class Reading:
    boards: Mapping[str, str | None]


RECORD = Record(f"{STATE}/remote-chips.json", Format(Struct(Reading, {"boards": Named(Maybe(TEXT))})))


def with_remote(host: Host) -> list[Device]:
    known = (RECORD.load(host) or Reading({})).boards
    return [replace(device, remote_firmware=known.get(_key(device))) for device in read_devices(host)]


def every_chip(host: Host) -> dict[str, str | None]:
    """The running firmware by PCI address, the remote chips included."""
    return chips_of(with_remote(host))


def chips_of(devices: list[Device] | tuple[Device, ...]) -> dict[str, str | None]:
    remote = {f"{device.address}{REMOTE}": device.remote_firmware for device in devices if device.board == "n300"}
    return {**firmware_by_address(devices), **remote}


def are_in_question(host: Host) -> bool:
    """Never read, or last seen behind the local chip, which a reboot may have mended."""
    return any(
        one.board == "n300" and one.firmware and one.remote_firmware != one.firmware for one in with_remote(host)
    )


def refresh(host: Host) -> None:
    boards = [device for device in read_devices(host) if device.board == "n300" and device.serial]
    if boards:
        host.remove(RECORD.path)  # a reading that fails must not leave the last one standing
        remote = {chip.board_id: chip.firmware for chip in tt_smi.read(host) if chip.remote}
        RECORD.save(host, Reading({_key(one): remote.get(int(one.serial or "0", 16)) for one in boards}))


def _key(device: Device) -> str:
    return f"{device.serial} at {device.firmware}"
