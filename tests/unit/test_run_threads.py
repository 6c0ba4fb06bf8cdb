"""How the threads of the controller's run share its state and its ledger."""

import threading
import time
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import FleetError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._controller_run.assessor import (
    Assessment,
    NodeAssessor,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._controller_run.ledger_writer import LedgerWriter
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._controller_run.node_state import NodeState
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._controller_run.run_files import PermitEndedError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._controller_run.state_lock import StateLock
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._controller_run.stepper import NodeStepper
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._controller_run.turn_threads import TurnThreads
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.cache import Cache
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.client import ApiError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import Ledger
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.scheduling import pacing
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Fault, Peers
from support.builders import node, policy, slot, snapshot
from support.lab import eventually

DRIVER = policy("driver", upgrade={"maxParallel": 3})


class Cluster:
    """A ledger whose writes wait for `may_answer`, and the real writer and planner over it."""

    def __init__(self):
        self.lock, self.may_answer = StateLock(), threading.Event()
        self.stored, self.writes, self.reread_for, self.refuses = Ledger(), 0, [], False
        self.store, self.reread = self, self.reread_for.append
        assessor = object.__new__(NodeAssessor)
        assessor.slot_queue, assessor._decide = SimpleNamespace(peers=lambda *_: Peers()), decide
        self.writer = LedgerWriter(self, assessor, self.lock, self.require_permit)
        self.results, self.has_permit, self.error = {}, True, None

    def require_permit(self):
        if not self.has_permit:
            raise PermitEndedError("the controller no longer leads")

    def ledger(self):
        return self.stored, str(self.writes)

    def swap(self, ledger, version):
        assert version == str(self.writes)
        with self.lock.released():
            assert self.may_answer.wait(30)
        if self.error:
            raise self.error
        if not self.refuses:
            self.stored, self.writes = ledger, self.writes + 1
        return not self.refuses

    def ask_for_slot(self, name):
        """Returns once the node's thread waits."""
        seen, has_asked = snapshot(DRIVER, node=node(name), ledger=self.stored), threading.Event()
        assessment = Assessment(seen, decide(seen), str(self.writes))
        assert assessment.decision.step is Step.TAKE_SLOT

        def write():
            with self.lock:
                has_asked.set()
                try:
                    self.results[name] = self.writer.write(assessment)
                except FleetError as error:
                    self.results[name] = type(error)

        threading.Thread(target=write, daemon=True).start()
        has_asked.wait()
        with self.lock:
            pass

    def finish(self, count):
        self.may_answer.set()
        eventually(lambda: len(self.results) == count, "the writes", pause=0.01)


def test_steps_that_come_during_a_write_share_the_next_and_keep_the_budget():
    cluster = Cluster()
    for name in "abcde":
        cluster.ask_for_slot(name)

    cluster.finish(5)

    assert (cluster.writes, sorted(cluster.stored.slots)) == (2, ["a", "b", "c"])
    assert cluster.results == {"a": True, "b": True, "c": True, "d": False, "e": False}


def test_no_step_of_a_refused_write_counts_as_stored():
    cluster = Cluster()
    cluster.refuses = True
    for name in "abc":
        cluster.ask_for_slot(name)

    cluster.finish(3)

    assert (set(cluster.results.values()), cluster.reread_for) == ({False}, ["a", "b"])


def test_steps_that_waited_for_a_write_are_dropped_if_the_permit_has_ended_meanwhile():
    cluster = Cluster()
    for name in "abc":
        cluster.ask_for_slot(name)
    cluster.has_permit = False

    cluster.finish(3)

    assert list(cluster.stored.slots) == ["a"]
    assert {cluster.results["b"], cluster.results["c"]} == {PermitEndedError, False}


def test_no_step_of_a_write_that_ends_in_an_error_counts_as_stored():
    cluster = Cluster()
    cluster.error = ApiError("connection reset")
    for name in "abc":
        cluster.ask_for_slot(name)

    cluster.finish(3)

    assert set(cluster.results.values()) == {ApiError, False}


def test_no_step_is_taken_under_a_policy_that_has_been_edited_since_the_last_pass():
    assessor = object.__new__(NodeAssessor)
    assessor.run, assessor.index = snapshot(DRIVER).run, SimpleNamespace(policies=(DRIVER,))
    assessor.assess = lambda *_, **__: pytest.fail("the node was assessed under the old policy")
    edited = SimpleNamespace(policy=replace(DRIVER, generation=DRIVER.generation + 1))
    assessor._watched = watched = Mock(policies=lambda: [edited], ledger=lambda: (Ledger(), ""), problem="starting")
    stepper, state = NodeStepper(watched, assessor, Mock(), Mock(), Mock(), StateLock(), bool), NodeState()

    assert not stepper.move("n1", state, in_turn=False)

    assert state.wake_at < time.monotonic() + 1


def test_only_the_first_step_of_an_upgrade_is_put_off():
    waiting, in_turn = snapshot(DRIVER), snapshot(DRIVER, slots={"n1": slot()})

    assert (decide(waiting).step, pacing.while_crowded(waiting, decide(waiting)).step) == (Step.TAKE_SLOT, Step.WAIT)
    assert pacing.while_crowded(waiting, decide(waiting)).ledger is None
    assert pacing.while_crowded(in_turn, decide(in_turn)) == decide(in_turn)


def test_a_step_is_not_carried_over_a_change_to_its_own_slot():
    cluster, seen = Cluster(), snapshot(DRIVER, slots={"n1": slot()})
    cluster.stored = seen.ledger.with_slot("n1", replace(seen.slot, run="another"))
    freeing = replace(decide(seen), step=Step.FREE_SLOT, ledger=Ledger())

    with cluster.lock:
        assert not cluster.writer.write(Assessment(seen, freeing, "old"))

    assert cluster.writes == 0


def test_a_watch_that_calls_the_api_does_not_give_up_another_threads_lock():
    lock, order = StateLock(), []

    def watch():
        with lock.released():
            order.append("the watch's call")

    def step():
        with lock:
            order.append("another step")

    with lock:
        threads = [threading.Thread(target=one) for one in (step, watch)]
        for thread in threads:
            thread.start()
        threads[1].join()
        order.append("the end of this step")
    threads[0].join()

    assert order == ["the watch's call", "the end of this step", "another step"]


@pytest.mark.parametrize(("seconds_ago", "is_crowded"), [(0, True), (60, False)])
def test_only_turns_that_are_moving_keep_others_from_beginning(seconds_ago, is_crowded):
    lock, ended, over = StateLock(), [], threading.Event()
    turns, names = TurnThreads(lock, lambda *_: not over.is_set(), ended.append), list("abcdefghij")
    with lock:
        for name in names:
            turns.start(name, NodeState(moved_at=time.monotonic() - seconds_ago))
        assert turns.are_crowded() == is_crowded

    over.set()
    turns.wake(names)

    eventually(lambda: sorted(ended) == names, "the turns' ends", pause=0.01)
    assert not turns.are_crowded()


def test_repeating_a_step_or_waiting_is_not_moving():
    state = NodeState()
    state.take(Step.EVICT)
    moved_at = state.moved_at

    for step in (Step.EVICT, Step.WAIT, Step.EVICT):
        state.take(step)

    assert state.moved_at == moved_at > 0


def test_the_runs_own_heartbeat_fails_no_step():
    cluster, seen = Cluster(), snapshot(DRIVER, slots={"n1": slot()}, fault=Fault("it broke"))
    cluster.stored = seen.ledger.with_heartbeat("me", seen.now + 10)
    cluster.may_answer.set()

    with cluster.lock:
        assert cluster.writer.write(Assessment(seen, decide(seen), "old"))

    assert (cluster.stored.slots["n1"].heartbeat, len(cluster.stored.failures)) == (seen.now + 10, 1)


def test_a_late_answer_that_an_object_is_gone_removes_no_newer_one():
    cache = Cache(None, "", lambda item: item["metadata"]["resourceVersion"], lambda *_: None)

    def stored(version):
        cache.put({"metadata": {"name": "a", "resourceVersion": version}})

    stored("1")
    cache.reread("a", lambda: stored("2"))
    assert cache.get("a") == "2"

    cache.reread("a", lambda: None)
    assert cache.get("a") is None
