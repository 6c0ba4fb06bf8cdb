"""`ttfleet wait`: blocks a pipeline until the cluster's policies are met, or cannot be."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Sequence

from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._rules.policy.model import Policy
from ...plugins.plugin_utils._rules.reporting.durations import duration
from ...plugins.plugin_utils._rules.reporting.overview import Outcome, PolicyProgress
from ...plugins.plugin_utils._text import printable
from ._connect import connected
from ._feed import Board, Feed
from ._names import policies_named
from ._output import show
from ._policies import read_named
from ._view import alerts, time_left

_ENDINGS = {Outcome.DONE: ("Done", 0), Outcome.FAILED: ("Failed", 3), Outcome.WAITING: ("TimedOut", 4)}
_NEWS_SECONDS = 10
_Verdicts = dict[str, tuple[Outcome, str]]


def wait(args: argparse.Namespace) -> int:
    from_file = () if args.filename is None else read_named(args, args.filename)
    began, keys, news = time.monotonic(), None, _News()
    with connected(args) as client:
        for board in Feed(client, args.namespace).follow():
            standings = {standing.key: standing for standing in board.standings if standing.policy}
            if keys is None:
                keys = _awaited(args.policies, from_file, standings)
            verdicts = judge(keys, from_file, standings)
            outcome = Outcome.WAITING if board.problem else overall(verdicts)
            if outcome is not Outcome.WAITING or time.monotonic() >= began + args.timeout:
                break
            news.tell(board, keys)
    result, code = _ENDINGS[outcome]
    policies = [{"policy": key, "result": own, "message": why} for key, (own, why) in verdicts.items()]
    lines = [*alerts(board), *(printable(f"{key}: {own}: {why}") for key, (own, why) in verdicts.items())]
    if outcome is Outcome.WAITING:
        lines.append(f"Timed out after {duration(args.timeout)}.")
    show(args.output, {"result": result, "policies": policies}, lambda: "\n".join(lines))
    return code


def judge(keys: Sequence[str], from_file: Sequence[Policy], standings: dict[str, PolicyProgress]) -> _Verdicts:
    """Each policy's outcome, and why. One from the file waits until the cluster has it, as from a GitOps tool."""
    specs = {policy.key: policy.spec for policy in from_file}

    def verdict(key: str) -> tuple[Outcome, str]:
        standing = standings.get(key)
        if standing is None or standing.policy is None:
            return (Outcome.WAITING, "it is not in the cluster") if key in specs else (Outcome.FAILED, "it was deleted")
        if specs.get(key, standing.policy.spec) != standing.policy.spec:
            return Outcome.WAITING, "the cluster has another spec than the file"
        return standing.outcome

    return {key: verdict(key) for key in keys}


def overall(verdicts: _Verdicts) -> Outcome:
    outcomes = {outcome for outcome, _ in verdicts.values()}
    return next(outcome for outcome in (Outcome.FAILED, Outcome.WAITING, Outcome.DONE) if outcome in outcomes)


def _awaited(names: list[str], from_file: Sequence[Policy], standings: dict[str, PolicyProgress]) -> list[str]:
    keys = policies_named(names, {policy.key for policy in from_file} or standings)
    if not keys:
        raise InputError("the cluster has no policy to wait for")
    return sorted(keys)


class _News:
    """Progress, on standard error: only when it changes, and not too often for a pipeline's log."""

    def __init__(self) -> None:
        self._told: object = None
        self._quiet_until = 0.0

    def tell(self, board: Board, keys: Sequence[str]) -> None:
        standings = [standing for standing in board.standings if standing.key in keys]
        cluster = (bool(board.problem), board.is_attended, board.standing_down)
        gist = [cluster, *((standing.counts, standing.held_by) for standing in standings)]
        if gist == self._told or time.monotonic() < self._quiet_until:
            return
        self._told, self._quiet_until = gist, time.monotonic() + _NEWS_SECONDS
        for line in alerts(board):
            print(line, file=sys.stderr)
        for standing in standings:
            left = f"; time left: {time_left(standing)}" if standing.left else ""
            print(printable(f"{standing.key}: {standing.outcome[1]}{left}"), file=sys.stderr)
