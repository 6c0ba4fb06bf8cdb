"""Promise 13: on generated fleets, the plan equals what the rollout then does."""

import math
from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.flash_record import FlashRecord
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._report.plan_table import plan_table
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.component import HostOptions
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.forecast import forecast
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Peers
from support.builders import facts, node, policy, snapshot
from support.waves import Fleet

# A plan also names what would fail a node later, or only slow its drain.
NO_HOLD = {"BuilderCrashLoop", "FlashJobFailed", "EvictionBlocked"}
FLASHED = facts("2.8.0", ("19.8.0.0",) * 2)


def deeds(entry):
    """The steps that leave a trace. With no driver loaded, the plan cannot know the firmware."""
    traced = (step for step in entry.steps if step in ("cordon", "uncordon", "soak as a canary") or "->" in step)
    return [step.replace("unknown", "19.6.0.0") for step in traced]


def check(seed):
    fleet = Fleet(seed)
    plan, done = fleet.plan(), fleet.roll_out()
    failed = {name for name, record in done.items() if record.reasons("Failed")}
    # What follows a turn that fails is beyond the plan, which can only say that it may.
    horizon = min((done[name].wave for name in failed if done[name].wave), default=math.inf)
    for name, entry in plan.items():
        record, reasons = done[name], {text.partition(":")[0] for text in entry.blocked_by}
        held, failures = record.reasons("Pending"), record.reasons("Failed")
        if failures:
            assert {one.replace("DrainTimeout", "EvictionBlocked") for one in failures} & reasons, f"a failure: {name}"
        if "RolloutHalted" in held - reasons and entry.wave:
            assert any("halts" in note for other in failed for note in plan[other].notes), f"a halt: {name}"
        if horizon < math.inf and (entry.wave is None or entry.wave > horizon):
            continue
        assert entry.wave == record.wave, f"the wave: {name}"
        if record.wave is None:
            assert [*record.steps, *record.evicted] == [], f"left alone: {name}"
        if failed & {name, *fleet.mates_of(name)} or (horizon < math.inf and reasons):
            continue
        if "RolloutHalted" not in reasons:  # behind a halt, the first obstacle met is a matter of timing
            assert held <= reasons, f"what holds it: {name}"
        assert bool(held) == bool(reasons - NO_HOLD), f"whether it is held: {name}"
        if record.wave is not None:
            assert deeds(entry) == record.steps, f"the steps: {name}"
            assert set(entry.evicts) == record.evicted, f"the evictions: {name}"


def test_the_plan_is_what_the_rollout_does():
    for seed in range(120):
        print("seed", seed)
        check(seed)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(127, id="a group's idle member holds a canary's place"),
        pytest.param(288, id="a driver is loaded before the halt"),
        pytest.param(954, id="a driver is loaded though its group is blocked"),
        pytest.param(343, id="a member that cannot be flashed goes along"),
    ],
)
def test_a_fleet_whose_plan_was_once_wrong(seed):
    check(seed)


def steps(one, **fields):
    return forecast([snapshot(one, node=node(in_cluster=False), **fields)], [])[0].steps


def test_the_plan_tells_a_write_at_the_same_version_from_a_read_back():
    forced = policy("firmware", flasher={"forceWrite": True})

    def after(state):
        return replace(FLASHED, flash=FlashRecord(state, "19.8.0.0", forced.revision, ()))

    assert steps(forced, host=FLASHED) == ["write firmware 19.8.0.0 again to every chip (forceWrite)"]
    assert steps(forced, host=after("interrupted")) == [
        "write firmware 19.8.0.0 again (its last flash did not end well)"
    ]
    assert steps(forced, host=after("unverified")) == ["firmware 19.8.0.0 again, unless every chip reads back"]


def test_the_plan_says_why_a_driver_at_its_version_is_worked_on():
    not_ours = replace(FLASHED, driver=replace(FLASHED.driver, ours=False))
    tuned = {"host": FLASHED, "options": HostOptions(parameters=("a=1",))}
    assert steps(policy("driver"), host=not_ours) == ["build and install driver 2.8.0 (no reload)"]
    patched = policy("driver", source={"url": "https://example.com/kmd.tar.gz", "sha256": "a" * 64})
    assert steps(patched, host=FLASHED) == ["rebuild driver 2.8.0 from another source, and reload it"]
    assert steps(policy("driver"), **tuned) == ["reload driver 2.8.0 with new parameters"]


def test_the_plan_names_a_node_that_is_flashed_beside_the_drivers_canary():
    policies = (
        policy("driver", upgrade={"canary": {"nodes": 1}, "maxParallel": 3}),
        policy("firmware", upgrade={"maxParallel": 3}),
    )
    hosts = {"a": facts(), "b": facts(), "dkms": facts(dkms=("tenstorrent/2.7.0",))}
    peers = Peers({one.key: frozenset(hosts) for one in policies}, (), frozenset(hosts), frozenset(hosts))
    plan = forecast([snapshot(*policies, node=node(name), host=host, peers=peers) for name, host in hosts.items()], [])
    note = (
        "does not wait for canary a of driver policy fleet: its turn is for firmware policy fleet, which has no canary"
    )
    assert [(one.name, one.wave, one.to_dict()["notes"]) for one in plan] == [
        ("a", 1, []),
        ("dkms", 1, [note]),
        ("b", 2, []),
    ]
    assert note in plan_table(plan)
