"""What goes wrong on real kubelets. The tests share one release, and run in this order."""

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim import kmod
from support import air_gap, images
from support.builders import GATE, manifest
from support.kubelets import CHIPS, NODES, wait_for
from support.lab import OLD

pytestmark = pytest.mark.slow  # seven minutes more, for which CI has no room
FIRST, SECOND = NODES
MISSING = f"{air_gap.REGISTRY}/ttfleet-node:missing"
WRITE_SECONDS = 45  # a host's two chips are written at once


def only(node):
    return {"matchLabels": {"kubernetes.io/hostname": node}}


def writes(cluster, node):
    return [entry["event"] for entry in cluster.happened(node, "write-begins", "write-ends")]


def flash_slowly(cluster, node):
    """Returns in mid-write, with the Job's name."""
    cluster.fault(node, f"slow-flash={WRITE_SECONDS}")
    cluster.apply(manifest("firmware", node, nodeAffinity=only(node)))
    wait_for(lambda: writes(cluster, node), "the write to begin")
    return wait_for(lambda: cluster.status("firmware", node)["nodes"][0].get("lastFlashJob"), "the Job's name")


def assert_flashed_once(cluster, node):
    assert writes(cluster, node) == ["write-begins"] * CHIPS[node] + ["write-ends"] * CHIPS[node]
    assert cluster.versions(node) == ("2.7.0", "19.8.0.0")
    assert cluster.states("firmware", node)[node].startswith("Done/")
    assert not cluster.is_cordoned(node)
    assert cluster.cordons()[0][node] == 1


def test_an_observer_shows_the_plan_and_touches_nothing(cluster, release):
    workloads = release.workloads()
    release.deploy("upgrade", "--set=observeOnly=true")
    release.controller()
    cluster.apply(manifest("driver", "trial"))
    try:
        wait_for(lambda: all(name in release.page("plan") for name in workloads), "the plan to name the workloads")
        assert [entry for entry in release.controller_log() if entry["level"] != "info"] == []
        assert cluster.status("driver", "trial") == {"observedGeneration": -1}  # the CRD's default
        assert (release.jobs(), cluster.cordons()) == ({}, ({}, 0))
    finally:
        cluster.kubectl("delete", "tenstorrentdriverpolicy/trial")
        release.deploy("upgrade")


@pytest.mark.parametrize(
    ("kind", "block", "image", "state", "words"),
    [
        ("driver", "installer", images.BUSYBOX, "Failed/BuilderCrashLoop", "must be built from ttfleet-node"),
        ("firmware", "flasher", images.BUSYBOX, "Failed/FlashJobFailed", "must be built from ttfleet-node"),
        ("driver", "installer", MISSING, "Failed/BuilderImagePullFailed", "cannot pull"),
        ("firmware", "flasher", MISSING, "Flashing/FlasherImagePullFailed", "cannot pull"),
    ],
    ids=["foreign-builder", "foreign-flasher", "missing-builder", "missing-flasher"],
)
def test_an_image_that_cannot_work_fails_before_any_cordon(cluster, release, kind, block, image, state, words):
    workloads, name = release.workloads(), f"{block}-{words.split()[0]}"
    cluster.apply(manifest(kind, name, nodeAffinity=only(FIRST), **{block: {"image": image}}))
    try:
        wait_for(lambda: cluster.states(kind, name) == {FIRST: state}, state)
        message = cluster.status(kind, name)["nodes"][0]["message"]
    finally:
        cluster.kubectl("delete", f"tenstorrent{kind}policy/{name}")
    release.wait_until_idle()

    assert image in message
    assert words in message
    assert cluster.cordons() == ({}, 0)
    assert release.workloads() == workloads
    assert cluster.versions(FIRST) == OLD


def test_deleting_the_flash_job_does_not_cut_the_flash_short(cluster, release):
    release.kubectl("delete", "job", flash_slowly(cluster, FIRST), "--wait=false")
    wait_for(lambda: any("deletionTimestamp" in pod["metadata"] for pod in release.pods("node")), "the pod's deletion")
    assert "write-ends" not in writes(cluster, FIRST), "too late to show anything"

    wait_for(lambda: cluster.states("firmware", FIRST)[FIRST].startswith(("Done", "Failed")), "the node's end")
    assert_flashed_once(cluster, FIRST)


