"""Promise 11 by playbook: a lost slot record, a lifted cordon and a hook that fails."""

import json

from support import losses
from support.builders import manifest
from support.lab import LINGERS, OLD, eventually


def test_a_node_with_no_driver_stays_out_when_the_slot_record_and_then_its_node_are_lost(make_rig):
    rig = make_rig(nodes=2)
    rig.fault("tt-0001", "load-fails")
    (rig.lab.folder / "sim/tt-0001/faults/load-fails").write_text("none")
    rig.rollout(manifest("driver"), ok=False)

    losses.delete_slot_record(rig.api)
    rig.rollout(manifest("driver", upgrade={"maxParallel": 2}), ok=False)
    assert (rig.is_cordoned("tt-0001"), rig.cordons()[0]) == (True, {"tt-0001": 1})

    losses.register(rig.api, losses.delete_node(rig.api, "tt-0001"))
    losses.delete_slot_record(rig.api)
    run = rig.rollout(manifest("driver", upgrade={"maxParallel": 2}), ok=False)
    assert rig.is_cordoned("tt-0001")
    assert ("RolloutHalted" in run.row("tt-0002"), rig.versions("tt-0002")) == (True, OLD)


def test_a_turn_outlives_its_slot_record_and_its_cordon_and_a_failed_hook_keeps_the_node_out(make_rig):
    rig = make_rig(nodes=2)
    rig.fault("tt-0001", "slow-load=6")
    for name in ("tt-0001", "tt-0002"):
        rig.add_pod(f"job-{name}", name, metadata=LINGERS)
    hook = rig.write("resume.yml", [{"name": "Warm the cache", "ansible.builtin.fail": {"msg": "it is cold"}}])
    run = rig.start_rollout(manifest("driver"), ttfleet_resume_tasks=hook)

    eventually(lambda: rig.is_cordoned("tt-0001"), "the cordon")
    losses.delete_slot_record(rig.api)
    eventually(rig.slots, "the slot record to be rebuilt")
    assert list(rig.slots()) == ["tt-0001"]
    rig.kubectl("patch", "pod", "job-tt-0001", "--type=merge", '--patch={"metadata": {"finalizers": null}}')
    eventually(lambda: rig.happened("tt-0001", "rmmod"), "the swap")
    rig.kubectl("uncordon", "tt-0001")

    assert "it is cold" in run.wait(ok=False).row("tt-0001")
    assert (rig.is_cordoned("tt-0001"), rig.cordons()) == (True, ({"tt-0001": 2}, 1))


def test_a_flash_that_fails_while_its_node_is_deleted_is_in_the_closing_table(make_rig):
    rig = make_rig(nodes=2)
    rig.fault("tt-0001", "chip-lost")
    rig.fault("tt-0001", "slow-flash=2")
    run = rig.start_rollout(manifest("firmware"))
    eventually(lambda: rig.happened("tt-0001", "write-begins"), "the flash")

    losses.delete_node(rig.api, "tt-0001")

    assert "Failed FlashJobFailed its Node was deleted" in run.wait(ok=False).row("tt-0001")
    assert ("RolloutHalted" in run.row("tt-0002"), rig.versions("tt-0002")) == (True, OLD)


def test_bare_hosts_rebuild_a_lost_slot_record_from_their_own_files(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    rig.fault("bare-0001", "chip-lost")
    rig.rollout(manifest("firmware"), ok=False)

    (record := rig.folder / ".local/state/ttfleet/slots.json").unlink()
    run = rig.rollout(manifest("firmware", upgrade={"maxParallel": 2}), ok=False)
    assert json.loads(record.read_text())["slots"]["bare-0001"]["parked"]
    assert ("RolloutHalted" in run.row("bare-0002"), rig.versions("bare-0002")) == (True, OLD)
