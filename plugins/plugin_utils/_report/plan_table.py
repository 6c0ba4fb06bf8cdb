"""A plan, as text for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from .._rules.reporting.durations import roughly
from .._rules.reporting.forecast import Outlook, estimate
from .._text import table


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


def _why_idle(outlook: Outlook) -> str:
    return "none" if outlook.blocked_by else f"nothing to do ({'; '.join(outlook.states)})"
