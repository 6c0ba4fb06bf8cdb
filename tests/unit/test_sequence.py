"""The order of driver and firmware in a node's turn, and the pairs that no order reaches."""

from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.forecast import forecast
from support.builders import facts, node, policy, slot, snapshot


def seen(running, driver, firmware, architecture="wormhole", **fields):
    kmd, *chips = running.split()
    host = facts(kmd, chips)
    host = replace(host, devices=tuple(replace(one, architecture=architecture) for one in host.devices))
    wanted = {"driver": driver, "firmware": firmware}
    policies = [policy(kind, version=version) for kind, version in wanted.items() if version]
    return snapshot(*policies, **{"host": host, "node": node(in_cluster=False), **fields})


def turn(*args, **fields):
    """The kinds in the order in which a node with a slot works on them."""
    bound = tuple(sorted(seen(*args).progress.facts.bound))
    held = slot(touched=True, drained=True, bound=bound, readable=bound, in_cluster=False, **fields)
    decision = decide(seen(*args, slots={"n1": held}))
    return [one.kind.name for one in decision.policies] if decision.step is Step.ACTIVATE else []


@pytest.mark.parametrize(
    ("case", "order"),
    [
        (("2.7.0 19.6.0.0", "2.8.0", "19.8.0"), ["driver", "firmware"]),
        (("2.1.0 80.17.0.0", "2.8.0", "18.12.1"), ["firmware", "driver"]),
        (("2.1.0 18.12.0.0 18.3.0.0", "2.2.0", "18.12.1"), ["firmware", "driver"]),
        (("2.1.0 18.4.0.0", "2.2.0", "18.12.1"), ["driver", "firmware"]),
        (("2.1.0 80.17.0.0", "2.8.0", "18.12.1", "blackhole"), ["driver", "firmware"]),
        (("1.31 80.17.0.0", "2.1.0", "18.12.1"), ["driver", "firmware"]),
    ],
)
def test_the_turn_and_the_plan_take_the_order_that_works(case, order):
    assert turn(*case) == order
    entry = forecast([seen(*case)], [])[0]
    assert ([step.split()[0] for step in entry.steps], entry.wave, entry.blocked_by) == (order, 1, [])


def test_on_the_way_down_the_firmware_leaves_before_the_driver_that_it_needs():
    case = seen("1.34 18.4.0.0", "1.32", None)
    back = replace(case, policies=(*case.policies, policy("firmware", version="18.3.0", flasher={"forceWrite": True})))
    assert [step.split()[0] for step in forecast([back], [])[0].steps] == ["firmware", "driver"]


@pytest.mark.parametrize(
    ("case", "why"),
    [
        (("2.1.0 80.17.0.0", "2.8.0", None), "firmware 80.17.0.0 is too old for tt-kmd 2.8.0: it needs 18.4.0"),
        (("2.1.0 80.17.0.0", "2.8.0", "18.3.0"), "firmware 18.3.0.0 is too old for tt-kmd 2.8.0"),
        (("2.7.0 18.12.1.0", None, "18.2.0"), "firmware 18.2.0.0 is too old for tt-kmd 2.7.0"),
        (("1.32 80.17.0.0", None, "18.2.0", "blackhole"), "tt-kmd 1.32 is too old for firmware 18.2.0.0"),
        (("2.7.0 19.6.0.0", "1.32", None), "tt-kmd 1.32 is too old for firmware 19.6.0.0"),
        (("1.31 80.17.0.0", "2.8.0", "18.12.1"), "roll out tt-kmd 1.33 first"),
    ],
)
def test_a_pair_that_no_order_reaches_is_refused_before_any_work(case, why):
    decision, entry = decide(seen(*case)), forecast([seen(*case)], [])[0]
    assert (decision.step, {status.reason for _, status in decision.verdicts}) == (Step.IDLE, {"IncompatibleVersions"})
    assert entry.wave is None
    assert why in entry.blocked_by[0]


def test_the_driver_does_not_go_alone_where_it_needs_the_firmware():
    case = ("2.1.0 80.17.0.0", "2.8.0", "18.12.1")
    assert turn(*case, serves=("driver/fleet",)) == []
    paused = (policy("driver"), policy("firmware", version="18.12.1", paused=True))
    verdicts = decide(replace(seen(*case), policies=paused)).verdicts
    assert [status.reason for _, status in verdicts] == ["IncompatibleVersions", "Paused"]
