"""When a prepared node may begin: budgets, windows, gates, canaries and the order."""

from dataclasses import replace
from datetime import datetime

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger import overrides
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import Canary, Ledger, Rollout
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import Evictions
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.health_gates import Gate, GateReading
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting import forecast
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Candidate, Peers, Run
from support.builders import NOW, facts, failure, node, patched, pod, policy, slot, snapshot

NAMES = frozenset(f"n{number}" for number in range(1, 11))
MATCHED = dict.fromkeys(("driver/fleet", "firmware/fleet"), NAMES)
CHIPS = ("0000:01:00.0", "0000:02:00.0")


def peers(*nodes, **fields):
    return Peers(MATCHED, attended=NAMES, nodes={one.name: one for one in nodes}, **fields)


def outcome(seen):
    decision = decide(seen)
    status = decision.verdicts[-1][1] if decision.verdicts else None
    return decision.step, status and status.reason, status and status.message


def waves(*snapshots, budgets=()):
    return {one.name: one.wave for one in forecast.forecast(snapshots, budgets)}


def at(text):
    return datetime.fromisoformat(text).timestamp()


# Budgets


@pytest.mark.parametrize(
    ("amount", "out", "step"), [("25%", 1, Step.TAKE_SLOT), ("25%", 2, Step.WAIT), ("1%", 0, Step.TAKE_SLOT)]
)
def test_a_percentage_rounds_down_but_never_to_nothing(amount, out, step):
    slots = {f"n{number + 2}": slot() for number in range(out)}
    assert decide(snapshot(policy("driver", upgrade={"maxParallel": amount}), slots=slots, peers=peers())).step is step


def test_nodes_that_are_down_for_any_reason_use_up_the_budget_and_are_named():
    rule = policy("driver", upgrade={"maxParallel": 5, "maxUnavailable": 3})
    down = [node("n2", ready=False), node("n3", unschedulable=True), node("elsewhere", ready=False)]
    assert decide(snapshot(rule, peers=peers(*down))).step is Step.TAKE_SLOT
    assert decide(snapshot(rule, peers=peers(*down), slots={"n4": slot()})).step is Step.WAIT
    parked = {"n4": slot(parked="a chip is gone")}
    step, reason, message = outcome(snapshot(rule, peers=replace(peers(*down), attended=()), slots=parked))
    assert (step, reason) == (Step.IDLE, "TooManyUnavailable")
    assert "n2 (not Ready), n3 (cordoned), n4 (a chip is gone)" in message


@pytest.mark.parametrize(("rack", "step"), [("a", Step.WAIT), ("b", Step.TAKE_SLOT)])
def test_the_stricter_of_two_policies_wins(rack, step):
    loose = policy("driver", upgrade={"maxParallel": 9})
    strict = policy("firmware", upgrade={"maxParallel": 9, "perDomain": {"topologyKey": "rack"}})
    others = {"slots": {"n2": slot()}, "peers": peers(node("n2", {"rack": "a"}))}
    assert decide(snapshot(loose, strict, node=node(labels={"rack": rack}), **others)).step is step


def test_the_plan_spreads_a_wave_over_the_domains():
    rule = policy("driver", upgrade={"maxParallel": 4, "perDomain": {"topologyKey": "rack"}})
    nodes = [node(f"n{number}", {"rack": rack}) for number, rack in enumerate("aaab", start=1)]
    assert waves(*(snapshot(rule, node=one, peers=peers(*nodes)) for one in nodes)) == {
        "n1": 1,
        "n4": 1,
        "n2": 2,
        "n3": 3,
    }


# Windows

NIGHTS = policy("driver", upgrade={"windows": [{"start": "21:00", "end": "05:00", "timeZone": "Europe/Berlin"}]})


