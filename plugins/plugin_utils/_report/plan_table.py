"""A plan, as text for a terminal."""

from __future__ import annotations

from collections.abc import Sequence

from .._rules.reporting.durations import roughly
from .._rules.reporting.forecast import PlanEntry, estimate
from .._text import table


def plan_table(plan_entries: Sequence[PlanEntry], *, wide: bool = False) -> str:
    if not plan_entries:
        return "No node is selected."
    header = ("WAVE", "NODE", "TURN", "POLICIES", "STEPS") if wide else ("WAVE", "NODE", "STEPS")
    rows = [(_cells(entry, wide), _notes(entry)) for entry in plan_entries]
    return f"{table(header, rows)}\n\n{plan_summary(plan_entries)}"


def plan_summary(plan_entries: Sequence[PlanEntry]) -> str:
    going = sum(entry.wave is not None for entry in plan_entries)
    blocked = sum(bool(entry.blocked_by) for entry in plan_entries)
    summary = f"{going} of {len(plan_entries)} nodes to work on; {blocked} blocked."
    if total := estimate(plan_entries):
        basis = "going by earlier turns" if total.measured else "a guess until a turn has been measured"
        summary += f"\nAbout {roughly(total.seconds)} once the nodes are prepared and unblocked: {basis}."
    return summary


def _cells(entry: PlanEntry, wide: bool) -> list[str]:
    cells = ["-" if entry.wave is None else str(entry.wave), entry.name]
    if wide:
        cells += [roughly(entry.turn.seconds) if entry.turn else "-", ",".join(entry.policies) or "-"]
    return [*cells, ", ".join(entry.steps) or _why_idle(entry)]


def _notes(entry: PlanEntry) -> list[str]:
    notes = [f"with group {entry.group}"] if entry.group and entry.steps else []
    notes += [f"evicts {pod}" for pod in entry.evicts]
    notes += [f"blocked by {blocker}" for blocker in entry.blocked_by]
    return [*notes, *entry.notes]


def _why_idle(entry: PlanEntry) -> str:
    return "none" if entry.blocked_by else f"nothing to do ({'; '.join(entry.states)})"
