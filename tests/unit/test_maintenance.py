"""MaintenancePolicy, under the real planner and engine, over a fleet in memory."""

import random
from dataclasses import replace

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import InputError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.kmd import Kernel
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.fleet.matching import exclusion
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import turn_history
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node import Node
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy_loader import read_policies
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.forecast import forecast
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Run
from support.builders import BURN_IN, NOW, facts, manifest, pod, policy, snapshot
from support.night_fleet import NightFleet

CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}


def patch(reboot="IfRequired", command=("upgrade",), **fields):
    return policy("maintenance", reboot=reboot, command=list(command), **fields)


def kured(**fields):
    return policy("maintenance", id=None, reboot="IfRequired", **fields)


def with_kernel(kernel, **fields):
    host = facts(**fields)
    return replace(host, driver=replace(host.driver, newer_kernels=(kernel,)))


def said(seen):
    return {one.kind.name: status for one, status in decide(seen).verdicts}


@pytest.mark.parametrize(
    ("reboot", "command", "log"),
    [
        ("Never", ["upgrade"], ["patch"]),
        ("IfRequired", ["upgrade"], ["patch", "reboot"]),
        ("IfRequired", ["true"], ["patch"]),
        ("Always", ["true"], ["patch", "reboot"]),
        ("Always", [], ["reboot"]),
    ],
)
def test_a_node_does_an_id_once(reboot, command, log):
    fleet = NightFleet(patch(reboot, command), size=2).wait(100).run_again(30)
    assert [fleet.logs(name) for name in fleet.nodes] == [log, log]
    assert (fleet.state("n1"), fleet.cordoned, set(fleet.drains.values())) == ("Done/Maintained", [], {1})


def test_a_new_id_is_due_and_neither_an_old_one_nor_another_command_is():
    fleet = NightFleet(patch("Never"), size=1).wait(30)
    for edit, patches in (({"id": "patch-2"}, 2), ({"id": "patch-1"}, 2), ({"id": "patch-2", "command": ["x"]}, 2)):
        fleet.policies = (patch("Never", **edit),)
        assert fleet.run_again(30).logs("n1") == ["patch"] * patches


@pytest.mark.parametrize("allows", [True, False])
def test_one_drain_and_one_reboot_serve_driver_firmware_and_patch(allows):
    checked = {"validation": [BURN_IN]}
    fleet = NightFleet(
        patch(upgrade=checked), policy("driver"), policy("firmware", upgrade={"allowReboot": allows}), size=1
    )
    fleet.hosts["n1"].flash_needs_reboot = True
    fleet.run_again(80)
    assert (fleet.logs("n1"), fleet.drains["n1"]) == (["upgrade", "flash", "patch", "reboot", "validate"], 1)
    assert [fleet.status("n1", kind).state for kind in ("driver", "firmware", "maintenance")] == ["Done"] * 3
    assert '"maintenance":"patch-1"' in fleet.nodes["n1"].annotations[turn_history.ANNOTATION]


def test_a_kill_after_a_patch_that_needs_no_reboot_does_not_cost_the_flash_its_own():
    fleet = NightFleet(patch(command=["true"]), policy("firmware"), size=1)
    fleet.hosts["n1"].flash_needs_reboot = True
    while "patch" not in fleet.wait(1).logs("n1"):
        pass
    assert (fleet.run_again(80).logs("n1"), fleet.ledger.failures) == (["flash", "patch", "reboot"], ())


def test_with_no_id_a_node_is_due_whenever_it_asks():
    fleet = NightFleet(kured(), size=2).wait(20)
    assert (fleet.state("n1"), fleet.drains.total()) == ("Done/NoRebootRequired", 0)
    for count in (1, 2):
        fleet.hosts["n2"].asks = True
        assert (fleet.run_again(60).logs("n2"), fleet.logs("n1")) == (["reboot"] * count, [])


def test_a_host_that_asks_again_after_its_reboot_fails_and_halts_the_others():
    fleet = NightFleet(kured(), size=2)
    for host in fleet.hosts.values():
        host.asks_for_ever = True
    first = fleet.run_again(200).order[0]
    assert sorted(map(fleet.logs, fleet.nodes)) == [[], ["reboot"]]
    assert "still asks for a reboot" in fleet.status(first).message