def test_a_new_kernel_and_a_lost_driver_are_mended_with_no_drain(cluster, release):
    before, machine, kernel = (release.workloads(), cluster.cordons()), cluster.lab.machine(SECOND), "6.8.0-60-generic"
    cluster.apply(manifest("driver", version="2.7.0"))
    release.wait_until_done("driver")

    kmod.add_kernel(machine, kernel)
    ready = [{"release": kernel, "headers": True, "driver": "2.7.0", "other_source": False}]
    wait_for(lambda: release.reported_driver(SECOND)["newer_kernels"] == ready, "the new kernel's module")
    release.wait_until_idle()
    machine.unload_driver()
    wait_for(lambda: cluster.versions(SECOND) == OLD, "the driver's return")

    release.wait_until_idle()
    release.wait_until_done("driver")
    assert (release.workloads(), cluster.cordons()) == before


def test_a_node_is_cleaned_from_the_controllers_pod_and_taken_on_again(cluster, release):
    """That deletes folders which the agent has mounted, and makes them anew."""
    skips = [f"{kind}.tenstorrent.com/skip" for kind in ("driver", "firmware")]
    cluster.kubectl("label", "node", FIRST, *(f"{label}=true" for label in skips))
    release.let_it_look()
    assert f"{FIRST} is clean" in release.kubectl("exec", "deploy/ttfleet-controller", "--", "ttfleet", "clean", FIRST)
    assert cluster.versions(FIRST) == (None,)
    assert not cluster.lab.machine(FIRST).path("/var/cache/tt-kmd/sources").exists()
    wait_for(lambda: not release.reported_driver(FIRST).get("loaded"), "the agent to miss the driver")

    cluster.kubectl("label", "node", FIRST, *(f"{label}-" for label in skips))
    back = {"loaded": "2.7.0", "cached": ["2.7.0"]}
    wait_for(lambda: back.items() <= release.reported_driver(FIRST).items(), "the agent to see the new build")
    release.wait_until_done("driver")
    wait_for(lambda: cluster.states("firmware", FIRST).get(FIRST, "").startswith("Done"), "the firmware's status")
    assert cluster.cordons()[0] == {FIRST: 1}


def test_a_rollback_mends_a_bad_upgrade_and_disturbs_nothing(cluster, release):
    release.wait_until_idle()
    before = release.workloads(), release.jobs(), cluster.cordons(), cluster.status("firmware", FIRST)
    release.deploy("upgrade", "--set=controller.image.tag=next,driver.image.tag=missing,flasher.image.tag=missing")
    release.wait_until_idle()
    upgraded = release.controller()

    release.helm("rollback").wait()
    release.let_it_look()

    assert release.controller() != upgraded
    assert release.shell(release.controller(), "echo $FLASHER_IMAGE").strip() == air_gap.NODE
    assert (release.workloads(), release.jobs(), cluster.cordons(), cluster.status("firmware", FIRST)) == before


def test_an_uninstall_waits_for_the_flash_and_returns_the_node(cluster, release):
    cluster.kubectl("label", "node", SECOND, f"{GATE}=true")
    flash_slowly(cluster, SECOND)
    assert cluster.node(SECOND)["metadata"]["labels"][GATE] == "false"
    uninstall = release.helm("uninstall")
    wait_for(lambda: "ttfleet-wind-down" in release.jobs(), "the hook")
    assert "write-ends" not in writes(cluster, SECOND), "too late to show anything"

    uninstall.wait()
    assert_flashed_once(cluster, SECOND)
    assert cluster.node(SECOND)["metadata"]["labels"][GATE] == "true"
    assert cluster.slots() == {}
    release.workloads()
    assert not any(map(release.report, NODES))
    wait_for(lambda: not release.kubectl("get", "pods,jobs", "--output=name"), "the namespace to empty")
