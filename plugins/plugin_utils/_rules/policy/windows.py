"""Maintenance windows, as stretches of absolute time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ..._text import Json

Span = tuple[float, float]

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY = 86400
_DAYS_AHEAD = 16  # a weekly window that daylight saving swallows comes again within this


@dataclass(frozen=True)
class Window:
    days: frozenset[int]
    """The weekdays on which it opens, with 0 for Monday."""
    start: timedelta
    end: timedelta
    zone: ZoneInfo

    @classmethod
    def from_object(cls, window: Json) -> Window:
        """Read one of upgradePolicy.windows. Raises ValueError for the time zone, which no schema can check."""
        start, end = (_since_midnight(window[side]) for side in ("start", "end"))
        days = frozenset(_DAYS.index(day[:3].lower()) for day in window.get("days") or _DAYS)
        name = window.get("timeZone") or "UTC"
        try:
            zone = ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone such as UTC or Europe/Berlin") from None
        return cls(days, start, end if end > start else end + timedelta(days=1), zone)

    def spans(self, around: float) -> Iterator[Span]:
        today = datetime.fromtimestamp(around, self.zone).date()
        for day in (today + timedelta(days=offset) for offset in range(-2, _DAYS_AHEAD)):
            midnight = datetime.combine(day, time(), self.zone)  # sums with it follow the wall clock
            start, end = ((midnight + side).timestamp() for side in (self.start, self.end))
            if day.weekday() in self.days and start < end:
                yield start, end

    def local(self, seconds: float) -> str:
        return f"{datetime.fromtimestamp(seconds, self.zone):%a %H:%M} {self.zone.key}"


def next_start(schedules: Sequence[tuple[Window, ...]], now: float, seconds: float) -> float | None:
    """The first moment from which every schedule stays open that long. None if there is none."""
    starts = ((max(start, now), end) for start, end in _shared(tuple(schedules), now // _DAY * _DAY))
    return next((start for start, end in starts if start < end and start + seconds <= end), None)


@lru_cache(maxsize=64)
def _shared(schedules: tuple[tuple[Window, ...], ...], day: float) -> list[Span]:
    """The spans, around this day, in which every schedule is open."""
    first, *others = (_joined(span for window in schedule for span in window.spans(day)) for schedule in schedules)
    for other in others:
        overlaps = ((max(one[0], two[0]), min(one[1], two[1])) for one in first for two in other)
        first = [(start, end) for start, end in overlaps if start < end]
    return first


def _joined(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def _since_midnight(clock: str) -> timedelta:
    hours, minutes = clock.split(":")
    return timedelta(hours=int(hours), minutes=int(minutes))
