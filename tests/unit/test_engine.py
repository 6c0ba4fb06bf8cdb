"""The node driver and `apply`, which the playbook and the controller share."""

from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._engine.fleet_index import FleetIndex
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.user_tasks import for_user_tasks
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import Ledger
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node import Patch
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.progress import (
    Activated,
    Failed,
    Reported,
    Resumed,
    Saved,
    Unreachable,
    apply,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.component import Need
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Fault
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import Reason, State, Status
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.work.needs import need
from support import ports
from support.builders import NOW, facts, node, patched, policy, slot, snapshot

DRIVER = policy("driver")


class OneNode(ports.Ports):
    def __init__(self, seen):
        self.now, self.ledger, self.nodes = seen.now, seen.ledger, {seen.node.name: seen.node}


def test_a_failure_is_remembered_until_the_ledger_has_taken_it():
    seen = snapshot(DRIVER, slots={"n1": slot()})
    worker = ports.Worker(apply(seen.progress, Failed(Fault("it broke"))))
    seen, cluster = replace(seen, progress=worker.progress), OneNode(seen)
    cluster.ledger = seen.ledger.with_heartbeat("me", NOW + 1)

    assert not cluster.carry_out(worker, seen, decide(seen))
    assert worker.progress.fault

    seen = replace(seen, ledger=cluster.ledger, node=cluster.nodes["n1"])
    assert cluster.carry_out(worker, seen, decide(seen))
    assert worker.progress.fault is None
    assert [failure.message for failure in cluster.ledger.failures] == ["it broke"]


def test_no_slot_is_taken_for_a_node_that_has_changed_since_it_was_read():
    seen = snapshot(DRIVER)
    cluster, decision = OneNode(seen), decide(seen)
    cluster.nodes["n1"] = patched(seen.node, Patch(unschedulable=True), manager="kubectl")

    assert decision.step is Step.TAKE_SLOT
    assert not cluster.carry_out(ports.Worker(seen.progress), seen, decision)
    assert cluster.ledger == Ledger()


@pytest.mark.parametrize("step", [Step.FREE_SLOT, Step.PARK, Step.TAKE_SLOT])
def test_a_turn_leaves_nothing_to_the_next_but_that_maintenance_was_done(step):
    tasks = for_user_tasks(DRIVER)
    before = snapshot(tasks).progress

    after = apply(before, Activated([tasks.revision]), Resumed(failed=True), Saved(step))

    assert replace(after, ever_attempted=frozenset()) == before
    assert need(tasks, before) is Need.DISRUPT
    assert need(tasks, after) is Need.NOTHING


def test_facts_that_a_task_passes_on_lift_no_obstacle():
    not_found = Status(State.PENDING, Reason.NODE_NOT_FOUND)
    assert apply(snapshot(DRIVER).progress, Unreachable(not_found), Reported(facts())).obstacle == not_found


def test_a_node_outside_the_run_counts_for_its_group_and_not_for_the_budget():
    grouped = policy("driver", upgrade={"groupBy": "mesh"})
    index = FleetIndex((grouped,))
    index.put("n1", node("n1", {"mesh": "a"}), Ledger())

    regrouped = index.put_in_group("n2", node("n2", {"mesh": "a"}), Ledger())

    assert regrouped == {"n1", "n2"}
    assert index.matched == {grouped.key: {"n1"}}
