"""Drives every node until nothing more can move.

A node that holds a slot has a thread of its own. The main thread attends to all the others, one after another, so
their order in the queue is the order in which it asks them.
"""

from __future__ import annotations

import math
import os
import time
from bisect import bisect_left, insort
from dataclasses import replace
from itertools import islice

from .. import _processes
from .._kube.client import ApiError
from .assessor import NodeAssessor
from .download_checks import DownloadChecks
from .job_runner import JobRunner
from .node_state import NodeState
from .run_files import PermitEndedError, RunFiles
from .state_lock import StateLock
from .status_batcher import StatusBatcher
from .stepper import NodeStepper
from .turn_threads import TurnThreads
from .watched_cluster import WatchedCluster

_MOST_OTHERS = 10  # before the queue for slots is looked at again
_TICK_SECONDS = 0.2


class RunLoop:
    def __init__(self, run_files: RunFiles) -> None:
        settings = run_files.settings()
        self._run_files, self._lock = run_files, StateLock()
        self._watched = watched = WatchedCluster(settings, str(run_files.scratch))
        downloads = DownloadChecks(run_files.folder / "sources", settings.run.namespace, watched.ring)
        self._assessor = assessor = NodeAssessor(watched, settings, downloads, run_files.folder)
        assessor.run = replace(settings.run, process=_processes.identity(os.getpid()))
        self._batcher = batcher = StatusBatcher(watched, assessor, run_files.journal)
        self._jobs = JobRunner(watched, assessor, batcher, downloads, run_files, settings.jobs)
        self._turns = turns = TurnThreads(self._lock, self._move_in_turn, self._take_back)
        self._stepper = NodeStepper(watched, assessor, batcher, self._jobs, run_files, self._lock, turns.are_crowded)
        watched.client.waiting, watched.on_news = self._lock.released, turns.wake
        self._states: dict[str, NodeState] = {}
        self._alarms: dict[str, float] = {}
        self._lines: dict[tuple[str, ...], list[str]] = {}
        """The nodes that wait for the same thing, by name. With the alarms, they spare a look at every node."""
        self._backlog: dict[str, None] = {}
        self._returned: list[str] = []

    def run(self) -> None:
        watched = self._watched
        watched.start(self._jobs.pods)
        while True:
            try:
                with self._lock:
                    self._stepper.keep_alive()
                    if not watched.problem and self._pass():
                        return
            except ApiError as error:
                self._run_files.journal("error", f"{error}; trying again", count="error", stage="status")
                time.sleep(1)
            soonest = 0 if self._backlog else min(self._alarms.values(), default=math.inf)
            watched.wait(_TICK_SECONDS if watched.problem else min(soonest - time.monotonic(), _TICK_SECONDS))

    def _pass(self) -> bool:
        """Attend to every node that has news. Returns whether the run is over."""
        now, news = time.monotonic(), self._assessor.news()
        due = (*(name for name, at in self._alarms.items() if at <= now), *news)
        self._backlog.update(dict.fromkeys(name for name in due if name not in self._turns))
        slots = self._watched.ledger()[0].slots
        # With none out of service it sees every node first, so that the order of their turns is right from the start.
        others = islice(self._backlog, _MOST_OTHERS if slots else None)
        returned, self._returned = self._returned, []
        for name in dict.fromkeys([*returned, *filter(self._backlog.__contains__, slots), *others]):
            self._attend(name)
        for line in list(self._lines.values()):
            first = None
            while line and line[0] != first:
                self._attend(first := line[0])
        idle = not (self._states or self._backlog or self._returned or news)
        return self._batcher.flush(now=idle) and idle

    def _attend(self, name: str) -> None:
        state = self._states.get(name)
        state = self._states[name] = state if state and not state.is_at_rest else NodeState()
        left, line = state.queue, self._lines.get(state.queue, [])
        if line:
            del line[bisect_left(line, name)]
        self._alarms.pop(name, None)
        self._backlog.pop(name, None)
        if self._stepper.move(name, state, in_turn=False):
            self._turns.start(name, state)
        elif state.is_at_rest:
            del self._states[name]
        elif state.queue:
            insort(self._lines.setdefault(state.queue, []), name)
        elif state.wake_at < math.inf:
            self._alarms[name] = state.wake_at
        if not line:
            self._lines.pop(left, None)

    def _take_back(self, name: str) -> None:
        """Take a node back from its thread. Its last status is written before the next node is looked at."""
        self._returned.append(name)
        self._watched.ring()

    def _move_in_turn(self, name: str, state: NodeState) -> bool:
        """Runs on the node's own thread. Returns whether its turn goes on."""
        if self._watched.problem:
            state.wake_in(_TICK_SECONDS)
            return True
        try:
            return self._stepper.move(name, state, in_turn=True) and not state.is_at_rest
        except PermitEndedError:  # the main thread meets it too, and ends the run
            return False
        finally:
            state.queue = ()  # the lines are the main thread's
