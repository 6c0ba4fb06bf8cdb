"""How long turns take, and from that how long a rollout will."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from ..._text import Json
from ..marks.history import History
from ..policy.component import Kind

_RECENT = 20


@dataclass(frozen=True)
class Estimate:
    seconds: float
    measured: bool
    """False if it rests on `Kind.usual_seconds`."""

    def to_dict(self) -> Json:
        return {"seconds": round(self.seconds), "measured": self.measured}


def measured_turns(histories: Iterable[tuple[Kind, History]]) -> dict[Kind, float]:
    """The median time out of service, for the kinds that have one."""
    seconds: dict[Kind, list[float]] = {}
    for kind, history in histories:
        if turn := history.turn_seconds:
            seconds.setdefault(kind, []).append(turn)
    return {kind: median(turns) for kind, turns in seconds.items()}


def turn(kinds: Collection[Kind], measured: Mapping[Kind, float]) -> Estimate:
    """How long a turn for these kinds takes. Kinds that share a drain each measure all of it."""
    guesses = [kind.usual_seconds for kind in kinds if kind not in measured]
    return Estimate(max((measured.get(kind, 0) for kind in kinds), default=0) + sum(guesses), not guesses)


def period(starts: Iterable[float], parallel: int) -> float | None:
    """The time from one turn in a slot to the next, lately. It includes what happens between them."""
    recent = sorted(starts)[-(parallel + _RECENT) :]
    gaps = [later - earlier for earlier, later in zip(recent, recent[parallel:], strict=False)]
    return median(gaps) if len(gaps) > parallel or len(gaps) >= _RECENT else None


def time_left(seconds: float, elapsed: Sequence[float], waiting: int, parallel: int) -> float:
    """How long until all have had their turn. `elapsed` has an entry for each node in mid-turn."""
    free_at = sorted([*(max(seconds - spent, 0) for spent in elapsed), *[0.0] * min(parallel - len(elapsed), waiting)])
    for _ in range(waiting):
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at, default=0)
