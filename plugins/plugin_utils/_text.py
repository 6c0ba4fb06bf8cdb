"""Text for people and for the API: times, lists and tables, and a host's words made safe to show."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]

# Control characters, what reverses the direction of text, and half a character, which cannot be encoded.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text with spaces for control characters, so that a host's output cannot steer the terminal."""
    return _CONTROL.sub(" ", text)


def basic_authorization(user: str, password: str) -> str:
    """The value of an Authorization header."""
    login = f"{user}:{password}".encode(errors="replace")
    return f"Basic {base64.b64encode(login).decode()}"


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_of(text: str | None) -> float:
    """The inverse of `timestamp`; 0 for anything else."""
    try:
        return datetime.fromisoformat(text or "").timestamp()
    except ValueError:
        return 0


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items with commas, and how many more there are."""
    names = list(map(str, items))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def table(
    header: Sequence[str], rows: Sequence[tuple[Sequence[str], Sequence[str]]], paint: Callable[[str], str] = str
) -> str:
    """Aligned columns. A row is its cells, and notes for lines of their own under it. `paint` may colour a cell."""
    widths = [max(map(len, column)) for column in zip(header, *(cells for cells, _ in rows), strict=True)]
    lines = []
    for cells, notes in [(header, ()), *rows]:
        shown = (
            paint(printable(cell).replace("\n", " ")) + " " * (width - len(cell))
            for cell, width in zip(cells, widths, strict=True)
        )
        lines.append("  ".join(shown).rstrip())
        lines += [f"{' ' * widths[0]}    {printable(note)}" for note in notes]
    return "\n".join(lines)


def progress_bar(done: int, busy: int, failed: int, *, total: int, size: int, is_utf8: bool) -> str:
    """A bar of `size` characters, full only when all are done. One busy or failed node shows among thousands."""
    glyphs = "█▒x·" if is_utf8 else "#>x."
    is_anyone_left = done + busy + failed < total
    busy, failed = (max(1, size * count // total) if count else 0 for count in (busy, failed))
    room = max(size - busy - failed, 0)
    done = min(size * done // (total or 1), room) if is_anyone_left or not done else room
    return (glyphs[0] * done + glyphs[1] * busy + glyphs[2] * failed).ljust(size, glyphs[3])[:size]


def plain(value: Any) -> Any:
    """A copy without Ansible's subclasses of str and dict, and so without any trust in templates."""
    return json.loads(json.dumps(value, default=str))
