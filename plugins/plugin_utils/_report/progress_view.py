"""A playbook's rollout for a person to follow: the plan, the news, a status line, and what to do in the end.

Each part has a limit of lines, so the whole stays within 80 for a fleet of any size. The log has the rest.
"""

from __future__ import annotations

import textwrap
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from .._rules.reporting.durations import duration
from .._rules.states import FAILED, IN_PROGRESS, UP_TO_DATE, Reason, State, Status
from .._text import Json, listing, printable, progress_bar
from .result_table import SKIPPED, Result, result_table

_FEW_HOSTS = 8  # with more, their turns are counted and not named
_MOST_LINES = {"news": 7, "warnings": 4, "failures": 4}
_PLAN_ROWS = 3
_TROUBLED_ROWS = 5
_MESSAGE_LINES = 3
_ERRORS = 2
_BAD_INPUT_LINES = 20
_LINE_LENGTH = 220
_LONG_WAITS = (Reason.WAITING_FOR_COMPLETION, Reason.CANARY_SOAKING, Reason.HEALTH_GATE_SETTLING, Reason.REBOOTING)
GOOD, BAD, NOTABLE = "good", "bad", "notable"


@dataclass(frozen=True)
class Line:
    text: str
    tone: str = ""


class ProgressView:
    """Turns the journal's entries into the lines to print."""

    def __init__(self, doctor: str, again: str, remarks: Sequence[str] = ()) -> None:
        """The command that looks into a failure, the one that repeats this run, and any remark on them."""
        self._doctor, self._again, self._remarks = doctor, again, remarks
        self._due: set[str] = set()
        self._statuses: dict[str, dict[str, Status]] = {}
        self._busy: dict[str, Status] = {}
        self._left_at: dict[str, float] = {}
        self._done: set[str] = set()
        self._failed: set[str] = set()
        self._tenths = 0
        self._shown: Counter[str] = Counter()
        self._said: set[str] = set()
        self._explained: set[str] | None = None

    def lines(self, entry: Json, now: float) -> list[Line]:
        content = entry["content"]
        match entry["kind"]:
            case "plan":
                return list(self._plan(content))
            case "status":
                return self._status(content, now)
            case "results":
                return list(self._results([Result(**result) for result in content]))
            case "warning":
                return self._limited("warnings", Line(f"warning: {' '.join(printable(content).split())}", NOTABLE))
        return self._limited("news", Line(_one_line(content)))

    def status_line(self, seconds: float, *, is_utf8: bool) -> str:
        """The line that a terminal draws over and over. Empty once the results are out."""
        if self._explained is not None:
            return ""
        if not self._due:
            return f"Reading the hosts  {duration(seconds)}"
        counts = len(self._done), len(self._busy.keys() - self._failed), len(self._failed)
        bar = progress_bar(*counts, total=len(self._due), size=20, is_utf8=is_utf8)
        busy = listing([f"{host} {status.reason or status.state}" for host, status in self._busy.items()])
        return printable(f"{bar}  {self._count}  {duration(seconds)}  {busy or 'preparing, or waiting for a slot'}")

    def ending(self, errors: Mapping[str, str], changed: int) -> Iterator[Line]:
        """The last lines. `errors` has each host that Ansible counts as failed; those already explained are skipped."""
        causes = _grouped((message, host) for host, message in errors.items() if host not in (self._explained or ()))
        for message, hosts in list(causes.items())[:_ERRORS]:
            first, *rest = printable(message).splitlines() or [""]
            is_everyones = not self._due and len(causes) == 1
            yield Line(f"error: {first}" if is_everyones else f"error on {listing(hosts)}: {first}", BAD)
            yield from (Line(line, BAD) for line in rest[: _BAD_INPUT_LINES if is_everyones else _MESSAGE_LINES - 1])
        if others := [host for hosts in list(causes.values())[_ERRORS:] for host in hosts]:
            yield Line(f"It also failed on {listing(others)}.", BAD)
        if causes and self._left_at and self._explained is None:
            yield from map(Line, (f"To finish the run: {self._again}", *self._remarks))
        elif not causes and self._explained is None and not self._due:
            yield Line(f"Finished, with {changed} changes.")

    @property
    def _count(self) -> str:
        return f"{len(self._done)}/{len(self._due)}"

    def _plan(self, plan: Json) -> Iterator[Line]:
        nodes = plan["nodes"]
        self._due = {node["host"] for node in nodes if node["wave"] is not None}
        self._explained = None
        going = _grouped((", ".join(node["steps"]), node["host"]) for node in nodes if node["host"] in self._due)
        blocked = _grouped((f"blocked by {node['blockedBy'][0]}", node["host"]) for node in nodes if node["blockedBy"])
        yield from map(Line, plan["summary"].splitlines())
        for groups, tone in ((going, ""), (blocked, NOTABLE)):
            rows = [Line(f"  {listing(hosts, 4)}: {_one_line(text)}", tone) for text, hosts in groups.items()]
            if len(rows) > _PLAN_ROWS + 1:
                rows[_PLAN_ROWS:] = [Line(f"  and {len(rows) - _PLAN_ROWS} more; `ttfleet plan` shows all")]
            yield from rows
        if self._due:
            yield Line("")

    def _status(self, news: Json, now: float) -> list[Line]:
        host, status = news["host"], Status(State(news["state"]), news["reason"], news["message"])
        own = self._statuses.setdefault(host, {})
        own |= dict.fromkeys(news["kinds"], status)
        self._due.add(host)
        if status.state in IN_PROGRESS:
            self._busy[host] = status
        elif IN_PROGRESS.isdisjoint(one.state for one in own.values()):
            self._busy.pop(host, None)
        if status.state in FAILED:
            self._failed.add(host)
            self._done.discard(host)
            return self._limited("failures", self._news(now, f"{host}: {status}", BAD))
        lines = []
        if host in self._busy and host not in self._left_at:
            self._left_at[host] = now
            if len(self._due) <= _FEW_HOSTS:
                lines.append(self._news(now, f"{host}: out of service"))
        if status.is_warning or status.reason in _LONG_WAITS:
            lines += self._limited("news", self._news(now, f"{host}: {status}", NOTABLE))
        if host not in self._done and UP_TO_DATE.issuperset(one.state for one in own.values()):
            lines += self._finished(host, now)
        return lines

    def _finished(self, host: str, now: float) -> list[Line]:
        self._done.add(host)
        self._failed.discard(host)
        done, due = len(self._done), len(self._due)
        if due <= _FEW_HOSTS:
            after = f" after {duration(now - self._left_at[host])}" if host in self._left_at else ""
            return [self._news(now, f"{host}: done{after}", GOOD)]
        before, self._tenths = self._tenths, max(self._tenths, 10 * done // due)
        return [self._news(now, f"done, with {len(self._failed)} failed", GOOD)] if self._tenths > before else []

    def _news(self, now: float, text: str, tone: str = "") -> Line:
        return Line(f"{time.strftime('%H:%M:%S', time.localtime(now))}  {self._count}  {_one_line(text)}", tone)

    def _limited(self, sort: str, line: Line) -> list[Line]:
        if line.text in self._said:
            return []
        self._said.add(line.text)
        self._shown[sort] += 1
        if self._shown[sort] == _MOST_LINES[sort]:
            return [Line(f"The log has more {sort}.")]
        return [line] if self._shown[sort] < _MOST_LINES[sort] else []

    def _results(self, results: Sequence[Result]) -> Iterator[Line]:
        self._explained = {result.host for result in results if result.is_error}
        settled = [result for result in results if result.is_settled]
        troubled = sorted((one for one in results if not one.is_settled), key=lambda one: not one.is_error)
        shown = [*(settled if len(results) <= _FEW_HOSTS else ()), *troubled[:_TROUBLED_ROWS]]
        yield Line("")
        if shown:
            table = result_table(sorted(map(_brief, shown), key=lambda one: one.host))
            yield from map(Line, [*table.splitlines(), ""])
        counts = Counter("not selected" if one.result == SKIPPED else one.result for one in results)
        summary = ", ".join(f"{count} {result}" for result, count in counts.items()) or "No host is selected"
        rest = len(troubled) - _TROUBLED_ROWS
        more = f"; the log has {rest} more that are not done" if rest > 0 else ""
        yield Line(f"{summary}{more}.", BAD if self._explained else NOTABLE if troubled else GOOD)
        if troubled:
            yield Line(f"To see what to do: {self._doctor}")
            yield from map(Line, (f"Then, to carry on: {self._again}", *self._remarks))


def _brief(result: Result) -> Result:
    """The result with no message if it is settled, else with the first line and the last, where a tool's error is."""
    lines = [] if result.is_settled else result.message.splitlines(keepends=True)
    return replace(result, message="".join([*lines[:1], *lines[1:][1 - _MESSAGE_LINES :]]))


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def _one_line(text: str) -> str:
    return textwrap.shorten(printable(text), _LINE_LENGTH, placeholder=" ...", break_on_hyphens=False)