@pytest.mark.parametrize(
    ("now", "opens"),
    [
        ("2027-01-15T20:59+01:00", "2027-01-15T20:00:00Z (Fri 21:00 Europe/Berlin)"),
        ("2027-01-15T21:00+01:00", None),
        ("2027-01-16T00:30+01:00", None),
        ("2027-01-16T04:55+01:00", None),
        ("2027-01-16T04:56+01:00", "2027-01-16T20:00:00Z"),  # five minutes would overrun it
        ("2027-03-28T04:50+02:00", None),  # the night is an hour short
        ("2027-03-28T05:10+02:00", "2027-03-28T19:00:00Z (Sun 21:00"),
        ("2027-10-31T02:30+02:00", None),  # and here an hour comes twice
        ("2027-10-31T02:30+01:00", None),
        ("2027-10-31T04:50+01:00", None),
        ("2027-10-31T05:00+01:00", "2027-10-31T20:00:00Z"),
    ],
)
def test_a_window_over_midnight_opens_on_any_night(now, opens):
    step, reason, message = outcome(snapshot(NIGHTS, now=at(now)))
    assert (step, reason) == ((Step.IDLE, "OutsideWindow") if opens else (Step.TAKE_SLOT, ""))
    assert not opens or f"the next one opens at {opens}" in message


def test_days_are_those_on_which_a_window_opens():
    weekend = policy("driver", upgrade={"windows": [{"days": ["Saturday"], "start": "22:00", "end": "02:00"}]})
    assert decide(snapshot(weekend, now=at("2027-01-17T01:00Z"))).step is Step.TAKE_SLOT
    assert "2027-01-23T22:00:00Z" in outcome(snapshot(weekend, now=at("2027-01-17T23:00Z")))[2]


def test_measured_turns_replace_the_guess_and_one_in_flight_finishes():
    late = at("2027-01-16T04:58+01:00")
    quick = Ledger(rollouts={NIGHTS.failure_key: Rollout(NIGHTS.stamp, turns=(40, 90))})
    assert decide(snapshot(NIGHTS, now=late, ledger=quick)).step is Step.TAKE_SLOT
    begun = {"n1": slot(touched=True, drained=True, deadline=late + 9999)}
    assert decide(snapshot(NIGHTS, now=late + 3600, slots=begun)).step is Step.CORDON


def test_windows_that_never_meet_say_so():
    days = policy("firmware", upgrade={"windows": [{"start": "09:00", "end": "17:00"}]})
    assert outcome(snapshot(NIGHTS, days))[:2] == (Step.IDLE, "NoWindowFits")


# Health gates

CEPH = {
    "name": "ceph",
    "stableSeconds": 60,
    "object": {"apiVersion": "v1", "kind": "X", "name": "x"},
    "expression": "ok",
}
GATED = policy("driver", upgrade={"healthGates": [CEPH]})


def readings(*problems):
    """One every ten seconds, the last now."""
    last = None
    for age, problem in reversed(list(enumerate(reversed(problems)))):
        last = GateReading.after(last, GATED.health_gates[0], problem, NOW - 10 * age)
    return {GATED.health_gates[0].id: last}


@pytest.mark.parametrize(
    ("seen", "step", "reason"),
    [
        ({}, Step.WAIT, ""),
        (readings(*[""] * 7), Step.TAKE_SLOT, ""),
        (readings(*[""] * 6), Step.WAIT, "HealthGateSettling"),
        (readings(*[""] * 7, "no"), Step.WAIT, "HealthGateClosed"),
        (readings(*[""] * 7, "no", *[""] * 6), Step.WAIT, "HealthGateSettling"),
        (readings(*[""] * 7, "no", *[""] * 7), Step.TAKE_SLOT, ""),
    ],
)
def test_a_blip_only_delays(seen, step, reason):
    assert outcome(snapshot(GATED, gate_readings=seen))[:2] == (step, reason)


def test_a_reading_counts_only_if_it_is_fresh_and_follows_the_last_turn():
    steady = readings(*[""] * 7)
    assert decide(snapshot(GATED, gate_readings=steady, now=NOW + 31)).step is Step.WAIT
    returned = Ledger(rollouts={GATED.failure_key: Rollout(GATED.stamp, returned_at=NOW + 1)})
    assert decide(snapshot(GATED, gate_readings=steady, now=NOW + 2, ledger=returned)).step is Step.WAIT


