"""Promise 13: conditions, marks and reports that agree with the node."""

from dataclasses import dataclass, replace

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils import _codec
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import cordon, node_status
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks.node_status import Report
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner import upkeep
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting import (
    overview,
    policy_status,
    stall,
    timeline,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import State, Status
from support.builders import NOW, node, patched, policy, slot, snapshot
from support.turns import DRIVER, FIRMWARE, say

UNREACHABLE = Status(State.PENDING, "HostUnreachable", "the node is not Ready")


def kstatus(stored):
    """How Flux reads a resource that it does not know, whose generation has been observed."""
    true = {one["type"] for one in stored["conditions"] if one["status"] == "True"}
    return "Failed" if "Stalled" in true else "Current" if true == {"Ready"} else "InProgress"


@pytest.mark.parametrize("rule", [DRIVER, FIRMWARE], ids=str)
@pytest.mark.parametrize(
    ("said", "at_first", "later"),
    [
        ("Draining/EvictionBlocked", "InProgress", "Failed"),
        ("Pending/HealthGateClosed", "InProgress", "Failed"),
        ("Pending/JobNotStarted", "InProgress", "Failed"),
        ("Pending/InternalError", "InProgress", "Failed"),
        ("Failed/RolledBack", "Failed", "Failed"),
        ("Pending/OutsideWindow", "InProgress", "InProgress"),
        ("Pending/Paused", "InProgress", "InProgress"),
        ("Draining/Draining", "InProgress", "InProgress"),
        ("Done/Ready", "Current", "Current"),
    ],
)
def test_a_hitch_is_a_stall_only_once_it_lasts(rule, said, at_first, later):
    reports = {"n1": Report(rule, Status(State(said.split("/")[0]), said.split("/")[1], "why"))}
    first = policy_status.updated(rule, {}, reports, None, NOW)
    assert kstatus(first) == at_first
    is_reconciling = first["conditions"][3] == {**first["conditions"][3], "type": "Reconciling", "status": "True"}
    assert is_reconciling == (at_first == "InProgress" and said != "Pending/Paused")
    assert (policy_status.stalls_at(rule, first) == NOW + stall.LASTING_SECONDS) == (at_first != later)
    assert kstatus(policy_status.updated(rule, first, reports, None, NOW + stall.LASTING_SECONDS)) == later
    assert kstatus(policy_status.updated(rule, first, reports, None, NOW, is_last=True)) == later


def test_an_empty_canary_is_one_node():
    assert policy("driver", upgrade={"canary": {}}).canary_count(10) == 1


def test_a_node_whose_policy_was_deleted_in_mid_swap_says_why_it_is_out():
    down = say(say(node(), 0, "Cordoning", cordon=True), 1, "Upgrading/Installing")
    parked = slot(touched=True, drained=True, parked="it cannot be reached")
    seen = snapshot(node=down, slots={"n1": parked}, obstacle=UNREACHABLE)
    marked = patched(down, upkeep.of(seen, decide(seen)).due)

    why = Status(State.FAILED, "BuilderCrashLoop", "the node stays out of service because it cannot be reached")
    assert node_status.read(marked, DRIVER.kind).status == why
    (standing,) = overview.standings([], {"n1": overview.NodeSummary.of(marked)}, seen.ledger, NOW)
    assert (standing.is_deleted, [line.status for line in standing.lines]) == (True, [why])


@pytest.mark.parametrize(("text", "cause"), [("x", "damaged"), ('{"format": 2}', "newer ttfleet")])
def test_a_cordon_mark_that_cannot_be_read_holds_its_node_and_only_a_damaged_one_is_rebuilt(text, cause):
    marked = replace(node(), annotations={cordon.RECEIPT: text})
    decision = decide(snapshot(DRIVER, node=marked))
    assert (decision.step, cause in decision.verdicts[0][1].message) == (Step.IDLE, True)
    assert bool(cordon.mended(marked, ())) == (cause == "damaged")


def test_the_report_counts_a_host_that_dkms_owns_apart():
    nodes = [say(node("n1"), 0, "HostManaged/HostManagedKMD"), say(node("n2"), 0, "Done/Ready", new=True)]
    stories = [timeline.NodeTimeline.of(one.name, node_status.read_all(one), NOW) for one in nodes]
    summary = timeline.tell("test", stories, NOW).summary
    assert [summary[key] for key in ("upToDate", "hostManaged", "unfinished")] == [1, 1, 0]


def test_renaming_an_attribute_cannot_change_a_stored_key():
    @dataclass
    class Renamed:
        new_name: str

    with pytest.raises(TypeError, match="new_name"):
        _codec.Struct(Renamed, {"name": _codec.TEXT})
    stored = _codec.Format(_codec.Struct(Renamed, {"name": _codec.TEXT}, attributes={"name": "new_name"}))
    assert stored.dumps(stored.loads('{"format":1,"name":"a"}', "it")) == '{"format":1,"name":"a"}'
