"""Drives every node, a step at a time, until nothing more can move.

It is one thread, and never waits for one node: a Job or a drain is looked at again when a watch or a timer says so.
"""

from __future__ import annotations

import math
import os
import time
from bisect import bisect_left, insort
from dataclasses import replace
from itertools import islice

from .. import _processes
from .._engine.node_driver import NodeDriver
from .._kube.client import ApiError
from .._rules.decision import Decision, Step
from .._rules.ledger.model import HEARTBEAT_SECONDS
from .._rules.planner.progress import Forgotten
from .._rules.scheduling import budget, queue_order
from .._rules.snapshot import Snapshot
from .._rules.states import Reason
from .assessor import Assessment, NodeAssessor
from .download_checks import DownloadChecks
from .job_runner import JobRunner
from .job_tracker import WORK
from .node_state import FIRST_PAUSE, NodeState
from .run_files import PermitEndedError, RunFiles
from .status_batcher import StatusBatcher
from .watched_cluster import WatchedCluster

_MOST_STEPS = 20  # before the other nodes get a turn
_MOST_OTHERS = 50  # before the nodes that are out of service are looked at again
_LONGEST_PAUSE = 2.0
# No precondition guards these.
_UNGUARDED = (Step.TAKE_SLOT, Step.ACTIVATE, Step.REBOOT, Step.VALIDATE, Step.ROLL_BACK, Step.TELL_SLURM)
_ERROR_SECONDS = 3
_GROUP_SECONDS = 30  # their news comes sooner
_OUTAGE_SECONDS = 120  # a node that blinks in mid-turn is not given up


