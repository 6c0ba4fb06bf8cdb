"""The board as text: a line for each policy, and then the nodes, those in trouble first."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...plugins.plugin_utils._rules.components.registry import versioned_kinds
from ...plugins.plugin_utils._rules.reporting.durations import age, duration, roughly
from ...plugins.plugin_utils._rules.reporting.overview import NodeProgress, PolicyProgress
from ...plugins.plugin_utils._rules.reporting.timeline import urgency
from ...plugins.plugin_utils._rules.states import FAILED, IN_PROGRESS, UP_TO_DATE, State, Status
from ...plugins.plugin_utils._text import progress_bar, table
from ._feed import Board
from ._output import Colour, paint

_BAR = 20
_MOST_ALIKE = 2
_MOST_ROWS = 20  # with one state and reason
_MOST_NOTE_LINES = 5
_MOST_SICK = 10
_NARROW = 100  # below this width the bar is shorter, and a reason goes with its message
_COLOURS = {
    **dict.fromkeys(FAILED, Colour.RED),
    **dict.fromkeys(IN_PROGRESS, Colour.CYAN),
    **dict.fromkeys(UP_TO_DATE, Colour.GREEN),
    State.PENDING: Colour.YELLOW,
}


@dataclass(frozen=True)
class _Row:
    """A node under all its policies. `lead` is the line that has the most to say."""

    lead: NodeProgress
    versions: tuple[str, ...]
    policies: str


def by_state(cell: str) -> str:
    """A table's cell, in colour if it names a state."""
    return paint(cell, _COLOURS[State(cell)]) if cell in _COLOURS else cell


def overview(board: Board, *, wide: bool = False, width: int | None = None) -> str:
    """The whole board. With `width`, messages are wrapped and cut short. `wide` gives every node a line."""
    if not board.standings:
        return "\n".join(
            [*alerts(board), *_sick(board), "The cluster has no policy, and no playbook has left a record on a node."]
        )
    warnings = "\n".join([*alerts(board, width), *_sick(board, width)])
    parts = [warnings, _policy_table(board.standings, width), _node_table(board, wide, width)]
    return "\n\n".join(filter(None, parts))


def alerts(board: Board, width: int | None = None) -> Iterator[str]:
    if board.problem:
        yield from (paint(line, Colour.RED) for line in _wrapped(f"Out of date: {board.problem}", width))
    elif board.standing_down:
        yield from (paint(line, Colour.YELLOW) for line in _wrapped(board.standing_down, width))
    elif not board.is_attended and any(one.policy and (one.behind or not one.is_current) for one in board.standings):
        yield paint("No controller is running: nothing moves until one does, or a playbook runs.", Colour.YELLOW)


def _sick(board: Board, width: int | None = None) -> Iterator[str]:
    for name, health in list(board.unhealthy.items())[:_MOST_SICK]:
        text = f"{name} is unhealthy for {age(board.now - health.since)} ({health.reason}): {health.message}"
        yield from (paint(line, Colour.RED) for line in _wrapped(text, width))
    if (rest := len(board.unhealthy) - _MOST_SICK) > 0:
        yield paint(f"{rest} more nodes are unhealthy; `ttfleet inventory` lists them.", Colour.RED)


def time_left(standing: PolicyProgress) -> str:
    if standing.held_by:
        return f"held: {standing.held_by}"
    if standing.left is None:
        return "-"
    return f"about {roughly(standing.left.seconds)}" + ("" if standing.left.measured else " (a guess)")


