"""Lays a chronicle out for page.html.j2. The page has no script and loads nothing, and every value is escaped."""

from __future__ import annotations

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from .._rules.components.registry import versioned_kinds
from .._rules.reporting.durations import duration
from .._rules.reporting.timeline import NodeTimeline, Span, Timeline
from .._rules.states import FAILED, IN_PROGRESS, UP_TO_DATE, Reason, State
from .._text import Json, printable

_MOST_TICKS = 5
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_TICK_FORMS = ((60, "%H:%M:%S"), (21600, "%H:%M"), (86400, "%a %H:%M"), (math.inf, "%d %b"))  # for steps below that
_MOST_FAILURES = 50
_PHASES = {
    State.CORDONING: "drain",
    State.DRAINING: "drain",
    State.UPGRADING: "driver",
    State.UNLOADING: "driver",
    State.FLASHING: "firmware",
}
_LEGEND = {
    "wait": "Preparing or waiting",
    "held": "Held back",
    "soak": "Soaking",
    "drain": "Draining",
    "driver": "Driver",
    "firmware": "Firmware",
    "failed": "Failed, in service",
    "parked": "Failed, out of service",
}


@dataclass(frozen=True)
class _Axis:
    start: float
    end: float

    @classmethod
    def of(cls, chronicle: Timeline) -> _Axis:
        """The time that the page shows. A long wait before the first turn is cut, so as not to squeeze the turns."""
        first_turn = min((story.left_at for story in chronicle.stories), default=math.inf)
        lead_in = first_turn - (chronicle.end - first_turn) / 2 if first_turn < chronicle.end else 0
        start = max(chronicle.start, lead_in)
        return cls(start, start + max(chronicle.end - start, 1) * 1.04)

    def percent(self, moment: float) -> float:
        return round(100 * min(max((moment - self.start) / (self.end - self.start), 0), 1), 2)

    def place(self, span: Span) -> tuple[float, float]:
        """Its left edge and its width."""
        left = self.percent(span.start)
        return left, round(self.percent(span.end) - left, 2)

    def ticks(self) -> list[tuple[float, str]]:
        least = (self.end - self.start) / _MOST_TICKS
        step = next((size for size in _TICK_SECONDS if size >= least), math.ceil(least / 86400) * 86400)
        form = next(form for below, form in _TICK_FORMS if step < below)
        moments = range(math.ceil(self.start / step) * step, math.ceil(self.end), step)
        return [(self.percent(moment), _clock(moment, form)) for moment in moments]


def render(chronicle: Timeline) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(str(value)),
    )
    environment.filters |= {"duration": duration, "clock": _clock, "tone": _tone, "phase": _phase}
    template = environment.from_string(Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8"))
    axis, stories = _Axis.of(chronicle), chronicle.stories
    failures = [(story, failure) for story in stories for failure in story.failures]
    failures.sort(key=lambda pair: (pair[1].mended, not pair[0].is_out, pair[1].at))
    phases = {_phase(span) for story in stories for span in story.spans if span.end > span.start}
    return template.render(
        chronicle=chronicle,
        summary=chronicle.summary,
        verdict=_verdict(chronicle),
        failures=failures[:_MOST_FAILURES],
        more_failures=len(failures[_MOST_FAILURES:]),
        legend={phase: label for phase, label in _LEGEND.items() if phase in phases},
        ticks=axis.ticks(),
        rows=[_row(story, axis) for story in stories],
    )


def _row(story: NodeTimeline, axis: _Axis) -> Json:
    drawn = (span for span in story.spans if span.end > max(span.start, axis.start) and _phase(span) != "done")
    return {
        "story": story,
        "bars": [(span, *axis.place(span)) for span in drawn],
        "versions": [
            (kind.name, story.before(kind) or "none", story.records[kind].version or "none")
            for kind in versioned_kinds()
            if kind in story.records
        ],
        "dropped": sum(history.dropped for history in story.histories.values()),
    }


def _verdict(chronicle: Timeline) -> tuple[str, str]:
    """A tone and a headline."""
    total, done, failed = (chronicle.summary[key] for key in ("nodes", "upToDate", "failed"))
    nodes = "node" if total == 1 else "nodes"
    if failed:
        return "bad", f"{failed} of {total} {nodes} failed"
    if not total:
        return "idle", "No node was selected"
    if done == total:
        return "good", "The node is up to date" if total == 1 else f"All {total} nodes are up to date"
    if not chronicle.summary["unfinished"]:
        return "idle", f"{done} of {total} {nodes} up to date; DKMS owns the driver of the other {total - done}"
    if chronicle.is_under_way:
        return "busy", f"Under way: {done} of {total} {nodes} up to date"
    return "idle", f"Unfinished: {done} of {total} {nodes} up to date"


def _tone(state: str) -> str:
    if state in FAILED:
        return "bad"
    if state in UP_TO_DATE:
        return "good"
    return "busy" if state in IN_PROGRESS else "idle"


def _phase(span: Span) -> str:
    if span.state in FAILED:
        return "parked" if span.out else "failed"
    if span.state in (*UP_TO_DATE, State.UNCORDONING):
        return "done"
    if span.reason == Reason.CANARY_SOAKING:
        return "soak"
    if phase := _PHASES.get(State(span.state)):
        return phase
    if span.out:
        return "drain"
    return "held" if span.reason else "wait"


def _clock(seconds: float, form: str = "%H:%M:%S") -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(form)
