"""Policies that cannot work, Jobs that fail, and things deleted at the worst moment."""

from ansible_collections.ttfleet.tenstorrent.apps.lab import _lifecycle
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from support.builders import GATE, manifest
from support.controller import Controller, everywhere, grant
from support.lab import LINGERS, NEW, NEW_DRIVER, OLD, eventually

NEW_FIRMWARE = ("2.7.0", "19.8.0.0")


def only(node):
    return {"matchLabels": {"kubernetes.io/hostname": node}}


def test_a_policy_that_cannot_work_says_why_and_holds_up_no_other(make_rig, serve):
    rig = make_rig(nodes=4, instant=True)
    url, _ = serve(rig.lab.mirror)
    bad = {
        ("firmware", "no-source"): ({"version": "19.99.0"}, "19.99.0"),
        ("firmware", "bad-url"): ({"bundleURL": f"{url}/none?token=hunter2"}, "404"),
        ("firmware", "bad-sum"): ({"bundleSHA256": "0" * 64}, "0" * 12),
        ("driver", "bad-selector"): ({"drain": {"podSelectorLabel": "a in (b"}}, "podSelectorLabel"),
    }
    for node, ((kind, name), (spec, _)) in zip(everywhere("", 4), bad.items(), strict=True):
        rig.apply(manifest(kind, name, nodeAffinity=only(node), **spec))
    nodes = {name: rig.node(name)["metadata"] for name in everywhere("", 4)}
    controller = Controller(rig)

    for (kind, name), (_, cause) in bad.items():
        controller.until(
            lambda kind=kind, name=name: rig.condition(kind, name, "Progressing").get("reason") == "Halted", name
        )
        assert cause in rig.condition(kind, name)["message"]
        selector = f"involvedObject.name={name},type=Warning"
        assert cause in controller.until(
            lambda chosen=selector: rig.kubectl("get", "events", "--field-selector", chosen), "it"
        )
    assert controller.runs == 0
    for name, before in nodes.items():
        assert not {key for key in rig.labels(name).keys() - before["labels"].keys() if "kubernetes.io" not in key}

    rig.apply(manifest("driver", nodeAffinity={"matchLabels": {}}))
    controller.reaches("driver", everywhere("Done/Ready", 4))
    assert [rig.versions(node) for node in nodes] == [NEW_DRIVER] * 4
    assert "hunter2" not in controller.run.output + rig.kubectl("get", "events") + str(
        rig.status("firmware", "bad-url")
    )


def test_an_image_that_cannot_be_pulled_or_is_not_ours_costs_no_cordon(make_rig):
    """V11"""
    rig = make_rig(nodes=3, instant=True)
    rig.fault("tt-0001", "no-image")
    rig.apply(
        manifest("driver", nodeAffinity=only("tt-0001")),
        manifest("firmware", nodeAffinity=only("tt-0002"), flasher={"image": "registry.invalid/ttfleet-node"}),
        manifest("firmware", "custom", nodeAffinity=only("tt-0003"), flasher={"image": "example/flasher:1"}),
    )
    controller = Controller(rig)

    controller.until(lambda: rig.entry("driver", "tt-0001").get("reason") == "BuilderImagePullFailed", "the builder")
    controller.until(lambda: rig.entry("firmware", "tt-0002").get("reason") == "FlasherImagePullFailed", "the flasher")
    controller.until(lambda: rig.entry("firmware", "tt-0003", "custom").get("state") == "Failed", "the custom image")
    assert "example/flasher:1 does not run `ttfleet node`" in rig.entry("firmware", "tt-0003", "custom")["message"]
    assert (rig.cordons(), rig.slots()) == (({}, 0), {})

    rig.fault("tt-0001", "no-image", clear=True)
    rig.apply(manifest("firmware", nodeAffinity=only("tt-0002")))
    controller.reaches("driver", {"tt-0001": "Done/Ready"})
    controller.reaches("firmware", {"tt-0002": "Done/FlashSucceeded"})