def test_a_flapping_gate_is_not_waited_for_without_end():
    run = Run("me", started=NOW - 999, gate_patience=30)
    assert decide(snapshot(GATED, run=run, gate_readings=readings(*["", "no"] * 4))).step is Step.WAIT
    step, reason, message = outcome(snapshot(GATED, run=run, gate_readings=readings(*["", "no"] * 6, "")))
    assert (step, reason, "keeps closing" in message) == (Step.IDLE, "HealthGateClosed", True)


def test_a_gate_is_waited_for_while_it_settles_or_our_own_turn_may_be_the_cause():
    run, long_closed = Run("me", started=NOW - 999, gate_patience=30), ["no"] * 20
    assert decide(snapshot(GATED, run=run, gate_readings=readings(*long_closed))).step is Step.IDLE
    assert decide(snapshot(GATED, run=run, gate_readings=readings(*long_closed, ""))).step is Step.WAIT
    assert (
        decide(snapshot(GATED, run=run, gate_readings=readings(*long_closed), slots={"n2": slot()}, peers=peers())).step
        is Step.WAIT
    )


def test_a_closed_gate_never_holds_a_node_that_has_its_slot():
    assert decide(snapshot(GATED, gate_readings=readings("no"), slots={"n1": slot()})).step is Step.CORDON


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ([True, "True"], ""),
        ([], "no such X"),
        ([True, False], "x (false)"),
        (["s3cret"], "no boolean"),
        ([None], "null"),
    ],
)
def test_what_objects_mean(values, problem):
    found = Gate(CEPH).judge_objects([{"metadata": {"name": "x"}, "ok": value} for value in values])
    assert (problem in found, bool(found), "s3cret" in found) == (True, bool(problem), False)


@pytest.mark.parametrize(
    ("values", "is_open"), [(["1", "2"], True), ([], False), (["1", "0"], False), (["NaN"], False)]
)
def test_what_samples_mean(values, is_open):
    data = {"resultType": "vector", "result": [{"value": [0, value]} for value in values]}
    assert bool(Gate(CEPH).judge_samples(data)) != is_open


# Canaries

CAREFUL = policy(
    "driver", upgrade={"maxParallel": 5, "haltOnFailure": False, "canary": {"nodes": 2, "soakSeconds": 600}}
)


def soaking(**fields):
    return Ledger(
        rollouts={CAREFUL.failure_key: Rollout(CAREFUL.stamp, {"n1": Canary((), CHIPS, **{"since": NOW, **fields})})}
    )


def test_canaries_cover_each_board_and_kernel():
    def host(board, kernel):
        return replace(facts(), kernel=kernel, devices=tuple(replace(one, board=board) for one in facts().devices))

    hosts = [host("n150", "6.8"), host("n150", "6.8"), host("n300", "6.8"), host("n150", "5.15"), host("n150", "6.8")]
    fleet = (snapshot(CAREFUL, node=node(f"n{at}"), host=one, peers=peers()) for at, one in enumerate(hosts, start=1))
    assert waves(*fleet) == {"n3": 1, "n4": 1, "n1": 2, "n2": 2, "n5": 2}


def test_a_canary_passes_only_on_a_look_at_the_host_after_its_soak():
    upgraded = {"host": facts("2.8.0"), "peers": peers(), "ledger": soaking()}
    assert decide(snapshot(CAREFUL, now=NOW + 599, read_at=NOW + 599, **upgraded)).step is Step.WAIT
    assert decide(snapshot(CAREFUL, now=NOW + 600, read_at=NOW + 599, **upgraded)).step is Step.OBSERVE
    assert not decide(snapshot(CAREFUL, now=NOW + 600, read_at=NOW + 600, **upgraded)).ledger.canaries


def test_the_soaks_of_both_kinds_run_together():
    firmware = policy("firmware", version="19.6.0", upgrade={"canary": {"nodes": 1, "soakSeconds": 600}})
    ledger = soaking().with_rollout(firmware.failure_key, Rollout(firmware.stamp, {"n1": Canary((), CHIPS)}))
    decision = decide(snapshot(CAREFUL, firmware, host=facts("2.8.0"), peers=peers(), ledger=ledger, read_at=NOW))
    assert decision.ledger.rollout(firmware.failure_key, firmware.stamp).canaries["n1"].since == NOW


