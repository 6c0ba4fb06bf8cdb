"""`ttfleet status`: once, live on a terminal, or as a log of changes."""

from __future__ import annotations

import argparse
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...plugins.plugin_utils._rules.reporting.overview import PolicyProgress
from ...plugins.plugin_utils._text import Json, timestamp
from ._connect import connected
from ._feed import Board, Feed
from ._names import policies_named
from ._output import FOR_PROGRAMS, Colour, clipped, is_terminal, paint, serialised, show
from ._view import alerts, overview, time_left

_HOME, _CLEAR, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[2J", "\x1b[K", "\x1b[J"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"
_MOST_CHANGES = 50


def status(args: argparse.Namespace) -> None:
    wide = args.output == "wide"
    with connected(args) as client:
        feed = Feed(client, args.namespace)
        boards = _chosen(feed.follow() if args.watch else [feed.read()], args.policies)
        if not args.watch:
            board = next(boards)
            show(args.output, _as_data(board), lambda: overview(board, wide=wide))
        elif args.output in FOR_PROGRAMS:
            _stream(boards, args.output)
        elif is_terminal():
            _redraw(boards, client.server, wide)
        else:
            _log(boards, wide)


def _chosen(boards: Iterable[Board], names: list[str]) -> Iterator[Board]:
    """The boards with only the named policies. These must exist at first; they may then go and come back."""
    keys = None
    for board in boards:
        keys = keys or policies_named(names, {standing.key for standing in board.standings})
        yield replace(board, standings=[standing for standing in board.standings if standing.key in keys or not names])


def _as_data(board: Board) -> Json:
    return {
        "controller": board.controller,
        "problem": board.problem or None,
        "standingDown": board.standing_down or None,
        "unhealthy": [
            {"name": name, "reason": health.reason, "message": health.message, "since": timestamp(health.since)}
            for name, health in board.unhealthy.items()
        ],
        "policies": [standing.to_dict() for standing in board.standings],
        "nodes": [entry for standing in board.standings for entry in standing.entries(board.now)],
    }


def _redraw(boards: Iterable[Board], server: str, wide: bool) -> None:
    """Draw each board in place and in one write, so that an end at any moment leaves the terminal as it should be."""
    start = _CLEAR
    for board in boards:
        columns, rows = shutil.get_terminal_size()
        heading = paint(f"{timestamp(board.now)}  {server}  (Ctrl-C ends)", Colour.DIM)
        lines = [heading, "", *overview(board, wide=wide, width=columns).split("\n")]
        if len(lines) >= rows:
            shown = max(rows - 2, 1)
            lines[shown:] = [paint(f"... {len(lines) - shown} more lines; without --watch, all are shown", Colour.DIM)]
        text = "".join(f"{_CLEAR_LINE}{clipped(line, columns)}\n" for line in lines)
        sys.stdout.write(f"{start}{_HOME}{_NO_WRAP}{text}{_CLEAR_BELOW}{_WRAP}")
        sys.stdout.flush()
        start = ""


def _changes(boards: Iterable[Board]) -> Iterator[tuple[Board, Json]]:
    """Each board with its data, less the policies and the nodes that stand as they did."""
    seen: dict[object, object] = {}
    for board in boards:
        data, before = _as_data(board), seen
        seen = {"cluster": (board.controller, bool(board.problem), board.standing_down, board.unhealthy)}
        for part, clockwork in (("policies", ("estimate",)), ("nodes", ("secondsOut", "message"))):
            keyed = {(part, item.get("kind") or item["policy"], item["name"]): item for item in data[part]}
            seen |= {
                key: [value for name, value in item.items() if name not in clockwork] for key, item in keyed.items()
            }
            data[part] = [item for key, item in keyed.items() if seen[key] != before.get(key)]
        if seen != before:
            yield board, data


def _stream(boards: Iterable[Board], output: str) -> None:
    for _, data in _changes(boards):
        print(("---\n" if output == "yaml" else "") + serialised(output, data), flush=True)


def _log(boards: Iterable[Board], wide: bool) -> None:
    changes = _changes(boards)
    board, data = next(changes)
    sick = data["unhealthy"]
    print(overview(board, wide=wide), end="\n\n", flush=True)
    for board, data in changes:
        moved = {f"{policy['kind']}/{policy['name']}" for policy in data["policies"]}
        nodes = data["nodes"] if wide else data["nodes"][:_MOST_CHANGES]
        lines = [
            *alerts(board),
            *(f"{node['name']} is unhealthy: {node['message']}" for node in data["unhealthy"] if node not in sick),
            *(_node_news(node) for node in nodes),
        ]
        if left_out := len(data["nodes"]) - len(nodes):
            lines.append(f"and {left_out} more changes")
        lines += [_policy_news(standing) for standing in board.standings if standing.key in moved]
        sick = data["unhealthy"]
        for line in lines:
            print(timestamp(board.now), paint(" ".join(line.splitlines()), None), flush=True)


def _policy_news(standing: PolicyProgress) -> str:
    done, busy, failed = (standing.counts[key] for key in ("upToDate", "inProgress", "failed"))
    left = f"; {time_left(standing)}" if standing.left or standing.held_by else ""
    return f"{standing.key}: {done} of {len(standing.lines)} done, {busy} busy, {failed} failed{left}"


def _node_news(node: Json) -> str:
    reason = f" ({node['reason']})" if node["reason"] not in ("", node["state"]) else ""
    message = f": {node['message']}" if node["message"] else ""
    return f"{node['name']} {node['policy']} {node['state']}{reason}{message}"