def test_a_failure_is_tried_again_after_an_edit_and_not_otherwise(make_rig):
    """V7 and V8"""
    rig = make_rig(nodes=2, instant=True)
    rig.fault("tt-0001", "flash-fails")
    rig.fault("tt-0002", "no-image")  # so that the first node is first
    rig.apply(manifest("firmware"))
    controller = Controller(rig)
    controller.until(lambda: rig.entry("firmware", "tt-0001").get("state") == "Failed", "the failure")
    rig.fault("tt-0002", "no-image", clear=True)
    halted = {"tt-0001": "Failed/FlashJobFailed", "tt-0002": "Pending/RolloutHalted"}
    controller.reaches("firmware", halted)
    assert f"job/{rig.entry('firmware', 'tt-0001')['lastFlashJob']}" in rig.entry("firmware", "tt-0001")["message"]
    assert not rig.is_cordoned("tt-0001")

    rig.fault("tt-0001", "flash-fails", clear=True)
    rig.kubectl("delete", "jobs", "--all", "--all-namespaces")
    controller.stop()
    controller = Controller(rig)
    controller.settles()
    assert (rig.states("firmware"), controller.runs) == (halted, 0)

    rig.apply(manifest("firmware", flasher={"forceWrite": True}))
    controller.reaches("firmware", everywhere("Done/FlashSucceeded", 2))
    rig.kubectl("delete", "jobs", "--all", "--all-namespaces")
    controller.settles()
    assert sorted(controller.jobs("activate")) == ["tt-0001", "tt-0002"]


def test_a_policy_deleted_while_one_node_drains_and_one_flashes(make_rig):
    """The Job is deleted too."""
    rig = make_rig(nodes=3)
    rig.add_pod("job", "tt-0001", metadata=LINGERS)
    rig.fault("tt-0002", "slow-flash=3")
    rig.kubectl("label", "node", "tt-0003", "firmware.tenstorrent.com/skip=true")
    rig.apply(manifest("firmware", upgrade={"maxParallel": 2}))
    controller = Controller(rig)
    controller.until(lambda: rig.is_cordoned("tt-0001") and rig.is_cordoned("tt-0002"), "both slots")
    rig.kubectl("label", "node", "tt-0003", "firmware.tenstorrent.com/skip-")
    controller.until(lambda: rig.happened("tt-0002", "write-begins"), "the write")

    rig.api.call("DELETE", "/apis/firmware.tenstorrent.com/v1alpha1/tenstorrentfirmwarepolicies/fleet")
    rig.kubectl("delete", "jobs", "--all", "--all-namespaces", "--wait=false")

    controller.until(lambda: not rig.is_cordoned("tt-0002"), "the flashing node")
    assert rig.versions("tt-0002") == NEW_FIRMWARE
    controller.until(lambda: not rig.slots() and controller.is_between_runs, "the end")
    assert len(rig.happened("tt-0002", "write-begins")) == len(rig.happened("tt-0002", "write-ends")) == 2
    assert (rig.versions("tt-0001"), rig.versions("tt-0003"), list(rig.pods())) == (OLD, OLD, ["job"])
    assert (rig.cordons()[0], rig.is_cordoned("tt-0001")) == (everywhere(1, 2), False)