@pytest.mark.parametrize(
    ("sick", "words"),
    [
        ({"host": facts("2.8.0", ("19.6.0.0",))}, "0000:02:00.0 is gone"),
        ({"host": facts("2.8.0", stalled=CHIPS[:1])}, "heartbeat of 0000:01:00.0"),
        ({"host": facts("2.7.0")}, "it runs 2.7.0"),
        ({"host": facts("2.8.0"), "node": node(ready=False)}, "not Ready"),
    ],
)
def test_an_unhealthy_canary_halts_even_a_policy_that_would_not_halt(sick, words):
    blip = snapshot(CAREFUL, now=NOW + 15, read_at=NOW + 15, peers=peers(), ledger=soaking(sick_since=NOW), **sick)
    assert decide(blip).step is Step.WAIT
    failed = decide(replace(blip, now=NOW + 20, progress=replace(blip.progress, read_at=NOW + 20))).ledger
    assert words in failed.failures[0].message
    assert outcome(snapshot(CAREFUL, node=node("n2"), peers=peers(), ledger=failed))[:2] == (Step.IDLE, "RolloutHalted")


def test_a_heartbeat_that_stops_in_the_upgrade_keeps_the_node_out_and_an_old_fault_does_not():
    def end(**before):
        held = {"n1": slot(touched=True, bound=CHIPS, **before)}
        return decide(snapshot(policy("driver"), host=facts("2.8.0", stalled=CHIPS[:1]), slots=held)).step

    assert (end(), end(stalled=CHIPS[:1])) == (Step.FAIL, Step.RESUME)


def test_the_canary_of_one_policy_does_not_wait_for_the_favourite_of_the_other():
    driver, firmware = (policy(kind, upgrade={"canary": {"nodes": 1}}) for kind in ("driver", "firmware"))
    ledger = Ledger(rollouts={firmware.failure_key: Rollout(firmware.stamp, {"n1": Canary((), CHIPS)})})
    seen = snapshot(driver, firmware, ledger=ledger, peers=peers(next_canaries={driver.key: ("n2",)}))
    assert decide(seen).step is Step.TAKE_SLOT


def test_a_canary_is_held_to_a_short_readback_version_as_any_node_is():
    rule = policy("firmware", readbackVersion="19.8.0", upgrade={"canary": {"soakSeconds": 600}})
    ledger = Ledger(rollouts={rule.failure_key: Rollout(rule.stamp, {"n1": Canary((), CHIPS, since=NOW)})})
    assert (
        decide(snapshot(rule, host=facts(firmware=("19.8.0.0",) * 2), ledger=ledger, peers=peers(), read_at=NOW)).step
        is Step.WAIT
    )


# The order


@pytest.mark.parametrize("cause", ["window", "halt"])
def test_the_wait_for_a_job_is_called_off_by(cause):
    rule = policy(
        "driver",
        upgrade={"windows": [{"start": "08:00", "end": "09:00"}]},
        drain={"waitForCompletion": {"podSelector": ""}},
    )
    seen = snapshot(rule, slots={"n1": slot(deadline=NOW + 86400)}, pods=(pod(),))
    seen = replace(seen, node=patched(seen.node, decide(seen).patch))
    assert outcome(seen)[:2] == (Step.WAIT, "WaitingForCompletion")
    later = (
        replace(seen, now=NOW + 3600)
        if cause == "window"
        else replace(seen, ledger=seen.ledger.with_failures([failure(rule)]))
    )
    assert decide(later).step is Step.UNCORDON


def test_idle_nodes_go_first_then_blocked_ones_and_ttfleets_own_last():
    pods = {"n1": (), "n2": (pod(labels={"keep": "it"}),), "n3": (pod(),), "n4": ()}
    keep = {"metadata": {"namespace": "ml", "name": "keep"}, "spec": {"selector": {"matchLabels": {"keep": "it"}}}}
    run = Run("me", own_node="n1")
    fleet = (
        snapshot(policy("driver"), node=node(name), pods=own, run=run, peers=peers()) for name, own in pods.items()
    )
    assert waves(*fleet, budgets=[keep]) == {"n4": 1, "n3": 2, "n2": 3, "n1": 4}


