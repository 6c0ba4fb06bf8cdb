"""Whether chips are alive, from their heartbeats as one look after another finds them."""

from __future__ import annotations

from .._host.devices import HEARTBEAT_SECONDS


class Pulse:
    def __init__(self) -> None:
        self._last: dict[str, tuple[str, float, bool | None]] = {}

    def is_alive(self, chip: str, beat: str | None, now: float) -> bool | None:
        """Whether the heartbeat moves; None until that can be told, or if there is none. An unreadable beat is ""."""
        if beat is None:
            self._last.pop(chip, None)
            return None
        last, since, moved = self._last.get(chip, (beat, now, None))
        if beat and beat != last:
            since, moved = now, True
        self._last[chip] = beat or last, since, moved
        return moved if now < since + HEARTBEAT_SECONDS else False
