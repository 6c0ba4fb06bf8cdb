"""A plan, as text for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from .._rules.reporting.durations import roughly
from .._rules.reporting.forecast import PlanEntry, estimate
from .._text import table


def plan_table(plan_entries: Sequence[PlanEntry], *, wide: bool = False) -> str:
    if not plan_entries:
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
        for one in plan_entries
    ]
    going, blocked = (
        sum(one.wave is not None for one in plan_entries),
        sum(bool(one.blocked_by) for one in plan_entries),
    )
    summary = f"{going} of {len(plan_entries)} nodes to work on; {blocked} blocked."
    if total := estimate(plan_entries):
        basis = "going by earlier turns" if total.measured else "a guess until a turn has been measured"
        summary += f"\nAbout {roughly(total.seconds)} once the nodes are prepared and unblocked: {basis}."
    return f"{table(('WAVE', 'NODE', *('TURN', 'POLICIES') * wide, 'STEPS'), rows)}\n\n{summary}"


def _why_idle(entry: PlanEntry) -> str:
    return "none" if entry.blocked_by else f"nothing to do ({'; '.join(entry.states)})"
