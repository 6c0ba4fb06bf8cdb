"""What other tools see of our maintenance, what we make of theirs, and the start-up taint."""

from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.registry import kind_named
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import cordon
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node import Node
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.other_tools import taken_by_requests
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner import startup_taint
from support.builders import facts, node, patched, pod, policy, snapshot
from support.night_fleet import NightFleet

KURED = {"weave.works/kured-reboot-in-progress": "2027-01-01T00:00:00Z"}
MARKS = {
    "kured": {"annotations": KURED, "unschedulable": True},
    "by kured": {"unschedulable": True, "cordon_manager": "kured"},
    "medik8s.io/drain": {"taints": ({"key": "medik8s.io/drain", "effect": "NoSchedule"},)},
    "self-node": {"taints": ({"key": "remediation.medik8s.io/self-node-remediation", "effect": "NoExecute"},)},
    "MaintenanceInProgress": {"lifecycle": {"MaintenanceInProgress": "AdminRequested"}},
}
ADMINS, STARTUP = {"key": "team", "effect": "NoSchedule"}, {"key": "ttfleet.io/startup", "effect": "NoSchedule"}


def test_the_conditions_follow_a_turn():
    fleet, seen = NightFleet(policy("driver"), size=1), [[]]
    for _ in range(40):
        now = sorted(fleet.wait(1).nodes["n1"].lifecycle)
        seen += [now] * (now != seen[-1])
    assert seen[1:] == [
        ["MaintenancePlanned"],
        ["DrainInProgress", "MaintenanceInProgress"],
        ["Drained", "MaintenanceInProgress"],
        [],
    ]


def test_the_conditions_go_although_a_tasks_cordon_outlives_the_turn():
    fleet = NightFleet(policy("driver"), size=1)
    while "Drained" not in fleet.nodes["n1"].lifecycle:
        fleet.wait(1)
    by_task = cordon.impose(fleet.nodes["n1"], [(kind_named("firmware"), "mine")], (), fleet.now, by_task=True)
    fleet.nodes["n1"] = patched(fleet.nodes["n1"], by_task)

    assert fleet.wait(40).logs("n1") == ["upgrade"]

    assert (cordon.RECEIPT in fleet.nodes["n1"].annotations, fleet.nodes["n1"].lifecycle) == (True, {})


def test_nothing_is_planned_under_a_pause_and_anothers_condition_stays():
    fleet = NightFleet(policy("driver", paused=True), size=1).wait(10)
    assert not fleet.nodes["n1"].lifecycle
    fleet.nodes["n1"], fleet.policies = (
        replace(fleet.nodes["n1"], lifecycle={"MaintenancePlanned": "Fans"}),
        (policy("driver"),),
    )
    assert (fleet.wait(40).logs("n1"), fleet.nodes["n1"].lifecycle) == (["upgrade"], {"MaintenancePlanned": "Fans"})


@pytest.mark.parametrize("words", MARKS)
@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        ({}, "OtherMaintenance"),
        ({"maxParallel": 3, "maxUnavailable": 1}, "TooManyUnavailable"),
        ({"maxParallel": 3, "perDomain": {"topologyKey": "rack"}}, "OtherMaintenance"),
    ],
)
def test_a_node_that_another_tool_has_is_left_alone_and_counted(words, rules, reason):
    fleet = NightFleet(policy("driver", upgrade=rules), size=3)
    free = fleet.nodes["n1"]
    fleet.nodes["n1"] = replace(free, **MARKS[words])
    assert (fleet.wait(20).order, fleet.state("n1", "driver")) == ([], "Pending/OtherMaintenance")
    assert (fleet.status("n2", "driver").reason, words in fleet.status("n2", "driver").message) == (reason, True)
    fleet.nodes["n1"] = free
    assert sorted(fleet.wait(100).order) == ["n1", "n2", "n3"]


def test_what_is_left_of_the_budget_is_used_and_a_repair_waits_for_no_other_tool():
    fleet = NightFleet(policy("driver", upgrade={"maxParallel": 2}), policy("repair", afterSeconds=0), size=4)
    fleet.nodes["n1"], fleet.hosts["n2"].cure = replace(fleet.nodes["n1"], **MARKS["kured"]), "reset"
    assert (sorted(set(fleet.run_again(150).order)), fleet.hosts["n2"].cure) == (["n2", "n3", "n4"], "")


@pytest.mark.parametrize(("rules", "order"), [({}, ["n2"]), ({"maxUnavailable": 1}, [])])
def test_a_node_that_kured_only_means_to_take_uses_up_no_slot(rules, order):
    fleet = NightFleet(policy("driver", upgrade=rules), size=2)
    fleet.nodes["n1"] = replace(fleet.nodes["n1"], annotations=KURED)
    assert (fleet.wait(60).order, fleet.state("n1", "driver")) == (order, "Pending/OtherMaintenance")


