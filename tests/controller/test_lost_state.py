"""Promises 11 and 13 by the controller, in a cluster whose other tools delete, relabel and uncordon."""

import socket
from urllib.parse import urlsplit

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import PRESENCE_LABEL
from support import losses
from support.builders import manifest
from support.controller import Controller, everywhere
from support.lab import LINGERS, NEW_DRIVER, OLD
from support.upstream import serving

BROKEN, NEXT = "tt-0001", "tt-0002"


@pytest.fixture
def flashing(make_rig):
    """A flash that will lose a chip has begun, and the budget has room for the next node."""
    rig = make_rig(nodes=2)
    rig.fault(BROKEN, "chip-lost")
    rig.fault(BROKEN, "slow-flash=3")
    rig.kubectl("cordon", NEXT)
    controller = Controller(rig)
    rig.apply(manifest("firmware", upgrade={"maxParallel": 2}))
    controller.until(lambda: rig.happened(BROKEN, "write-begins"), "the flash")
    return rig, controller


def stays_halted(rig, controller):
    controller.reaches("firmware", {BROKEN: "Failed/FlashJobFailed", NEXT: "Pending/RolloutHalted"})
    controller.until(lambda: rig.is_cordoned(BROKEN), "the cordon")
    assert (rig.versions(NEXT), rig.happened(NEXT, "write-begins")) == (OLD, [])


def test_a_halt_outlives_a_label_a_cordon_the_node_and_the_slot_record(flashing):
    rig, controller = flashing
    rig.kubectl("label", "node", BROKEN, f"{PRESENCE_LABEL}-")
    rig.kubectl("uncordon", BROKEN)
    controller.until(lambda: rig.is_cordoned(BROKEN), "the cordon to be put back")
    assert losses.protections(rig.node(BROKEN)) == losses.PROTECTIONS
    controller.until(lambda: rig.slots().get(BROKEN, {}).get("parked"), "the failure")
    rig.kubectl("uncordon", NEXT)
    stays_halted(rig, controller)

    node = losses.delete_node(rig.api, BROKEN)
    controller.reaches("firmware", {NEXT: "Pending/RolloutHalted"})
    losses.register(rig.api, node)
    stays_halted(rig, controller)

    controller.stop()
    losses.delete_slot_record(rig.api)
    controller = Controller(rig)
    controller.until(rig.slots, "the slot record to be rebuilt")
    stays_halted(rig, controller)

    rig.ttfleet("release", BROKEN)
    controller.until(lambda: rig.states("firmware").get(NEXT) == "Done/FlashSucceeded", "the next node")
    assert rig.is_cordoned(BROKEN)
    assert not losses.protections(rig.node(NEXT))


def test_a_flash_that_fails_while_its_node_is_deleted_halts_the_rollout(flashing):
    rig, controller = flashing
    rig.ttfleet("pause")
    node = losses.delete_node(rig.api, BROKEN)
    controller.until(lambda: rig.slots().get(BROKEN, {}).get("parked"), "the failure", 60)
    rig.kubectl("uncordon", NEXT)
    rig.ttfleet("resume")
    losses.register(rig.api, node)
    stays_halted(rig, controller)


def test_the_budget_holds_when_the_slot_record_is_deleted_in_mid_turn(make_rig):
    rig = make_rig(nodes=3, instant=True)
    for name in everywhere("", 3):
        rig.add_pod(f"job-{name}", name, metadata=LINGERS)
    controller = Controller(rig)
    rig.apply(manifest("driver"))
    for name in everywhere("", 3):
        controller.until(lambda name=name: rig.states("driver").get(name) == "Draining/Draining", "the drain")
        losses.delete_slot_record(rig.api)
        controller.until(lambda name=name: list(rig.slots()) == [name], "the slot record to be rebuilt", 30)
        rig.kubectl("patch", "pod", f"job-{name}", "--type=merge", '--patch={"metadata": {"finalizers": null}}')
    controller.reaches("driver", everywhere("Done/Ready", 3))
    assert rig.cordons() == (everywhere(1, 3), 1)