def test_work_that_recurs_has_a_new_canary_each_time():
    fleet = NightFleet(kured(upgrade={"maxParallel": 3, "canary": {"soakSeconds": 30}}), size=3)
    for _ in range(2):
        for host in fleet.hosts.values():
            host.asks, host.log = True, []
        fleet.now += 7 * 86400
        assert sorted(map(fleet.run_again(35).logs, fleet.nodes)) == [[], [], ["reboot"]]
        assert list(map(fleet.wait(100).logs, fleet.nodes)) == [["reboot"]] * 3


def test_a_failed_command_halts_the_rollout_and_its_node_is_validated_before_it_returns():
    fleet = NightFleet(patch(upgrade={"validation": [BURN_IN]}), size=3)
    for host in fleet.hosts.values():
        host.patch_fails = True
    (first,) = fleet.run_again(100).order
    assert (fleet.state(first), fleet.logs(first), fleet.cordoned) == (
        "Failed/MaintenanceFailed",
        ["patch", "validate"],
        [],
    )
    assert {fleet.state(name) for name in fleet.nodes if name != first} == {"Pending/RolloutHalted"}


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_node_whose_kubelet_does_not_return_halts_every_run_until_it_does(is_killed):
    fleet = NightFleet(patch(), size=2)
    for host in fleet.hosts.values():
        host.kubelet_returns = False
    (first,) = fleet.run_again(100).order
    fleet.run_again(20) if is_killed else None
    assert "waiting for the kubelet" in fleet.status(first).message
    fleet.nodes[first] = replace(fleet.nodes[first], ready=False)
    assert fleet.settle(700).state(first) == "Failed/RebootFailed"
    assert (fleet.run_again(100).order, fleet.cordoned) == ([first], [first])

    fleet.nodes[first] = replace(fleet.nodes[first], ready=True, boot_id="1")
    for host in fleet.hosts.values():
        host.kubelet_returns = True
    assert ([fleet.run_again(100).logs(name) for name in fleet.nodes], fleet.cordoned) == (
        [["patch", "reboot"]] * 2,
        [],
    )


@pytest.mark.parametrize(
    ("kernel", "others", "why"),
    [
        (Kernel("6.9.0", False, None), (), "install that kernel's headers"),
        (Kernel("6.9.0", False, None), (policy("driver"),), "install that kernel's headers"),
        (Kernel("6.9.0", False, "2.7.0"), (policy("driver"),), "would boot without tt-kmd 2.8.0"),
        (Kernel("6.9.0", True, None), (), "let a driver policy or DKMS build it"),
        (Kernel("6.9.0", True, None), (policy("driver"),), ""),
        (Kernel("6.9.0", True, "2.7.0"), (), ""),
    ],
)
def test_a_reboot_that_would_cost_the_driver_is_refused_before_the_drain(kernel, others, why):
    status = said(snapshot(patch(), *others, host=with_kernel(kernel)))["maintenance"]
    assert (status.reason == "DriverWouldBeLost", why in status.message) == (bool(why), True)
    assert said(snapshot(patch("Never"), host=with_kernel(kernel)))["maintenance"].reason == ""


def test_the_drain_before_a_reboot_spares_no_pod_and_cannot_be_turned_off():
    pods = (pod("web", uses_device=False, owner_kind=""),)
    assert said(snapshot(patch(), pods=pods))["maintenance"].reason == "PodNotEvictable"
    assert decide(snapshot(patch("Never"), pods=pods)).step is Step.TAKE_SLOT
    assert said(snapshot(patch(drain={"enable": False})))["maintenance"].reason == "InvalidPolicy"


def test_only_all_nodes_reaches_a_node_with_no_device():
    plain, empty, careless = Node("cpu"), facts(None, ()), Run("me", started=NOW, require_presence=False)
    assert exclusion(patch(), plain, require_presence=True)
    assert said(snapshot(patch(), node=plain, host=empty, run=careless))["maintenance"].reason == "NoDevice"
    decision = decide(snapshot(patch(allNodes=True), policy("driver"), node=plain, host=empty, run=careless))
    assert (decision.step, [one.kind.name for one in decision.policies]) == (Step.TAKE_SLOT, ["maintenance"])


@pytest.mark.parametrize("seed", range(3))
def test_the_control_plane_goes_last_and_one_at_a_time(seed):
    fleet = NightFleet(patch(upgrade={"maxParallel": 5}), labels=lambda n: CONTROL_PLANE if n < 3 else {}, seed=seed)
    for _ in range(200):
        out = set(fleet.wait(1).cordoned)
        assert len(out) == 1 or out <= {"n4", "n5"}
    assert (set(fleet.order[:2]), len(fleet.order), fleet.cordoned) == ({"n4", "n5"}, 5, [])