def _policy_table(standings: Sequence[PolicyProgress], width: int | None) -> str:
    def row(standing: PolicyProgress) -> tuple[Sequence[str], Sequence[str]]:
        counts, name = standing.counts, standing.key
        if standing.is_deleted:
            name += " (deleted)"
        elif standing.policy is None:
            name += " (file)"
        if standing.paused:
            name += " [PAUSED]"
        done, busy, failed = f"{counts['upToDate']}/{counts['matched']}", counts["inProgress"], counts["failed"]
        note = standing.note or ("" if standing.is_current else "its last change has not been seen yet")
        bar = _bar(counts, _BAR if width is None or width >= _NARROW else _BAR // 2)
        cells = (name, standing.version or "-", bar, done, str(busy), str(failed), time_left(standing))
        return cells, _wrapped(note, width and width - 20)

    header = ("POLICY", "VERSION", "PROGRESS", "DONE", "BUSY", "FAILED", "TIME LEFT")
    return table(header, [row(standing) for standing in standings])


def _bar(counts: dict[str, int], size: int) -> str:
    parts = (counts[key] for key in ("upToDate", "inProgress", "failed"))
    return progress_bar(*parts, total=counts["matched"], size=size, is_utf8=sys.stdout.encoding.lower() == "utf-8")


def _node_table(board: Board, wide: bool, width: int | None) -> str:
    kinds = [kind for kind in versioned_kinds() if any(one.kind == kind and one.lines for one in board.standings)]
    lines: dict[str, list[tuple[PolicyProgress, NodeProgress]]] = {}
    for standing in board.standings:
        for line in standing.lines:
            lines.setdefault(line.node, []).append((standing, line))

    def row(pairs: list[tuple[PolicyProgress, NodeProgress]]) -> _Row:
        # A kind keeps its state while the other is at work, so of two in mid-turn the newer one counts.
        lead = min((line for _, line in pairs), key=lambda one: (urgency(one.status), -one.history.changed_at))
        versions = (next((_change(*pair) for pair in pairs if pair[0].kind == kind), "-") for kind in kinds)
        return _Row(lead, tuple(versions), ",".join(standing.key for standing, _ in pairs))

    rows = sorted(map(row, lines.values()), key=lambda one: (urgency(one.lead.status), one.lead.node))
    groups = [[row] for row in rows] if wide else list(_grouped(rows))
    names = [group[0].lead.node + (f" +{len(group) - 1}" if len(group) > 1 else "") for group in groups]
    room = width and width - max(map(len, ["NODE", *names])) - 4
    is_narrow = width is not None and width < _NARROW
    header = ["NODE", *(kind.name.upper() for kind in kinds), "STATE", "FOR"]
    if not is_narrow:
        header.append("REASON")
    if wide:
        header += ["CORDONED", "DOWNTIME", "POLICIES"]

    def shown(name: str, group: list[_Row]) -> tuple[Sequence[str], Sequence[str]]:
        status = group[0].lead.status
        reason = status.reason if status.reason != status.state else ""
        note = f"{reason}: {status.message}" if is_narrow and reason and status.message else status.message
        cells = [name, *_cells(group, board.now)]
        if not is_narrow:
            cells.append(reason or "-")
        if wide:
            cells += _wide_cells(group[0], board.now)
        return cells, _wrapped(note, room)

    return table(header, [*map(shown, names, groups)], by_state) if rows else ""


def _cells(group: Sequence[_Row], now: float) -> list[str]:
    columns = map(set, zip(*(row.versions for row in group), strict=True))
    versions = [alike.pop() if len(alike) == 1 else "various" for alike in columns]
    since = min((row.lead.since for row in group if row.lead.since), default=0)
    return [*versions, group[0].lead.status.state, age(now - since) if since else "-"]


def _wide_cells(row: _Row, now: float) -> list[str]:
    seconds = row.lead.seconds_out(now)
    return ["yes" if row.lead.cordoned else "no", duration(seconds) if seconds else "-", row.policies]


def _grouped(rows: Sequence[_Row]) -> Iterator[list[_Row]]:
    """The rows that share each line: idle nodes that say the same and, past a limit, all with one state and reason."""
    sorts: dict[Status, dict[object, list[_Row]]] = {}
    for row in rows:
        status = row.lead.status
        likeness = row.lead.node if status.state in IN_PROGRESS else (status.message, row.versions)
        sorts.setdefault(Status(status.state, status.reason), {}).setdefault(likeness, []).append(row)
    for alike in sorts.values():
        groups = [
            part for same in alike.values() for part in ([same] if len(same) > _MOST_ALIKE else [[row] for row in same])
        ]
        yield from groups[:_MOST_ROWS]
        if rest := [row for group in groups[_MOST_ROWS:] for row in group]:
            yield rest


def _change(standing: PolicyProgress, line: NodeProgress) -> str:
    if line.version == standing.target or line.status.state in UP_TO_DATE:
        return line.version or "none"
    return f"{line.version or '?'} -> {standing.target}"


def _wrapped(text: str, width: int | None) -> list[str]:
    if width is None:
        return text.splitlines()
    return textwrap.wrap(text, max(width, 20), max_lines=_MOST_NOTE_LINES, placeholder=" ...", break_on_hyphens=False)
