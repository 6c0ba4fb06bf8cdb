"""Writes the ledger for all of a run's threads, so that they do not fail each other's writes."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from .._kube.client import ApiError
from .._rules.ledger.model import HEARTBEAT_SECONDS
from .assessor import Assessment, NodeAssessor
from .state_lock import StateLock
from .watched_cluster import WatchedCluster


@dataclass(eq=False)
class _Request:
    assessment: Assessment
    is_written: bool = False


class LedgerWriter:
    """Writes steps in batches: those that come during one write go together in the next.

    Each is decided again over those before it, so the result is what they would have written one after another.
    """

    def __init__(
        self, watched: WatchedCluster, assessor: NodeAssessor, lock: StateLock, require_permit: Callable[[], object]
    ) -> None:
        self._watched, self._assessor, self._lock, self._require_permit = watched, assessor, lock, require_permit
        self._writing = threading.Lock()
        self._requests: list[_Request] = []
        self._next_beat = 0.0

    def write(self, assessment: Assessment) -> bool:
        """Whether the step is known to be stored. If not, the node must be assessed afresh."""
        self._requests.append(own := _Request(assessment))
        with self._lock.also(self._writing):
            if own in self._requests:  # or else the write that it waited for has taken it along
                requests, self._requests = self._requests, []
                self._require_permit()
                self._write_together(requests)
        return own.is_written

    def renew_heartbeat(self) -> None:
        """Renew the heartbeat of the run's slots, if that is due."""
        watched = self._watched
        if watched.problem or time.monotonic() < self._next_beat:
            return
        self._next_beat = time.monotonic() + 1
        with suppress(ApiError), self._lock.also(self._writing):  # the nodes' steps report an outage
            ledger, version = watched.ledger()
            beating = ledger.with_heartbeat(self._assessor.run.id, watched.client.now())
            if beating == ledger or watched.store.swap(beating, version):
                self._next_beat = time.monotonic() + HEARTBEAT_SECONDS

    def _write_together(self, requests: list[_Request]) -> None:
        (ledger, version), taken = self._watched.ledger(), []
        for request in requests:
            again = self._assessor.under(request.assessment, ledger)
            if again and again.ledger is not None:
                ledger = again.ledger
                taken.append(request)
        if taken and not self._watched.store.swap(ledger, version):
            self._watched.reread(taken[0].assessment.snapshot.node.name)
            return
        for request in taken:
            request.is_written = True