@pytest.mark.parametrize("ends", [True, False])
def test_a_drain_that_another_tool_joins_stays_cordoned_until_that_ends_or_the_slot_does(ends):
    fleet = NightFleet(policy("firmware", drain={"waitForCompletion": {"timeoutSeconds": 60}}), size=1).wait(30)
    fleet.nodes["n1"] = replace(fleet.nodes["n1"], annotations={**fleet.nodes["n1"].annotations, **KURED})
    assert (fleet.settle(900).state("n1", "firmware"), fleet.cordoned) == ("Draining/OtherMaintenance", ["n1"])
    if ends:
        unmarked = {key: value for key, value in fleet.nodes["n1"].annotations.items() if key not in KURED}
        fleet.nodes["n1"] = replace(fleet.nodes["n1"], annotations=unmarked)
    assert (fleet.settle(4000).logs("n1"), fleet.cordoned, fleet.ledger.failures) == (["flash"] * ends, [], ())


def test_a_run_leaves_the_plan_of_another_as_it_is():
    fleet = NightFleet(policy("driver"), size=1)
    fleet.hosts["n1"].pods = [pod(owner_kind="")]
    assert (fleet.wait(5).state("n1", "driver"), list(fleet.nodes["n1"].lifecycle)) == (
        "Pending/PodNotEvictable",
        ["MaintenancePlanned"],
    )
    fleet.policies = (policy("repair", file=""),)
    assert list(fleet.run_again(5).nodes["n1"].lifecycle) == ["MaintenancePlanned"]


def test_a_lookalike_taint_is_no_tools():
    assert not node(taints=({"key": "notmedik8s.io/drain"}, {"key": "example.com/medik8s.io"})).taken_by


def test_a_node_maintenance_counts_once_its_operator_has_let_it_begin():
    def request(name, group, *reasons):
        status = {"conditions": [{"type": "Ready", "reason": reason} for reason in reasons]}
        return {"apiVersion": f"{group}/v1", "metadata": {"name": name}, "spec": {"nodeName": name}, "status": status}

    nvidia = [request(name, "maintenance.nvidia.com", *name.split()) for name in ("", "Pending", "Scheduled", "Ready")]
    taken = taken_by_requests([*nvidia, request("any", "nodemaintenance.medik8s.io"), {"metadata": {}, "spec": None}])
    assert list(taken) == ["Scheduled", "Ready", "any"]


def test_the_start_up_taint_goes_once_the_policies_are_met_and_takes_no_other_along():
    fleet = NightFleet(policy("driver"), policy("firmware", paused=True), size=1)
    fleet.nodes["n1"] = replace(fleet.nodes["n1"], taints=(STARTUP, ADMINS))
    assert (fleet.wait(40).logs("n1"), fleet.nodes["n1"].taints) == (["upgrade"], (STARTUP, ADMINS))
    fleet.policies = (policy("driver"), policy("firmware"))
    while not (fleet.wait(1).nodes["n1"].taints == (ADMINS,) or fleet.steps.total() > 200):
        pass
    assert (fleet.logs("n1"), fleet.cordoned, fleet.nodes["n1"].taints) == (["upgrade", "flash"], [], (ADMINS,))


ON_N150 = policy("driver", file="", nodeAffinity={"matchLabels": {"tenstorrent.com/accelerator.product": "n150"}})


@pytest.mark.parametrize(
    ("policies", "fields", "why"),
    [
        ([], {"facts": None}, "not known yet"),
        ([policy("driver", file="")], {"node": Node("n1")}, "not yet the label feature.node"),
        ([ON_N150], {}, "not yet the label tenstorrent.com/device.present"),
        ([ON_N150], {"node": node(labels={"tenstorrent.com/device.present": "true"})}, ""),
        ([policy("driver", file="")], {"node": Node("n1"), "host": facts(None, ())}, ""),
        ([policy("maintenance", allNodes=True)], {"node": Node("n1"), "host": facts(None, ())}, "has yet to meet"),
        ([], {"host": facts(stalled=("0000:01:00.0",))}, "heartbeat"),
        ([replace(policy("firmware", file=""), served=False), policy("driver", version="2.7.0")], {}, "does not serve"),
    ],
)
def test_the_start_up_taint_is_not_lifted_before_the_devices_and_the_policies_are_known(policies, fields, why):
    kept = startup_taint.why_kept(snapshot(*policies, **fields))
    assert (why in kept, bool(kept)) == (True, bool(why))
