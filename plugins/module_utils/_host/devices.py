"""Tenstorrent cards as sysfs shows them: which are ttfleet's, and what those say. Nothing here opens a device."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from .._versions import REMOTE
from . import resets
from .system import Host, raise_unless_absent, wait_until

BIND_SECONDS = 10
HEARTBEAT_SECONDS = 5
ATTRIBUTE_SECONDS = 120  # the driver polls a Wormhole this long before it publishes the chip's attributes

PCI = "/sys/bus/pci/devices"
ALL_ONES, ZEROS = "all ones", "zeros"  # what a chip reads that has hung, and one that runs no firmware
_VENDOR, _DRIVER = "0x1e52", "tenstorrent"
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
class Card:
    """Any PCI function of Tenstorrent's."""

    address: str
    architecture: str
    board: str | None
    reason: str = ""
    """Why it is not ttfleet's to manage. Empty if it is."""

    def __str__(self) -> str:
        return f"{self.address} ({self.reason})"


@dataclass(frozen=True)
class Device:
    """A card that is ttfleet's. Known by PCI address: a reset can change the number, and chips can share a serial."""

    address: str
    architecture: str
    board: str | None
    number: int | None
    firmware: str | None
    serial: str | None
    asic_id: str | None
    remote_firmware: str | None = None
    blank: str = ""
    """ALL_ONES or ZEROS if it answers with that in place of its readings."""

    def __post_init__(self) -> None:
        for name in ("firmware", "remote_firmware"):  # whoever read them
            if blankness(getattr(self, name)):
                object.__setattr__(self, name, None)

    @property
    def folder(self) -> str:
        """Where sysfs has the driver's attributes."""
        return f"{PCI}/{self.address}/tenstorrent/tenstorrent!{self.number}"


def blankness(version: str | None, serial: str | None = None, heartbeat: str | None = None) -> str:
    """ALL_ONES or ZEROS if these readings cannot be those of running firmware; else empty."""
    parts = (version or "").split(".")
    if parts[0] == "255" or set((serial or "").upper()) == {"F"} or heartbeat == str(0xFFFFFFFF):
        return ALL_ONES
    return ZEROS if set(parts) == {"0"} else ""


def read_cards(host: Host) -> list[Card]:
    """Every card on the PCI bus, from the kernel's own notes, so no chip is read."""
    # A board that was never flashed has no class code, so only the vendor tells.
    addresses = [address for address in host.entries(PCI) if host.read(f"{PCI}/{address}/vendor") == _VENDOR]
    return [_read_card(host, address) for address in addresses]


def other_cards(host: Host) -> list[Card]:
    return [card for card in read_cards(host) if card.reason]


def still_ours(addresses: Iterable[str], others: Iterable[Card]) -> set[str]:
    """The chips at these addresses, less those on a card that has since been given to another driver."""
    given_away = {card.address for card in others}
    return {address for address in addresses if address.partition(REMOTE)[0] not in given_away}


def has_only_other_cards(host: Host) -> bool:
    cards = read_cards(host)
    return bool(cards) and all(card.reason for card in cards)


def read_devices(host: Host, cards: Iterable[Card] | None = None) -> list[Device]:
    """The chips that ttfleet answers for. While another process resets them, each keeps its last readings.

    `cards` is for a caller that has just listed them.
    """
    cards = read_cards(host) if cards is None else cards
    last = _last_read.get(host, {})
    devices = [_read_device(host, card, last.get(card.address)) for card in cards if not card.reason]
    _last_read[host] = {**last, **{device.address: device for device in devices}}
    return devices


_last_read: MutableMapping[Host, dict[str, Device]] = WeakKeyDictionary()


def bound_addresses(host: Host) -> set[str]:
    return {device.address for device in read_devices(host) if device.number is not None}


def firmware_by_address(devices: Iterable[Device]) -> dict[str, str | None]:
    return {device.address: device.firmware for device in devices}


def running_firmware(host: Host) -> dict[str, str | None]:
    return firmware_by_address(read_devices(host))


