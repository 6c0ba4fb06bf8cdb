"""The wait for Slurm's jobs, and for plain processes, under the real planner over a fleet in memory."""

import math
from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.holders import Holder
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.slurm import (
    SICK_REASON,
    TURN_REASON,
    SlurmJob,
    SlurmNode,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import Ledger
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.component import HostOptions
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.forecast import forecast
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Peers
from support.builders import NOW, facts, node, pod, policy, slot, snapshot
from support.doctor import findings_of
from support.night_fleet import NightFleet

WEEK = 7 * 86400
TURN = ["drain", "upgrade", "resume"]


def cluster_of(*policies, size=1, job=0, **options):
    names = [f"n{number}" for number in range(1, size + 1)]
    fleet = NightFleet(*policies, size=size, **{"bare": names, "slurm": names, **options})
    fleet.hosts["n1"].jobs = {7: fleet.now + job} if job else {}
    fleet.restart()
    return fleet


def waiting(**wait):
    return policy("driver", drain={"timeoutSeconds": 20, **({"waitForCompletion": wait} if wait else {})})


def by_admin(host, reason="fan is broken", state=("IDLE", "DRAIN")):
    host.slurm = replace(host.slurm, state=state, reason=reason)


def test_a_job_of_a_week_is_waited_for_and_the_other_nodes_wait_too():
    fleet = cluster_of(waiting(), size=2, job=WEEK)
    by_admin(fleet.hosts["n2"])
    fleet.run_again(30)
    assert (fleet.state("n1", "driver"), fleet.logs("n1")) == ("Draining/WaitingForCompletion", ["drain"])
    assert "waiting for Slurm job 7 (train) to finish" in fleet.status("n1", "driver").message

    fleet.hosts["n2"].slurm = SlurmNode("n2", ("IDLE",))
    fleet.run_again(30).wait(WEEK - 7200, pace=3600)
    assert (fleet.state("n2", "driver"), fleet.logs("n1")) == ("Pending/", ["drain"])
    assert [fleet.settle(7300).logs(name) for name in fleet.nodes] == [TURN, TURN]
    assert fleet.steps[Step.OBSERVE] < 400


def test_at_its_timeout_a_job_is_left_running_and_the_node_returns():
    fleet = cluster_of(waiting(timeoutSeconds=60), job=WEEK).wait(40).run_again(40)
    assert (fleet.state("n1", "driver"), fleet.logs("n1"), fleet.cancelled) == (
        "Failed/DrainTimeout",
        ["drain", "resume"],
        [],
    )
    assert "Slurm job 7 (train) still ran after 60 s" in fleet.status("n1", "driver").message


@pytest.mark.parametrize(("others", "cancelled"), [((), [7]), ((policy("firmware"),), [])])
def test_jobs_are_cancelled_only_if_every_policy_says_so(others, cancelled):
    fleet = cluster_of(waiting(timeoutSeconds=60, cancelSlurmJobs=True), *others, job=WEEK)
    assert fleet.wait(55).cancelled == []
    assert (fleet.wait(60).cancelled, "upgrade" in fleet.logs("n1")) == (cancelled, bool(cancelled))


@pytest.mark.parametrize("state", [("IDLE", "DRAIN"), ("DOWN",), ("IDLE", "FAIL"), ("IDLE", "REBOOT_REQUESTED")])
def test_a_node_that_someone_else_has_is_left_alone(state):
    fleet = cluster_of(waiting())
    by_admin(fleet.hosts["n1"], state=state)
    assert (fleet.run_again(30).state("n1", "driver"), fleet.logs("n1")) == ("Pending/ExternalCordon", [])
    assert "fan is broken" in fleet.status("n1", "driver").message


def test_an_admins_drain_in_mid_wait_stays_and_an_admins_resume_does_not():
    fleet = cluster_of(waiting(), job=200).wait(20)
    fleet.hosts["n1"].slurm = replace(fleet.hosts["n1"].slurm, state=("MIXED",), reason="")
    assert fleet.wait(20).logs("n1") == ["drain", "drain"]
    by_admin(fleet.hosts["n1"])
    slurm = fleet.wait(300).hosts["n1"].slurm
    assert (fleet.logs("n1"), slurm.reason, slurm.is_held, fleet.ledger.slots) == (
        ["drain"] * 2,
        "fan is broken",
        False,
        {},
    )


def test_a_pause_gives_a_waiting_node_back():
    fleet = cluster_of(waiting(), job=WEEK).wait(20)
    fleet.policies = (policy("driver", paused=True),)
    assert (fleet.wait(20).logs("n1"), fleet.ledger.slots) == (["drain", "resume"], {})


def test_a_drain_outlives_the_slot_record_and_is_undone_with_no_work_left():
    fleet = cluster_of(waiting(), job=WEEK).wait(20)
    fleet.ledger, fleet.hosts["n1"].driver = Ledger(), "2.8.0"
    assert fleet.run_again(20).logs("n1") == ["drain", "resume"]


def test_an_outage_of_slurm_starts_nothing_and_ends_no_wait():
    fleet = cluster_of(waiting(), job=100)
    host, down = fleet.hosts["n1"], {"error": "scontrol failed: no answer"}
    host.slurm = replace(host.slurm, **down)
    assert (fleet.run_again(10).state("n1", "driver"), fleet.logs("n1")) == ("Pending/SlurmUnreachable", [])
    host.slurm = replace(host.slurm, error="")
    drained = fleet.run_again(20).hosts["n1"].slurm
    host.slurm = SlurmNode("n1", drained_at=drained.drained_at, **down)
    assert (fleet.wait(200).state("n1", "driver"), fleet.logs("n1")) == ("Draining/SlurmUnreachable", ["drain"])
    host.slurm = drained
    assert fleet.wait(60).logs("n1") == TURN


@pytest.mark.parametrize(("action", "log", "stays_out"), [("drain", [], False), ("resume", ["drain", "upgrade"], True)])
def test_a_refusal_by_slurm_fails_the_node(action, log, stays_out):
    fleet = cluster_of(waiting())
    fleet.hosts["n1"].refuses = action
    assert (fleet.wait(60).state("n1", "driver"), fleet.logs("n1")) == ("Failed/SlurmFailed", log)
    assert bool(fleet.ledger.slots) == stays_out
    fleet.hosts["n1"].refuses = ""
    assert (fleet.run_again(60).logs("n1"), fleet.ledger.slots) == (TURN, {})


def test_under_both_managers_no_pod_goes_before_the_jobs_have_ended():
    fleet = cluster_of(waiting(), job=100, bare=()).wait(90)
    assert (fleet.cordoned, fleet.logs("n1"), len(fleet.hosts["n1"].pods)) == (["n1"], ["drain"], 1)
    assert (fleet.wait(60).logs("n1"), fleet.cordoned) == (TURN, [])


@pytest.mark.parametrize(("actions", "log"), [(["reset"], ["reset", "resume"]), ([], [])])
def test_a_health_checks_drain_holds_up_no_repair_and_ends_only_with_the_sickness(actions, log):
    fleet = cluster_of(policy("repair", afterSeconds=0, actions=actions))
    fleet.hosts["n1"].cure = "reset"
    by_admin(fleet.hosts["n1"], f"{SICK_REASON}chip 1")
    assert (fleet.run_again(60).logs("n1"), fleet.hosts["n1"].slurm.is_closed) == (log, not actions)


def test_a_quarantine_keeps_jobs_off():
    fleet = cluster_of(policy("repair", afterSeconds=0, actions=[]))
    fleet.hosts["n1"].cure = "reset"
    assert fleet.run_again(30).hosts["n1"].slurm.reason.startswith(f"{SICK_REASON}chip 0000:01:00.0")
    fleet.hosts["n1"].cure = ""
    assert not fleet.run_again(30).hosts["n1"].slurm.is_closed


def test_idle_nodes_go_first_then_those_whose_jobs_end_soonest():
    ends = {"a": [0], "b": [NOW + 900, NOW + 10], "c": [], "d": [NOW + 60]}
    peers = Peers({"driver/fleet": set(ends)})

    def seen(name):
        jobs = tuple(SlurmJob(f"{name}{number}", "train", end) for number, end in enumerate(ends[name]))
        host = facts(slurm=SlurmNode(name, ("IDLE",), jobs=jobs), holders=(Holder(9, "python"),) * bool(jobs))
        return snapshot(policy("driver"), node=node(name, in_cluster=False), host=host, peers=peers)

    plan = forecast(map(seen, ends), [])
    assert [(one.name, one.wave, one.blocked_by) for one in plan] == [
        (name, at + 1, []) for at, name in enumerate("cdba")
    ]
    assert plan[1].steps == [
        "drain in Slurm",
        "wait for Slurm job d0 (train)",
        "driver 2.7.0 -> 2.8.0",
        "resume in Slurm",
    ]


def test_the_doctor_never_advises_to_kill_a_job():
    host = facts(holders=(Holder(9, "python"),))
    assert [one.code for one in findings_of(host, policy("driver")) if one.code == "DeviceInUse"] == ["DeviceInUse"]
    under_slurm = replace(host, slurm=SlurmNode("n1", ("MIXED",), jobs=(SlurmJob("7"),)))
    assert "DeviceInUse" not in [one.code for one in findings_of(under_slurm, policy("driver"))]


# With no manager


@pytest.mark.parametrize(
    ("drain", "state"),
    [
        ({}, "Failed/BuilderCrashLoop"),
        ({"waitForCompletion": {}}, "Done/Ready"),
        ({"waitForCompletion": {"podSelector": "app=train"}}, "Done/Ready"),
        ({"waitForCompletion": {"timeoutSeconds": 50}}, "Failed/BuilderCrashLoop"),
    ],
)
def test_processes_are_waited_for_if_the_policy_says_so(drain, state):
    fleet = cluster_of(policy("driver", drain={"timeoutSeconds": 20, **drain}), job=100, slurm=())
    assert fleet.wait(150).state("n1", "driver") == state


def test_a_service_that_the_drain_stops_is_not_waited_for():
    host, options = facts(holders=(Holder(9, "serve", service="model"),)), HostOptions(True, services=("model",))
    fields = {"node": node(in_cluster=False), "host": host, "slots": {"n1": slot()}, "read_at": NOW}
    patient = policy("driver", drain={"waitForCompletion": {"timeoutSeconds": 5}})
    assert decide(snapshot(patient, options=options, **fields)).step is Step.BEGIN
    assert decide(snapshot(patient, options=HostOptions(True), **fields)).step is Step.WAIT


def test_with_no_selector_the_pods_with_a_device_are_waited_for():
    pods = (pod("train"), pod("web", uses_device=False))
    (entry,) = forecast([snapshot(policy("driver", drain={"waitForCompletion": {}}), pods=pods)], [])
    assert entry.steps[:3] == ["cordon", "wait for ml/train", "drain"]


# Long waits

MESH = {"upgrade": {"groupBy": "mesh"}}


def resumed_by_admin(fleet, name):
    host = fleet.hosts[name]
    host.slurm, host.jobs = replace(host.slurm, state=("MIXED",), reason=""), {8: fleet.now + 2000}


@pytest.mark.parametrize("driver", ["2.7.0", "2.8.0"], ids=["it is due", "it only goes along"])
def test_a_member_that_is_resumed_while_it_waits_for_its_group_is_drained_again(driver):
    fleet = cluster_of(policy("driver", **MESH), size=2, job=300, labels=lambda n: {"mesh": "a"})
    fleet.hosts["n2"].driver = driver
    resumed_by_admin(fleet.run_again(60), "n2")
    assert (fleet.settle(600).logs("n1"), fleet.logs("n2")) == (["drain"], ["drain"] * 2)
    assert fleet.settle(2000).logs("n1") == TURN


def test_so_is_a_member_that_waits_for_the_evictions_of_another():
    fleet = cluster_of(policy("driver", **MESH), size=2, bare=(), labels=lambda n: {"mesh": "a"})
    while not fleet.wait(1).cordoned:
        pass
    fleet.hosts["n1"].is_protected = True
    resumed_by_admin(fleet.wait(60), "n2")
    fleet.wait(30).hosts["n1"].is_protected = False
    assert (fleet.wait(60).logs("n1"), fleet.logs("n2")) == (["drain"], ["drain"] * 2)


def test_so_is_a_node_that_waits_for_its_pods():
    fleet = cluster_of(policy("driver", drain={"waitForCompletion": {}}), bare=()).wait(60)
    resumed_by_admin(fleet, "n1")
    fleet.hosts["n1"].pods = []
    assert fleet.wait(60).logs("n1") == ["drain"] * 2


def test_a_reboot_that_slurm_has_been_asked_for_ends_the_wait():
    fleet = cluster_of(policy("driver"), job=200, bare=()).wait(60)
    by_admin(fleet.hosts["n1"], fleet.hosts["n1"].slurm.reason, ("MIXED", "DRAIN", "REBOOT_REQUESTED"))
    assert (fleet.wait(30).logs("n1"), fleet.cordoned) == (["drain", "resume"], [])


def test_a_whole_group_has_as_long_as_one_members_job():
    fleet = cluster_of(policy("driver", **MESH), size=2, job=WEEK, labels=lambda n: {"mesh": "a"}).wait(60)
    assert [slot.deadline > NOW + WEEK for slot in fleet.ledger.slots.values()] == [True, True]


def test_the_wait_is_no_part_of_a_turns_length():
    fleet = cluster_of(policy("driver", upgrade={"canary": {}}), job=3000).settle(3100)
    (rollout,) = fleet.ledger.rollouts.values()
    assert (fleet.logs("n1"), rollout.turns[0] < 300) == (TURN, True)


def test_past_its_deadline_a_wait_survives_an_outage_and_the_work_gets_its_time():
    fleet = cluster_of(policy("driver"), job=math.inf).wait(30).wait(30 * 3600, pace=3600)
    host = fleet.hosts["n1"]
    drained, host.slurm, host.jobs = host.slurm, SlurmNode("n1", drained_at=5, error="no answer"), {}
    assert fleet.wait(200).state("n1", "driver") == "Draining/SlurmUnreachable"
    host.slurm = drained
    while not fleet.ledger.slots["n1"].touched:
        fleet.wait(1)
    assert fleet.ledger.slots["n1"].deadline > fleet.now + 600


def test_slurms_addition_to_our_reason_leaves_the_drain_ours():
    late = SlurmNode("n1", ("DOWN", "DRAIN"), f"{TURN_REASON} : Not responding")
    assert (late.is_closed_by_us, late.is_held, late.is_anothers) == (True, True, False)
