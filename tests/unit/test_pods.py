from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.drain.pod_filter import evacuation
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import Evictions, Pod
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.drain_rules import DrainRules
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.selectors import Selector
from support.builders import GATE, NOW, pod

FIRST_PASS, BOTH_PASSES = DrainRules(), DrainRules(others=Selector())
REBOOT = replace(BOTH_PASSES, spares_none=True)
PMIX = {"namespace": "operator", "labels": {"ttfleet.io/component": "pmix"}}


def fate(one, *rules):
    found = evacuation([one], rules, gates=[GATE], namespace="operator", cordoned_at=NOW)
    return "evict" if found.evict else "await" if found.leaving else "refuse" if found.refused else "stay"


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"volumes": [{"hostPath": {"path": "/dev/tenstorrent/0"}}]}, True),
        ({"volumes": [{"hostPath": {"path": "/dev/null"}}]}, False),
        ({"containers": [{"resources": {"limits": {"tenstorrent.com/n150": "1"}}}]}, True),
        (
            {"containers": [{"resources": {"limits": {"deviceclass.resource.kubernetes.io/tenstorrent.com": "1"}}}]},
            True,
        ),
        ({"initContainers": [{"resources": {"requests": {"tenstorrent.com/chip": "2"}}}]}, True),
        (
            {"containers": [{"resources": {"limits": {"tenstorrent.com/n150": "0", "nottenstorrent.com/x": "1"}}}]},
            False,
        ),
    ],
)
def test_device_pods(spec, expected):
    assert (
        Pod.from_object({"metadata": {"namespace": "a", "name": "b", "uid": "c"}, "spec": spec}).uses_device is expected
    )


@pytest.mark.parametrize(
    ("fields", "rules", "expected"),
    [
        ({}, FIRST_PASS, "evict"),
        ({"uses_device": False}, FIRST_PASS, "stay"),
        ({"uses_device": False}, BOTH_PASSES, "evict"),
        ({"uses_device": False, "labels": {"a": "b"}}, DrainRules(others=Selector.from_text("a=c")), "stay"),
        ({"labels": {"a": "b"}}, DrainRules(others=Selector.from_text("a=c")), "evict"),
        ({"terminating": True}, FIRST_PASS, "await"),
        ({"terminating": True, "owner_kind": ""}, FIRST_PASS, "await"),
        ({"finished": True}, BOTH_PASSES, "stay"),
        ({"namespace": "operator"}, BOTH_PASSES, "stay"),
        ({"owner_kind": "DaemonSet"}, BOTH_PASSES, "stay"),
        ({"owner_kind": "DaemonSet", "gates": frozenset([GATE])}, FIRST_PASS, "await"),
        ({"owner_kind": "Node"}, BOTH_PASSES, "stay"),
        ({"owner_kind": ""}, FIRST_PASS, "refuse"),
        ({"owner_kind": ""}, DrainRules(force=True), "evict"),
        ({"owner_kind": "", "uses_device": False}, BOTH_PASSES, "stay"),
        ({"has_empty_dir": True}, FIRST_PASS, "refuse"),
        ({"has_empty_dir": True}, DrainRules(delete_empty_dir=True), "evict"),
        ({"has_empty_dir": True, "uses_device": False}, BOTH_PASSES, "stay"),
        ({"has_empty_dir": True, "uses_device": False}, REBOOT, "refuse"),
        ({"has_empty_dir": True, "uses_device": False, "terminating": True}, REBOOT, "await"),
        ({"asks_to_stay": "x"}, FIRST_PASS, "evict"),
        ({"asks_to_stay": "x", "uses_device": False}, replace(BOTH_PASSES, force=True), "stay"),
        ({"asks_to_stay": "x", "uses_device": False}, REBOOT, "refuse"),
        ({"asks_to_stay": "x", "has_empty_dir": True, "uses_device": False, **PMIX}, REBOOT, "evict"),
        ({"ignores_cordon": True, "created": NOW + 1}, BOTH_PASSES, "evict"),
        ({"ignores_cordon": True, "created": NOW + 1, "uses_device": False}, BOTH_PASSES, "stay"),
        ({"ignores_cordon": True, "created": NOW - 1, "uses_device": False}, BOTH_PASSES, "evict"),
    ],
)
def test_what_a_drain_does_with_a_pod(fields, rules, expected):
    assert fate(pod(**fields), rules) == expected


def test_the_gap_before_a_returning_pods_replacement_is_no_empty_node():
    empty = evacuation([], [FIRST_PASS], gates=[], namespace="")
    evictions = Evictions().after([pod("sticky", ignores_cordon=True)], {}, NOW)
    assert evictions.remaining(empty, NOW + 1) == ["ml/sticky (ignores the cordon, so it keeps returning)"]
    assert evictions.remaining(empty, NOW + 60) == []


def test_only_a_reboot_waits_for_the_pmix_service():
    service = pod(namespace="operator", uses_device=False, terminating=True, labels={"ttfleet.io/component": "pmix"})
    rules = (BOTH_PASSES, replace(BOTH_PASSES, others=Selector(), spares_none=True))
    assert [evacuation([service], [one], gates=[], namespace="operator").pods for one in rules] == [[], [service]]
