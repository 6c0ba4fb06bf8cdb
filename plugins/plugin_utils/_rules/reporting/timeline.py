"""What happened in a rollout, told from the nodes' histories."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

from ..._text import Json, timestamp
from ..marks.history import History, Mark
from ..marks.node_status import Record
from ..policy.component import Kind
from ..states import FAILED, IN_PROGRESS, UP_TO_DATE, State, Status

_QUIET_SECONDS = 3600  # with no node moving or waiting for this long, what follows is another rollout


@dataclass(frozen=True)
class Span:
    start: float
    end: float
    state: str
    reason: str
    out: bool


@dataclass(frozen=True)
class Failure:
    kind: str
    at: float
    reason: str
    message: str
    mended: bool


@dataclass(frozen=True)
class NodeTimeline:
    """One node's part in a rollout."""

    name: str
    records: Mapping[Kind, Record]
    histories: Mapping[Kind, History]
    """The histories that belong to the rollout."""
    now: float

    @classmethod
    def of(cls, name: str, records: Mapping[Kind, Record], now: float) -> NodeTimeline:
        histories = {kind: History.from_dict(record.history) for kind, record in records.items()}
        return cls(name, records, {kind: history for kind, history in histories.items() if history.marks}, now)

    @cached_property
    def status(self) -> Status:
        return min((record.status for record in self.records.values()), key=urgency)

    @property
    def is_host_managed(self) -> bool:
        """Whether nothing is left to do, but DKMS owns its driver, which need not be the policy's."""
        return self.status.state in UP_TO_DATE and any(one.state == State.HOST_MANAGED for one in self.records.values())

    def before(self, kind: Kind) -> str:
        return self.histories[kind].before if kind in self.histories else self.records[kind].version

    @cached_property
    def spans(self) -> list[Span]:
        """The node's states under all kinds, on one line. The last lasts until now, unless the node is done."""
        current: dict[Kind, Mark] = {}
        spans: list[Span] = []
        marks = [(mark, kind) for kind, history in self.histories.items() for mark in history.marks]
        for mark, kind in sorted(marks, key=lambda pair: pair[0].at):
            current[kind] = mark
            # A kind keeps its state while the other is at work, so of two in mid-turn the newer one counts.
            shown = min(current.values(), key=lambda one: (urgency(Status(State(one.state)))[0], -one.at))
            if spans and (spans[-1].state, spans[-1].reason, spans[-1].out) == (shown.state, shown.reason, mark.out):
                continue
            if spans:
                spans[-1] = replace(spans[-1], end=mark.at)
            is_over = shown.state in UP_TO_DATE
            spans.append(Span(mark.at, mark.at if is_over else max(self.now, mark.at), *shown[1:3], mark.out))
        return [span for span in spans[:-1] if span.end > span.start] + spans[-1:]

    @property
    def seconds_out(self) -> float:
        return round(sum(span.end - span.start for span in self.spans if span.out), 1)

    @property
    def is_out(self) -> bool:
        return bool(self.spans) and self.spans[-1].out and self.spans[-1].state not in UP_TO_DATE

    @property
    def left_at(self) -> float:
        """When it first left service; infinite if it never did."""
        return next((span.start for span in self.spans if span.out), math.inf)

    @cached_property
    def failures(self) -> list[Failure]:
        """The last failure under each kind."""
        found = []
        for kind, record in self.records.items():
            history = self.histories.get(kind, History())
            last = next((mark for mark in reversed(history.marks) if mark.state in FAILED), None)
            if record.state in FAILED:
                found.append(Failure(kind.name, record.since_seconds, record.reason, record.message, mended=False))
            elif last:
                found.append(Failure(kind.name, last.at, last.reason, history.failure, mended=True))
        return found

    def to_dict(self) -> Json:
        versions = {
            kind.name: {"policy": one.policy, "before": self.before(kind), "after": one.version, "target": one.target}
            for kind, one in self.records.items()
        }
        return {
            "name": self.name,
            "state": self.status.state,
            "reason": self.status.reason,
            "message": self.status.message,
            **versions,
            "secondsOut": self.seconds_out,
            "outOfService": self.is_out,
            "timeline": [
                {
                    "at": timestamp(span.start),
                    "seconds": round(span.end - span.start, 1),
                    "state": span.state,
                    "reason": span.reason,
                    "outOfService": span.out,
                }
                for span in self.spans
            ],
            "failures": [{**vars(failure), "at": timestamp(failure.at)} for failure in self.failures],
        }


@dataclass(frozen=True)
class Timeline:
    source: str
    now: float
    stories: Sequence[NodeTimeline]
    begins: float
    """The earliest start, so that a node that has been unfinished for longer does not stretch the timeline."""

    @cached_property
    def _moments(self) -> list[float]:
        return [span.start for story in self.stories for span in story.spans] or [self.now]

    @property
    def start(self) -> float:
        return min(max(min(self._moments), self.begins), self.end)

    @property
    def is_under_way(self) -> bool:
        return any(story.status.state in IN_PROGRESS for story in self.stories)

    @property
    def end(self) -> float:
        return max(*self._moments, self.now if self.is_under_way else 0)

    @property
    def policies(self) -> list[tuple[str, str, str]]:
        """The kind, name and version of each policy."""
        return sorted(
            {(kind.name, one.policy, one.target) for story in self.stories for kind, one in story.records.items()}
        )

    @cached_property
    def summary(self) -> Json:
        states, outs = [story.status.state for story in self.stories], [story.seconds_out for story in self.stories]
        done, failed = (sum(state in group for state in states) for group in (UP_TO_DATE, FAILED))
        left_alone = sum(story.is_host_managed for story in self.stories)
        return {
            "nodes": len(states),
            "upToDate": done - left_alone,
            "hostManaged": left_alone,
            "failed": failed,
            "unfinished": len(states) - done - failed,
            "outOfService": sum(story.is_out for story in self.stories),
            "secondsOut": {
                "total": round(sum(outs), 1),
                "median": round(median([*filter(None, outs)] or [0]), 1),
                "longest": max(outs, default=0),
            },
        }

    def to_dict(self) -> Json:
        return {
            "source": self.source,
            "start": timestamp(self.start),
            "end": timestamp(self.end),
            "summary": self.summary,
            "nodes": [story.to_dict() for story in self.stories],
        }


def urgency(status: Status) -> tuple[int, bool]:
    """A sort key: the worst news first, and of equals the one that says most."""
    groups = (FAILED, IN_PROGRESS, {State.PENDING}, UP_TO_DATE)
    return next(rank for rank, group in enumerate(groups) if status.state in group), not status.reason


def tell(source: str, stories: Iterable[NodeTimeline], now: float, since: float | None = None) -> Timeline:
    """The timeline of the last rollout, or of the histories that reach past `since`; and of any unfinished."""
    stories = list(stories)
    begins = _last_beginning(stories) if since is None else since

    def kept(story: NodeTimeline) -> NodeTimeline:
        recent = {kind: one for kind, one in story.histories.items() if one.is_open or one.marks[-1].at >= begins}
        return replace(story, histories=recent)

    return Timeline(
        source, now, sorted(map(kept, stories), key=lambda one: (one.left_at, not one.spans, one.name)), begins
    )


def _last_beginning(stories: Iterable[NodeTimeline]) -> float:
    begins = reach = -math.inf
    for first, last in sorted((one.marks[0].at, one.marks[-1].at) for it in stories for one in it.histories.values()):
        if first > reach + _QUIET_SECONDS:
            begins = first
        reach = max(reach, last)
    return begins
