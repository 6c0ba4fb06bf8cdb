"""A thread for each node that holds a slot, so that it never waits behind another node's calls."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable

from .node_state import NodeState
from .state_lock import StateLock

_CALLING_AT_ONCE = 16
_LONGEST_SLEEP = 3
_MOST_MOVING = 6
_MOVING_SECONDS = 2


class TurnThreads:
    def __init__(self, lock: StateLock, move: Callable[[str, NodeState], bool], on_end: Callable[[str], None]) -> None:
        """`move` takes a node's next steps, and returns whether its turn goes on."""
        self._lock, self._move, self._on_end = lock, move, on_end
        self._turns: dict[str, tuple[NodeState, threading.Event]] = {}
        self._calling = threading.Semaphore(_CALLING_AT_ONCE)

    def __contains__(self, name: object) -> bool:
        return name in self._turns

    def start(self, name: str, state: NodeState) -> None:
        self._turns[name] = state, threading.Event()
        threading.Thread(target=self._follow, args=(name, *self._turns[name]), name=name, daemon=True).start()

    def wake(self, names: Iterable[str]) -> None:
        """End the pause of these nodes' threads. Any thread may call it."""
        for _, news in filter(None, map(self._turns.get, names)):
            news.set()

    def are_crowded(self) -> bool:
        """Whether another turn would only slow those that have begun.

        A turn that waits for its pods or its host asks nothing of the control plane, and soon stops counting.
        """
        lately = time.monotonic() - _MOVING_SECONDS
        return sum(state.moved_at > lately for state, _ in self._turns.values()) >= _MOST_MOVING

    def _follow(self, name: str, state: NodeState, news: threading.Event) -> None:
        with self._lock:
            try:
                while True:
                    with self._lock.also(self._calling):
                        news.clear()
                        if not self._move(name, state):
                            return
                    with self._lock.released():
                        news.wait(min(state.wake_at - time.monotonic(), _LONGEST_SLEEP))
            finally:
                del self._turns[name]
                self._on_end(name)