class RunLoop:
    def __init__(self, run_files: RunFiles) -> None:
        settings = run_files.settings()
        self._run_files = run_files
        self._watched = watched = WatchedCluster(settings, str(run_files.scratch))
        downloads = DownloadChecks(run_files.folder / "sources", settings.run.namespace, watched.ring)
        self._assessor = NodeAssessor(watched, settings, downloads, run_files.folder)
        self._assessor.run = replace(settings.run, process=_processes.identity(os.getpid()))
        self._batcher = StatusBatcher(watched, self._assessor, run_files.journal)
        self._jobs = JobRunner(watched, self._assessor, self._batcher, downloads, run_files, settings.jobs)
        self._driver = NodeDriver(
            self._batcher, watched.store, watched.cluster.workloads, watched.cluster.validation_jobs
        )
        self._states: dict[str, NodeState] = {}
        self._alarms: dict[str, float] = {}
        self._lines: dict[tuple[str, ...], list[str]] = {}
        """Each in order of name. They and the alarms spare a pass from looking at every node."""
        self._backlog: dict[str, None] = {}
        self._next_beat = 0.0

    def run(self) -> None:
        watched = self._watched
        watched.start(self._jobs.pods)
        while True:
            self._keep_alive()
            try:
                if not watched.problem and self._pass():
                    return
            except ApiError as error:
                self._run_files.journal("error", f"{error}; trying again", count="error", stage="status")
                time.sleep(1)
            soonest = 0 if self._backlog else min(self._alarms.values(), default=math.inf)
            watched.wait(0.2 if watched.problem else min(soonest - time.monotonic(), 0.2))

    def _pass(self) -> bool:
        """Attend to every node that has news. Returns whether the run is over."""
        now, news = time.monotonic(), self._assessor.news()
        self._backlog.update(dict.fromkeys([*(name for name, at in self._alarms.items() if at <= now), *news]))
        slots = self._watched.ledger()[0].slots
        # With none out of service it sees every node first, so that the order of their turns is right from the start.
        others = islice(self._backlog, _MOST_OTHERS if slots else None)
        for name in dict.fromkeys([*filter(self._backlog.__contains__, slots), *others]):
            self._attend(name)
        for line in list(self._lines.values()):
            first = None
            while line and line[0] != first:
                self._attend(first := line[0])
        idle = not (self._states or self._backlog or news)
        return self._batcher.flush(now=idle) and idle

    def _keep_alive(self) -> None:
        watched, assessor = self._watched, self._assessor
        assessor.run = replace(assessor.run, winding_down=self._run_files.require_permit())
        if watched.problem or time.monotonic() < self._next_beat:
            return
        try:
            ledger, version = watched.ledger()
            beating = ledger.with_heartbeat(assessor.run.id, watched.client.now())
            if beating == ledger or watched.store.swap(beating, version):
                self._next_beat = time.monotonic() + HEARTBEAT_SECONDS
        except ApiError:
            self._next_beat = time.monotonic() + 1  # the nodes' steps report an outage

    def _attend(self, name: str) -> None:
        state = self._states.setdefault(name, NodeState())
        line = self._lines.get(state.queue, [])
        if line:
            del line[bisect_left(line, name)]
        self._alarms.pop(name, None)
        self._backlog.pop(name, None)
        left, state.wake_at, state.queue = state.queue, math.inf, ()
        self._move(name, state)
        if state.queue:
            insort(self._lines.setdefault(state.queue, []), name)
        elif state.wake_at < math.inf:
            self._alarms[name] = state.wake_at
        if not line:
            self._lines.pop(left, None)

    def _move(self, name: str, state: NodeState) -> None:
        try:
            for _ in range(_MOST_STEPS):
                self._keep_alive()
                if not self._step(name, state):
                    return
            state.sleep(FIRST_PAUSE)
        except PermitEndedError:
            raise
        except Exception as error:  # one node's trouble must not stop the others
            self._batcher.publish_error(name, error, state.stage)
            state.queue = ()
            state.sleep(_ERROR_SECONDS)

    def _step(self, name: str, state: NodeState) -> bool:
        """Take one step for the node. Returns whether to go on at once."""
        self._jobs.take_up(name, state)
        at_work = self._jobs.is_at_work(state)
        state.stage, state.queue = "", ()
        assessment = self._assessor.assess(name, state.progress, at_work=at_work)
        if assessment is None:
            self._jobs.abandon(state)
            self._batcher.forget(name)
            del self._states[name]
            return False
        if state.job and at_work:
            if assessment.decision.step is Step.ADOPT:  # now, so that its heartbeat goes on
                return self._adopt(state, assessment)
            return self._jobs.follow(state, state.job, assessment)
        if _is_blinking(state, assessment.snapshot):
            return state.sleep(1)
        if assessment.decision.needs_current_pods:
            assessment = self._assessor.confirmed(assessment)
        state.stage = assessment.decision.step.name.lower()
        if state.job and not self._jobs.is_of_use(state.job, assessment):
            return self._jobs.call_off(state, state.job)
        if assessment.decision.step is Step.CORDON and self._jobs.holds_cordon(state, assessment):
            return state.sleep(1)
        return self._carry_out(state, assessment)

    # The planner's steps

    def _carry_out(self, state: NodeState, assessment: Assessment) -> bool:
        snapshot, decision, step = assessment.snapshot, assessment.decision, assessment.decision.step
        if decision.foreign or step is Step.IDLE:
            return not self._batcher.show(assessment) or self._rest(state, assessment)
        if step is Step.EVICT:
            decision = replace(decision, evict=tuple(pod for pod in decision.evict if pod.uid not in state.evicted))
        evicts = step is Step.EVICT and bool(decision.evict)
        if (evicts or step in _UNGUARDED) and not self._watched.confirms(snapshot):
            self._watched.tell(snapshot.node.name)
            return state.sleep(FIRST_PAUSE)
        if step in WORK:
            return self._jobs.start(state, assessment)
        if not self._driver.carry_out(state, snapshot, decision, assessment.ledger_version):
            if decision.ledger is not None:  # after a patch that was refused, the batcher has read again
                self._watched.reread(snapshot.node.name)
            return True
        if decision.ledger is not None:
            self._saved(state, snapshot, decision)
        elif step is Step.EVICT:
            self._evicted(state, snapshot, decision)
        if step not in (Step.WAIT, Step.EVICT, Step.VALIDATE_IN_POD):
            return True
        if snapshot.owns_slot or decision.soaking or queue_order.refusals(snapshot):
            state.pause = min(state.pause * 1.5, _LONGEST_PAUSE)
            return state.sleep(state.pause)
        if decision.waits_for_group:
            return state.sleep(_GROUP_SECONDS)
        # When the first is told something new, the next becomes the first of its line, and so all are told.
        told = (f"{policy.key} {status}" for policy, status in decision.verdicts if policy in decision.policies)
        state.queue = ("slot", *told, *map(str, budget.domains(snapshot)), str(bool(snapshot.peers.ahead)))
        return False

    def _rest(self, state: NodeState, assessment: Assessment) -> bool:
        progress = state.progress
        if assessment.provisional or (assessment.decision.foreign and (progress.attempted or progress.fault)):
            return state.sleep(1)  # what it knows is wanted soon
        if progress.obstacle and time.monotonic() < state.no_job_before:
            return state.sleep(state.no_job_before - time.monotonic())
        del self._states[assessment.snapshot.node.name]
        if progress.obstacle:
            self._watched.tell(assessment.snapshot.node.name)
        return False

    def _adopt(self, state: NodeState, assessment: Assessment) -> bool:
        if self._driver.save(state, assessment.decision, assessment.ledger_version):
            self._saved(state, assessment.snapshot, assessment.decision)
        else:
            self._watched.reread(assessment.snapshot.node.name)
        return True

    def _saved(self, state: NodeState, snapshot: Snapshot, decision: Decision) -> None:
        if decision.step is Step.FAIL and decision.ledger:
            for failure in set(decision.ledger.failures) - set(snapshot.ledger.failures):
                if failure.reason == Reason.DRAIN_TIMEOUT:
                    self._run_files.journal("debug", failure.message, count="drain_timeout", policy=failure.policy)
        elif decision.step is Step.TAKE_SLOT:
            state.note(Forgotten(keeps_prepared=True))
            state.pause = FIRST_PAUSE
        elif decision.step in (Step.FREE_SLOT, Step.PARK):
            state.note(Forgotten())
        elif decision.step is Step.ADOPT and snapshot.slot:
            self._run_files.journal("info", f"taking over from run {snapshot.slot.run}", node=snapshot.node.name)

    def _evicted(self, state: NodeState, snapshot: Snapshot, decision: Decision) -> None:
        denied = state.progress.evictions.denied
        state.evicted |= {pod.uid for pod in decision.evict if pod.uid not in denied}
        for pod in decision.evict:
            count, said = ("blocked", f"cannot evict {pod}") if pod.uid in denied else ("evicted", f"evicted {pod}")
            for policy in (one for one in decision.policies if one.drain and (pod.uses_device or one.drain.others)):
                fields = {"node": snapshot.node.name, "policy": policy.key, "device": pod.uses_device}
                self._run_files.journal("debug" if pod.uid in denied else "info", said, count=count, **fields)


def _is_blinking(state: NodeState, snapshot: Snapshot) -> bool:
    if snapshot.node.ready or not (snapshot.owns_slot and snapshot.slot and snapshot.slot.touched):
        state.down_since = math.inf
        return False
    state.down_since = min(state.down_since, time.monotonic())
    return time.monotonic() < state.down_since + _OUTAGE_SECONDS
