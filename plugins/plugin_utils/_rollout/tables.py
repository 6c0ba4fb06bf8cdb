"""A plan and a run's results, as text for a terminal."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...module_utils._fleet.forecast import Outlook
from .closing import Result

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """A host's output must not be able to steer the terminal."""
    return _CONTROL.sub(" ", text)


def plan_table(outlooks: Sequence[Outlook]) -> str:
    if not outlooks:
        return "No node is selected."
    rows = [
        (
            ("-" if one.wave is None else str(one.wave), one.name, ", ".join(one.steps) or _why_idle(one)),
            [*(f"evicts {pod}" for pod in one.evicts), *(f"blocked by {blocker}" for blocker in one.blocked_by)],
        )
        for one in outlooks
    ]
    going, blocked = sum(one.wave is not None for one in outlooks), sum(bool(one.blocked_by) for one in outlooks)
    summary = f"{going} of {len(outlooks)} nodes to work on; {blocked} blocked."
    return f"{table(('WAVE', 'NODE', 'STEPS'), rows)}\n\n{summary}"


def result_table(results: Sequence[Result]) -> str:
    header = ("HOST", "BEFORE (kmd / fw)", "AFTER (kmd / fw)", "SECONDS OUT", "RESULT", "REASON")
    rows = [
        ((one.host, one.before, one.after, f"{one.seconds_out:.1f}", one.result, one.reason), one.message.splitlines())
        for one in results
    ]
    return table(header, rows)


def _why_idle(outlook: Outlook) -> str:
    return "none" if outlook.blocked_by else f"nothing to do ({'; '.join(outlook.states)})"


def table(header: Sequence[str], rows: Sequence[tuple[Sequence[str], Sequence[str]]]) -> str:
    """Each row has cells, and notes that go on lines of their own under it."""
    widths = [max(map(len, column)) for column in zip(header, *(cells for cells, _ in rows), strict=True)]
    lines = []
    for cells, notes in [(header, ()), *rows]:
        lines.append("  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip())
        lines += [f"{' ' * widths[0]}    {note}" for note in notes]
    return printable("\n".join(lines))
