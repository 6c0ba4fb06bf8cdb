"""Tenstorrent devices as sysfs shows them. Nothing here opens a device."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass

from .system import Host, wait_until

BIND_SECONDS = 10
HEARTBEAT_SECONDS = 5
ATTRIBUTE_SECONDS = 120  # the driver polls a Wormhole this long before it publishes the chip's attributes

PCI = "/sys/bus/pci/devices"
_VENDOR = "0x1e52"
_ARCHITECTURES = {"0x401e": "wormhole", "0xb140": "blackhole", "0xfaca": "grayskull"}

# By PCI subsystem id, which is there with no driver: the board's name, and the folders of a bundle that serve it.
_BOARDS: dict[int, tuple[str, tuple[str, ...]]] = {
    0x08: ("nb_cb", ("NEBULA_CB",)),
    0x0B: ("wh_4u", ("GALAXY",)),
    0x14: ("n300", ("NEBULA_X2",)),
    0x18: ("n150", ("NEBULA_X1",)),
    0x35: ("galaxy-wormhole", ("WH_UBB",)),
    0x36: ("p100", ("P100-1",)),
    0x40: ("p150a", ("P150A-1",)),
    0x41: ("p150b", ("P150B-1",)),
    0x42: ("p150c", ("P150C-1",)),
    0x43: ("p100a", ("P100A-1",)),
    0x44: ("p300b", ("P300B-1_left", "P300B-1_right")),
    0x45: ("p300a", ("P300A-1_left", "P300A-1_right")),
    0x46: ("p300c", ("P300C-1_left", "P300C-1_right")),
    0x47: ("galaxy-blackhole", ("GALAXY-1", "GALAXY-3")),
    0x202: ("galaxy-blackhole-cf", ("GALAXY_CF-1",)),
}
BUNDLE_FOLDERS = dict(_BOARDS.values())


@dataclass(frozen=True)
class Device:
    """Known by PCI address: a reset can change the number, and several chips share a serial."""

    address: str
    architecture: str
    board: str | None
    number: int | None
    firmware: str | None
    serial: str | None
    asic_id: str | None
    remote_firmware: str | None = None

    @property
    def folder(self) -> str:
        """Of the driver's attributes."""
        return f"{PCI}/{self.address}/tenstorrent/tenstorrent!{self.number}"


def read_devices(host: Host) -> list[Device]:
    # A board that was never flashed has no class code, so only the vendor tells.
    addresses = [address for address in host.entries(PCI) if host.read(f"{PCI}/{address}/vendor") == _VENDOR]
    return [_read_device(host, address) for address in addresses]


def bound_addresses(host: Host) -> set[str]:
    return {device.address for device in read_devices(host) if device.number is not None}


def firmware_by_address(devices: Iterable[Device]) -> dict[str, str | None]:
    """Grayskull is left out: no current driver or flasher supports it."""
    return {device.address: device.firmware for device in devices if device.architecture != "grayskull"}


def running_firmware(host: Host) -> dict[str, str | None]:
    return firmware_by_address(read_devices(host))


def stalled_addresses(host: Host, devices: Iterable[Device]) -> tuple[str, ...]:
    """The chips whose heartbeat does not move. Drivers before 2.7.0 show none."""
    paths = {one.address: f"{one.folder}/tt_heartbeat" for one in devices}
    still = {address: beat for address, path in paths.items() if (beat := host.read(path)) is not None}

    def all_moved() -> bool:
        for address in [address for address, beat in still.items() if host.read(paths[address]) != beat]:
            del still[address]
        return not still

    wait_until(all_moved, HEARTBEAT_SECONDS)
    return tuple(still)


def wait_for_attributes(host: Host) -> None:
    """Just after a load, a chip that shows no firmware may only be late."""
    module = host.path("/sys/module/tenstorrent")
    age = time.time() - module.stat().st_mtime if module.exists() else ATTRIBUTE_SECONDS
    bound = (device for device in read_devices(host) if device.number is not None)
    late = [device.address for device in bound if not device.firmware]
    wait_until(lambda: all(map(running_firmware(host).get, late)), min(ATTRIBUTE_SECONDS - age, ATTRIBUTE_SECONDS))


def _read_device(host: Host, address: str) -> Device:
    folder = f"{PCI}/{address}"
    entry = next((name for name in host.entries(f"{folder}/tenstorrent") if name.startswith("tenstorrent!")), None)
    board = _BOARDS.get(int(host.read(f"{folder}/subsystem_device") or "0", 16))

    def attribute(name: str) -> str | None:
        return (host.read(f"{folder}/tenstorrent/{entry}/{name}") or None) if entry else None

    return Device(
        address=address,
        architecture=_ARCHITECTURES.get(host.read(f"{folder}/device") or "", "unknown"),
        board=board[0] if board else attribute("tt_card_type"),
        number=int(entry.partition("!")[2]) if entry else None,
        firmware=attribute("tt_fw_bundle_ver"),
        serial=attribute("tt_serial"),
        asic_id=attribute("tt_asic_id"),
    )
