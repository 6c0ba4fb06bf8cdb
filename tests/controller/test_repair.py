"""The controller notices a sick chip, says so, and repairs it."""

import json

from support.builders import manifest
from support.controller import Controller, everywhere

HUNG, GONE, DEAD = "tt-0001", "tt-0002", "tt-0003"


def test_a_sick_chip_is_named_with_no_policy_and_reset_by_hand(make_rig):
    rig = make_rig(nodes=2, instant=True)
    (rig.lab.machine(GONE).path("/var/lib/ttfleet/chips.json")).unlink()  # so that only its agent remembers
    controller = Controller(rig)
    controller.until(
        lambda: [rig.health(name).get("status") for name in (HUNG, GONE)] == ["True"] * 2, "the conditions"
    )
    rig.fault(HUNG, "chip-hung")
    rig.fault(GONE, "chip-off-bus")
    controller.until(
        lambda: [rig.health(name)["reason"] for name in (HUNG, GONE)] == ["ChipHung", "ChipMissing"], "them"
    )

    said = "chip 0000:01:00.0 answers with all ones"
    assert (rig.health(HUNG)["status"], rig.health(HUNG)["message"]) == ("False", said)
    assert [one["status"] for one in rig.node(HUNG)["status"]["conditions"] if one["type"] == "Ready"] == ["True"]
    assert controller.metrics()[f"ttfleet_node_unhealthy {HUNG} ChipHung"] == 1
    assert said in rig.kubectl("get", "events", "--field-selector", f"involvedObject.name={HUNG},type=Warning")
    assert f"(ChipHung): {said}" in rig.ttfleet("status")
    nodes = json.loads(rig.ttfleet("inventory", "--from-labels", "-o", "json"))["nodes"]
    assert [(one["healthy"], one["problem"].partition(" (")[0]) for one in nodes] == [
        (False, said),
        (False, "chip 0000:02:00.0 is gone from the bus"),
    ]
    assert f"ttfleet reset {HUNG}" in rig.ttfleet("doctor", "--from-labels", ok=False)
    assert (controller.runs, rig.cordons()[0]) == (0, {})

    rig.add_pod("training", HUNG, opens=True)
    assert f"{GONE}: reset, and healthy" in rig.ttfleet("reset", HUNG, GONE)
    assert (rig.cordons(), rig.pods(), rig.kubectl("get", "repairpolicies")) == (({HUNG: 1, GONE: 1}, 1), {}, "")
    assert [event["holders"] for name in (HUNG, GONE) for event in rig.happened(name, "reset")] == [0, 0]
    controller.until(lambda: [rig.health(name)["status"] for name in (HUNG, GONE)] == ["True"] * 2, "their health")
    controller.until(lambda: "repair" not in json.dumps([rig.labels(HUNG), rig.labels(GONE)]), "its marks to go")

    rig.fault(HUNG, "unreachable")
    controller.until(lambda: rig.health(HUNG)["status"] == "Unknown", "the agent to be missed")


def test_jobs_climb_the_ladder_to_a_power_cycle(make_rig):
    rig = make_rig(nodes=1)
    rig.add_pod("web", HUNG, device=False)
    rig.fault(HUNG, "needs-power-cycle")
    rig.fault(HUNG, "chip-hung")
    rig.apply(manifest("repair", afterSeconds=1, actions=["reset", "powerCycle"]))
    controller = Controller(rig)
    controller.until(lambda: rig.happened(HUNG, "ipmitool")[1:], "the power cycle")
    controller.reaches("repair", {HUNG: "Done/Healthy"})

    assert (rig.cordons()[0], rig.is_cordoned(HUNG), rig.pods()) == ({HUNG: 1}, False, {})
    assert (rig.health(HUNG)["status"], rig.condition("repair")["reason"]) == ("True", "AllHealthy")
    (turn,) = json.loads(rig.ttfleet("history", HUNG, "-o", "json"))["turns"]
    assert turn["result"] == "Done"
    assert "no turn to undo" in rig.ttfleet("rollback", "--from-labels", ok=False)


def test_a_repair_shares_the_drain_of_both_upgrades_and_a_dead_chip_holds_up_nobody(make_rig):
    rig = make_rig(nodes=3, instant=True)
    rig.fault(HUNG, "chip-hung")
    rig.fault(DEAD, "chip-dead")
    rig.apply(
        manifest("repair", afterSeconds=0, maxAttempts=1, maxUnhealthy=2), manifest("driver"), manifest("firmware")
    )
    controller = Controller(rig)
    controller.until(lambda: rig.states("firmware").get(GONE, "").startswith("Done"), "the well node's turn")
    controller.reaches("repair", everywhere("Done/Healthy", 2) | {DEAD: "Failed/RepairFailed"})

    assert rig.cordons() == (dict.fromkeys((HUNG, GONE, DEAD), 1), 2)
    assert (rig.versions(HUNG), rig.slots(), rig.is_cordoned(DEAD)) == (("2.8.0", "19.8.0.0"), {}, True)
    assert rig.states("driver")[DEAD] == "Pending/WaitingForRepair"
    assert "RepairFailed" in rig.ttfleet("doctor", "--from-labels", ok=False)
