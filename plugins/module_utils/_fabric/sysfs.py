"""The chips that a host shows now, alone or as the truth under a descriptor. Nothing here opens a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from .._host.devices import Device, read_devices, unreadable
from .._host.system import Host
from .chips import WORMHOLE, Chip, Topology, board_named, bus_of, memory_of, placed

_LIKENESSES: tuple[Callable[[Chip], object], ...] = (
    lambda chip: chip.address or None,
    lambda chip: chip.bus,
    lambda chip: chip.board_id or None,
    lambda chip: chip.number,
)


def read_topology(host: Host, described: Topology | None = None) -> Topology:
    return topology_of(read_devices(host), motherboard(host), described)


def motherboard(host: Host) -> str:
    return host.read("/sys/class/dmi/id/board_name") or ""


def topology_of(devices: Sequence[Device], motherboard: str, described: Topology | None = None) -> Topology:
    """The chips that sysfs shows, with the ids, remote chips and links from a descriptor, which may be old."""
    known = described or Topology()
    present = [_chip(device) for device in devices]
    found = _matched([chip for chip in known.chips if not chip.is_remote], present)
    chips = [chip for chip in known.chips if chip.is_remote and chip.local in found]
    chips += [
        replace(chip, address=now.address, bus=now.bus, number=now.number)
        for chip in known.chips
        if (now := found.get(chip.id))
    ]
    kept = {chip.id for chip in chips}
    new = [chip for chip in present if chip not in found.values()]
    problems = [f"chip {chip.id} of the descriptor is not on the host" for chip in known.chips if chip.id not in kept]
    problems += [f"{chip.address} is not in the descriptor" for chip in new if described]
    next_id = 1 + max((chip.id for chip in known.chips), default=-1)
    return replace(
        known,
        chips=placed([*chips, *_numbered(new, next_id)], motherboard),
        links=tuple(link for link in known.links if kept >= {link.chip, link.peer}),
        exits=tuple(link for link in known.exits if link.chip in kept),
        problems=(*known.problems, *problems, *unreadable(devices)),
    )


def _chip(device: Device) -> Chip:
    arch, board = WORMHOLE if device.architecture == "wormhole" else device.architecture, board_named(device.board)
    harvested_banks = 1 if board == "p100" or device.board == "galaxy-blackhole-cf" else 0
    return Chip(
        id=0,
        arch=arch,
        board=board,
        local=0,
        unique_id=_hexadecimal(device.asic_id),
        board_id=_hexadecimal(device.serial),
        memory=memory_of(arch, harvested_banks),
        bus=bus_of(device.address),
        address=device.address,
        number=device.number,
    )


def _hexadecimal(text: str | None) -> int:
    with suppress(ValueError):
        return int(text or "", 16) % (1 << 64)
    return 0


def _numbered(local: Sequence[Chip], first: int) -> list[Chip]:
    """The chips with ids as UMD gives them: by PCI address, and then the n300s' second chips, which sysfs lacks."""
    chips = [replace(chip, id=index, local=index) for index, chip in enumerate(local, start=first)]
    n300s = enumerate((chip for chip in chips if chip.board == "n300"), start=first + len(chips))
    return [*chips, *(replace(chip, id=index, unique_id=0, address="", number=None) for index, chip in n300s)]


def _matched(described: Sequence[Chip], present: Sequence[Chip]) -> dict[int, Chip]:
    """The present chip for each described chip's id.

    Each is found by the surest thing that tells it from the others. If that finds nothing, a weaker one would mislead.
    """
    found: dict[int, Chip] = {}
    for chip in described:
        for likeness in _LIKENESSES:
            wanted = likeness(chip)
            if wanted is None or sum(likeness(other) == wanted for other in described) > 1:
                continue
            if all(likeness(other) is None for other in present):  # as before the driver shows the serials
                continue
            alike = [other for other in present if likeness(other) == wanted and other not in found.values()]
            if len(alike) == 1 and _may_be(chip, alike[0]):
                found[chip.id] = alike[0]
            if len(alike) < 2:
                break
    return found


def _may_be(described: Chip, present: Chip) -> bool:
    """Whether the two can be the same chip. Another card may have been put in its slot."""
    return described.arch == present.arch and len({described.board, present.board} - {"unknown"}) < 2
