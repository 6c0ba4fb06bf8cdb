"""The Jobs and pods that have opted in, and the ranks that were given to pods that do not show yet."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._kube.cache import Cache
from ...plugins.plugin_utils._kube.client import WATCH_SECONDS, Client
from ...plugins.plugin_utils._text import Json
from . import _ranks
from ._labels import NAMESPACE, Job, Seat

_PROMISE_SECONDS = 30  # a pod that we have admitted can still be refused, as by a quota
_REMEMBERED_SECONDS = 2 * WATCH_SECONDS


class Registry:
    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._promised: dict[str, tuple[float, Seat]] = {}
        self._jobs = Cache(client, "/apis/batch/v1/jobs", Job.from_object, _ignore, key=_uid, labelSelector=NAMESPACE)
        self._seats = Cache(client, "/api/v1/pods", Seat.from_object, self._moved, key=_uid, labelSelector=NAMESPACE)
        for cache in (self._jobs, self._seats):
            cache.start(_ignore)

    @property
    def problem(self) -> str:
        return self._jobs.problem or self._seats.problem

    @property
    def is_starting(self) -> bool:
        return (self._jobs if self._jobs.problem else self._seats).is_starting

    def size_of(self, namespace: str) -> int:
        return _ranks.size_of(self._jobs.copy().values(), namespace)

    def seat(self, new: Seat, asked: Sequence[int], *, dry: bool) -> tuple[Seat, Job]:
        """The pod's seat, and the Job that founded its namespace. A watch can lag, so it alone refuses no pod."""
        known, shown = self._jobs.copy(), self._seats.copy().values()
        if not (self.problem or (new.owner and new.owner not in known) or self._misses_a_pod(new, shown)):
            with suppress(InputError):
                return self._seat(new, asked, known.values(), shown, dry=dry)
        jobs = [Job.from_object(job) for job in self._listed("/apis/batch/v1", "jobs", new)]
        seats = [seat for pod in self._listed("/api/v1", "pods", new) if (seat := Seat.from_object(pod))]
        return self._seat(new, asked, [*jobs, *(job for job in known.values() if job.home != new.home)], seats, dry=dry)

    def _misses_a_pod(self, new: Seat, shown: Collection[Seat]) -> bool:
        """Whether a pod that was admitted a while ago does not show: it was never made, or the watch has died."""
        tickets, due = {seat.ticket for seat in shown}, time.monotonic() - _PROMISE_SECONDS
        with self._lock:
            late = (seat for at, seat in self._promised.values() if at <= due and seat.ticket not in tickets)
            return any(seat.namespace == new.namespace for seat in late)

    def _seat(
        self, new: Seat, asked: Sequence[int], jobs: Collection[Job], seats: Collection[Seat], *, dry: bool
    ) -> tuple[Seat, Job]:
        with self._lock:
            now, shown = time.monotonic(), {seat.ticket for seat in seats}
            self._promised = {
                ticket: (at, seat) for ticket, (at, seat) in self._promised.items() if now < at + _REMEMBERED_SECONDS
            }
            recent = (seat for at, seat in self._promised.values() if now < at + _PROMISE_SECONDS)
            coming = [seat for seat in recent if seat.ticket not in shown]
            seat = replace(new, ranks=_ranks.choose(new, asked, jobs, [*seats, *coming]), ticket=secrets.token_hex(8))
            if not dry:
                self._promised[seat.ticket] = now, seat
        return seat, _ranks.founder_for(new, jobs)

    def _listed(self, group: str, plural: str, new: Seat) -> list[Json]:
        path = f"{group}/namespaces/{new.home}/{plural}"
        return list(self._client.items(path, labelSelector=f"{NAMESPACE}={new.namespace}"))

    def _moved(self, _: str, before: Seat | None, after: Seat | None) -> None:
        if (seat := after or before) and not (after and after.is_held):
            with self._lock:
                self._promised.pop(seat.ticket, None)


def _uid(item: Json) -> str:
    return str(item["metadata"]["uid"])


def _ignore(*_: object) -> None:
    pass
