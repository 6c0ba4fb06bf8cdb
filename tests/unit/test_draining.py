"""Whom a drain evicts, and when: nobody goes for a drain that cannot end."""

from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.holders import Holder
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.drain.disruptions import rationed
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.disruption_budget import (
    DisruptionBudget,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node import Patch
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import Evictions, Pod
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.forecast import forecast
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.scheduling import queue_order
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.selectors import Selector
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Candidate, Peers
from support.builders import NOW, facts, patched, pod, policy, slot, snapshot

DRIVER = policy("driver")
ONE = DisruptionBudget("ml", "one", Selector(), allowed=1, most=1)
SHUT, RECOVERING = replace(ONE, allowed=0, most=0), replace(ONE, allowed=0)


def cordoned(one=DRIVER, **fields):
    seen = snapshot(one, slots={"n1": slot()})
    return snapshot(one, slots={"n1": slot()}, node=patched(seen.node, decide(seen).patch), **fields)


@pytest.mark.parametrize(
    ("pods", "first"),
    [
        ([pod("a", budgets=(ONE,)), pod("b", budgets=(ONE,)), pod("c")], "abc"),
        ([pod("a", budgets=(ONE,), pinned=True), pod("b", budgets=(ONE,))], "b"),
        ([pod("a", budgets=(ONE,), pinned=True), pod("b", budgets=(ONE,), pinned=True), pod("c")], ""),
        ([pod("a", budgets=(SHUT,)), pod("b")], "a"),
        ([pod("a", budgets=(RECOVERING,)), pod("b")], "ab"),
        ([pod("a", budgets=(ONE, SHUT)), pod("b")], ""),
        ([pod("a", budgets=(ONE, SHUT), pending=True), pod("b")], "ab"),
        ([pod("a", has_empty_dir=True), pod("b")], ""),
    ],
)
def test_no_pod_goes_while_another_is_known_to_stay(pods, first):
    assert "".join(one.name for one in decide(cordoned(pods=tuple(pods))).evict) == first


@pytest.mark.parametrize(
    ("names", "pinned"), [([["n1"]], True), ([["n1"], ["n1"]], True), ([["n1", "n2"]], False), ([], False)]
)
def test_a_pod_is_pinned_by_an_affinity_to_one_node(names, pinned):
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": one}]} for one in names]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    whole = {"metadata": {"namespace": "a", "name": "b", "uid": "c"}, "spec": {"affinity": affinity}}
    assert Pod.from_object(whole).pinned is pinned


def test_plan_and_status_name_a_budget_that_allows_one_eviction_of_two():
    budget = {
        "metadata": {"namespace": "ml", "name": "one"},
        "spec": {"selector": {}},
        "status": {"disruptionsAllowed": 1},
    }
    pods, said = (pod("a", budgets=(ONE,)), pod("b", budgets=(ONE,))), "PodDisruptionBudget ml/one allows only 1 of 2"
    peers = Peers(candidates={"n2": Candidate("n2", frozenset([DRIVER.key]))})
    seen = snapshot(DRIVER, pods=pods, dry_run=Evictions(rationed(pods), began=NOW), peers=peers)
    assert said in forecast([snapshot(DRIVER, pods=pods)], [budget])[0].blocked_by[0]
    assert said in queue_order.giving_way(seen, [DRIVER]).status.message


@pytest.mark.parametrize("one", [policy("firmware"), policy("driver", drain={"fullNode": False})])
def test_a_pod_that_is_seen_to_hold_a_device_is_a_device_pod(one):
    host, privileged = facts(holders=(Holder(7, "python3", "job"),)), pod(uses_device=False, asks_to_stay="x")
    assert [found.name for found in decide(cordoned(one, host=host, pods=(privileged,))).evict] == ["job"]
    with_data = snapshot(one, host=host, pods=(replace(privileged, has_empty_dir=True),))
    assert decide(with_data).verdicts[0][1].reason == "PodNotEvictable"


def test_a_cordon_whose_signature_an_admin_removed_outlasts_the_work():
    seen = cordoned(host=facts("2.8.0"), resumed=True)
    taken = patched(seen.node, Patch(annotations={"driver.tenstorrent.com/cordoned-by": None}))
    seen = replace(seen, ledger=seen.ledger.with_slot("n1", slot(touched=True)))
    after = patched(taken, decide(replace(seen, node=taken)).patch)
    assert (after.unschedulable, after.labels) == (True, snapshot().node.labels)
    assert decide(replace(seen, node=after)).step is Step.FREE_SLOT
