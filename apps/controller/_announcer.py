"""Tells the webhook what the policies' status shows. Only the leader speaks."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ...plugins.plugin_utils._controller_run.watched_cluster import StoredPolicy
from ...plugins.plugin_utils._engine.webhook import Receiver, Webhook
from ...plugins.plugin_utils._rules.reporting.notices import Notice, Tracker
from .._logs import Log


class Announcer:
    def __init__(self, receiver: Receiver, log: Log, count: Callable[[str], None]) -> None:
        self._log, self._count = log, count
        self._webhook = Webhook(receiver, self._ended)
        self._trackers: dict[str, Tracker] | None = None

    def follow(self, policies: Iterable[StoredPolicy], now: float) -> None:
        known, self._trackers = self._trackers, {}
        for stored in policies:
            policy, entries = stored.policy, stored.status.get("nodes", ())
            is_current = stored.status.get("observedGeneration") == policy.generation
            if known is None and is_current:
                tracker = Tracker.taking_over(policy, entries, now)
            else:
                tracker = (known or {}).get(policy.stamp) or Tracker()
            self._trackers[policy.stamp] = tracker
            if is_current:
                for notice in tracker.news(policy, entries, now):
                    self._webhook.send(notice)

    def stand_by(self) -> None:
        self._trackers = None

    def close(self) -> None:
        self._webhook.drain(2)

    def _ended(self, notice: Notice, problem: str) -> None:
        self._count("failed" if problem else "success")
        if problem:
            self._log("warning", f"cannot deliver a notification: {problem}", event=notice.event, policy=notice.policy)
