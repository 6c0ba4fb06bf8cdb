"""The one lock on all that a run's threads share."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


class StateLock:
    """A lock that a thread holds except while it waits, so shared state changes only across a wait."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder: int | None = None

    def __enter__(self) -> None:
        self._lock.acquire()
        self._holder = threading.get_ident()

    def __exit__(self, *_: object) -> None:
        self._holder = None
        self._lock.release()

    @contextmanager
    def released(self) -> Iterator[None]:
        """Give up the lock for a wait. It does nothing on a thread that does not hold it, such as a watch's."""
        if self._holder != threading.get_ident():
            yield
            return
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    @contextmanager
    def also(self, other: AbstractContextManager[object]) -> Iterator[None]:
        """Hold `other` too, without keeping the rest of the threads from giving it up."""
        with self.released():
            other.__enter__()
        try:
            yield
        finally:
            other.__exit__(None, None, None)
