"""`kubectl apply`, and the cluster converges."""

from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from support.builders import GATE, manifest
from support.controller import Controller, everywhere
from support.lab import NEW, NEW_DRIVER, OLD, eventually

NODES = ["tt-0001", "tt-0002"]


def test_both_policies_in_one_drain_and_then_nothing(make_rig):
    rig = make_rig(nodes=2, plain_nodes=1)
    for node in NODES:
        rig.add_pod(f"job-{node}", node, opens=True)
    rig.add_pod("bystander", "cpu-0001", device=False)
    rig.apply(manifest("driver"), manifest("firmware"))
    controller = Controller(rig, HTTPS_PROXY="http://127.0.0.1:9", NO_PROXY="127.0.0.1")

    controller.reaches("driver", everywhere("Done/Ready", 2))
    controller.reaches("firmware", everywhere("Done/FlashSucceeded", 2))

    assert (rig.cordons(), list(rig.pods()), rig.slots()) == ((dict.fromkeys(NODES, 1), 1), ["bystander"], {})
    assert all(node["metadata"]["labels"][GATE] == "false" for node in rig.history if node["spec"].get("unschedulable"))
    for node in NODES:
        assert rig.versions(node) == NEW
        assert {event["holders"] for event in rig.happened(node, "rmmod", "reset")} == {0}
        assert GATE not in rig.labels(node)
        assert rig.labels(node).items() >= {
            ("driver.tenstorrent.com/kmd-version", "2.8.0"),
            ("driver.tenstorrent.com/install-mode", "container"),
            ("firmware.tenstorrent.com/fw-version", "19.8.0.0"),
            ("tt-smi.driver.tenstorrent.com/version", "6.8.0"),
        }
        reasons = [event["reason"] for event in rig.events("Firmware", node)]
        assert reasons == ["Cordoning", "Draining", "Flashing", "Uncordoning", "FlashSucceeded"]
    assert rig.kubectl("get", "ttfwp", "--no-headers").split()[:6] == ["fleet", "19.8.0", "2", "2", "0", "0"]

    flash = rig.entry("firmware", "tt-0001")["lastFlashJob"]
    story = rig.kubectl("logs", "-n", DEFAULT_NAMESPACE, f"job/{flash}")
    assert story.index("runs firmware 19.6.0.0") < story.index("[flasher] FLASH SUCCESS") < story.index("19.8.0.0")
    for job in rig.jobs().values():
        assert {"name": "HTTPS_PROXY", "value": "http://127.0.0.1:9"} in job["spec"]["template"]["spec"]["containers"][
            0
        ]["env"]
    assert controller.metrics().items() >= {
        ("ttdriver_nodes_by_kmd_version container 2.8.0", 2),
        ("ttdriver_policy_nodes fleet Done", 2),
        ("ttdriver_policy_nodes fleet Failed", 0),
        ("ttdriver_pods_evicted_total fleet pass1", 2),
        ("ttfw_nodes_by_fw_version 19.8.0.0", 2),
        ("ttfw_flash_jobs_created_total fleet success", 2),
        ("ttfw_flash_duration_seconds_count fleet success", 2),
        ("ttfw_flash_jobs_in_flight fleet", 0),
    }

    # Idle, and then as a new release with new images in another namespace.
    controller.settles()
    stored, files, runs = rig.stored_versions(), rig.host_files(), controller.runs
    controller.settles()
    controller.stop()
    successor = Controller(rig, namespace="moved", DRIVER_IMAGE="ttfleet-node:9", FLASHER_IMAGE="ttfleet-node:9")
    successor.settles()
    assert (rig.stored_versions(), rig.host_files(), controller.runs, successor.runs) == (stored, files, runs, 0)

    rig.kubectl("delete", "jobs", "--all", "--all-namespaces")
    successor.settles()
    assert (successor.runs, rig.states("firmware")) == (0, everywhere("Done/FlashSucceeded", 2))

    rig.kubectl("delete", "ttfwp", "fleet")
    successor.until(lambda: not any(name.startswith("ttfw") and "fleet" in name for name in successor.metrics()), "it")
    successor.until(lambda: "firmware.tenstorrent.com/owned-by" not in rig.labels("tt-0001"), "the claim to go")


def test_a_playbook_and_the_controller_share_one_budget(make_rig):
    rig = make_rig(nodes=4, instant=True)
    for node in everywhere("", 4):
        rig.fault(node, "slow-load=2")
    rig.apply(manifest("driver"))

    playbook = rig.start_rollout()
    eventually(rig.slots, "the playbook to take a slot")
    controller = Controller(rig)
    playbook.wait()
    controller.reaches("driver", everywhere("Done/Ready", 4))

    assert controller.runs > 0
    assert rig.cordons() == (everywhere(1, 4), 1)
    for node in everywhere("", 4):
        assert (rig.versions(node), len(rig.happened(node, "rmmod"))) == (NEW_DRIVER, 1)


