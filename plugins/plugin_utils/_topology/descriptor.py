"""A cluster descriptor: the YAML in which UMD pictures one host."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

import yaml

from ...module_utils._errors import InputError
from ...module_utils._fabric.chips import STAGED, WORMHOLE, Chip, Link, Topology, board_named, bus_of, memory_of, placed
from .._rules.policy.yaml_documents import Document, read_documents

MAX_CHIPS = 256
_REQUIRED = ("arch", "ethernet_connections", "chips_with_mmio")
_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_Path = tuple[str | int, ...]


def parse(content: bytes, name: str, source: str = STAGED) -> Topology:
    documents = read_documents(content, name)
    if len(documents) != 1 or not isinstance(documents[0].value, dict):
        raise InputError(f"{name}: a cluster descriptor is one YAML mapping, for one host")
    return _Reader(documents[0], name).topology(source)


class _Reader:
    def __init__(self, document: Document, name: str) -> None:
        self._document, self._name = document, name
        for key in _REQUIRED:
            if key not in document.value:
                self._refuse((key,), "is missing")
        self._archs = self._by_chip("arch")
        if len(self._archs) > MAX_CHIPS:
            self._refuse(("arch",), f"has more than the limit of {MAX_CHIPS} chips")

    def topology(self, source: str) -> Topology:
        links = tuple(self._links("ethernet_connections", "chip"))
        exits = tuple(self._links("ethernet_connections_to_remote_devices", "remote_chip_id"))
        chips = list(self._chips(links))
        lost = sorted(self._archs.keys() - {chip.id for chip in chips})
        problems = tuple(f"{self._name}: chip {chip} has no local chip on its board" for chip in lost)
        links = tuple(link for link in links if link.chip not in lost and link.peer not in lost)
        exits = tuple(link for link in exits if link.chip not in lost)
        return Topology(placed(chips, ""), links, exits, source, problems)

    def _chips(self, links: tuple[Link, ...]) -> Iterator[Chip]:
        numbers, boards, addresses = self._numbers(), self._boards(), self._addresses()
        unique_ids, locations = self._by_chip("chip_unique_ids"), self._by_chip("asic_locations")
        buses, harvesting = self._by_chip("chip_to_bus_id"), self._by_chip("harvesting")
        for chip, arch in sorted(self._archs.items()):
            if not isinstance(arch, str) or not re.fullmatch(r"\w{1,32}", arch, re.ASCII):
                self._refuse(("arch", chip), "must be a name, such as wormhole_b0")
            arch = WORMHOLE if arch.lower() == "wormhole" else arch.lower()
            board_id, board, mates = boards.get(chip, (0, "unknown", _neighbours(chip, links)))
            local = chip if chip in numbers else min(numbers.keys() & mates, default=None)
            if local is None:
                continue
            masks = self._mapping(("harvesting", chip), harvesting.get(chip))
            banks = self._integer(("harvesting", chip, "dram_harvesting_mask"), masks.get("dram_harvesting_mask", 0), 8)
            bus = self._integer(("chip_to_bus_id", chip), buses[chip], 16) if chip in buses else None
            yield Chip(
                id=chip,
                arch=arch,
                board=board,
                local=local,
                unique_id=self._integer(("chip_unique_ids", chip), unique_ids.get(chip, chip << 32), 64),
                board_id=board_id,
                memory=memory_of(arch, banks.bit_count()),
                location=self._integer(("asic_locations", chip), locations.get(chip, int(local != chip)), 16),
                bus=bus_of(addresses[chip]) if chip in addresses else bus,
                address=addresses.get(chip, ""),
                number=numbers.get(chip),
            )

    def _numbers(self) -> dict[int, int]:
        numbers: dict[int, int] = {}
        for path, entry in self._entries("chips_with_mmio"):
            for chip, number in entry.items() if isinstance(entry, dict) else [(entry, entry)]:
                if self._integer(path, number, 16) in numbers.values():
                    self._refuse(path, f"device {number} is given to two chips")
                numbers[self._chip(path, chip)] = self._integer(path, number, 16)
        return numbers

    def _boards(self) -> dict[int, tuple[int, str, set[int]]]:
        boards: dict[int, tuple[int, str, set[int]]] = {}
        for path, entry in self._entries("boards"):
            parts = (self._mapping(path, part) for part in (entry if isinstance(entry, list) else [entry]))
            fields = {key: value for part in parts for key, value in part.items()}
            chips = {self._chip(path, chip) for chip in self._list((*path, "chips"), fields.get("chips"))}
            board_id = self._integer((*path, "board_id"), fields.get("board_id"), 64)
            boards |= dict.fromkeys(chips, (board_id, board_named(str(fields.get("board_type"))), chips))
        return boards

    def _addresses(self) -> dict[int, str]:
        """Each chip's PCI address, from the text as written: YAML takes 0000:41:00.0 for a number in base 60."""
        addresses = {}
        for chip in self._by_chip("chip_pci_bdfs"):
            _, node = self._document.locate(("chip_pci_bdfs", str(chip)))
            addresses[chip] = node.value.lower() if isinstance(node, yaml.ScalarNode) else ""
            if not _ADDRESS.fullmatch(addresses[chip]):
                cause = "must be a PCI address, such as 0000:41:00.0; if it is a number, a YAML tool has rewritten it"
                self._refuse(("chip_pci_bdfs", chip), cause)
        return addresses

    def _links(self, key: str, peer_key: str) -> Iterator[Link]:
        for path, entry in self._entries(key):
            if len(self._list(path, entry)) < 2:
                self._refuse(path, "must have two ends")
            near, far = (self._mapping(path, end) for end in entry[:2])
            peer = far.get(peer_key)
            yield Link(
                self._chip((*path, 0, "chip"), near.get("chip")),
                self._integer((*path, 0, "chan"), near.get("chan"), 8),
                self._chip((*path, 1), peer) if peer_key == "chip" else self._integer((*path, 1, peer_key), peer, 64),
                self._integer((*path, 1, "chan"), far.get("chan"), 8),
            )

    def _by_chip(self, key: str) -> dict[int, Any]:
        entries = self._mapping((key,), self._document.value.get(key)).items()
        if key == "arch":
            return {self._integer((key,), chip, 16): value for chip, value in entries}
        return {self._chip((key,), chip): value for chip, value in entries}

    def _entries(self, key: str) -> Iterator[tuple[_Path, Any]]:
        return (((key, index), one) for index, one in enumerate(self._list((key,), self._document.value.get(key))))

    def _mapping(self, path: _Path, value: Any) -> dict[Any, Any]:
        if not isinstance(value, dict | None):
            self._refuse(path, "must be a mapping")
        return value or {}

    def _list(self, path: _Path, value: Any) -> list[Any]:
        if not isinstance(value, list | None):
            self._refuse(path, "must be a list")
        return value or []

    def _chip(self, path: _Path, value: Any) -> int:
        chip = self._integer(path, value, 16)
        if chip not in self._archs:
            self._refuse(path, f"names chip {chip}, which is not under arch")
        return chip

    def _integer(self, path: _Path, value: Any, bits: int) -> int:
        """A whole number of at most `bits` bits. It may be text, as a bus id is, or a key in a file saved as JSON."""
        with suppress(ValueError):
            number = int(value, 0) if isinstance(value, str) else value
            if type(number) is int and 0 <= number < 1 << bits:
                return number
        return self._refuse(path, f"must be a whole number from 0 to {(1 << bits) - 1}")

    def _refuse(self, path: _Path, cause: str) -> NoReturn:
        by_chip = isinstance(self._document.value.get(path[0]), dict)
        line, _ = self._document.locate(tuple(map(str, path)) if by_chip else path)
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
        raise InputError(f"{self._name}:{line}: {field}: {cause}")


def _neighbours(chip: int, links: tuple[Link, ...]) -> set[int]:
    """A linked chip and its peers, which stand in for its board: old descriptors list no boards."""
    return {end for link in links if chip in (link.chip, link.peer) for end in (link.chip, link.peer)}