def test_a_refused_dry_run_gives_way_until_no_other_is_left():
    assert decide(snapshot(policy("driver"), pods=(pod(),))).step is Step.DRY_RUN
    refused = {"pods": (pod(),), "dry_run": Evictions({"job": "a budget"}, began=NOW)}
    other = {"n2": Candidate("n2", frozenset(["driver/fleet"]))}
    assert outcome(snapshot(policy("driver"), peers=peers(candidates=other), **refused))[:2] == (
        Step.WAIT,
        "EvictionBlocked",
    )
    assert decide(snapshot(policy("driver"), peers=peers(), **refused)).step is Step.TAKE_SLOT


# A person's overrides


def test_release_frees_the_slot_and_lifts_the_halt_and_retry_takes_the_node_back():
    rule, broken = policy("driver"), slot(parked="a chip is gone", touched=True, bound=CHIPS)
    ledger = Ledger({"n2": broken}, (failure(rule),))
    assert outcome(snapshot(rule, ledger=ledger))[1] == "RolloutHalted"
    ledger = Ledger.loads(overrides.released(ledger, "n2", NOW, in_cluster=True).dumps(), "test")
    assert decide(snapshot(rule, ledger=ledger)).step is Step.TAKE_SLOT
    assert outcome(snapshot(rule, ledger=ledger, node=node("n2", unschedulable=True)))[:2] == (Step.IDLE, "Released")
    assert overrides.retried(ledger, ["n2"]) == Ledger({"n2": broken}, (replace(failure(rule), retried=True),))


def test_a_retried_node_goes_first_and_alone():
    rule, controller = policy("driver", upgrade={"maxParallel": 5}), Run("me", started=NOW + 1, retry=False)
    ledger = overrides.retried(
        Ledger({"n2": slot(run="old", parked="a chip is gone", bound=(*CHIPS, "gone"))}, (failure(rule),)), ["n2"]
    )
    both = {"ledger": ledger, "run": controller, "peers": peers(unfinished=NAMES)}
    assert outcome(snapshot(rule, **both))[:2] == (Step.WAIT, "RolloutHalted")
    assert decide(snapshot(rule, node=node("n2"), host=facts("2.8.0"), **both)).step is Step.ADOPT


@pytest.mark.parametrize(("held", "step"), [("*", Step.IDLE), ("fleet", Step.IDLE), ("firmware/fleet", Step.TAKE_SLOT)])
def test_what_a_pause_holds(held, step):
    assert decide(snapshot(policy("driver"), ledger=overrides.paused(Ledger(), [held], NOW))).step is step


# Bad rules


@pytest.mark.parametrize(
    ("upgrade", "complaint"),
    [
        ({"maxUnavailable": "150%"}, "maxUnavailable: "),
        ({"canary": {"nodes": 0}}, "canary.nodes: "),
        ({"perDomain": {"topologyKey": "a b"}}, "perDomain.topologyKey: 'a b' is not a valid label key"),
        ({"windows": [{"start": "25:00", "end": "01:00"}]}, "windows[0].start: "),
        ({"windows": [{"start": "1:00", "end": "2:00", "days": ["Someday"]}]}, "windows[0].days[0]: "),
        (
            {"windows": [{"start": "1:00", "end": "2:00", "timeZone": "../Mars"}]},
            "windows[0].timeZone: '../Mars' is not",
        ),
        ({"healthGates": [{**CEPH, "expression": "a =="}]}, "healthGates[0].expression: is not valid JMESPath"),
        (
            {"healthGates": [{**CEPH, "expression": "nope(a)"}]},
            "healthGates[0].expression: JMESPath has no function nope",
        ),
        ({"healthGates": [{"name": "x"}]}, "healthGates[0]: set exactly one of object and prometheus"),
        (
            {"healthGates": [{"name": "x", "prometheus": {"url": "file:///", "query": "up"}}]},
            "healthGates[0].prometheus.url",
        ),
        ({"drain": {"waitForCompletion": {"podSelector": "a in"}}}, "drain.waitForCompletion.podSelector: "),
    ],
)
def test_a_bad_rule_is_refused_with_its_fields_name(upgrade, complaint):
    assert policy("driver", upgrade=upgrade).defect.message.startswith(f"spec.upgradePolicy.{complaint}")
