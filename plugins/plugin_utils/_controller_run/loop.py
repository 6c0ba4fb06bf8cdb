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
from .._kube.client import ApiError
from .._rules.decision import Decision, Step
from .._rules.ledger.model import HEARTBEAT_SECONDS
from .._rules.scheduling import budget, queue_order
from .._rules.snapshot import Progress, Snapshot
from .._rules.states import Reason
from .assessor import Fleet, Verdict
from .download_checks import Sources
from .job_runner import Dispatcher
from .job_tracker import WORK
from .node_state import FIRST_PAUSE, Part
from .run_files import Channel, PermitEndedError
from .status_batcher import Herald
from .watched_cluster import View

_MOST_STEPS = 20  # before the other nodes get a turn
_MOST_OTHERS = 50  # before the nodes that are out of service are looked at again
_LONGEST_PAUSE = 2.0
_ERROR_SECONDS = 3
_MATES_SECONDS = 30  # their news comes sooner
_OUTAGE_SECONDS = 120  # a node that blinks in mid-turn is not given up


class Engine:
    def __init__(self, channel: Channel) -> None:
        settings = channel.settings()
        self._channel = channel
        self._view = view = View(settings, str(channel.scratch))
        sources = Sources(channel.folder / "sources", settings.run.namespace, view.ring)
        self._fleet = Fleet(view, settings, sources, channel.folder)
        self._fleet.run = replace(settings.run, process=_processes.identity(os.getpid()))
        self._herald = Herald(view, self._fleet, channel.journal)
        self._jobs = Dispatcher(view, self._fleet, self._herald, sources, channel, settings.jobs)
        self._parts: dict[str, Part] = {}
        self._alarms: dict[str, float] = {}
        self._lines: dict[tuple[str, ...], list[str]] = {}
        """Each in order of name. They and the alarms spare a pass from looking at every node."""
        self._backlog: dict[str, None] = {}
        self._next_beat = 0.0

    def run(self) -> None:
        view = self._view
        view.start(self._jobs.pods)
        while True:
            self._keep_alive()
            try:
                if not view.problem and self._pass():
                    return
            except ApiError as error:
                self._channel.journal("error", f"{error}; trying again", count="error", stage="status")
                time.sleep(1)
            soonest = 0 if self._backlog else min(self._alarms.values(), default=math.inf)
            view.wait(0.2 if view.problem else min(soonest - time.monotonic(), 0.2))

    def _pass(self) -> bool:
        """Returns whether the run is over."""
        now, news = time.monotonic(), self._fleet.news()
        self._backlog.update(dict.fromkeys([*(name for name, at in self._alarms.items() if at <= now), *news]))
        slots = self._view.ledger()[0].slots
        # With none out of service it sees every node first, so that the order of their turns is right from the start.
        others = islice(self._backlog, _MOST_OTHERS if slots else None)
        for name in dict.fromkeys([*filter(self._backlog.__contains__, slots), *others]):
            self._attend(name)
        for line in list(self._lines.values()):
            first = None
            while line and line[0] != first:
                self._attend(first := line[0])
        idle = not (self._parts or self._backlog or news)
        return self._herald.flush(now=idle) and idle

    def _keep_alive(self) -> None:
        view, fleet = self._view, self._fleet
        fleet.run = replace(fleet.run, winding_down=self._channel.require_permit())
        if view.problem or time.monotonic() < self._next_beat:
            return
        try:
            ledger, version = view.ledger()
            beating = ledger.with_heartbeat(fleet.run.id, view.client.now())
            if beating == ledger or view.store.swap(beating, version):
                self._next_beat = time.monotonic() + HEARTBEAT_SECONDS
        except ApiError:
            self._next_beat = time.monotonic() + 1  # the nodes' steps report an outage

    def _attend(self, name: str) -> None:
        part = self._parts.setdefault(name, Part())
        line = self._lines.get(part.queue, [])
        if line:
            del line[bisect_left(line, name)]
        self._alarms.pop(name, None)
        self._backlog.pop(name, None)
        left, part.wake_at, part.queue = part.queue, math.inf, ()
        self._move(name, part)
        if part.queue:
            insort(self._lines.setdefault(part.queue, []), name)
        elif part.wake_at < math.inf:
            self._alarms[name] = part.wake_at
        if not line:
            self._lines.pop(left, None)

    def _move(self, name: str, part: Part) -> None:
        try:
            for _ in range(_MOST_STEPS):
                self._keep_alive()
                if not self._step(name, part):
                    return
            part.sleep(FIRST_PAUSE)
        except PermitEndedError:
            raise
        except Exception as error:  # one node's trouble must not stop the others
            self._herald.publish_error(name, error, part.stage)
            part.queue = ()
            part.sleep(_ERROR_SECONDS)

    def _step(self, name: str, part: Part) -> bool:
        """Returns whether to go on at once."""
        self._jobs.take_up(name, part)
        at_work = self._jobs.is_at_work(part)
        part.stage, part.queue = "", ()
        verdict = self._fleet.assess(name, part.progress, at_work=at_work)
        if verdict is None:
            self._jobs.abandon(part)
            self._herald.forget(name)
            del self._parts[name]
            return False
        if part.job and at_work:
            if verdict.decision.step is Step.ADOPT:  # now, so that its heartbeat goes on
                return self._record(part, verdict)
            return self._jobs.follow(part, part.job, verdict)
        if _is_blinking(part, verdict.snapshot):
            return part.sleep(1)
        if verdict.decision.needs_current_pods:
            verdict = self._fleet.confirmed(verdict)
        part.stage = verdict.decision.step.name.lower()
        if part.job and not self._jobs.is_of_use(part.job, verdict):
            return self._jobs.call_off(part, part.job)
        if verdict.decision.step is Step.CORDON and self._jobs.holds_cordon(part, verdict):
            return part.sleep(1)
        return self._carry_out(part, verdict)

    # The planner's steps

    def _carry_out(self, part: Part, verdict: Verdict) -> bool:
        snapshot, decision, step = verdict.snapshot, verdict.decision, verdict.decision.step
        if decision.foreign or step is Step.REST:
            return not self._herald.publish(verdict) or self._rest(part, verdict)
        evicts = step is Step.EVICT and any(pod.uid not in part.evicted for pod in decision.evict)
        if (evicts or step in (Step.TAKE_SLOT, Step.ACTIVATE, Step.REBOOT)) and not self._view.confirms(snapshot):
            self._view.tell(snapshot.node.name)
            return part.sleep(FIRST_PAUSE)
        if step in WORK:
            return self._jobs.start(part, verdict)
        if not self._herald.publish(verdict, decision):
            return True
        if decision.ledger is not None:
            return self._record(part, verdict)
        if step is Step.EVICT:
            self._evict(part, snapshot, decision)
        elif step is Step.REHEARSE:
            part.note(rehearsal=self._view.cluster.workloads.rehearse(decision.evict, snapshot.now))
        if step not in (Step.WAIT, Step.EVICT):
            return True
        if snapshot.is_held or decision.soaking or queue_order.refusals(snapshot):
            part.pause = min(part.pause * 1.5, _LONGEST_PAUSE)
            return part.sleep(part.pause)
        if decision.on_mates:
            return part.sleep(_MATES_SECONDS)
        # When the first is told something new, the next becomes the first of its line, and so all are told.
        told = (f"{policy.key} {status}" for policy, status in decision.verdicts if policy in decision.policies)
        part.queue = ("slot", *told, *map(str, budget.domains(snapshot)), str(bool(snapshot.peers.ahead)))
        return False

    def _rest(self, part: Part, verdict: Verdict) -> bool:
        progress = part.progress
        if verdict.provisional or (verdict.decision.foreign and (progress.attempted or progress.fault)):
            return part.sleep(1)  # what it knows is wanted soon
        if progress.obstacle and time.monotonic() < part.no_job_before:
            return part.sleep(part.no_job_before - time.monotonic())
        del self._parts[verdict.snapshot.node.name]
        if progress.obstacle:
            self._view.tell(verdict.snapshot.node.name)
        return False

    def _record(self, part: Part, verdict: Verdict) -> bool:
        snapshot, decision = verdict.snapshot, verdict.decision
        assert decision.ledger is not None
        if not self._view.store.swap(decision.ledger, verdict.ledger_version):
            self._view.reread(snapshot.node.name)
        elif decision.step is Step.FAIL:
            part.note(fault=None)
            for failure in set(decision.ledger.failures) - set(snapshot.ledger.failures):
                if failure.reason == Reason.DRAIN_TIMEOUT:
                    self._channel.journal("debug", failure.message, count="drain_timeout", policy=failure.policy)
        elif decision.step is Step.TAKE_SLOT:
            part.progress, part.pause = Progress(prepared=part.progress.prepared), FIRST_PAUSE
        elif decision.step in (Step.RELEASE, Step.PARK):
            part.progress = Progress(obstacle=part.progress.obstacle)
        elif decision.step is Step.ADOPT and snapshot.slot:
            self._channel.journal("info", f"taking over from run {snapshot.slot.run}", node=snapshot.node.name)
        return True

    def _evict(self, part: Part, snapshot: Snapshot, decision: Decision) -> None:
        pods = [pod for pod in decision.evict if pod.uid not in part.evicted]
        denied = self._view.cluster.workloads.evict(pods)
        part.evicted |= {pod.uid for pod in pods if pod.uid not in denied}
        part.note(evictions=part.progress.evictions.after(pods, denied, snapshot.now))
        for pod in pods:
            count, said = ("blocked", f"cannot evict {pod}") if pod.uid in denied else ("evicted", f"evicted {pod}")
            for policy in (one for one in decision.policies if one.drain and (pod.uses_device or one.drain.others)):
                fields = {"node": snapshot.node.name, "policy": policy.key, "device": pod.uses_device}
                self._channel.journal("debug" if pod.uid in denied else "info", said, count=count, **fields)


def _is_blinking(part: Part, snapshot: Snapshot) -> bool:
    if snapshot.node.ready or not (snapshot.is_held and snapshot.slot and snapshot.slot.touched):
        part.down_since = math.inf
        return False
    part.down_since = min(part.down_since, time.monotonic())
    return time.monotonic() < part.down_since + _OUTAGE_SECONDS
