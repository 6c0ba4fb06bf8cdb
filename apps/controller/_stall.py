"""Says on every policy why the controller can decide nothing, which no node's status could."""

from __future__ import annotations

import time

from ...plugins.module_utils._codec import UnreadableError
from ...plugins.module_utils._errors import FleetError
from ...plugins.plugin_utils._controller_run.watched_cluster import WatchedCluster
from ...plugins.plugin_utils._rules.reporting import policy_status

_PATIENCE_SECONDS = 15  # Flux takes Stalled for a failure, so a trouble that may pass is given time
_PERIOD_SECONDS = 2
_LONGEST_MESSAGE = 1000


class Stall:
    def __init__(self, watched: WatchedCluster) -> None:
        self._watched = watched
        self._calm_at = self._next = time.monotonic()
        self._reason = self.cause = ""

    def note(self, trouble: str) -> None:
        """Record what has spoilt a look, or nothing. It is called once for each look."""
        now = time.monotonic()
        if not trouble:
            self._calm_at = now
        self._reason = "ControllerBlocked"
        self.cause = trouble if now > self._calm_at + _PATIENCE_SECONDS else ""
        try:
            self._watched.ledger()
        except UnreadableError as error:
            self._reason, self.cause = "SlotRecordUnreadable", str(error)
        except FleetError:
            pass  # it has spoilt the look too, and may pass

    @property
    def is_due(self) -> bool:
        return bool(self.cause) and time.monotonic() >= self._next

    def publish(self) -> None:
        """Mark every policy as stalled, until its next status. Raises the first FleetError once all have been tried."""
        self._next, errors = time.monotonic() + _PERIOD_SECONDS, []
        cluster, message = self._watched.cluster, f"no node can be moved: {self.cause}"[:_LONGEST_MESSAGE]
        for stored in self._watched.policies():
            policy, now = stored.policy, self._watched.client.now()
            said = {(one["type"], one["reason"], one["message"]) for one in stored.status.get("conditions", ())}
            if ("Stalled", self._reason, message) in said:
                continue
            try:
                if manifest := cluster.manifest(policy.kind, policy.name):
                    new = policy_status.with_stall(manifest.get("status", {}), self._reason, message, now)
                    cluster.replace_status(policy.kind, manifest, new)
            except FleetError as error:
                errors.append(error)
        if errors:
            raise errors[0]