def test_no_part_of_the_control_plane_goes_while_another_is_down():
    fleet = NightFleet(
        patch(nodeAffinity={"matchLabels": {"n": "0"}}), size=2, labels=lambda n: {**CONTROL_PLANE, "n": str(n)}
    )
    fleet.nodes["n2"] = replace(fleet.nodes["n2"], ready=False)
    assert (fleet.wait(30).order, fleet.state("n1")) == ([], "Pending/TooManyUnavailable")
    assert "n2 (not Ready)" in fleet.status("n1").message


def test_a_part_that_goes_down_in_the_drain_of_another_calls_that_off():
    fleet = NightFleet(patch(drain={"waitForCompletion": {}}), size=2, labels=lambda n: CONTROL_PLANE).wait(30)
    (first,), (other,) = fleet.cordoned, set(fleet.nodes).difference(fleet.cordoned)
    fleet.nodes[other], fleet.hosts[first].pods = replace(fleet.nodes[other], ready=False), []
    assert (fleet.wait(40).logs(first), first in fleet.cordoned) == ([], False)


def test_a_maintenance_joins_no_other_turn_on_the_control_plane():
    wide = {"upgrade": {"maxParallel": 3}}
    fleet = NightFleet(policy("driver", **wide), size=3, labels=lambda n: CONTROL_PLANE)
    while len(fleet.wait(1).cordoned) < 3:
        pass
    fleet.policies += (patch(**wide),)
    fleet.restart()
    for _ in range(150):
        assert sum(until > fleet.now for until in fleet.wait(1).down_until.values()) <= 1
    assert [fleet.logs(name).count("reboot") for name in fleet.nodes] == [1] * 3


def test_the_plan_names_the_program_and_none_of_its_arguments():
    (entry,) = forecast([snapshot(patch("Always", ["dnf", "--password=hunter2"]), policy("driver"))], [])
    assert entry.steps == [
        "cordon",
        "drain",
        "driver 2.7.0 -> 2.8.0",
        "maintenance patch-1 (dnf)",
        "reboot",
        "uncordon",
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"id": None}, "spec.id: is required"),
        ({"id": None, "reboot": "Always"}, "set reboot to IfRequired"),
        ({"id": ""}, "spec.id"),
        ({"id": 202701}, 'write "202701"'),
        ({"reboot": "always"}, "spec.reboot"),
        ({"command": "apt-get upgrade"}, "spec.command"),
        ({"command": [""]}, "must begin with a program"),
        ({"command": ["apt-get upgrade"]}, "no shell reads it"),
        ({"drain": {"waitForCompletion": {"cancelSlurmJobs": True}}}, "cancelSlurmJobs: needs timeoutSeconds"),
    ],
)
def test_a_bad_policy_is_refused_by_file_line_and_field(fields, message):
    with pytest.raises(InputError, match=r"^night.yml:\d+: ") as refusal:
        read_policies(yaml.safe_dump(manifest("maintenance", **fields)).encode(), "night.yml")
    assert message in str(refusal.value)


@pytest.mark.parametrize("seed", range(6))
def test_a_mixed_night_that_is_killed_at_random_does_everything_once(seed):
    dice = random.Random(seed)
    rules = {"maxParallel": dice.choice((1, 2)), **({"groupBy": "mesh"} if seed % 3 == 0 else {})}
    fields = {"upgrade": rules, "drain": {"timeoutSeconds": 30, "waitForCompletion": {"podSelector": "none"}}}
    policies = (patch(**fields), policy("driver", **fields), policy("firmware", **fields))
    places = {"bare": ("n3", "n4", "n5"), "slurm": ("n2", "n3", "n4"), "labels": lambda n: {"mesh": str(n // 2)}}
    fleet = NightFleet(*policies, **places, seed=seed)
    for name in ("n2", "n3", "n4", "n5"):
        fleet.hosts[name].jobs = {7: fleet.now + dice.randrange(150)}
        fleet.hosts[name].flash_needs_reboot = dice.random() < 0.3
    for _ in range(12):
        fleet.run_again(dice.randrange(1, 25))
    fleet.run_again(400)

    work = ["upgrade", "flash", "patch", "reboot"]
    for name, host in fleet.hosts.items():
        assert fleet.logs(name) == (["drain", *work, "resume"] if host.slurm else work), name
        assert fleet.drains[name] == fleet.nodes[name].in_cluster
    assert (fleet.most_out <= rules["maxParallel"], fleet.ledger.slots, fleet.ledger.failures) == (True, {}, ())
    assert not any(node.lifecycle for node in fleet.nodes.values())
