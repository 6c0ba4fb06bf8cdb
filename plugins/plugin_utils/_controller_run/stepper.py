"""Takes one node's next steps. It never waits for the node: a Job or a drain is looked at again on news or a timer."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .._engine.node_driver import NodeDriver
from .._rules.decision import Decision, Step
from .._rules.objects.pods import Pod
from .._rules.planner.progress import Forgotten
from .._rules.scheduling import budget, pacing, queue_order
from .._rules.snapshot import Snapshot
from .._rules.states import Reason
from .assessor import Assessment, NodeAssessor
from .job_runner import JobRunner
from .job_tracker import WORK
from .ledger_writer import LedgerWriter
from .node_state import AT_ONCE, FIRST_PAUSE, UNTIL_NEWS, NodeState
from .run_files import PermitEndedError, RunFiles
from .state_lock import StateLock
from .status_batcher import StatusBatcher
from .watched_cluster import WatchedCluster

_MOST_STEPS = 20  # before the other nodes get a turn
_LONGEST_PAUSE = 2.0
# No precondition guards these steps, so the node, its policies and the ledger are read again first.
_UNGUARDED = (Step.TAKE_SLOT, Step.ACTIVATE, Step.REBOOT, Step.VALIDATE, Step.ROLL_BACK, Step.TELL_SLURM)
_BRIEF_WAIT_SECONDS = 2  # a shorter wait for the group is not shown: that would cost two writes and two Events
_ERROR_SECONDS = 3
_GROUP_SECONDS = 30  # news of a member ends the wait sooner
_POLL_SECONDS = 1


class NodeStepper:
    def __init__(
        self,
        watched: WatchedCluster,
        assessor: NodeAssessor,
        batcher: StatusBatcher,
        jobs: JobRunner,
        run_files: RunFiles,
        lock: StateLock,
        is_crowded: Callable[[], bool],
    ) -> None:
        """While `is_crowded`, no further turn begins."""
        self._watched, self._assessor, self._batcher, self._jobs = watched, assessor, batcher, jobs
        self._run_files, self._is_crowded = run_files, is_crowded
        self._driver = NodeDriver(batcher, watched.cluster.workloads, watched.cluster.validation_jobs)
        self._ledger_writer = LedgerWriter(watched, assessor, lock, run_files.require_permit)

    def keep_alive(self) -> None:
        """Raise if the run may no longer act, and renew its slots' heartbeat when that is due."""
        self._assessor.run = replace(self._assessor.run, winding_down=self._run_files.require_permit())
        self._ledger_writer.renew_heartbeat()

    def move(self, name: str, state: NodeState, *, in_turn: bool) -> bool:
        """Take steps until the node must wait, or its turn has begun or ended. Returns whether it is in its turn.

        `state` says when to go on.
        """
        state.wake_at, state.queue, state.awake_since = math.inf, (), time.monotonic()
        try:
            for _ in range(_MOST_STEPS):
                self.keep_alive()
                if self._has_turn(name) != in_turn:
                    return not in_turn
                if self._assessor.lags_behind_policies:  # the main thread's next pass takes them up
                    break
                if (pause := self._step(name, state)) != AT_ONCE:
                    state.wake_in(pause)
                    return in_turn
            state.wake_in(FIRST_PAUSE)
        except PermitEndedError:
            raise
        except Exception as error:  # one node's trouble must not stop the others
            self._batcher.publish_error(name, error, state.stage)
            state.queue = ()
            state.wake_in(_ERROR_SECONDS)
        return in_turn

    def _has_turn(self, name: str) -> bool:
        slot = self._watched.ledger()[0].slots.get(name)
        return slot is not None and slot.is_driven_by(self._assessor.run.id)

    def _step(self, name: str, state: NodeState) -> float:
        """Take one step for the node. Like the methods below, it returns the seconds until the next."""
        self._jobs.take_up(name, state)
        at_work = self._jobs.is_at_work(state)
        state.stage, state.queue = "", ()
        assessment = self._assessor.assess(name, state.progress, at_work=at_work, awake_since=state.awake_since)
        if assessment is None:
            self._jobs.abandon(state)
            self._batcher.forget(name)
            state.is_at_rest = True
            return UNTIL_NEWS
        if state.job and at_work:
            if assessment.decision.step is Step.ADOPT:  # now, so that its heartbeat goes on
                return self._adopt(state, assessment)
            return self._jobs.follow(state, state.job, assessment)
        if _waits_out_outage(state, assessment.snapshot):
            return _POLL_SECONDS
        if assessment.decision.needs_current_pods:
            assessment = self._assessor.confirmed(assessment)
        state.stage = assessment.decision.step.name.lower()
        if state.job and not self._jobs.is_of_use(state.job, assessment):
            return self._jobs.call_off(state, state.job)
        if assessment.decision.step is Step.CORDON and self._jobs.holds_cordon(state, assessment):
            return _POLL_SECONDS
        return self._carry_out(state, assessment)

    # The planner's steps

    def _carry_out(self, state: NodeState, assessment: Assessment) -> float:
        decision = assessment.decision
        if decision.foreign or decision.step is Step.IDLE:
            return self._rest(state, assessment) if self._batcher.show(assessment) else AT_ONCE
        put_off = pacing.while_crowded(assessment.snapshot, decision)
        if put_off is not decision and self._is_crowded():  # that looks at every open turn
            assessment = replace(assessment, decision=put_off)
        step = assessment.decision.step
        state.take(step)
        is_unguarded = step in _UNGUARDED or (step is Step.EVICT and bool(_yet_to_evict(state, decision)))
        if is_unguarded and not self._confirms(assessment):
            return FIRST_PAUSE
        return self._jobs.start(state, assessment) if step in WORK else self._write(state, assessment)

    def _confirms(self, assessment: Assessment) -> bool:
        is_unchanged = self._watched.confirms(assessment.snapshot)
        return is_unchanged and self._assessor.under(assessment, self._watched.ledger()[0]) is not None

    def _write(self, state: NodeState, assessment: Assessment) -> float:
        snapshot, decision, step = assessment.snapshot, assessment.decision, assessment.decision.step
        if step is Step.EVICT:
            decision = replace(decision, evict=_yet_to_evict(state, decision))
        is_behind_barrier = decision.waits_for_group and snapshot.owns_slot
        if is_behind_barrier and time.monotonic() < state.moved_at + _BRIEF_WAIT_SECONDS:
            decision = replace(decision, verdicts=())
        if not self._driver.carry_out(state, snapshot, decision, partial(self._ledger_writer.write, assessment)):
            return AT_ONCE
        if decision.ledger is not None:
            self._saved(state, snapshot, decision)
        elif step is Step.EVICT:
            self._evicted(state, snapshot, decision)
        if step not in (Step.WAIT, Step.EVICT, Step.VALIDATE_IN_POD):
            return AT_ONCE
        if is_behind_barrier:  # the last member's step wakes it
            return _LONGEST_PAUSE
        if snapshot.owns_slot or decision.soaking or queue_order.refusals(snapshot):
            state.pause = min(state.pause * 1.5, _LONGEST_PAUSE)
            return state.pause
        if decision.waits_for_group:
            return _GROUP_SECONDS
        # Only the first of a line is asked. A new status moves it to a new line, so the next becomes the first.
        told = (f"{policy.key} {status}" for policy, status in decision.verdicts if policy in decision.policies)
        state.queue = ("slot", *told, *map(str, budget.domains(snapshot)), str(bool(snapshot.peers.ahead)))
        return UNTIL_NEWS

    def _rest(self, state: NodeState, assessment: Assessment) -> float:
        progress = state.progress
        if assessment.provisional or (assessment.decision.foreign and (progress.attempted or progress.fault)):
            return _POLL_SECONDS  # what it knows is wanted soon
        if progress.obstacle and time.monotonic() < state.no_job_before:
            return state.no_job_before - time.monotonic()
        state.is_at_rest = True
        if progress.obstacle:
            self._watched.tell(assessment.snapshot.node.name)
        return UNTIL_NEWS

    def _adopt(self, state: NodeState, assessment: Assessment) -> float:
        if self._driver.save(state, assessment.decision, partial(self._ledger_writer.write, assessment)):
            self._saved(state, assessment.snapshot, assessment.decision)
        return AT_ONCE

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


def _yet_to_evict(state: NodeState, decision: Decision) -> tuple[Pod, ...]:
    return tuple(pod for pod in decision.evict if pod.uid not in state.evicted)


def _waits_out_outage(state: NodeState, snapshot: Snapshot) -> bool:
    if not pacing.is_down_in_turn(snapshot):
        state.down_since = math.inf
        return False
    state.down_since = min(state.down_since, time.monotonic())
    return time.monotonic() < state.down_since + pacing.OUTAGE_SECONDS