def test_winding_down_finishes_a_flash_and_gives_up_a_drain(make_rig):
    rig = make_rig(nodes=3, instant=True)
    rig.add_pod("job", "tt-0001", metadata=LINGERS)
    rig.add_pod("waits", "tt-0003")
    rig.protect("waits")
    rig.fault("tt-0002", "slow-flash=8")
    rig.apply(*(manifest(kind, upgrade={"maxParallel": 2}) for kind in ("driver", "firmware")))
    controller = Controller(rig)
    busy = {"tt-0001": "Draining/Draining", "tt-0002": "Flashing/Flashing"}
    controller.until(lambda: rig.states("firmware").items() > busy.items(), "both nodes")
    assert "MaintenancePlanned" in rig.kubectl("describe", "node", "tt-0003")

    rig.start("ttfleet", "wind-down", KUBECONFIG=str(grant(rig))).wait()
    lease = rig.kubectl(
        "get", "leases", "-n", DEFAULT_NAMESPACE, "-o", "jsonpath={.items[0].spec.leaseDurationSeconds}"
    )
    assert (lease, len(controller.said("leading"))) == ("30", 1)
    controller.stop()

    assert (rig.versions("tt-0001"), rig.versions("tt-0002"), list(rig.pods())) == (OLD, NEW, ["job", "waits"])
    assert (rig.slots(), rig.cordons()[0]) == ({}, everywhere(1, 2))
    assert "TtfleetRollout" not in rig.kubectl("describe", "nodes")
    for node in everywhere("", 2):
        assert (rig.is_cordoned(node), GATE in rig.labels(node)) == (False, False)
    eventually(lambda: not rig.jobs(), "the Jobs to go")


def test_a_power_cut_in_mid_flash_is_written_again(make_rig):
    rig = make_rig(nodes=1)
    rig.fault("tt-0001", "slow-flash=30")
    rig.apply(manifest("firmware"))
    controller = Controller(rig)
    controller.until(lambda: rig.happened("tt-0001", "write-begins"), "the write")

    _lifecycle.reboot(rig.lab, "tt-0001")
    rig.fault("tt-0001", "slow-flash", clear=True)

    controller.reaches("firmware", {"tt-0001": "Done/FlashSucceeded"})
    assert len(rig.happened("tt-0001", "write-begins")) > len(rig.happened("tt-0001", "write-ends")) == 2
    assert (rig.versions("tt-0001"), rig.cordons()[0]) == (NEW_FIRMWARE, {"tt-0001": 1})


def test_a_job_reboots_its_node_once_and_another_verifies(make_rig):
    rig = make_rig(nodes=1)
    rig.fault("tt-0001", "needs-reboot")
    rig.apply(manifest("firmware", upgrade={"allowReboot": True}))
    controller = Controller(rig)

    controller.reaches("firmware", {"tt-0001": "Done/FlashSucceeded"})

    assert (controller.jobs("reboot"), len(rig.happened("tt-0001", "write-ends"))) == (["tt-0001"], 2)
    assert (rig.versions("tt-0001"), rig.cordons()[0]) == (NEW_FIRMWARE, {"tt-0001": 1})


def test_a_missing_signing_key_is_said_before_any_cordon(make_rig):
    rig = make_rig(nodes=1)
    rig.apply(manifest("driver", signing={"secretRef": {"name": "mok", "namespace": DEFAULT_NAMESPACE}}))
    controller = Controller(rig)

    controller.reaches("driver", {"tt-0001": "Failed/BuilderCrashLoop"})

    assert "the Secret must exist and hold tls.key and tls.crt" in rig.entry("driver", "tt-0001")["message"]
    assert rig.cordons() == ({}, 0)


def test_a_build_that_a_shutdown_cuts_short_is_no_failure(make_rig):
    rig = make_rig(nodes=1)
    rig.fault("tt-0001", "slow-build=60")
    rig.apply(manifest("driver"))
    controller = Controller(rig)
    controller.until(lambda: rig.happened("tt-0001", "make"), "the build")

    rig.on_host("tt-0001", "systemctl", "reboot")
    rig.fault("tt-0001", "slow-build", clear=True)

    controller.until(lambda: controller.said("the Job to prepare has ended"), "the Job's end")
    controller.until(lambda: controller.said("Failed (") or rig.versions("tt-0001")[0] == "2.8.0", "an outcome")
    assert (controller.said("Failed ("), controller.jobs("prepare")) == ([], ["tt-0001"] * 2)
