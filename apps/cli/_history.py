"""`ttfleet history` and `ttfleet rollback`: the nodes' last turns, and the way back from them."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterable, Mapping, Sequence

from ...plugins.module_utils._codec import UnreadableError
from ...plugins.module_utils._errors import FleetError
from ...plugins.module_utils._turns import STORED, Software, Turn
from ...plugins.plugin_utils._playbook.survey import Survey
from ...plugins.plugin_utils._rules.components.registry import MAINTENANCE, REPAIR, versioned_kinds
from ...plugins.plugin_utils._rules.marks import turn_history
from ...plugins.plugin_utils._rules.planner import turn_record
from ...plugins.plugin_utils._rules.reporting.inventory import why_unknown
from ...plugins.plugin_utils._rules.reporting.way_back import way_back
from ...plugins.plugin_utils._rules.snapshot import Snapshot
from ...plugins.plugin_utils._text import Json, table, timestamp
from ._output import show, show_policies
from ._survey import Stderr, chosen, node_names, read_fleet


def history(args: argparse.Namespace) -> None:
    # A node of the cluster has its history in an annotation, so no host needs to be asked for that.
    survey = read_fleet(args, "history", reads_hosts=not args.node)
    if args.node and args.node not in survey.snapshots:
        survey = read_fleet(args, "history")
    snapshots = _named(survey, chosen(args, survey) if survey.entries else survey.snapshots.values(), args.node)
    turns = [(snapshot.node.name, turn) for snapshot in snapshots for turn in _turns(survey, snapshot)]
    turns.sort(key=lambda pair: (pair[1].began, pair[0]))
    show(args.output, {"turns": [_as_data(*pair) for pair in turns]}, lambda: _as_text(turns))


def rollback(args: argparse.Namespace) -> None:
    survey = read_fleet(args, "history")
    last: dict[str, Turn] = {}
    for snapshot in _named(survey, chosen(args, survey), *args.nodes):
        earliest = -math.inf if args.since is None else snapshot.now - args.since
        turns = [
            one for one in _turns(survey, snapshot) if _may_have_upgraded(one) and (one.ended or math.inf) > earliest
        ]
        if turns:
            last[snapshot.node.name] = turns[-1]
    generated = way_back(list(survey.snapshots.values()), last, is_whole_fleet=not args.limit)
    if not generated.manifests:
        raise FleetError("; ".join(generated.lines()) or "there is no turn to undo; see `ttfleet history`")
    show_policies(generated, "What each node ran before its last turn.")


def _may_have_upgraded(turn: Turn) -> bool:
    """Whether it was more than a repair or a maintenance, which must not hide the upgrade that is to be undone."""
    kinds = {key.partition("/")[0] for key in turn.policies}
    return not (turn.maintenance or (kinds and kinds <= {REPAIR.name, MAINTENANCE.name}))


def _named(survey: Survey, snapshots: Iterable[Snapshot], *names: str | None) -> list[Snapshot]:
    """The snapshots that the names stand for. All, if there is no name."""
    wanted = node_names(survey, filter(None, names))
    return [snapshot for snapshot in snapshots if snapshot.node.name in wanted or not wanted]


def _turns(survey: Survey, snapshot: Snapshot) -> list[Turn]:
    """The node's turns, the oldest first. What cannot be read is a warning, so that the rest is still shown."""
    node, stored = snapshot.node, tuple[Turn, ...]()
    text = node.annotations.get(turn_history.ANNOTATION) if node.in_cluster else survey.entries[node.name].history
    try:
        stored = STORED.loads(text, f"the history of {node.name}").turns if text else ()
    except UnreadableError as error:
        Stderr().warn(str(error))
    if not node.in_cluster and snapshot.progress.facts is None:
        Stderr().warn(f"{node.name} keeps its history itself, and {why_unknown(snapshot)}")
    latest = turn_record.under_way(snapshot)
    return [*stored, latest] if latest and all(turn.began != latest.began for turn in stored) else list(stored)


def _as_data(node: str, turn: Turn) -> Json:
    return {
        "node": node,
        "began": timestamp(turn.began),
        "ended": timestamp(turn.ended) if turn.ended else None,
        "before": _versions(turn.before),
        "after": _versions(turn.after),
        "result": turn.result,
        "reason": turn.reason or None,
        "by": turn.by,
        "policies": list(turn.policies),
        **({"maintenance": done} if (done := _maintenance_id(turn)) else {}),
    }


def _maintenance_id(turn: Turn) -> str:
    before, after = (software.versions.get(MAINTENANCE.name, "") for software in (turn.before, turn.after))
    return after if after != before else ""


def _versions(software: Software) -> Mapping[str, str | None]:
    return {kind.name: software.versions.get(kind.name) for kind in versioned_kinds()}


def _as_text(turns: Sequence[tuple[str, Turn]]) -> str:
    def change(turn: Turn, kind: str) -> str:
        before, after = turn.before.of(kind), turn.after.of(kind)
        return (before[0] or "-") if before == after else f"{before[0] or 'none'} -> {after[0] or '?'}"

    def cells(node: str, turn: Turn) -> list[str]:
        seconds = f"{turn.ended - turn.began:.0f}" if turn.ended else "-"
        is_maintained = any(key.startswith(f"{MAINTENANCE.name}/") for key in turn.policies)
        maintenance = f"maintenance {_maintenance_id(turn)}".strip() if is_maintained else ""
        remark = turn.reason or ("your tasks" if turn.maintenance else maintenance)
        result = f"{turn.result} ({remark})" if remark else turn.result
        return [
            node,
            timestamp(turn.began),
            seconds,
            *(change(turn, kind.name) for kind in versioned_kinds()),
            result,
            turn.by,
        ]

    header = ("NODE", "BEGAN", "SECONDS", *(kind.name.upper() for kind in versioned_kinds()), "RESULT", "BY")
    return table(header, [(cells(*pair), ()) for pair in turns]) if turns else "No turn is on record."
