"""A node's way through its last rollout under one kind of policy.

Events expire within the hour, so this rides along in the node's status record. It grows only when that record is
written anyway, and it has a bound.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

from ..._text import Json
from ..states import FAILED, IN_PROGRESS, UP_TO_DATE, State, Status

MOST_MARKS = 24
_MESSAGE_LENGTH = 400
_LAST_MOMENT = 1 << 35  # a year that datetime can still show


class Mark(NamedTuple):
    at: float
    state: str
    reason: str
    out: bool
    """Out of service from then on."""


@dataclass(frozen=True)
class History:
    before: str = ""
    """The version at its start."""
    marks: tuple[Mark, ...] = ()
    failure: str = ""
    """The message of the last failure, which outlasts a successful retry."""
    dropped: int = 0
    earlier_turn: float = 0
    """`turn_seconds` of the rollout before."""

    @classmethod
    def from_dict(cls, data: Json | None) -> History:
        """The stored history. Empty if it cannot be read: nothing but a report depends on it."""
        if not data:
            return cls()
        try:
            marks = tuple(Mark(float(at), State(state), str(why), bool(out)) for at, state, why, out in data["marks"])
            rest = str(data.get("failure", "")), int(data.get("dropped", 0)), float(data.get("earlier_turn", 0))
            is_sane = all(0 <= number < _LAST_MOMENT for number in (rest[2], *(mark.at for mark in marks)))
            return cls(str(data.get("before", "")), marks, *rest) if is_sane else cls()
        except (KeyError, TypeError, ValueError, OverflowError):
            return cls()

    def to_dict(self) -> Json | None:
        stored = {"before": self.before, "failure": self.failure, "dropped": self.dropped}
        kept = {key: value for key, value in {**stored, "earlier_turn": self.earlier_turn}.items() if value}
        return {**kept, "marks": [list(mark) for mark in self.marks]} if kept or self.marks else None

    @property
    def is_open(self) -> bool:
        return bool(self.marks) and self.marks[-1].state not in UP_TO_DATE

    @property
    def changed_at(self) -> float:
        return self.marks[-1].at if self.marks else 0

    @cached_property
    def left_at(self) -> float:
        """When the node last left service; 0 if it has not."""
        runs = (next(marks) for _, marks in groupby(self.marks, key=lambda mark: mark.out))
        return max((first.at for first in runs if first.out), default=0)

    @property
    def last_turn(self) -> tuple[float, float] | None:
        """When the node last left service and when it returned, if that went well."""
        runs = [list(marks) for _, marks in groupby(self.marks, key=lambda mark: mark.out)]
        for away, back in reversed([*pairwise(runs)]):
            if away[0].out:
                return None if any(mark.state in FAILED for mark in (*away, back[0])) else (away[0].at, back[0].at)
        return None

    @cached_property
    def turn_seconds(self) -> float:
        """How long the last turn took; 0 if none has been measured."""
        return round(turn[1] - turn[0], 1) if (turn := self.last_turn) else self.earlier_turn

    def afresh(self) -> History:
        return History(earlier_turn=self.turn_seconds)

    def after(self, status: Status, version: str, target: str, *, now: float, out: bool) -> History:
        """This history with one more mark. A node that is briefly NotReady keeps the history that it has."""
        is_behind, history = version not in ("", target), self
        if not self.is_open:
            if status.state in UP_TO_DATE or (status.state is State.PENDING and self.marks and not is_behind):
                return self
            if is_behind or status.state in IN_PROGRESS or not self.marks:
                history = replace(self.afresh(), before=version)
        elif not self.before and is_behind and all(mark.state == State.PENDING for mark in self.marks):
            history = replace(self, before=version)
        if status.state in FAILED:
            history = replace(history, failure=status.message[:_MESSAGE_LENGTH])
        mark = Mark(round(now, 1), status.state, status.reason, out)
        if history.marks and history.marks[-1][1:] == mark[1:]:
            return history
        return replace(history, marks=(*history.marks, mark))._bounded()

    def _bounded(self) -> History:
        """This history with at most MOST_MARKS marks.

        What goes first is a change of reason alone; what goes last is a change in being out of service.
        """
        marks = self.marks
        if len(marks) <= MOST_MARKS:
            return self

        def worth(index: int) -> tuple[bool, ...]:
            mark, previous = marks[index], marks[index - 1]
            return mark.out != previous.out, mark.state != previous.state, mark.state in FAILED

        least = min(range(1, len(marks) - 1), key=worth)
        # Never a return to service, or the gap that follows would count as time out of it.
        if marks[least - 1].out and not marks[least].out:
            least += 1
        return replace(self, marks=(*marks[:least], *marks[least + 1 :]), dropped=self.dropped + 1)
