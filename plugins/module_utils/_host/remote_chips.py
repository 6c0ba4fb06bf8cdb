"""The second chip of an n300. sysfs does not show it, so what tt-smi last said of it is kept on the host.

A reading holds while the same board's local chip runs the same firmware: a flash by anyone changes that.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from .._codec import TEXT, Format, Maybe, Named, Struct
from .._errors import HostError
from .._versions import REMOTE
from . import kmd, tools, tt_smi
from .devices import Card, Device, firmware_by_address, read_devices
from .holders import GRACE_SECONDS, require_idle
from .system import STATE, Host, Record


@dataclass(frozen=True)
class Reading:
    boards: Mapping[str, str | None]
    occasion: str = ""
    """While this is the same, tt-smi would say the same again."""


RECORD = Record(
    f"{STATE}/remote-chips.json",
    Format(Struct(Reading, {"boards": Named(Maybe(TEXT)), "occasion": TEXT}, since={"occasion": 1})),
)


def with_remote(host: Host, cards: Iterable[Card] | None = None) -> list[Device]:
    """As `read_devices`, with what is known of each n300's second chip."""
    known = (RECORD.load(host) or Reading({})).boards
    return [replace(device, remote_firmware=known.get(_key(device))) for device in read_devices(host, cards)]


def every_chip(host: Host) -> dict[str, str | None]:
    """The running firmware by PCI address, the remote chips included."""
    return chips_of(with_remote(host))


def chips_of(devices: Sequence[Device]) -> dict[str, str | None]:
    remote = {f"{device.address}{REMOTE}": device.remote_firmware for device in devices if device.board == "n300"}
    return {**firmware_by_address(devices), **remote}


def in_question(host: Host) -> set[str]:
    """The remote chips that were never read, or last differed from the local chip, which a reboot may have mended."""
    return {f"{device.address}{REMOTE}" for device in _in_question(host)}


def unread(host: Host) -> set[str]:
    """Those in question of which tt-smi might now say something new. Only that is worth a drain."""
    reading = RECORD.load(host)
    asked = reading.boards if reading and reading.occasion == _occasion(host) else {}
    return {f"{device.address}{REMOTE}" for device in _in_question(host) if _key(device) not in asked}


def refresh(host: Host, *, grace: float = GRACE_SECONDS) -> None:
    """Ask tt-smi again. Only after a drain: a workload may have been given a device that it has yet to open."""
    boards = [device for device in read_devices(host) if device.board == "n300" and device.serial]
    if not boards:
        return
    try:
        require_idle(host, grace=grace)
    except HostError as error:
        raise HostError(f"an n300's second chip can be read only while nobody has a device, and {error}") from None
    host.remove(RECORD.path)  # a reading that fails must not leave the last one standing
    remote = {chip.board_id: chip.firmware for chip in tt_smi.read(host) if chip.remote}
    versions = {_key(device): remote.get(int(device.serial or "0", 16)) for device in boards}
    RECORD.save(host, Reading(versions, _occasion(host)))


def _in_question(host: Host) -> list[Device]:
    boards = (device for device in with_remote(host) if device.board == "n300" and device.firmware and device.serial)
    return [device for device in boards if device.remote_firmware != device.firmware]


def _occasion(host: Host) -> str:
    return f"boot {host.boot_id}, tt-kmd {kmd.loaded_version(host)}, tt-smi {tools.linked_version(host, 'tt-smi')}"


def _key(device: Device) -> str:
    return f"{device.serial} at {device.firmware}"