def unreadable(devices: Iterable[Device]) -> list[str]:
    """A phrase for each chip whose readings cannot be true."""
    return [f"{device.address} is unreadable (it answers with {device.blank})" for device in devices if device.blank]


def stalled_addresses(host: Host, devices: Iterable[Device]) -> tuple[str, ...]:
    """The chips that are blank, or whose heartbeat does not move. Drivers before 2.7.0 show no heartbeat."""
    known = {device.address: device for device in devices}
    beats = {address: _attribute(host, device, "tt_heartbeat") for address, device in known.items() if not device.blank}
    still = {address for address, beat in beats.items() if beat}

    def all_moved() -> bool:
        moved = [address for address in still if _attribute(host, known[address], "tt_heartbeat") != beats[address]]
        still.difference_update(moved)
        return not still

    wait_until(all_moved, HEARTBEAT_SECONDS)
    return tuple(address for address, device in known.items() if device.blank or address in still)


def wait_for_attributes(host: Host) -> None:
    """Wait for the chips that show no firmware. Just after a load, they may only be late."""
    module = host.path("/sys/module/tenstorrent")
    age = time.time() - module.stat().st_mtime if module.exists() else ATTRIBUTE_SECONDS
    bound = (device for device in read_devices(host) if device.number is not None)
    late = [device.address for device in bound if not (device.firmware or device.blank)]
    wait_until(lambda: all(map(running_firmware(host).get, late)), min(ATTRIBUTE_SECONDS - age, ATTRIBUTE_SECONDS))


def _read_card(host: Host, address: str) -> Card:
    folder = f"{PCI}/{address}"
    device_id = host.read(f"{folder}/device")
    board = _BOARDS.get(int(host.read(f"{folder}/subsystem_device") or "0", 16))
    architecture = _ARCHITECTURES.get(device_id or "", "unknown")
    driver, override = _driver_of(host, address), host.read(f"{folder}/driver_override") or "(null)"
    if driver not in ("", _DRIVER):
        reason = f"bound to {driver}"
    elif override not in ("(null)", _DRIVER) and _number(host, address) is None:  # it counts only at the next bind
        reason = f"driver_override is {override}"
    elif architecture == "grayskull":
        reason = "a Grayskull, which no current driver or flasher supports"
    else:  # one with no id is leaving the bus
        reason = f"unknown device id {device_id}" if architecture == "unknown" and device_id else ""
    return Card(address, architecture, board[0] if board else None, reason)


def _driver_of(host: Host, address: str) -> str:
    try:
        return os.path.basename(os.readlink(host.path(f"{PCI}/{address}") / "driver"))
    except OSError as error:
        raise_unless_absent(f"{PCI}/{address}/driver", error)
        return ""


def _number(host: Host, address: str) -> int | None:
    entries = (name.partition("!") for name in host.entries(f"{PCI}/{address}/tenstorrent"))
    return next((int(number) for name, _, number in entries if name == _DRIVER and number), None)


def _attribute(host: Host, device: Device, name: str) -> str | None:
    is_readable = device.number is not None and not resets.must_keep_off(host)
    return (host.read(f"{device.folder}/{name}") or None) if is_readable else None


def _read_device(host: Host, card: Card, last: Device | None) -> Device:
    device = Device(card.address, card.architecture, card.board, _number(host, card.address), None, None, None)
    names = ("tt_fw_bundle_ver", "tt_serial", "tt_heartbeat", "tt_asic_id")
    if device.number is None:
        return device
    if resets.must_keep_off(host):
        return replace(last or device, number=device.number)
    firmware, serial, heartbeat, asic_id = (host.read(f"{device.folder}/{name}") or None for name in names)
    blank = blankness(firmware, serial, heartbeat)
    if blank == ALL_ONES:
        return replace(device, blank=blank)
    board = card.board or _attribute(host, device, "tt_card_type")
    return replace(device, board=board, firmware=firmware, serial=_id(serial), asic_id=_id(asic_id), blank=blank)


def _id(text: str | None) -> str | None:
    return None if set((text or "0").upper()) in ({"0"}, {"F"}) else text
