"""A host's chips, as `inspect` and `topology` show them."""

from __future__ import annotations

from ...plugins.module_utils._fabric.chips import Chip, Topology
from ...plugins.plugin_utils._text import Json, table


def chip_data(chip: Chip) -> Json:
    return {
        "id": chip.id,
        "uniqueID": str(chip.unique_id) if chip.unique_id else None,
        "arch": chip.arch,
        "boardType": chip.board,
        "tray": chip.tray,
        "asicLocation": chip.location,
        "pciAddress": chip.address or None,
        "path": chip.path or None,
        "remote": chip.is_remote,
    }


def chip_table(found: Topology) -> str:
    def row(chip: Chip) -> tuple[str, ...]:
        links = sum(chip.id in (link.chip, link.peer) for link in found.links)
        exits = sum(link.chip == chip.id for link in found.exits)
        way = f"through chip {chip.local}" if chip.is_remote else chip.path or "-"
        return tuple(map(str, (chip.id, chip.board, chip.tray, chip.location, chip.address or "-", way, links, exits)))

    header = ("CHIP", "BOARD", "TRAY", "LOCATION", "PCI ADDRESS", "DEVICE", "LINKS", "EXITS")
    return table(header, [(row(chip), ()) for chip in found.chips])
