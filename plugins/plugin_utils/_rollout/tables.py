"""A plan and a run's results, as text for a terminal."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...module_utils._fleet.durations import roughly
from ...module_utils._fleet.forecast import Outlook, estimate
from ...module_utils._text import printable
from .closing import Result

__all__ = ["plan_table", "printable", "result_table", "table"]


def plan_table(outlooks: Sequence[Outlook], *, wide: bool = False) -> str:
    if not outlooks:
        return "No node is selected."
    rows = [
        (
            (
                "-" if one.wave is None else str(one.wave),
                one.name,
                *((roughly(one.turn.seconds) if one.turn else "-", ",".join(one.policies) or "-") if wide else ()),
                ", ".join(one.steps) or _why_idle(one),
            ),
            [
                *[f"with group {one.group}"] * bool(one.group and one.steps),
                *(f"evicts {pod}" for pod in one.evicts),
                *(f"blocked by {blocker}" for blocker in one.blocked_by),
                *one.notes,
            ],
        )
        for one in outlooks
    ]
    going, blocked = sum(one.wave is not None for one in outlooks), sum(bool(one.blocked_by) for one in outlooks)
    summary = f"{going} of {len(outlooks)} nodes to work on; {blocked} blocked."
    if total := estimate(outlooks):
        basis = "going by earlier turns" if total.measured else "a guess until a turn has been measured"
        summary += f"\nAbout {roughly(total.seconds)} once the nodes are prepared and unblocked: {basis}."
    return f"{table(('WAVE', 'NODE', *('TURN', 'POLICIES') * wide, 'STEPS'), rows)}\n\n{summary}"


def result_table(results: Sequence[Result]) -> str:
    header = ("HOST", "BEFORE (kmd / fw)", "AFTER (kmd / fw)", "SECONDS OUT", "RESULT", "REASON")
    rows = [
        ((one.host, one.before, one.after, f"{one.seconds_out:.1f}", one.result, one.reason), one.message.splitlines())
        for one in results
    ]
    return table(header, rows)


def _why_idle(outlook: Outlook) -> str:
    return "none" if outlook.blocked_by else f"nothing to do ({'; '.join(outlook.states)})"


def table(
    header: Sequence[str], rows: Sequence[tuple[Sequence[str], Sequence[str]]], paint: Callable[[str], str] = str
) -> str:
    """Each row has cells, and notes that go on lines of their own under it. `paint` may colour a cell."""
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
