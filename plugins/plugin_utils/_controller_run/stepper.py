"""Takes one node's next steps. It never waits for the node: a Job or a drain is looked at again on news or a timer."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace

from .._engine.node_driver import NodeDriver
from .._rules.decision import Decision, Step
from .._rules.objects.pods import Pod
from .._rules.planner.progress import Forgotten
from .._rules.scheduling import budget, queue_order
from .._rules.snapshot import Snapshot
from .._rules.states import Reason
from .assessor import Assessment, NodeAssessor
from .job_runner import JobRunner
from .job_tracker import WORK
from .ledger_writer import LedgerWriter
from .node_state import FIRST_PAUSE, NodeState
from .run_files import PermitEndedError, RunFiles
from .state_lock import StateLock
from .status_batcher import StatusBatcher
from .watched_cluster import WatchedCluster

_MOST_STEPS = 20  # before the other nodes get a turn
_LONGEST_PAUSE = 2.0
# No precondition guards these.
_UNGUARDED = (Step.TAKE_SLOT, Step.ACTIVATE, Step.REBOOT, Step.VALIDATE, Step.ROLL_BACK, Step.TELL_SLURM)
_BRIEF_WAIT_SECONDS = 2  # for its group. To show that would cost two writes and two Events at each barrier
_ERROR_SECONDS = 3
_GROUP_SECONDS = 30  # their news comes sooner
_OUTAGE_SECONDS = 120  # a node that blinks in mid-turn is not given up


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
                if not self._step(name, state):
                    return in_turn
            state.sleep(FIRST_PAUSE)
        except PermitEndedError:
            raise
        except Exception as error:  # one node's trouble must not stop the others
            self._batcher.publish_error(name, error, state.stage)
            state.queue = ()
            state.sleep(_ERROR_SECONDS)
        return in_turn

    def _has_turn(self, name: str) -> bool:
        slot = self._watched.ledger()[0].slots.get(name)
        return slot is not None and slot.is_driven_by(self._assessor.run.id)

    def _step(self, name: str, state: NodeState) -> bool:
        """Take one step for the node. Returns whether to go on at once."""
        self._jobs.take_up(name, state)
        at_work = self._jobs.is_at_work(state)
        state.stage, state.queue = "", ()
        assessment = self._assessor.assess(name, state.progress, at_work=at_work, awake_since=state.awake_since)
        if assessment is None:
            self._jobs.abandon(state)
            self._batcher.forget(name)
            state.is_at_rest = True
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
        decision = assessment.decision
        if decision.foreign or decision.step is Step.IDLE:
            return not self._batcher.show(assessment) or self._rest(state, assessment)
        if _would_begin_turn(assessment) and self._is_crowded():
            assessment = replace(assessment, decision=Decision(Step.WAIT, decision.verdicts, decision.policies))
        step = assessment.decision.step
        state.take(step)
        is_unguarded = step in _UNGUARDED or (step is Step.EVICT and bool(_yet_to_evict(state, decision)))
        if is_unguarded and not self._confirms(assessment):
            return state.sleep(FIRST_PAUSE)
        return self._jobs.start(state, assessment) if step in WORK else self._write(state, assessment)

    def _confirms(self, assessment: Assessment) -> bool:
        is_unchanged = self._watched.confirms(assessment.snapshot)
        return is_unchanged and self._assessor.under(assessment, self._watched.ledger()[0]) is not None

    def _write(self, state: NodeState, assessment: Assessment) -> bool:
        snapshot, decision, step = assessment.snapshot, assessment.decision, assessment.decision.step
        if step is Step.EVICT:
            decision = replace(decision, evict=_yet_to_evict(state, decision))
        is_behind_barrier = decision.waits_for_group and snapshot.owns_slot
        if is_behind_barrier and time.monotonic() < state.moved_at + _BRIEF_WAIT_SECONDS:
            decision = replace(decision, verdicts=())
        if not self._driver.carry_out(state, snapshot, decision, lambda _: self._ledger_writer.write(assessment)):
            return True
        if decision.ledger is not None:
            self._saved(state, snapshot, decision)
        elif step is Step.EVICT:
            self._evicted(state, snapshot, decision)
        if step not in (Step.WAIT, Step.EVICT, Step.VALIDATE_IN_POD):
            return True
        if is_behind_barrier:  # the last member's step wakes it
            return state.sleep(_LONGEST_PAUSE)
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
        state.is_at_rest = True
        if progress.obstacle:
            self._watched.tell(assessment.snapshot.node.name)
        return False

    def _adopt(self, state: NodeState, assessment: Assessment) -> bool:
        if self._driver.save(state, assessment.decision, lambda _: self._ledger_writer.write(assessment)):
            self._saved(state, assessment.snapshot, assessment.decision)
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


def _would_begin_turn(assessment: Assessment) -> bool:
    """Whether the step leads a node in service to its slot. A repair, or a member whose group waits, is never held."""
    snapshot, decision = assessment.snapshot, assessment.decision
    is_urgent = snapshot.slot or snapshot.pending_group_turn or any(one.component.repairs for one in decision.policies)
    is_blocked = queue_order.seems_blocked(snapshot)
    is_on_its_way = decision.step is Step.TAKE_SLOT or (decision.step is Step.DRY_RUN and not is_blocked)
    return is_on_its_way and bool(decision.policies) and not is_urgent


def _yet_to_evict(state: NodeState, decision: Decision) -> tuple[Pod, ...]:
    return tuple(pod for pod in decision.evict if pod.uid not in state.evicted)


def _is_blinking(state: NodeState, snapshot: Snapshot) -> bool:
    if snapshot.node.ready or not (snapshot.owns_slot and snapshot.slot and snapshot.slot.touched):
        state.down_since = math.inf
        return False
    state.down_since = min(state.down_since, time.monotonic())
    return time.monotonic() < state.down_since + _OUTAGE_SECONDS