def test_state_that_cannot_be_read_stalls_only_what_it_must_and_can_be_rebuilt(make_rig):
    rig = make_rig(nodes=2, instant=True)
    rig.kubectl("annotate", "node", BROKEN, "ttfleet.io/cordon=x")
    plan = rig.plan(manifest("driver"))
    assert "ttfleet.io/cordon" in plan[BROKEN]["blockedBy"][0]
    assert (plan[NEXT]["wave"], plan[NEXT]["blockedBy"]) == (1, [])
    controller = Controller(rig)
    rig.apply(manifest("driver"))
    controller.reaches("driver", {BROKEN: "Pending/UnreadableMark", NEXT: "Done/Ready"})
    assert rig.condition("driver", of="Stalled")["status"] == "True"
    assert rig.kubectl("get", "ttdp", "--no-headers").split()[2:6] == ["2", "1", "0", "0"]

    rig.api.call("PATCH", losses.SLOT_RECORD, {"data": {"ledger.json": ""}})
    controller.until(lambda: "ttfleet-slots" in rig.condition("driver", of="Stalled")["message"], "the cause")
    assert "delete" not in rig.condition("driver", of="Stalled")["message"]
    assert "ttfleet rebuild" in rig.ttfleet("status")
    assert BROKEN in rig.ttfleet("rebuild")
    controller.reaches("driver", everywhere("Done/Ready", 2))
    assert rig.versions(BROKEN) == NEW_DRIVER


def test_jobs_that_pod_security_refuses_stall_the_rollout(make_rig):
    rig = make_rig(nodes=1, instant=True)
    controller = Controller(rig)
    rig.kubectl("label", "namespace", DEFAULT_NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
    rig.apply(manifest("driver"))
    controller.until(lambda: rig.condition("driver", of="Stalled").get("status") == "True", "the stall", 120)
    stalled = rig.condition("driver", of="Stalled")
    assert (stalled["reason"], "privileged" in stalled["message"]) == ("JobNotStarted", True)


def test_a_node_in_mid_turn_keeps_its_state_while_a_new_controller_downloads_again(make_rig):
    rig = make_rig(nodes=1, instant=True)
    rig.add_pod("job", "tt-0001", metadata={"finalizers": ["test.ttfleet.io/stays"]})
    with serving(rig.lab.mirror) as (url, _):
        rig.apply(manifest("firmware", bundleURL=f"{url}/fw_pack-19.8.0.fwbundle"))
        first = Controller(rig)
        first.until(lambda: rig.states("firmware") == {"tt-0001": "Draining/Draining"}, "the drain")
        first.stop()

    with socket.create_server(("127.0.0.1", urlsplit(url).port)):  # it never answers
        second = Controller(rig)
        second.until(lambda: any("last_successful" in name for name in second.metrics()), "its first look")
        assert rig.states("firmware") == {"tt-0001": "Draining/Draining"}


def test_a_node_that_is_done_stays_so_while_a_new_controller_cannot_download_again(make_rig):
    rig = make_rig(nodes=1, instant=True)
    with serving(rig.lab.mirror) as (url, _):
        rig.apply(manifest("firmware", bundleURL=f"{url}/fw_pack-19.8.0.fwbundle"))
        first = Controller(rig)
        first.reaches("firmware", {"tt-0001": "Done/FlashSucceeded"})
        first.settles()
        first.stop()
    before = rig.status("firmware")

    with socket.create_server(("127.0.0.1", urlsplit(url).port)):  # it never answers
        second = Controller(rig)
        second.until(lambda: any("last_successful" in name for name in second.metrics()), "its first look")
        assert rig.status("firmware") == before

    rig.apply(manifest("firmware", bundleURL=f"{url}/another.fwbundle"))
    second.reaches("firmware", {"tt-0001": "Pending/InvalidPolicy"})
