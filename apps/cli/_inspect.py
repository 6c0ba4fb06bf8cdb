"""`ttfleet inspect`: the file's content decides what it is, never its name."""

from __future__ import annotations

import argparse
import codecs
import sys
from pathlib import Path

from ...plugins.module_utils._errors import InputError
from ...plugins.module_utils._fleet.vocabulary import Json
from ...plugins.module_utils._host import tt_smi
from ...plugins.module_utils._host.bundle import read_bundle
from ...plugins.module_utils._host.devices import BUNDLE_FOLDERS
from ...plugins.plugin_utils._rollout.tables import table
from ._output import show

MAX_SNAPSHOT_BYTES = 16 << 20
_GZIP = b"\x1f\x8b"


def inspect(args: argparse.Namespace) -> None:
    try:
        with sys.stdin.buffer if args.file == "-" else Path(args.file).open("rb") as stream:
            content = stream.read(MAX_SNAPSHOT_BYTES + 1)
        found, text = _bundle(Path(args.file)) if content.startswith(_GZIP) and args.file != "-" else _snapshot(content)
    except OSError as error:
        raise InputError(f"{args.file}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{args.file}: {error}") from None
    show(args.output, found, lambda: text)


def _bundle(path: Path) -> tuple[Json, str]:
    bundle = read_bundle(path)
    names = {folder: board for board, folders in BUNDLE_FOLDERS.items() for folder in folders}
    boards = sorted(bundle.folders)
    rows = [((board, names.get(board, "-")), ()) for board in boards]
    return {
        "version": bundle.version,
        "boards": boards,
    }, f"Firmware {bundle.version}\n\n{table(('IMAGE', 'BOARD'), rows)}"


def _snapshot(content: bytes) -> tuple[Json, str]:
    if len(content) > MAX_SNAPSHOT_BYTES:
        raise InputError(f"is larger than the limit of {MAX_SNAPSHOT_BYTES >> 20} MiB for a snapshot")
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        chips = tt_smi.parse(content.decode("utf-16" if utf16 else "utf-8-sig", errors="replace"))
    except InputError as error:
        raise InputError(f"is neither a firmware bundle nor a tt-smi snapshot: {error}") from None
    found = [{"boardType": chip.board_type, "pciAddress": chip.address, "firmware": chip.firmware} for chip in chips]
    rows = [
        ((chip.board_type or "-", chip.address or ("remote" if chip.remote else "-"), chip.firmware or "-"), ())
        for chip in chips
    ]
    return {"chips": found}, table(("BOARD", "PCI ADDRESS", "FIRMWARE"), rows)
