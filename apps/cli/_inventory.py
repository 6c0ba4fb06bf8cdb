"""`ttfleet inventory`: what the fleet runs."""

from __future__ import annotations

import argparse
import csv
import sys
from collections import Counter
from collections.abc import Sequence

from ...plugins.plugin_utils._rules.reporting.inventory import InventoryEntry, entry_of, folded, has_device
from ...plugins.plugin_utils._text import listing, printable, table
from ._output import show
from ._survey import chosen, read_fleet

_COLUMNS = ("BOARDS", "DRIVER", "OWNER", "FIRMWARE", "KERNEL", "HEALTHY")
_HEALTH = {True: "yes", False: "NO", None: "unknown"}
_FORMULA_SIGNS = ("=", "+", "-", "@")


def inventory(args: argparse.Namespace) -> None:
    snapshots = chosen(args, read_fleet(args, "facts"))
    entries = [entry_of(snapshot) for snapshot in snapshots if args.all or has_device(snapshot)]
    if args.output == "csv":
        _write_csv(entries)
        return
    data = {"nodes": [entry.to_dict() for entry in entries]}
    show(args.output, data, lambda: _as_text(entries, len(snapshots) - len(entries), wide=args.output == "wide"))


def _as_text(entries: Sequence[InventoryEntry], hidden: int, *, wide: bool) -> str:
    lines = [f"Left out for having no Tenstorrent device: {hidden}. --all lists them."] if hidden else []
    if not entries:
        return "\n".join(lines) or "There is no node."
    if wide:
        return "\n".join([table(("NODE", *_COLUMNS), [_row(entry, [entry.name], []) for entry in entries]), *lines])
    rows = [_row(entry, [str(len(names))], [listing(names, 3)]) for entry, names in folded(entries)]
    return "\n".join([table(("COUNT", *_COLUMNS, "NODES"), rows), *lines])


def _row(entry: InventoryEntry, first: list[str], last: list[str]) -> tuple[list[str], list[str]]:
    known = (_boards(entry), entry.driver, entry.driver_owner, entry.firmware, entry.kernel)
    return [*first, *(cell or "-" for cell in known), _HEALTH[entry.healthy], *last], entry.problem.splitlines()


def _boards(entry: InventoryEntry) -> str:
    return ", ".join(f"{count} x {board}" for board, count in sorted(Counter(entry.boards).items()))


def _write_csv(entries: Sequence[InventoryEntry]) -> None:
    writer = csv.DictWriter(sys.stdout, InventoryEntry("").to_dict(), lineterminator="\n")
    writer.writeheader()
    for entry in entries:
        healthy = "" if entry.healthy is None else str(entry.healthy).lower()
        cells = {**entry.to_dict(), "boards": _boards(entry), "healthy": healthy}
        writer.writerow({column: _as_plain_text(cell or "") for column, cell in cells.items()})


def _as_plain_text(cell: str) -> str:
    """The cell, with a leading apostrophe if it begins like a formula, which a spreadsheet would run."""
    text = printable(cell).replace("\n", " ")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
