"""upgradePolicy.groupBy, a decision at a time. test_promises.py plays whole turns."""

from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.fleet.group_membership import (
    GroupMembership,
    group_of,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.groups import link_check, readiness
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import (
    GroupTurn,
    Ledger,
    Phase,
    Release,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting import stall
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.forecast import forecast
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.scheduling import budget
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Links, Peers, Run
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._text import timestamp
from support.builders import NOW, facts, failure, node, pod, policy, slot, snapshot

MESHES = {"a1": "a", "a2": "a", "b1": "b", "b2": "b", "b3": "b", "solo": ""}
NEW = facts("2.8.0")


def grouped(**upgrade):
    return policy("driver", upgrade={"groupBy": "mesh", **upgrade})


def fleet(own, *, nodes=None, each=None, **common):
    """Every node's snapshot, once they have told each other where they stand."""
    nodes = {name: node(name, {"mesh": mesh} if mesh else {}) for name, mesh in MESHES.items()} | (nodes or {})
    names, told = frozenset(nodes), {}
    membership = GroupMembership((name, group_of([own], one)) for name, one in nodes.items())
    peers = Peers({own.key: names}, (), names, names, nodes=nodes, membership=membership, member_states=told)
    seen = {
        name: snapshot(own, node=one, peers=peers, **{**common, **(each or {}).get(name, {})})
        for name, one in nodes.items()
    }
    for _ in range(2):
        told |= {name: readiness.member_state(one) for name, one in seen.items()}
    return seen


def plan(own, **options):
    return {one.name: one for one in forecast(fleet(own, **options).values(), [])}


def said(seen):
    return str(decide(seen).verdicts[0][1])


def in_turn(phases, *, over=False, **fields):
    slots = {name: slot(group="mesh=a", phase=phase, works=True, **fields) for name, phase in phases.items()}
    return Ledger(slots, group_turns={"mesh=a": GroupTurn(("a1", "a2"), ("driver/fleet",), (), tuple(phases), over)})


@pytest.mark.parametrize(
    ("upgrade", "waves"),
    [
        ({}, [1, 1, 2, 2, 2, 3]),
        ({"maxParallel": 2}, [1, 1, 1, 1, 1, 2]),
        ({"maxParallel": "67%"}, [1, 1, 1, 1, 1, 2]),
        ({"maxParallel": 3, "maxUnavailable": 3}, [1, 1, 2, 2, 2, 1]),
        ({"maxParallel": 3, "canary": {"nodes": 2}}, [1, 1, 2, 2, 2, 2]),
    ],
)
def test_a_group_is_one_slot_and_one_canary_but_all_of_its_nodes_are_unavailable(upgrade, waves):
    planned = plan(grouped(**upgrade))
    assert [planned[name].wave for name in MESHES] == waves
    assert [planned[name].to_dict()["group"] for name in ("a2", "solo")] == ["mesh=a", None]


def test_a_group_that_can_never_fit_is_reported_and_the_others_go():
    planned = plan(grouped(maxUnavailable=2))
    assert [planned[name].wave for name in MESHES] == [1, 1, None, None, None, 2]
    assert planned["b3"].blocked_by == [
        "GroupTooLarge: group mesh=b has 3 nodes, and maxUnavailable of driver policy fleet is 2;"
        " raise the limit, or group by another label"
    ]


def test_a_member_that_is_up_to_date_goes_along_and_a_group_that_is_stays():
    each = {name: {"host": NEW, "pods": (pod(name),)} for name in ("a2", "b1", "b2", "b3")}
    planned = plan(grouped(), each=each)
    assert (planned["a2"].steps, planned["a2"].evicts) == (
        ["cordon", "drain", "wait for its group", "uncordon"],
        ["ml/a2"],
    )
    assert [planned[name].wave for name in MESHES] == [2, 2, None, None, None, 1]  # its pod makes the group busy


@pytest.mark.parametrize(
    ("fields", "why"), [({"unschedulable": True}, "ExternalCordon"), ({"ready": False}, "not Ready")]
)
def test_a_member_that_cannot_go_holds_its_group_back_until_it_is_released(fields, why):
    options = {"nodes": {"a2": node("a2", {"mesh": "a"}, **fields)}, "each": {"a2": {"host": NEW}}}
    held = fleet(grouped(), **options)["a1"]
    assert decide(held).step is Step.IDLE
    assert "(GroupBlocked): group mesh=a waits for a2" in said(held)
    assert why in said(held)
    released = Ledger(released={"a2": Release(NOW, True)})
    assert decide(fleet(grouped(), ledger=released, **options)["a1"]).step is Step.TAKE_SLOT


def test_no_slot_is_taken_before_every_member_is_prepared():
    seen = fleet(grouped(), each={"a2": {"prepared": frozenset()}})
    assert [decide(seen[name]).step for name in ("a1", "a2", "b1")] == [Step.WAIT, Step.PREPARE, Step.TAKE_SLOT]


def test_a_failure_is_reported_against_the_group_and_does_not_lapse_while_a_mate_is_behind():
    own, run = grouped(haltOnFailure=True), Run("me", started=NOW, retry=False)
    failed = replace(failure(own, "b2", at=NOW - 5, reason="DrainTimeout"), group="mesh=b")
    seen = fleet(own, failures=[failed], run=run, each={"b2": {"host": NEW}, "b3": {"host": NEW}})
    assert said(seen["b2"]) == "Failed (DrainTimeout): in group mesh=b: it broke"
    assert said(seen["b1"]).startswith("Pending (GroupMemberFailed): group mesh=b failed on b2 (DrainTimeout)")
    assert said(seen["b3"]) == "Done (Ready): group mesh=b failed on b2 (DrainTimeout)"
    assert "failed on b2 of group mesh=b" in said(seen["a1"])
    assert decide(fleet(own, failures=[failed], run=run, host=NEW)["b2"]).step is Step.CLEAR_FAILURE


def test_members_that_have_yet_to_join_count_against_the_budget():
    own = grouped(maxParallel=3, maxUnavailable=2)
    seen = fleet(own, ledger=in_turn({"a1": Phase.JOINED}))
    assert [(one.most, sorted(one.out)) for one in budget.limits(seen["solo"], [own])] == [
        (3, ["mesh=a"]),
        (2, ["a1", "a2"]),
    ]
    assert [decide(seen[name]).step for name in ("a2", "solo")] == [Step.TAKE_SLOT, Step.WAIT]


def test_a_member_that_is_lost_before_the_work_calls_the_turn_off():
    ledger = in_turn({"a1": Phase.READY, "a2": Phase.READY}).without_slot("a2")
    assert decide(fleet(grouped(), ledger=ledger)["a1"]).ledger.group_turns["mesh=a"].over


@pytest.mark.parametrize("phase", [Phase.EMPTY, Phase.WORKING])
def test_no_work_begins_on_what_a_dead_run_saw_of_a_mate(phase):
    ledger = in_turn({"a1": phase, "a2": Phase.EMPTY}, touched=True, drained=True, adopted=True)
    orphaned = ledger.with_slot("a2", replace(ledger.slots["a2"], run="dead", heartbeat=NOW - 100))
    seen = fleet(policy("driver", upgrade={"groupBy": "mesh"}, drain={"enable": False}), ledger=orphaned)["a1"]
    chips = tuple(sorted(seen.progress.facts.bound))
    seen = replace(seen, ledger=orphaned.with_slot("a1", replace(ledger.slots["a1"], bound=chips, readable=chips)))
    assert "WaitingForGroup): waiting for a2" in said(seen)


def test_a_slot_that_was_taken_alone_is_not_adopted_for_work_that_disturbs_the_mates():
    alone = slot(run="dead", heartbeat=NOW - 100, touched=True, serves=())
    decision = decide(fleet(grouped(maxParallel=2), ledger=Ledger({"a1": alone}))["a1"])
    assert (decision.step, decision.policies) == (Step.ADOPT, ())


@pytest.mark.parametrize(
    ("found", "seconds", "step", "words"),
    [
        (Links({"1.0": {6, 7}}, "old"), 5, Step.WAIT, "has not reported"),
        (Links({"1.0": {6}}, timestamp(NOW)), 5, Step.WAIT, "chip 1.0 channel 7"),
        (Links({}, timestamp(NOW)), 121, Step.FAIL, "chip 1.0 channel 6, chip 1.0 channel 7"),
        (None, 121, Step.FAIL, "has not reported"),
        (Links({"1.0": {6, 7, 8}}, timestamp(NOW)), 5, Step.SET_PHASE, ""),
    ],
)
def test_only_a_fresh_report_with_every_earlier_link_passes(found, seconds, step, words):
    ledger = in_turn({"a1": Phase.WORKED, "a2": Phase.WORKED}, links=("1.0:c0",))
    asked = node("a1", {"mesh": "a"}, annotations={link_check.REQUEST: timestamp(NOW)})
    seen = fleet(grouped(), nodes={"a1": asked}, ledger=ledger, host=NEW, links=found, now=NOW + seconds)
    decision = decide(seen["a1"])
    assert (decision.step, decide(seen["a2"]).step) == (step, Step.CHECK_LINKS)
    assert words in (said(seen["a1"]) if step is Step.WAIT else decision.ledger.dumps())


def test_a_turn_is_stored_and_goes_with_its_last_member():
    ledger = in_turn({"a1": Phase.EMPTY, "a2": Phase.WORKING}, links=("1.0:c0",))
    assert Ledger.loads(ledger.dumps(), "x") == ledger
    assert ledger.without_slot("a1").group_turns
    assert not ledger.without_slot("a1").with_slot("a2", replace(ledger.slots["a2"], parked="why")).group_turns


def test_mates_that_wait_for_a_stuck_member_are_no_progress():
    reasons = {"a1": "WaitingForGroup", "a2": "EvictionBlocked"}
    nodes = [{"name": name, "state": "Draining", "reason": reason} for name, reason in reasons.items()]
    assert stall.of_policy(grouped(), nodes).is_stalled


@pytest.mark.parametrize("key", ["", "a b", "a=b"])
def test_the_key_must_be_a_labels(key):
    assert "spec.upgradePolicy.groupBy" in policy("driver", upgrade={"groupBy": key}).defect.message
