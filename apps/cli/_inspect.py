"""`ttfleet inspect`: the file's content decides what it is, never its name."""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections import Counter
from pathlib import Path

from ...plugins.module_utils._errors import InputError
from ...plugins.module_utils._host import tt_smi
from ...plugins.module_utils._host.bundle import read_bundle
from ...plugins.module_utils._host.devices import BUNDLE_FOLDERS
from ...plugins.plugin_utils._text import Json, printable, table
from ...plugins.plugin_utils._topology import descriptor, factory
from ._chips import chip_data, chip_table
from ._output import show

MAX_SNAPSHOT_BYTES = 16 << 20
_GZIP = b"\x1f\x8b"


def inspect(args: argparse.Namespace) -> None:
    try:
        with sys.stdin.buffer if args.file == "-" else Path(args.file).open("rb") as stream:
            content = stream.read(MAX_SNAPSHOT_BYTES + 1)
    except OSError as error:
        raise InputError(f"{args.file}: {error.strerror}") from None
    found, text = _described(content, args.file)
    show(args.output, found, lambda: text)


def _described(content: bytes, name: str) -> tuple[Json, str]:
    """What a file holds, as data and as text for people."""
    # Not json.loads: this may be a descriptor, or a snapshot with log lines around it.
    text = content.decode(json.detect_encoding(content), errors="replace")
    is_packed = content.startswith(_GZIP)
    if not is_packed and '"device_info"' not in text:
        if re.search(r"chips_with_mmio|ethernet_connections|\barch:", text):
            return _cluster_descriptor(content, name)
        if re.search(r"\bhosts[\s:]{0,9}[{<[]", text) and "hostname" in text:
            return _factory_descriptor(content, name)
    try:
        if is_packed and name != "-":
            return _bundle(Path(name))
        if len(content) > MAX_SNAPSHOT_BYTES:
            raise InputError(f"is larger than the limit of {MAX_SNAPSHOT_BYTES >> 20} MiB for a snapshot")
        return _snapshot(text)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _cluster_descriptor(content: bytes, name: str) -> tuple[Json, str]:
    found = descriptor.parse(content, name)
    devices = [{"name": f"tt-{one[0].id}", "chipCount": len(one), "path": one[0].path} for one in found.bundles()]
    rows = [(tuple(map(str, device.values())), ()) for device in devices]
    text = "\n\n".join([chip_table(found), table(("DEVICE", "CHIPS", "PATH"), rows), *map(printable, found.problems)])
    return {"chips": [{**chip_data(chip), "firmware": None} for chip in found.chips], "devices": devices}, text


def _factory_descriptor(content: bytes, name: str) -> tuple[Json, str]:
    found = factory.parse(content, name)
    ends = Counter(end.host for cable in found.cables for end in cable)
    hosts = [{"name": host, **site, "linkEnds": ends[host]} for host, site in found.sites.items()]
    rows = [(tuple(str(value) or "-" for value in host.values()), ()) for host in hosts]
    return {"hosts": hosts}, table(("HOST", "HALL", "AISLE", "RACK", "SHELF", "LINK ENDS"), rows)


def _bundle(path: Path) -> tuple[Json, str]:
    bundle = read_bundle(path)
    names = {folder: board for board, folders in BUNDLE_FOLDERS.items() for folder in folders}
    boards = sorted(bundle.folders)
    rows = [((board, names.get(board, "-")), ()) for board in boards]
    text = f"Firmware {bundle.version}\n\n{table(('IMAGE', 'BOARD'), rows)}"
    return {"version": bundle.version, "boards": boards}, text


def _snapshot(text: str) -> tuple[Json, str]:
    try:
        chips = tt_smi.parse(text)
    except InputError as error:
        raise InputError(f"is not a firmware bundle, a descriptor or a tt-smi snapshot: {error}") from None
    found = [{"boardType": chip.board_type, "pciAddress": chip.address, "firmware": chip.firmware} for chip in chips]
    rows = [
        ((chip.board_type or "-", chip.address or ("remote" if chip.remote else "-"), chip.firmware or "-"), ())
        for chip in chips
    ]
    return {"chips": found}, table(("BOARD", "PCI ADDRESS", "FIRMWARE"), rows)
