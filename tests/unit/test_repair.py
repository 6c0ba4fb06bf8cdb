"""When a sick node is repaired, how that counts, and how it goes with upgrades."""

import json
import os
import random

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.flash_record import FlashRecord
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger import overrides
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import ledger_copy
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.health import ACCEPTED
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node import Patch
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner import progress as events
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting import by_hand
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.forecast import forecast
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.scheduling import queue_order
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Fault
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import FABRIC_GROUP_LABEL
from support import builders
from support.builders import BURN_IN, NOW, failure, patched, policy, slot
from support.sick_fleet import FIRST, LAST, SickFleet

LADDER = ["rescan", "reset", "reloadDriver"]
HEALTHY, FAILED, WAITING = "Done/Healthy", "Failed/RepairFailed", "Pending/WaitingForRepair"
CLOSED = [{"start": "03:00", "end": "04:00"}]


def repair(**spec):
    return policy("repair", **{"afterSeconds": 0, **spec})


def sick(*policies, cure="reset", names=("n1",), **options):
    fleet = SickFleet(*policies, **options)
    for name in names:
        fleet.hosts[name].cure = cure
    fleet.restart()
    return fleet


def in_pairs(number):
    return {FABRIC_GROUP_LABEL: str(number // 2)}


def drained(fleet):
    return dict(+fleet.drains)


@pytest.mark.parametrize("reports", [True, False], ids=["controller", "playbook"])
def test_a_hung_chip_is_reset_once_it_has_been_sick_for_long_enough(reports):
    fleet = sick(policy("repair"), reports=reports).wait(110, 5)
    assert (fleet.state("n1"), fleet.cordoned, fleet.state("n2")) == (WAITING, [], HEALTHY)
    assert f"chip {FIRST} answers with all ones; if that lasts" in fleet.status("n1").message
    fleet.wait(40)
    assert (fleet.hosts["n1"].log, drained(fleet), fleet.cordoned) == (["rescan", "reset"], {"n1": 1}, [])
    assert (fleet.state("n1"), fleet.ledger.slots, fleet.ledger.failures) == (HEALTHY, {}, ())


@pytest.mark.parametrize("reports", [True, False], ids=["controller", "playbook"])
@pytest.mark.parametrize("actions", [LADDER, []])
def test_a_chip_that_its_user_was_only_resetting_costs_no_cordon(reports, actions):
    fleet = sick(policy("repair", actions=actions), reports=reports).wait(60, 5)
    fleet.hosts["n1"].cure = ""
    assert (fleet.settle(200).drains.total(), fleet.cordoned, fleet.state("n1")) == (0, [], HEALTHY)


@pytest.mark.parametrize(
    ("cure", "actions", "taken", "state"),
    [
        ("rescan", LADDER, ["rescan"], HEALTHY),
        ("reloadDriver", LADDER, LADDER, HEALTHY),
        ("reboot", LADDER, LADDER, FAILED),
        ("reboot", ["powerCycle", "reboot", "reset"], ["reset", "reboot"], HEALTHY),
        ("powerCycle", [*LADDER, "reboot", "powerCycle"], [*LADDER, "reboot", "powerCycle"], HEALTHY),
        ("powerCycle", ["powerCycle"], ["powerCycle"], HEALTHY),
        ("nothing", ["reboot", "powerCycle"], ["reboot", "powerCycle"], FAILED),
    ],
)
def test_the_ladder_is_climbed_only_as_far_as_needed_and_allowed(cure, actions, taken, state):
    fleet = sick(repair(actions=actions, maxAttempts=1), cure=cure).wait(100)
    assert (fleet.hosts["n1"].log, fleet.state("n1"), fleet.cordoned) == (taken, state, ["n1"] * (state == FAILED))


@pytest.mark.parametrize("step", range(1, 70, 3))
def test_no_action_is_taken_twice_in_an_attempt_wherever_the_run_is_killed(step):
    fleet = sick(repair(actions=[*LADDER, "reboot", "powerCycle"]), cure="nothing", size=1).wait(step)
    fleet.restart()
    assert (fleet.wait(100).hosts["n1"].log, fleet.state("n1")) == ([*LADDER, "reboot", "powerCycle"], WAITING)
    assert len(fleet.ledger.repairs["n1"].attempts) == 1


def test_attempts_and_cooldowns_outlive_restarts_and_the_slot_record():
    fleet = sick(repair(actions=["reset"]), cure="nothing").wait(30)
    assert "attempt 1 of 3 failed" in fleet.status("n1").message
    for attempts in (1, 2):
        fleet.ledger = ledger_copy.rebuilt(fleet.nodes.values(), fleet.now)
        fleet.restart()
        assert (fleet.wait(500, 20).hosts["n1"].log, fleet.cordoned) == (["reset"] * attempts, ["n1"])
        fleet.wait(150)
    fleet.wait(3 * 86400, 6000)
    assert (fleet.hosts["n1"].log, fleet.state("n1"), fleet.cordoned) == (["reset"] * 3, FAILED, ["n1"])
    for words in (
        f"chip {FIRST}",
        "replace the card",
        "ttfleet retry n1",
        "ttfleet release n1",
        "stays out of service",
    ):
        assert words in fleet.status("n1").message

    fleet.ledger = overrides.retried(fleet.ledger, ["n1"])
    assert (fleet.wait(30).hosts["n1"].log, fleet.state("n1")) == (["reset"] * 4, WAITING)
    fleet.hosts["n1"].cure = ""
    assert (fleet.wait(30).state("n1"), fleet.cordoned, fleet.ledger.failures) == (HEALTHY, [], ())


def test_a_playbook_from_cron_keeps_the_cooldown_and_the_limit():
    fleet = sick(repair(actions=["reset"], maxAttempts=2), cure="nothing", reports=False)
    counts = []
    for pause in (0, 60, 600, 600, 600):
        fleet.now += pause
        fleet.restart()
        counts.append(len(fleet.wait(30).hosts["n1"].log))
    assert (counts, fleet.state("n1"), fleet.cordoned) == ([1, 1, 2, 2, 2], FAILED, ["n1"])


def test_a_chip_that_keeps_hanging_is_kept_from_work_in_its_cooldown_and_then_given_up_on():
    fleet = sick(repair(actions=["reset"], maxAttempts=2)).wait(30)
    host = fleet.hosts["n1"]
    host.cure = "reset"
    assert (fleet.wait(30).cordoned, bool(host.pods), fleet.state("n1")) == (["n1"], True, WAITING)
    assert (fleet.settle(600).cordoned, host.log) == ([], ["reset"] * 2)
    host.cure = "reset"
    assert (fleet.settle(2000).cordoned, host.log, fleet.state("n1")) == (["n1"], ["reset"] * 2, FAILED)


def test_an_attempt_stops_counting_after_the_window():
    fleet = sick(repair(actions=["reset"], maxAttempts=1, windowSeconds=1000)).wait(30).settle(1000)
    fleet.hosts["n1"].cure = "reset"
    assert (fleet.wait(30).hosts["n1"].log, fleet.state("n1")) == (["reset"] * 2, HEALTHY)


@pytest.mark.parametrize("reports", [True, False], ids=["controller", "playbook"])
def test_no_actions_only_quarantine(reports):
    fleet = sick(repair(actions=[]), reports=reports).wait(30)
    assert (fleet.hosts["n1"].log, bool(fleet.hosts["n1"].pods), fleet.cordoned) == ([], True, ["n1"])
    assert fleet.state("n1") == FAILED
    fleet.nodes["n1"] = patched(fleet.nodes["n1"], Patch(unschedulable=False))
    assert fleet.wait(3).cordoned == ["n1"]
    fleet.hosts["n1"].cure = ""
    fleet.restart()
    assert (fleet.wait(30).cordoned, fleet.state("n1")) == ([], HEALTHY)


def test_a_failed_repair_frees_its_slot_and_halts_nothing():
    fleet = sick(repair(maxAttempts=1, maxUnhealthy=2), policy("driver"), cure="nothing").wait(150)
    stored = json.loads(fleet.ledger.dumps())
    assert (stored["slots"], list(stored["quarantined"]), fleet.most_out) == ({}, ["n1"], 1)
    assert [host.driver for host in fleet.hosts.values()] == ["2.7.0", *["2.8.0"] * 4]
    fleet.hosts["n2"].cure = "reset"
    assert (fleet.wait(30).state("n2"), fleet.cordoned) == (HEALTHY, ["n1"])


@pytest.mark.parametrize(
    ("spec", "reason"),
    [({}, "TooManyUnhealthy"), ({"maxUnhealthy": 2, "upgrade": {"maxUnavailable": 1}}, "TooManyUnavailable")],
)
def test_a_failed_repair_counts_against_the_others(spec, reason):
    fleet = sick(repair(maxAttempts=1, **spec), cure="nothing").wait(30)
    fleet.hosts["n2"].cure = "reset"
    assert (fleet.wait(30).state("n2"), fleet.cordoned) == (f"Pending/{reason}", ["n1"])
    fleet.ledger = overrides.released(fleet.ledger, "n1", fleet.now, in_cluster=True)
    # One that is down still counts for maxUnavailable.
    assert (fleet.wait(30).state("n2") == HEALTHY) == (reason == "TooManyUnhealthy")


@pytest.mark.parametrize("reports", [True, False], ids=["controller", "playbook"])
def test_too_many_sick_nodes_stop_all_repairs_and_no_upgrade(reports):
    fleet = sick(repair(), policy("driver"), names=("n1", "n2"), cure="rescan", reports=reports).wait(100)
    assert {fleet.state(name) for name in ("n1", "n2")} == {"Pending/TooManyUnhealthy"}
    assert "n1, n2 are sick, and maxUnhealthy is 1" in fleet.status("n1").message
    assert ("rescan" in fleet.hosts["n1"].log, fleet.hosts["n5"].driver) == (False, "2.8.0")


def test_no_repair_begins_while_no_agent_reports():
    fleet = sick(repair())
    fleet.hosts["n1"].has_agent = False
    assert (fleet.wait(60).state("n1"), fleet.nodes["n1"].health.status) == ("Pending/HealthUnknown", "Unknown")
    assert not drained(fleet)


def test_no_chip_is_reset_while_the_flash_is_not_whole():
    fleet = sick(repair())
    fleet.hosts["n1"].fields = {"flash": FlashRecord("damaged", "19.8.0.0", "", (FIRST, LAST))}
    assert (fleet.wait(60).hosts["n1"].log, fleet.cordoned) == ([], ["n1"])


@pytest.mark.parametrize(
    "spec", [{"paused": True}, {"upgrade": {"autoUpgrade": False}}, {"upgrade": {"windows": CLOSED}}]
)
def test_a_repair_keeps_its_own_pause_and_windows(spec):
    fleet = sick(repair(**spec)).wait(60)
    assert (drained(fleet), fleet.status("n1").state) == ({}, "Pending")


def test_a_disruption_budget_is_never_bypassed_and_the_node_stays_cordoned_for_its_next_attempt():
    fleet = sick(repair(drain={"timeoutSeconds": 10}))
    host = fleet.hosts["n1"]
    host.is_protected = True
    assert (fleet.wait(60).cordoned, host.log, fleet.ledger.taken) == (["n1"], [], {})
    assert "attempt 1 of 3 failed: drain timeout" in fleet.status("n1").message
    host.is_protected = False
    assert (fleet.settle(600).cordoned, fleet.state("n1"), drained(fleet)) == ([], HEALTHY, {"n1": 1})


def test_a_card_that_was_taken_out_can_be_accepted():
    fleet = sick(repair(actions=["reloadDriver"], maxAttempts=1), cure="rescan")
    fleet.hosts["n1"].undergo = lambda action: None
    assert f"add {LAST} to the annotation {ACCEPTED}" in fleet.wait(30).status("n1").message
    fleet.nodes["n1"] = patched(fleet.nodes["n1"], Patch(annotations={ACCEPTED: LAST}))
    assert (fleet.wait(30).state("n1"), fleet.cordoned, fleet.nodes["n1"].health.status) == (HEALTHY, [], "True")


def test_a_node_that_has_lost_its_presence_label_with_its_card_is_still_repaired():
    fleet = SickFleet(repair()).wait(3)
    fleet.nodes["n1"] = patched(fleet.nodes["n1"], Patch({builders.PRESENCE_LABEL: None}))
    fleet.hosts["n1"].cure = "rescan"
    assert fleet.wait(30).hosts["n1"].log == ["rescan"]


@pytest.mark.parametrize("passes", [True, False])
def test_a_repaired_node_must_pass_its_validation(passes):
    fleet = sick(repair(actions=["reset"], upgrade={"validation": [BURN_IN]}))
    fleet.hosts["n1"].passes = passes
    assert fleet.settle(1000).hosts["n1"].log == ["reset", "validate"]
    assert (fleet.state("n1"), fleet.cordoned) == ((HEALTHY, []) if passes else ("Failed/ValidationFailed", ["n1"]))


def test_one_host_at_a_time_has_its_power_cycled_in_a_failure_domain():
    rules = {"maxParallel": 4, "perDomain": {"topologyKey": "rack", "maxParallel": 4}}
    one = repair(actions=["powerCycle"], maxUnhealthy=4, upgrade=rules)
    fleet = sick(one, cure="powerCycle", names=("n1", "n2", "n3"), labels=lambda number: {"rack": str(number // 2)})
    at = {name: time for time, name in fleet.wait(100).power_cycles}
    assert (abs(at["n1"] - at["n2"]) >= 20, at["n3"] - min(at.values()) < 20, fleet.cordoned) == (True, True, [])


# Beside upgrades


def test_a_repair_and_an_upgrade_that_are_both_due_share_one_drain():
    fleet = sick(repair(), policy("driver")).wait(150)
    assert (fleet.hosts["n1"].log, set(fleet.drains.values())) == (["prepare", "rescan", "reset", "upgrade"], {1})
    assert (fleet.state("n1"), fleet.state("n1", "driver"), fleet.most_out) == (HEALTHY, "Done/Ready", 1)


@pytest.mark.parametrize(
    "spec", [{"paused": True}, {"upgrade": {"windows": CLOSED}}, {"upgrade": {"canary": {"soakSeconds": 9000}}}, {}]
)
def test_a_repair_waits_for_no_upgrades_pause_window_canary_or_halt(spec):
    driver = policy("driver", **spec)
    fleet = SickFleet(repair(), driver)
    fleet.ledger = fleet.ledger.with_failures([] if spec else [failure(driver, "n5")])
    name = next(name for name, host in fleet.wait(40).hosts.items() if host.driver == "2.7.0")
    fleet.hosts[name].cure = "reset"
    assert (fleet.wait(30).state(name), fleet.hosts[name].driver) == (HEALTHY, "2.7.0")


@pytest.mark.parametrize("step", range(1, 24))
def test_a_repair_that_fails_halts_no_upgrade_wherever_the_run_is_killed(step):
    fleet = sick(repair(cooldownSeconds=0), policy("driver"), cure="nothing", size=1)
    fleet.wait(step).restart()
    assert [one.policy.partition("/")[0] for one in fleet.wait(50).ledger.failures] == ["repair"]


def test_a_host_that_a_repairs_reboot_has_lost_halts_no_upgrade_that_was_to_share_its_drain():
    fleet = sick(repair(actions=["reboot"]), policy("driver"), cure="nothing", size=1)
    while "reboot" not in fleet.hosts["n1"].log:
        fleet.wait(1)
    fleet.workers["n1"].note(events.Failed(Fault("it did not come back", reason="RebootFailed")))
    assert [one.policy.partition("/")[0] for one in fleet.wait(50).ledger.failures] == ["repair"]


def test_a_node_whose_upgrade_has_failed_is_repaired():
    driver = policy("driver")
    fleet = sick(repair(upgrade={"validation": [BURN_IN]}), driver)
    fleet.ledger = fleet.ledger.with_failures([failure(driver, "n1")])
    assert (fleet.wait(40).hosts["n1"].log, fleet.cordoned) == (["rescan", "reset", "validate"], [])


def test_the_repair_of_a_chip_that_an_upgrade_has_hung_lifts_no_halt():
    fleet = SickFleet(repair(), policy("driver"))
    for host in fleet.hosts.values():
        host.hangs_under = "2.8.0"
    (name,) = drained(fleet.settle(300))
    assert (fleet.state(name), fleet.status(name, "driver").state, fleet.cordoned) == (HEALTHY, "Failed", [])
    assert {fleet.state(one, "driver") for one in fleet.nodes if one != name} == {"Pending/RolloutHalted"}
    fleet.ledger = overrides.retried(fleet.ledger, [name])
    assert len(drained(fleet.settle())) == 2


def test_the_repair_of_a_canary_lifts_no_halt():
    fleet = SickFleet(repair(), policy("driver", upgrade={"canary": {"soakSeconds": 200}})).wait(40)
    (name,) = drained(fleet)
    fleet.hosts[name].cure = "reset"
    fleet.wait(60).settle(400)
    assert (fleet.state(name), fleet.state(name, "driver"), list(drained(fleet))) == (
        HEALTHY,
        "Failed/CanaryUnhealthy",
        [name],
    )


def test_a_wide_rollout_leaves_a_narrow_repair_a_slot():
    fleet = SickFleet(repair(), policy("driver", upgrade={"maxParallel": 3}), size=15).wait(12)
    name = next(name for name, host in fleet.hosts.items() if name not in fleet.ledger.slots and host.driver == "2.7.0")
    fleet.hosts[name].cure = "reset"
    while fleet.hosts[name].cure:
        fleet.wait(1)
    assert sum(host.driver == "2.8.0" for host in fleet.hosts.values()) <= 6


def test_an_upgrade_can_still_mend_what_an_upgrade_broke_and_no_repair_could():
    fleet = SickFleet(repair(actions=["rescan"], maxAttempts=1), policy("driver"), size=1)
    fleet.hosts["n1"].hangs_under = "2.8.0"
    assert fleet.wait(60).state("n1") == FAILED
    fleet.policies = (fleet.policies[0], policy("driver", version="2.7.0"))
    fleet.hosts["n1"].fields = {"devices": builders.facts().devices}  # only its heartbeat stands
    assert fleet.wait(30).hosts["n1"].driver == "2.7.0"


# Groups


def test_cabled_nodes_are_drained_and_reset_together_and_no_others():
    fleet = sick(repair(), labels=in_pairs).wait(80)
    assert (drained(fleet), fleet.cordoned) == ({"n1": 1, "n2": 1}, [])
    assert (fleet.hosts["n1"].log, fleet.hosts["n2"].log) == (["rescan", "reset"], ["reset"])
    assert [name for name, one in fleet.ledger.repairs.items() if one.attempts] == ["n1"]


def test_a_mesh_counts_once_toward_max_unhealthy():
    assert not any(host.cure for host in sick(repair(), names=("n1", "n2"), labels=in_pairs).wait(80).hosts.values())


def test_the_mates_of_a_node_that_cannot_be_repaired_return_to_service():
    fleet = sick(repair(maxAttempts=2), cure="nothing", labels=in_pairs).wait(80).settle(600).settle(1000)
    assert (fleet.state("n1"), fleet.state("n2"), fleet.cordoned) == (FAILED, HEALTHY, ["n1"])
    assert (fleet.drains["n2"], fleet.ledger.taken) == (2, {})


def test_a_repair_policy_does_not_let_an_upgrade_take_cabled_nodes_along():
    fleet = SickFleet(repair(), policy("driver"), labels=in_pairs, size=2).wait(40)
    assert (drained(fleet), fleet.state("n1", "driver")) == ({}, "Pending/CabledToOthers")
    assert "set upgradePolicy.groupBy" in fleet.status("n1", "driver").message


def test_a_groups_repair_waits_for_no_halt():
    driver = policy("driver", upgrade={"groupBy": FABRIC_GROUP_LABEL})
    fleet = sick(repair(), driver, labels=in_pairs)
    fleet.ledger = fleet.ledger.with_failures([failure(driver, "n2")])
    assert (fleet.wait(80).state("n1"), drained(fleet)) == (HEALTHY, {"n1": 1, "n2": 1})


def test_a_group_that_is_being_repaired_does_not_say_that_it_is_being_upgraded():
    fleet = sick(repair(), policy("driver", upgrade={"groupBy": FABRIC_GROUP_LABEL}), labels=in_pairs, size=2)
    said = set()
    while not fleet.hosts["n2"].log.count("reset"):
        said.add(fleet.wait(1).status("n2", "driver").state)
    assert said == {"Pending"}


def test_a_failed_repair_lapses_on_a_well_node_whose_group_has_yet_to_be_upgraded():
    driver = policy("driver", upgrade={"groupBy": FABRIC_GROUP_LABEL})
    fleet = sick(repair(maxAttempts=1), driver, cure="nothing", labels=in_pairs, size=2).wait(60)
    fleet.hosts["n1"].cure = ""
    assert (fleet.wait(90).state("n1"), fleet.state("n1", "driver")) == (HEALTHY, "Done/Ready")


def test_a_mate_that_cannot_be_drained_costs_the_sick_node_its_attempts_and_is_not_blamed():
    fleet = sick(repair(drain={"timeoutSeconds": 10}, cooldownSeconds=20), labels=in_pairs, size=2)
    fleet.hosts["n2"].is_protected = True
    assert (fleet.wait(250).state("n1"), fleet.state("n2"), drained(fleet)["n2"]) == (FAILED, HEALTHY, 3)
    assert ("n2" in fleet.status("n1").message, "card" in fleet.status("n1").message) == (True, False)
    fleet.hosts["n2"].is_protected = False
    fleet.ledger = overrides.retried(fleet.ledger, ["n1"])
    assert (fleet.wait(80).state("n1"), fleet.cordoned) == (HEALTHY, [])


def test_a_sick_node_whose_group_cannot_go_is_kept_from_work():
    fleet = sick(repair(maxAttempts=1), cure="nothing", labels=in_pairs, size=2).wait(60)
    fleet.hosts["n2"].cure = "reset"
    assert (fleet.wait(30).cordoned, bool(fleet.hosts["n2"].pods)) == (["n1", "n2"], True)
    fleet.hosts["n1"].cure = ""
    assert (fleet.settle(700).cordoned, fleet.state("n2")) == ([], HEALTHY)


# When things change under it


def test_a_node_that_an_upgrade_has_parked_holds_up_no_repair():
    fleet = SickFleet(repair(actions=["rescan"], maxUnhealthy=2), policy("driver"), size=2)
    fleet.ledger = fleet.ledger.with_slot("n2", slot(parked="it is broken", touched=True, bound=("0000:09:00.0",)))
    fleet.ledger = fleet.ledger.with_failures([failure(fleet.policies[1], "n2")])
    fleet.hosts["n1"].cure = "rescan"
    assert fleet.wait(40).state("n1") == HEALTHY


def test_a_chip_that_hangs_while_an_upgrade_waits_for_its_job_is_repaired_without_a_return_to_service():
    fleet = SickFleet(
        repair(afterSeconds=5), policy("driver", drain={"waitForCompletion": {"podSelector": ""}}), size=1
    )
    fleet.wait(20).hosts["n1"].cure = "reset"
    while "reset" not in fleet.hosts["n1"].log and fleet.now < NOW + 90:
        assert fleet.wait(1).cordoned == ["n1"]
    assert "reset" in fleet.hosts["n1"].log


@pytest.mark.parametrize(
    ("actions", "state"), [([*LADDER, "reboot"], HEALTHY), (LADDER, "Pending/DriverNotLoaded")], ids=["reboot", "none"]
)
def test_a_reload_that_leaves_no_driver_is_no_cure(actions, state):
    fleet = sick(repair(actions=actions, cooldownSeconds=20), cure="reboot", size=1)
    fleet.hosts["n1"].loses_driver = True
    assert (fleet.wait(90).state("n1"), bool(fleet.cordoned)) == (state, state != HEALTHY)


def test_a_node_in_quarantine_that_comes_back_with_no_driver_is_not_looked_at_for_ever():
    fleet = sick(repair(maxAttempts=2, cooldownSeconds=5), policy("driver"), cure="nothing", size=1).wait(40)
    fleet.hosts["n1"].has_driver = False
    fleet.steps.clear()
    assert fleet.wait(60).steps[Step.OBSERVE] < 3


@pytest.mark.parametrize("labels", [in_pairs, lambda _: {}], ids=["in a group", "alone"])
def test_a_playbook_finishes_a_turn_that_was_cut_off_before_a_node_in_quarantine_waits_for_it(labels):
    fleet = sick(
        repair(), policy("driver", upgrade={"groupBy": FABRIC_GROUP_LABEL}), labels=labels, size=2, reports=False
    )
    held = {"n1": slot(parked="it is sick", sick=True), "n2": slot(run="gone", heartbeat=0, serves=("driver/fleet",))}
    fleet.ledger = fleet.ledger.with_slots(held)
    decided = [(one, decide(one)) for one in map(fleet.snapshot, fleet.nodes)]
    assert [one.node.name for one in queue_order.arrange(decided, ())] == ["n2", "n1"]


def test_a_node_that_heals_in_quarantine_has_no_slot_left_for_the_upgrade_that_was_to_share_its_drain():
    fleet = sick(repair(maxAttempts=1), policy("driver"), cure="nothing", size=1).wait(40)
    fleet.ledger = fleet.ledger.with_failures([failure(fleet.policies[1], "n2")])
    fleet.hosts["n1"].cure = ""
    assert (fleet.wait(30).state("n1", "driver"), fleet.cordoned) == ("Pending/RolloutHalted", [])


def test_a_node_whose_repair_fails_is_no_canary_of_the_upgrade_that_was_to_share_its_drain():
    fleet = sick(repair(maxAttempts=1), policy("driver", upgrade={"canary": {}}), cure="nothing", size=2)
    fleet.down_until["n2"] = fleet.now + 10
    assert (fleet.wait(80).state("n1"), fleet.state("n2", "driver")) == (FAILED, "Done/Ready")


def test_a_policy_that_is_deleted_in_a_reboot_that_fails_leaves_no_blame_and_says_the_way_out():
    fleet = sick(repair(actions=["reboot"]), policy("driver"), cure="nothing", size=1)
    while "reboot" not in fleet.hosts["n1"].log:
        fleet.wait(1)
    fleet.policies = fleet.policies[1:]
    fleet.workers["n1"].note(events.Failed(Fault("it did not come back", reason="RebootFailed")))
    assert (fleet.wait(60).ledger.failures, fleet.cordoned) == ((), ["n1"])
    assert "ttfleet release n1" in fleet.status("n1", "driver").message


def test_a_policy_that_loses_its_actions_before_the_drain_evicts_nothing():
    fleet = sick(repair(), size=1)
    while not fleet.ledger.slots:
        fleet.wait(1)
    fleet.policies = (repair(actions=[]),)
    assert (fleet.wait(30).state("n1"), bool(fleet.hosts["n1"].pods)) == (FAILED, True)


def test_the_record_of_a_repair_goes_with_a_later_turn():
    fleet = sick(repair(), size=1).wait(30)
    fleet.policies, fleet.now = (policy("driver"),), fleet.now + 2 * 86400
    assert not fleet.wait(30).ledger.repairs


# By hand


def ask(fleet, *names):
    fleet.ledger = overrides.reset_asked(fleet.ledger, names, fleet.now, fleet.now + 300)
    return fleet.wait(80)


@pytest.mark.parametrize("spec", [{"actions": []}, {"paused": True}, {"upgrade": {"windows": CLOSED}}])
def test_a_reset_by_hand_waits_only_for_the_budget(spec):
    fleet = ask(SickFleet(policy("repair", **spec)), "n1", "n2")
    assert ([fleet.hosts[name].log for name in ("n1", "n2", "n3")], fleet.most_out) == ([["reset"], ["reset"], []], 1)
    assert (by_hand.has_ended(fleet.ledger, "n1"), by_hand.why_failed(fleet.ledger, "n1"), fleet.cordoned) == (
        True,
        "",
        [],
    )


def test_a_reset_by_hand_leaves_an_admins_cordon():
    fleet = SickFleet(repair())
    fleet.nodes["n1"] = patched(fleet.nodes["n1"], Patch(unschedulable=True), manager="kubectl")
    fleet.hosts["n1"].cure = "reset"
    assert fleet.wait(30).state("n1") == "Pending/ExternalCordon"
    assert (ask(fleet, "n1").state("n1"), fleet.cordoned) == (HEALTHY, ["n1"])


def test_a_reset_by_hand_says_why_it_failed_and_reboots_nothing():
    fleet = sick(policy("repair", actions=["reboot"], drain={"timeoutSeconds": 10}), cure="nothing")
    fleet.hosts["n2"].is_protected = True
    ask(fleet, "n1", "n2")
    assert (fleet.hosts["n1"].log, fleet.cordoned) == (LADDER, ["n1"])
    assert f"chip {FIRST} answers with all ones after rescan, reset" in by_hand.why_failed(fleet.ledger, "n1")
    assert "drain timeout" in by_hand.why_failed(fleet.ledger, "n2")


def test_the_policy_that_a_failed_reset_has_left_gives_way_to_a_real_one():
    fleet = ask(sick(policy("repair", "by-hand-n1", actions=[]), cure="reboot", size=1), "n1")
    fleet.policies += (repair(actions=["reboot"], cooldownSeconds=0),)
    assert (fleet.wait(80).state("n1"), fleet.cordoned, fleet.ledger.failures) == (HEALTHY, [], ())


def test_a_request_that_nobody_waits_for_any_more_resets_nothing():
    fleet = SickFleet(repair())
    fleet.ledger = overrides.reset_asked(fleet.ledger, ["n1"], fleet.now - 400, fleet.now - 100)
    assert not drained(fleet.wait(30))


@pytest.mark.parametrize(
    ("actions", "steps"),
    [(LADDER, ["cordon", "drain", "repair by rescan or reset or reloadDriver", "uncordon"]), ([], ["quarantine"])],
)
def test_the_plan_names_the_repair(actions, steps):
    fleet = sick(policy("repair", actions=actions), reports=False)
    entries = {entry.name: entry for entry in forecast(map(fleet.snapshot, fleet.nodes), [])}
    assert ([step.partition(" (")[0] for step in entries["n1"].steps], entries["n2"].steps) == (steps, [])


@pytest.mark.parametrize("seed", range(int(os.environ.get("REPAIR_SCHEDULES", "12"))))
def test_chips_fall_sick_and_flap_among_upgrades_and_kills(seed):
    dice = random.Random(seed)
    most, is_grouped = dice.randint(1, 2), dice.random() < 0.5
    rules = {"maxParallel": most, **({"groupBy": FABRIC_GROUP_LABEL} if is_grouped else {})}
    actions = dice.choice([LADDER, [*LADDER, "reboot", "powerCycle"]])
    repairs = repair(
        afterSeconds=dice.choice((0, 8)), cooldownSeconds=30, maxUnhealthy="100%", actions=actions, upgrade=rules
    )
    has_upgrade = dice.random() < 0.7
    policies = (repairs, *[policy("driver", upgrade=rules)] * has_upgrade)
    fleet = SickFleet(*policies, size=4, labels=in_pairs if is_grouped else lambda _: {}, seed=seed)
    for _ in range(40):
        name, chance = dice.choice(list(fleet.hosts)), dice.random()
        if chance < 0.15 and name != "n4" and (name != "n3" or not is_grouped):
            fleet.hosts[name].cure = dice.choice(("rescan", "reset", "reboot", "nothing"))
        elif chance < 0.3:
            fleet.hosts[name].cure = ""
        elif chance < 0.4:
            fleet.restart()
        fleet.wait(dice.randint(1, 6))
    for host in fleet.hosts.values():
        host.cure = ""
    for _ in range(3):
        fleet.ledger = overrides.retried(fleet.wait(70).ledger, list(fleet.nodes))

    assert (fleet.most_out <= most, fleet.cordoned, fleet.ledger.slots) == (True, [], {})
    assert {fleet.state(name) for name in fleet.nodes} == {HEALTHY}
    assert {host.driver for host in fleet.hosts.values()} == {"2.8.0" if has_upgrade else "2.7.0"}
    assert set(fleet.hosts["n4"].log) <= {"prepare", "upgrade"}, "a healthy node outside any sick group was repaired"
    assert has_upgrade or not fleet.drains["n4"]
