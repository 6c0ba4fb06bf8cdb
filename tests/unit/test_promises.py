"""The promises and a policy's rules, over random fleets and interleavings."""

from contextlib import contextmanager
from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.fleet import matching
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.groups import barrier
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import Ledger, Phase
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import cordon, ledger_copy, protection
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node import Patch
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner import state_machine, upkeep, with_slot
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.scheduling import (
    budget,
    canary,
    start_conditions,
)
from support import world_losses
from support.world import play


@contextmanager
def _named(seed):
    try:
        yield
    except Exception as error:
        error.add_note(f"with seed {seed}")
        raise


@pytest.mark.parametrize("meddling", [False, True], ids=["kills and races", "and an admin"])
def test_no_schedule_breaks_a_promise(meddling):
    for seed in range(150):
        with _named(seed):
            play(seed, meddling=meddling)


@pytest.mark.parametrize("meddling", [False, True], ids=["kills and races", "and an admin"])
def test_no_schedule_breaks_a_promise_to_a_group(meddling):
    for seed in range(25):
        with _named(seed):
            play(seed, meddling=meddling, groups=True)


@pytest.mark.parametrize("groups", [False, True], ids=["alone", "in groups"])
def test_putting_turns_off_breaks_no_promise(groups):
    for seed in range(20):
        with _named(seed):
            play(seed, meddling=bool(seed % 2), groups=groups, crowded=True)


@pytest.mark.parametrize("groups", [False, True], ids=["alone", "in groups"])
def test_no_loss_lets_a_fault_spread(groups):
    for seed in range(30):
        with _named(seed):
            world_losses.play(seed, groups=groups)


def test_a_canary_that_has_passed_outlives_the_slot_record():
    assert world_losses.play(12).steps


@pytest.mark.parametrize(
    ("module", "name", "nothing"),
    [
        (matching, "keeps", False),
        (ledger_copy, "rebuilt", Ledger()),
        (upkeep, "lost_cordon", Patch()),
        (protection, "impose", Patch()),
    ],
    ids=["a label", "the slot record", "a cordon", "the autoscaler"],
)
def test_a_planner_that_forgets_is_caught(monkeypatch, module, name, nothing):
    monkeypatch.setattr(module, name, lambda *_: nothing)
    with pytest.raises(AssertionError, match=r"promises? (11|2|8)"):  # noqa: PT012
        for seed in range(300):
            world_losses.play(seed)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(108, id="a gap in a gate's readings used up the run's patience"),
        pytest.param(949, id="a retried node was adopted without end"),
        pytest.param(5464, id="a halt during the wait for a job uncordoned the node and cordoned it again"),
        pytest.param(8245, id="and did so without end"),
    ],
)
def test_a_schedule_that_once_broke_a_promise(seed):
    play(seed, meddling=bool(seed % 2))


def test_a_member_is_not_cordoned_again_once_its_groups_work_is_done():
    assert play(9471, meddling=True, groups=True).steps


def one_kind_at_a_time(original):
    return lambda snapshot, policies, step, **options: original(snapshot, policies[:1], step, **options)


def ignore_barrier(ignored):
    return lambda original: lambda snapshot, phase: [] if phase == ignored else original(snapshot, phase)


def forget_the_labels(original):
    return lambda *args: replace(original(*args), labels={})


@pytest.mark.parametrize(
    ("module", "name", "sabotage", "promise"),
    [
        (budget, "blockers", lambda _: lambda *_: (), "promise 2"),
        (budget, "_per_domain", lambda _: lambda *_: (), "one rack"),
        (budget, "max_unavailable", lambda _: lambda *_: None, "unavailable"),
        (canary, "blocker", lambda _: lambda *_: None, "canaries"),
        (start_conditions, "outside_window", lambda _: lambda *_: None, "window"),
        (state_machine, "_take_slot", one_kind_at_a_time, "promise 3"),
        (cordon, "is_ours", lambda _: lambda node, _: node.unschedulable, "promises? 4"),
        (cordon, "lift", forget_the_labels, "promise 4"),
        (with_slot, "why_unhealthy", lambda _: lambda *_: "", "promise 8"),
        (with_slot, "why_unhealthy", lambda _: lambda *_: "for ever", "promise 8"),
        (barrier, "_short_of", ignore_barrier(Phase.EMPTY), "reset before all"),
        (barrier, "_short_of", ignore_barrier(Phase.SETTLED), "while a member could take it"),
        (barrier, "step_after_work", lambda _: lambda *_: None, "group"),
    ],
)
def test_a_broken_planner_is_caught(monkeypatch, module, name, sabotage, promise):
    monkeypatch.setattr(module, name, sabotage(getattr(module, name)))
    with pytest.raises(AssertionError, match=promise):  # noqa: PT012
        for seed in range(200):
            play(seed, meddling=module is cordon, groups=module is barrier)
