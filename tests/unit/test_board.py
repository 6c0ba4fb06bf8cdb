"""What `status` shows and when `wait` ends."""

from dataclasses import replace
from itertools import count, islice
from types import SimpleNamespace

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.cli import _feed, _status, _view, _wait
from ansible_collections.ttfleet.tenstorrent.apps.cli._feed import Board, standing_down
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import Ledger, Release
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import node_status
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting import durations
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.forecast import estimate, forecast
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.overview import (
    NodeSummary,
    standings,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.time_estimate import Estimate
from support.builders import NOW, facts, failure, node, policy, snapshot
from support.turns import DRIVER, FIRMWARE, say, upgraded

DONE, FAILED = upgraded(node("done"), 0, 60), say(node("bad"), 0, "Failed/RolledBack", message="it broke")
NEWER = replace(policy("driver", version="2.9.0", file=""), generation=2)


def stored(under, nodes):
    """The status that agrees with the nodes' records."""
    own = ((one.name, record) for one in nodes if (record := node_status.read(one, under.kind)))
    entries = [{"name": name, "state": record.state, "reason": record.reason} for name, record in own]
    return {"observedGeneration": under.generation, "nodes": entries}


def board(nodes, *policies, status=None, ledger=None, second=100):
    pairs = [(one, status or stored(one, nodes)) for one in policies or [DRIVER]]
    members = {one.name: NodeSummary.of(one) for one in nodes}
    return Board(NOW + second, standings(pairs, members, ledger or Ledger(), NOW + second), "ns/pod", True)


def standing(*args, **options):
    return board(*args, **options).standings[0]


def queued(count, *policies, status="Pending", message="in line"):
    first = say(node(), 0, status, *policies, message=message)
    return [replace(first, name=f"n{number:04}") for number in range(count)]


@pytest.mark.parametrize(
    ("nodes", "outcome", "why"),
    [
        ([DONE], "Done", "1 of 1 nodes are at 2.8.0"),
        ([DONE, FAILED], "Failed", "bad: Failed (RolledBack): it broke"),
        ([DONE, *queued(1, status="Pending/Paused")], "Waiting", "n0000: Pending (Paused)"),
        ([DONE, *queued(1, status="Pending/InvalidPolicy")], "Failed", "InvalidPolicy"),
        ([DONE, *queued(1, status="Pending/Released")], "Done", "left out: n0000"),
        (queued(1, status="Pending/Released"), "Waiting", "every node is left out"),
        ([DONE, node("joined")], "Waiting", "joined: Pending"),
        ([], "Waiting", "selects no node"),
    ],
)
def test_when_a_wait_ends(nodes, outcome, why):
    assert standing(nodes).outcome[0] == outcome
    assert why in standing(nodes).outcome[1]


@pytest.mark.parametrize("nodes", [[DONE], [FAILED]])
def test_a_status_of_an_older_generation_ends_no_wait(nodes):
    same_version = replace(DRIVER, generation=2)
    assert standing(nodes, same_version, status=stored(DRIVER, nodes)).outcome[0] == "Waiting"
    # A run that wrote one entry has dated the whole status.
    assert standing(nodes, NEWER, status=stored(NEWER, nodes)).outcome[0] == "Waiting"


@pytest.mark.parametrize("nodes", [[DONE], [FAILED]])
def test_a_record_that_the_status_does_not_bear_out_ends_no_wait(nodes):
    checking = {"observedGeneration": 0, "nodes": [{"name": nodes[0].name, "state": "Pending"}]}
    assert standing(nodes, status=checking).outcome[0] == "Waiting"


def test_a_failure_that_was_just_retried_or_released_fails_no_wait():
    retried = Ledger(failures=(replace(failure(DRIVER, "bad"), retried=True),))
    assert standing([DONE, FAILED], ledger=retried).outcome[0] == "Waiting"
    assert standing([DONE, FAILED], ledger=Ledger(released={"bad": Release(NOW, True)})).outcome[0] == "Done"


def test_a_file_is_waited_for_until_the_cluster_has_it():
    found = {"driver/fleet": standing([DONE])}
    outcomes = [_wait.overall(_wait.judge([one.key], [one], found)) for one in (DRIVER, NEWER, FIRMWARE)]
    assert outcomes == ["Done", "Waiting", "Waiting"]
    assert _wait.judge(["firmware/fleet"], [], found) == {"firmware/fleet": ("Failed", "it was deleted")}


def test_time_left_is_a_guess_and_then_goes_by_the_turns():
    two = policy("driver", file="", upgrade={"maxParallel": 2})
    assert standing(queued(4), two).left == Estimate(600, measured=False)
    busy = say(node("busy"), 80, "Cordoning", cordon=True)
    assert standing([DONE, busy, *queued(3)], two).left == Estimate(120, measured=True)
    spaced = [upgraded(node(f"d{number}"), 100 * number, 60) for number in range(3)]
    assert standing([*spaced, *queued(2)], second=300).left == Estimate(200, measured=True)


def test_two_policies_share_one_drain_and_the_stricter_limit():
    wide = policy("firmware", file="", upgrade={"maxParallel": 9})
    both = board(queued(2, DRIVER, wide), DRIVER, wide)
    assert [one.left.seconds for one in both.standings] == [1800, 1800]


def test_a_held_rollout_says_why_instead_of_how_long():
    halted = standing([FAILED, *queued(3, status="Pending/RolloutHalted")])
    assert (halted.left, _view.time_left(halted)) == (None, "held: RolloutHalted")


def test_a_plan_is_estimated_by_waves_and_by_the_last_rollout():
    def planned(make):
        one = policy("driver", version="2.9.0", upgrade={"canary": {"nodes": 1, "soakSeconds": 500}, "maxParallel": 2})
        return estimate(forecast([snapshot(one, node=make(node(name)), host=facts("2.8.0")) for name in "abc"], []))

    assert planned(lambda one: one) == Estimate(2 * 300 + 500, measured=False)
    assert planned(lambda one: upgraded(one, -900, 40)) == Estimate(2 * 40 + 500, measured=True)


def test_a_playbooks_file_shows_by_its_records():
    [found] = standings([], {"n1": NodeSummary.of(upgraded(node(), 0, 5, policy("driver", "mine")))}, Ledger(), NOW)
    assert (found.key, found.policy, found.counts["upToDate"]) == ("driver/mine", None, 1)


def test_5000_nodes_fit_a_screen_with_the_failed_one_first():
    nodes = [*queued(4998), FAILED, DONE]
    lines = [" ".join(line.split()) for line in _view.overview(board(nodes)).splitlines()]
    assert lines[3:] == [
        "NODE DRIVER STATE FOR REASON",
        *("bad 2.7.0 -> 2.8.0 Failed 1m RolledBack", "it broke"),
        *("n0000 +4997 2.7.0 -> 2.8.0 Pending 1m -", "in line"),
        "done 2.8.0 Done 39s Ready",
    ]


def test_a_message_cannot_steer_the_terminal():
    failed = say(node(), 0, "Failed/\x1b[31m", message="\x1b]0;title\x07\x9b2J\u202e\ud800")
    assert _view.overview(board([failed])).replace("\n", "").isprintable()


def test_in_a_pipe_only_changes_are_printed(capsys):
    waiting, other = queued(2)
    moved = say(waiting, 110, "Draining/EvictionBlocked", message="waiting for ml/job")
    _status._log(
        [board([waiting, other]), board([waiting, other], second=105), board([moved, other], second=111)], False
    )
    assert [line.split(" ", 1)[1] for line in capsys.readouterr().out.rpartition("\n\n")[2].splitlines()] == [
        "n0000 driver/fleet Draining (EvictionBlocked): waiting for ml/job",
        "driver/fleet: 0 of 2 done, 1 busy, 0 failed; about 10m (a guess)",
    ]


def test_lengths_of_time():
    assert [*map(durations.age, (-1, 59.9, 3599, 90000))] == ["0s", "59s", "59m", "1d"]
    assert [*map(durations.duration, (4.26, 59.96, 192, 7500))] == ["4.3s", "1m", "3m12s", "2h05m"]
    assert [*map(durations.roughly, (0, 41, 58, 61, 7300))] == ["5s", "45s", "1m", "2m", "2h10m"]


def test_the_canary_and_its_soak_come_before_the_others():
    careful = policy("driver", file="", upgrade={"maxParallel": 9, "canary": {"nodes": 1, "soakSeconds": 500}})
    nodes = [say(node("canary"), 0, "Cordoning", cordon=True), *queued(4, status="Pending/WaitingForCanary")]
    assert standing(nodes, careful).left.seconds == 200 + 500 + 300


def test_a_node_that_is_held_back_adds_no_time():
    held = say(node("held"), 0, "Pending/ExternalCordon")
    assert standing([held, *queued(1)]).left.seconds == 300


def test_the_policys_status_has_the_newer_message():
    status = {"observedGeneration": 0, "nodes": [{"name": "n0000", "state": "Pending", "message": "in line"}]}
    assert standing(queued(1, message="preparing"), status=status).lines[0].status.message == "in line"


def test_a_narrow_terminal_loses_no_reason():
    lines = _view.overview(board([FAILED], DRIVER, FIRMWARE), width=80).splitlines()
    assert (max(map(len, lines)) <= 80, lines[-1].strip()) == (True, "RolledBack: it broke")


@pytest.mark.parametrize("is_attended", [False, True])  # the vendor's controller may hold the Lease
def test_a_controller_that_stands_down_is_not_called_missing(is_attended):
    why = "ttfleet stands down: the vendor's controller runs (tt/manager)"
    conditions = [{"type": "Ready", "message": "fine"}, {"type": "StandingDown", "message": why}]
    assert standing_down([{}, {"conditions": conditions[:1]}]) == ""
    said = standing_down([{}, {"conditions": conditions}])
    shown = replace(board(queued(1)), is_attended=is_attended, standing_down=said)
    assert list(_view.alerts(shown)) == [why]


def test_a_view_looks_again_soon_after_a_read_that_hung(monkeypatch):
    slept, feed = [], object.__new__(_feed.Feed)
    monkeypatch.setattr(_feed, "time", SimpleNamespace(monotonic=count(step=90).__next__, sleep=slept.append))
    feed._optional, feed._watch, feed.read = set(), bool, object
    list(islice(feed.follow(), 2))
    assert slept == [15]
