"""upgradePolicy.canary.selector, in the plan that the playbook follows too."""

from dataclasses import replace

from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._engine.fleet_index import FleetIndex
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import Ledger
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.forecast import forecast
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Peers
from support.builders import facts, node, policy, snapshot

NAMES = ("n1", "n2", "n3", "n4")


def chooses(kind="driver", selector="canary", **more):
    return policy(kind, upgrade={"maxParallel": 4, "canary": {"selector": selector, **more}})


def plan(*policies, selected=("n3",), upgraded=(), cordoned=(), dkms=()):
    nodes = [node(name, {"canary": ""} if name in selected else {}, unschedulable=name in cordoned) for name in NAMES]
    hosts = {name: facts("2.8.0" if name in upgraded else "2.7.0", dkms=("x",) * (name in dkms)) for name in NAMES}
    index, snapshots = FleetIndex(policies), [snapshot(*policies, node=one, host=hosts[one.name]) for one in nodes]
    for one in snapshots:
        index.put(one.node.name, one.node, Ledger())
        index.note_facts(one)
    peers = index.added_to(Peers(unfinished=NAMES, attended=NAMES), Ledger())
    return {entry.name: entry for entry in forecast([replace(one, peers=peers) for one in snapshots], ())}


def waves(*policies, **options):
    return [entry.wave for _, entry in sorted(plan(*policies, **options).items())]


def test_the_selected_node_goes_first_and_alone_even_if_more_canaries_are_wanted():
    assert waves(chooses()) == waves(chooses(nodes=3)) == [2, 2, 1, 2]


def test_only_as_many_of_the_selected_go_first_as_are_wanted():
    assert waves(chooses(), selected=("n2", "n4")) == [2, 1, 2, 2]


def test_a_policy_with_no_selector_takes_the_others_canary():
    assert waves(chooses(), policy("firmware", upgrade={"maxParallel": 4, "canary": {}})) == [2, 2, 1, 2]


def test_a_selected_node_that_is_behind_is_preferred_and_one_at_the_version_holds_nobody():
    assert waves(chooses(), selected=("n2", "n4"), upgraded=("n2",)) == [2, None, 2, 1]
    assert waves(chooses(), upgraded=("n3",)) == [1, 1, None, 1]


def test_nobody_goes_in_place_of_a_selected_node_that_cannot_or_of_none():
    blocked, lacking = plan(chooses(), cordoned=("n3",))["n1"], plan(chooses(), selected=())["n1"]
    assert (blocked.wave, lacking.wave) == (None, None)
    assert blocked.blocked_by[0].startswith("WaitingForCanary: canary.selector wants n3 to go first")
    assert lacking.blocked_by[0].startswith("NoCanary: canary.selector of driver policy fleet selects none")


def test_a_selected_node_that_the_policy_leaves_alone_is_not_waited_for():
    assert plan(chooses(), dkms=("n3",))["n1"].blocked_by[0].startswith("NoCanary")
    assert waves(chooses(nodes=2), selected=("n2", "n3"), dkms=("n3",)) == [2, 1, None, 2]


def test_a_bad_selector_is_named():
    assert chooses(selector="a in").defect.message.startswith("spec.upgradePolicy.canary.selector: ")