def test_a_matching_host_is_not_drained_and_there_and_back_again_is(make_rig):
    """V8: the Job of the first flash is still there when the same one is due again."""
    rig = make_rig(nodes=1, instant=True)
    rig.add_pod("job", "tt-0001", opens=True)
    controller = Controller(rig)

    rig.apply(manifest("driver", version="2.7.0"), manifest("firmware", version="19.6.0"))
    controller.reaches("firmware", {"tt-0001": "Done/AlreadyUpToDate"})
    controller.reaches("driver", {"tt-0001": "Done/Ready"})
    assert (rig.versions("tt-0001"), rig.cordons(), list(rig.pods())) == (OLD, ({}, 0), ["job"])

    for version in ("19.8.0", "19.7.0", "19.8.0"):
        rig.apply(manifest("firmware", version=version, flasher={"forceWrite": True}))
        controller.reaches("firmware", {"tt-0001": "Done/FlashSucceeded"})
        assert (
            rig.versions("tt-0001")[1] == rig.labels("tt-0001")["firmware.tenstorrent.com/fw-version"] == f"{version}.0"
        )
    assert len(controller.jobs("activate")) == 3


def test_long_names_and_several_labels(make_rig):
    """V14"""
    rig = make_rig(nodes=1, instant=True)
    name, labels = f"{'a' * 61}.{'b' * 180}", {"rack": "r1", "row": "2", "hall": "c"}
    rig.kubectl("label", "node", "tt-0001", *map("=".join, labels.items()))
    rig.apply(*(manifest(kind, name, nodeAffinity={"matchLabels": labels}) for kind in ("driver", "firmware")))
    controller = Controller(rig)

    controller.reaches("firmware", {"tt-0001": "Done/FlashSucceeded"}, name)
    runs = controller.runs
    controller.settles()

    assert (rig.versions("tt-0001"), rig.cordons()[0], controller.runs) == (NEW, {"tt-0001": 1}, runs)
    assert rig.events("Firmware", "tt-0001")[-1]["reason"] == "FlashSucceeded"


def test_a_missing_presence_label_is_named_and_can_be_done_without(make_rig):
    """V12"""
    rig = make_rig(nodes=2, plain_nodes=1, instant=True)
    label = "feature.node.kubernetes.io/pci-1200_1e52.present"
    rig.kubectl("label", "node", "tt-0002", f"{label}-")
    rig.apply(manifest("driver"))

    controller = Controller(rig)
    controller.reaches("driver", {"tt-0001": "Done/Ready"})
    assert f"lack of the label {label}=true, though a device was seen: tt-0002;" in rig.condition("driver")["message"]
    controller.stop()

    controller = Controller(rig, "--agent-wait=0", REQUIRE_TT_PCI_LABEL="false")
    controller.reaches("driver", {**everywhere("Done/Ready", 2), "cpu-0001": "Pending/NoDevice"})
    assert (rig.versions("tt-0002"), rig.cordons()[0]) == (NEW_DRIVER, everywhere(1, 2))


def test_unmanage_hands_a_node_back_and_clean_leaves_nothing(make_rig):
    rig = make_rig(nodes=1)
    rig.add_pod("job", "tt-0001", opens=True)
    rig.fault("tt-0001", "device-held")
    rig.apply(manifest("driver", unmanage=True, paused=True))
    controller = Controller(rig)

    controller.reaches("driver", {"tt-0001": "UnloadFailed/UnloadFailed"})
    assert (rig.condition("driver")["reason"], rig.versions("tt-0001")) == ("UnloadFailed", OLD)

    rig.fault("tt-0001", "device-held", clear=True)
    assert rig.start("ttfleet", "retry").wait().output == "tt-0001 will be tried again.\n"
    controller.reaches("driver", {"tt-0001": "Unmanaged/Unmanaged"})
    assert (rig.status("driver")["phase"], rig.versions("tt-0001"), rig.pods()) == ("Unmanaged", (None,), {})
    assert not rig.is_cordoned("tt-0001")
    assert not [label for label in rig.labels("tt-0001") if label.startswith("driver.tenstorrent.com/")]

    rig.apply(manifest("driver"))
    controller.reaches("driver", {"tt-0001": "Done/Ready"})
    assert ("phase" in rig.status("driver"), rig.versions("tt-0001")) == (False, NEW_DRIVER)

    assert "selects tt-0001; delete it" in rig.start("ttfleet", "clean", "tt-0001").wait(ok=False).output
    rig.kubectl("delete", "ttdp", "fleet")
    rig.start("ttfleet", "clean", "tt-0001").wait()
    left = [path for path in rig.host_files() if "ttfleet" in path.relative_to(rig.lab.folder).as_posix()]
    assert (rig.versions("tt-0001"), left) == ((None,), [])
