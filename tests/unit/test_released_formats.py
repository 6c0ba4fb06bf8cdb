"""What the first release left in a cluster opens whole, and its rollouts carry on.

The fixtures are dumps of a lab on which that release's controller ran. They are never written again.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._jobs.protocol import Answer, Order
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.registry import KINDS
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.fleet import matching
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.fleet.group_membership import (
    GroupMembership,
    group_of,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.groups.link_check import REQUEST
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger import overrides
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import Ledger
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import cordon, ledger_copy, node_status
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks.history import History
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node import Node
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node_report import NodeReport
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner import upkeep
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.model import Policy
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting import policy_status
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import (
    Links,
    MemberState,
    Peers,
    Progress,
    Run,
    Snapshot,
)
from support.builders import patched

FOLDER = Path(__file__).parents[1] / "fixtures/released/cluster"
NAMES = sorted(path.stem for path in FOLDER.glob("*.json"))


class Left:
    """One dump, as a new controller finds it some minutes later."""

    def __init__(self, name):
        self.stored = stored = json.loads((FOLDER / f"{name}.json").read_text())
        kinds = {kind.resource: kind for kind in KINDS}
        self.policies = tuple(Policy.from_manifest(kinds[one["kind"]], one) for one in stored["policies"])
        self.nodes = {node.name: node for node in map(Node.from_object, stored["nodes"])}
        self.reports = {one["metadata"]["name"]: NodeReport.from_object(one, 0) for one in stored["reports"]}
        self.ledger, self.now = Ledger.loads(stored["slotRecord"], name), stored["time"] + 300

    def snapshot(self, name, **more):
        node, nodes = self.nodes[name], frozenset(self.nodes)
        prepared = frozenset(policy.revision for policy in self.policies)
        progress = Progress(self.reports[name].latest(node).facts, self.now, prepared=prepared)
        membership = GroupMembership((one.name, group_of(self.policies, one)) for one in self.nodes.values())
        matched = {policy.key: nodes for policy in self.policies}
        member_states = dict.fromkeys(nodes, MemberState(behind=False))
        peers = Peers(
            matched, (), nodes, nodes - {*self.ledger.slots}, membership=membership, member_states=member_states
        )
        run = Run("new", started=self.now, retry=False)
        return Snapshot(self.now, run, self.policies, self.ledger, node, progress, peers, **more)

    def says(self, name):
        decision = decide(self.snapshot(name))
        return decision.step, {f"{said.state}/{said.reason}" for _, said in decision.verdicts}

    def lose_slot_record(self):
        self.ledger = ledger_copy.rebuilt(self.nodes.values(), self.now - 120)
        return self


def assert_holds(new, old, where=""):
    """Every value that `old` has, `new` has too. An empty one may be left out."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new.get(key, value if not value else None), value, f"{where}.{key}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, f"{where}.{index}")
    else:
        assert new == old, where


@pytest.mark.parametrize("name", NAMES)
def test_everything_opens_whole(name):
    left = Left(name)
    assert_holds(json.loads(left.ledger.dumps()), json.loads(left.stored["slotRecord"]))
    for text in left.stored["orders"]:
        assert_holds(json.loads(Order.loads(text).dumps()), json.loads(text))
    for text in left.stored["answers"]:
        answer = Answer.loads(text)
        assert bool(answer.reading) == bool(json.loads(text)["reading"])
        assert_holds(json.loads(answer.dumps())["fault"], json.loads(text)["fault"])
    for stored in left.stored["reports"]:
        report = left.reports[stored["metadata"]["name"]]
        for reading, part in ((report.agent, stored["spec"]), (report.job, stored["status"])):
            assert_holds(json.loads(json.dumps(reading and reading.to_dict()["facts"])), part.get("facts"))
    for node in left.nodes.values():
        if cordon.RECEIPT in node.annotations:
            assert_holds({"format": 1, **vars(cordon.receipt(node))}, json.loads(node.annotations[cordon.RECEIPT]))
        for policy in left.policies:
            record = node_status.read(node, policy.kind)
            read = {"format": 1, **vars(record), "history": History.from_dict(record.history).to_dict()}
            assert_holds(read, json.loads(node.annotations[f"ttfleet.io/{policy.kind.name}-status"]))
    for policy, stored in zip(left.policies, left.stored["policies"], strict=True):
        assert policy.defect is None
        assert policy_status.updated(policy, stored["status"], {}, None, left.now)["nodes"] == stored["status"]["nodes"]


def test_the_fixtures_hold_both_formats_of_an_order():
    assert {json.loads(text)["format"] for name in NAMES for text in Left(name).stored["orders"]} == {1, 2}


@pytest.fixture(params=["with its slot record", "without it"])
def found(request):
    return Left if request.param.startswith("with its") else lambda name: Left(name).lose_slot_record()


def test_a_halted_rollout_stays_halted_until_its_node_is_released(found):
    left = found("halted")
    assert left.says("tt-0001") == (Step.IDLE, {"Failed/FlashJobFailed"})
    assert left.says("tt-0002") == (Step.IDLE, {"Pending/RolloutHalted"})
    left.ledger = overrides.released(left.ledger, "tt-0001", left.now, in_cluster=True)
    assert left.says("tt-0002")[0] is Step.TAKE_SLOT


def test_a_paused_rollout_stays_paused_until_it_is_resumed(found):
    left = found("paused")
    assert left.says("tt-0001") == (Step.IDLE, {"Pending/Paused"})
    left.ledger = overrides.resumed(left.ledger, left.ledger.pauses)
    assert left.says("tt-0001")[0] is Step.TAKE_SLOT
    assert left.says("tt-0002") == (Step.IDLE, {"Pending/Released"})


@pytest.mark.parametrize(("name", "waiting"), [("mid-turn", "tt-0002"), ("group-in-mid-turn", "tt-0003")])
def test_a_turn_is_taken_over_within_the_budget_and_its_cordon_is_lifted_cleanly(found, name, waiting):
    left = found(name)
    assert left.says("tt-0001")[0] is Step.ADOPT
    assert left.says(waiting)[0] in (Step.WAIT, Step.IDLE)
    node = left.nodes["tt-0001"]
    assert matching.claims(left.policies, replace(node, labels={}), left.ledger, require_presence=True).owners
    returned = patched(node, cordon.lift(node, ()))
    assert (returned.unschedulable, [key for key in returned.annotations if "cordon" in key]) == (False, [])


def test_links_that_were_lost_are_checked_again_by_their_names(found):
    left = found("links-lost")
    left.ledger = overrides.retried(left.ledger, ["tt-0001"])
    probe = decide(left.snapshot("tt-0001"))
    left.nodes["tt-0001"] = node = patched(left.nodes["tt-0001"], upkeep.of(left.snapshot("tt-0001"), probe).due)
    steps = [
        decide(left.snapshot("tt-0001", links=Links({"1.0": up, "2.0": up}, node.annotations[REQUEST]))).step
        for up in ({7}, {6, 7})
    ]
    assert [probe.step, *steps] == [Step.CHECK_LINKS, Step.WAIT, Step.CLEAR_FAILURE]
