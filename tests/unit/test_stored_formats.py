"""What is stored on clusters: the ledger, a node's marks, and a policy's status."""

import json

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import FleetError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.firmware import FIRMWARE_VERSION
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import Ledger
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import node_status
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks.node_status import Report
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting import policy_status
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import State, Status
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._stores.file import FileLedgerStore
from support.builders import NOW, failure, node, patched, policy, slot

DRIVER, FIRMWARE = policy("driver", file=""), policy("firmware", file="")


def test_the_ledger_survives_a_round_trip():
    ledger = Ledger({"n1": slot(bound=("a",), parked="why")}, (failure(DRIVER),))
    assert Ledger.loads(ledger.dumps(), "x") == ledger


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 5}', "written by a newer ttfleet"),
        ('{"format": 1, "slots": {}, "failures": [], "racks": {}}', "written by a newer ttfleet"),
        ('{"format": 1, "slots": {"n1": {"rank": 1}}, "failures": []}', r"newer ttfleet \(slots.n1.rank"),
        ('{"format": 1, "slots": {}, "failures": [{"node": 1}]}', r"damaged \(failures.0.node must be text"),
        *((text, "damaged") for text in ("{", "[]", "", "{}", '{"format": 1}', "[" * 100_000)),
    ],
    ids=lambda value: value[:20],
)
def test_an_unreadable_ledger_is_never_taken_for_empty(text, message):
    with pytest.raises(FleetError, match=message) as refusal:
        Ledger.loads(text, "x")
    assert "delete" not in str(refusal.value)


def test_a_whole_fleets_failures_fit_in_a_configmap():
    one = failure(DRIVER)
    many = tuple(type(one)(**{**vars(one), "node": f"node-{n:05}", "message": "x" * 5000}) for n in range(5000))
    assert len(Ledger({}, many).dumps()) < 1 << 20


def test_the_file_store_refuses_a_stale_write(tmp_path):
    store = FileLedgerStore(str(tmp_path))
    ledger, version = store.read()
    assert store.swap(ledger.with_slot("a", slot()), version)
    assert not store.swap(ledger.with_slot("b", slot()), version)
    assert list(store.read()[0].slots) == ["a"]


def mark(target, report, now):
    return node_status.marks(target, [report], observed_at=now, now=now, also=None)


def test_marks_are_written_once_and_their_time_moves_only_with_the_state():
    pending = Report(FIRMWARE, Status(State.PENDING, "Paused", "one"), "19.6.0.0")
    marked = patched(node(), mark(node(), pending, NOW))
    assert not mark(marked, pending, NOW + 50)
    reworded = patched(marked, mark(marked, Report(FIRMWARE, Status(State.PENDING, "Paused", "two")), NOW + 50))
    assert node_status.read(reworded, FIRMWARE.kind).since == node_status.read(marked, FIRMWARE.kind).since


def test_chips_that_disagree_get_no_version_label():
    labelled = node(labels={FIRMWARE_VERSION: "19.8.0.0"})
    report = Report(FIRMWARE, Status(State.PENDING), "19.6.0.0,19.8.0.0")
    assert FIRMWARE_VERSION not in patched(labelled, mark(labelled, report, NOW)).labels


@pytest.mark.parametrize(
    ("one", "states", "ready", "progressing"),
    [
        (policy("driver", paused=True), ["Failed"], "Unknown Paused", "False Paused"),
        (DRIVER, [], "True NoMatchingNodes", "False Idle"),
        (DRIVER, ["Done", "HostManaged"], "True AllReady", "False Idle"),
        (DRIVER, ["Done", "Failed"], "False Installing", "True Rolling"),
        (DRIVER.invalid("why"), ["Pending"], "False InvalidPolicy", "False Halted"),
        (policy("driver", unmanage=True, paused=True), ["Unloading"], "False Unmanaging", "True Unmanaging"),
        (policy("driver", unmanage=True), ["UnloadFailed", "Pending"], "False UnloadFailed", "False Halted"),
        (policy("driver", unmanage=True), ["Unmanaged", "HostManaged"], "True Unmanaged", "False Idle"),
        (FIRMWARE, ["Failed", "Flashing"], "False NodesFailed", "False Halted"),
        (policy("firmware", paused=True), ["Pending"], "Unknown Paused", "False Paused"),
        (FIRMWARE, ["Pending"], "False NodesPending", "True NodesUpgrading"),
        (FIRMWARE, [], "True AllUpToDate", "False Idle"),
    ],
)
def test_conditions(one, states, ready, progressing):
    reports = {f"n{n}": Report(one, Status(State(state))) for n, state in enumerate(states)}
    first = policy_status.updated(one, {}, reports, None, NOW)
    assert [f"{item['status']} {item['reason']}" for item in first["conditions"][:2]] == [ready, progressing]
    assert policy_status.updated(one, first, reports, None, NOW + 99) == first


def test_summaries():
    reports = {state: Report(FIRMWARE, Status(State(state))) for state in ("Done", "Draining", "Failed", "Pending")}
    summary = policy_status.updated(FIRMWARE, {}, reports, None, NOW)["summary"]
    assert summary == {"matched": 4, "upToDate": 1, "inProgress": 1, "failed": 1, "pending": 1}
    summary = policy_status.updated(DRIVER, {}, {"a": reports["Failed"]}, None, NOW)["summary"]
    assert summary == {
        "matched": 1,
        "desired": 1,
        "ready": 0,
        "available": 0,
        "upToDate": 0,
        "inProgress": 0,
        "failed": 1,
    }


@pytest.mark.parametrize("failures", [30, 5000])
def test_a_large_status_fits_in_etcd_and_hides_no_node(failures):
    rule, names = (
        policy("firmware"),
        [f"rack-{number // 40:03}-node-{number:04}.dc1.example.com" for number in range(5000)],
    )
    broken, fine = Status(State.FAILED, "FlashJobFailed", "x" * 1500), Status(State.DONE, "FlashSucceeded")
    reports = {
        name: Report(rule, broken if at < failures else fine, "19.8.0.0", job="j" * 63) for at, name in enumerate(names)
    }
    first = policy_status.updated(rule, {}, reports, None, NOW)
    assert len(json.dumps(first)) < 1 << 20
    assert [(one["name"], one["state"]) for one in first["nodes"]] == [
        (name, reports[name].status.state) for name in names
    ]
    assert sum("message" in one for one in first["nodes"]) == (30 if failures == 30 else 20)
    assert policy_status.updated(rule, first, reports, None, NOW + 60) == first
