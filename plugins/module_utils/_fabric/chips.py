"""A host's chips and links, and the vendor's rules for a chip's board, place and memory."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

WORMHOLE, BLACKHOLE = "wormhole_b0", "blackhole"
UMD, STAGED, SYSFS = "umd", "staged", "sysfs"

# A board's place here is its number in the vendor's interfaces.
BOARDS = (
    *("e75", "e150", "e300", "n150", "n300", "p100", "p150", "p300"),
    *("galaxy", "galaxy-wormhole", "galaxy-blackhole", "quasar", "unknown"),
)
_OTHER_NAMES = {
    "ubb": "galaxy-wormhole",
    "ubb_wormhole": "galaxy-wormhole",
    "ubb_blackhole": "galaxy-blackhole",
    "galaxy-blackhole-cf": "galaxy-blackhole",
    "wh_4u": "galaxy",
}
GALAXY_TRAYS = {"galaxy-wormhole": (0xC0, 0x80, 0x00, 0x40), "galaxy-blackhole": (0x00, 0x40, 0xC0, 0x80)}
_SLOTS = {
    "SIENAD8-2L2T": (0xC1, 0x01, 0x41, 0x42),
    "X12DPG-QT6": (0xB1, 0xCA, 0x31, 0x4B),
    "H13DSG-O-CPU": (0x21, 0x01, 0x41, 0x61, 0xA1, 0x81, 0xC1, 0xE1),
}
_SIENA_WITH_BUS_43 = (0xC1, 0x01, 0x43, 0x41)


@dataclass(frozen=True)
class Chip:
    id: int
    arch: str
    board: str
    local: int
    """The chip through which it is reached: itself, if it has a PCI function."""
    unique_id: int = 0
    board_id: int = 0
    memory: int = 0
    tray: int = 0
    location: int = 0
    bus: int | None = None
    address: str = ""
    number: int | None = None
    """The N of /dev/tenstorrent/N, which a reset can change."""

    @property
    def is_remote(self) -> bool:
        return self.local != self.id

    @property
    def path(self) -> str:
        return "" if self.number is None else f"/dev/tenstorrent/{self.number}"


class Link(NamedTuple):
    """An Ethernet link. Within a host `peer` is a chip's id; in a link that leaves the host, a unique id."""

    chip: int
    channel: int
    peer: int
    peer_channel: int


@dataclass(frozen=True)
class Topology:
    chips: tuple[Chip, ...] = ()
    links: tuple[Link, ...] = ()
    exits: tuple[Link, ...] = ()
    source: str = SYSFS
    problems: tuple[str, ...] = ()

    @property
    def knows_links(self) -> bool:
        return self.source != SYSFS

    def cabled_to(self, address: str) -> set[str]:
        """The PCI addresses of the chips that a reset of this one would disturb, itself included.

        With no links known, that may be any of the host's. Empty if one is cabled to another host.
        """
        group = {chip.id for chip in self.chips if chip.address == address or not self.knows_links}
        pairs = [*((link.chip, link.peer) for link in self.links), *((chip.id, chip.local) for chip in self.chips)]
        while more := {end for pair in pairs if not group.isdisjoint(pair) for end in pair} - group:
            group |= more
        leaves_host = any(link.chip in group for link in self.exits)
        return {chip.address for chip in self.chips if chip.id in group and chip.address and not leaves_host}

    def bundles(self) -> list[tuple[Chip, ...]]:
        """What a workload can be given: each local chip, followed by those that are reached through it."""
        local = [chip for chip in self.chips if not chip.is_remote]
        remote = [chip for chip in self.chips if chip.is_remote]
        return [(chip, *(other for other in remote if other.local == chip.id)) for chip in local]


def board_named(name: str | None) -> str:
    """The entry of BOARDS for a name from sysfs or a descriptor. The letter in p150a is only a variant."""
    name = (name or "").lower()
    name = _OTHER_NAMES.get(name, name)
    return next((board for board in (name, name[:4]) if board in BOARDS), "unknown")


def memory_of(arch: str, harvested_banks: int) -> int:
    return {WORMHOLE: 6 * 2, BLACKHOLE: (8 - harvested_banks) * 4}.get(arch, 0) << 30


def bus_of(address: str) -> int:
    return int(address.split(":")[-2], 16)


def placed(chips: Collection[Chip], motherboard: str) -> tuple[Chip, ...]:
    """The chips with their trays and locations, which no two of them share."""
    slots = _slots(motherboard, (chip.bus for chip in chips))
    boards = list(dict.fromkeys(chip.board_id for chip in chips))
    by_id = {chip.id: chip for chip in chips}
    places: dict[tuple[int, int], Chip] = {}
    for chip in sorted(chips, key=lambda chip: (chip.is_remote, chip.id)):
        bus, location = by_id[chip.local].bus, chip.location
        if bus is None:
            tray = boards.index(chip.board_id) + 1
        elif bus & 0xF0 in (trays := GALAXY_TRAYS.get(chip.board, ())):
            tray, location = trays.index(bus & 0xF0) + 1, bus & 0x0F
        else:
            tray = slots.index(bus) + 1 if bus in slots else bus
        while (tray, location) in places:
            location += 1
        places[tray, location] = replace(chip, tray=tray, location=location)
    return tuple(sorted(places.values(), key=lambda chip: chip.id))


def _slots(motherboard: str, buses: Iterable[int | None]) -> tuple[int, ...]:
    if motherboard == "SIENAD8-2L2T" and 0x43 in buses:
        return _SIENA_WITH_BUS_43
    return _SLOTS.get(motherboard, ())
