"""What the agent notices, and the controller repairs."""

from ansible_collections.ttfleet.tenstorrent.apps.lab import _lifecycle
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim import kmod
from support.builders import manifest
from support.controller import Controller
from support.lab import NEW

NODE, NEXT_KERNEL = "tt-0001", "6.8.0-60-generic"


def test_drift_is_seen_and_repaired(make_rig):
    rig = make_rig(nodes=1, instant=True)
    machine = rig.lab.machine(NODE)
    rig.apply(manifest("driver"), manifest("firmware"))
    controller = Controller(rig)

    def is_repaired_with(*, drains):
        controller.until(lambda: rig.versions(NODE) == NEW, "the repair")
        controller.reaches("driver", {NODE: "Done/Ready"})
        controller.reaches("firmware", {NODE: "Done/FlashSucceeded"})
        assert rig.cordons()[0] == {NODE: drains}

    is_repaired_with(drains=1)

    # A new kernel gets its module before the reboot.
    rig.add_pod("job", NODE, opens=True)
    kmod.add_kernel(machine, NEXT_KERNEL)
    controller.until(machine.path(f"/lib/modules/{NEXT_KERNEL}/ttfleet/tenstorrent.ko").exists, "the module")
    is_repaired_with(drains=1)
    assert list(rig.pods()) == ["job"]

    # A reboot without the module, while the node stays Ready.
    rig.fault(NODE, "no-image")
    machine.remove(f"/lib/modules/{NEXT_KERNEL}/ttfleet")
    kmod.depmod(machine, ["-a", NEXT_KERNEL])
    _lifecycle.reboot(rig.lab, NODE)
    controller.until(lambda: rig.entry("driver", NODE)["state"] != "Done", "the node to stop being Done")
    controller.until(lambda: "driver.tenstorrent.com/kmd-version" not in rig.labels(NODE), "its label to go")
    rig.fault(NODE, "no-image", clear=True)
    is_repaired_with(drains=1)

    # A board with older firmware is swapped in.
    with machine.lock():
        machine.chips[1].store("19.6.0.0")
        machine.reset_chips(power=True)
    is_repaired_with(drains=2)

    # Somebody loads another driver by hand.
    with machine.lock():
        machine.unload_driver()
        machine.load_driver("2.7.0")
    is_repaired_with(drains=3)


def test_a_false_report_drains_nothing(make_rig):
    rig = make_rig(nodes=1, instant=True)
    rig.add_pod("job", NODE)
    rig.apply(manifest("firmware", version="19.6.0"))
    controller = Controller(rig)
    controller.reaches("firmware", {NODE: "Done/AlreadyUpToDate"})
    path = f"/apis/ttfleet.io/v1alpha1/nodereports/{NODE}"
    spec = rig.api.get(path)["spec"]
    spec["facts"]["devices"][0]["firmware"] = "18.0.0.0"

    rig.api.call("PATCH", path, {"spec": spec})

    controller.until(lambda: controller.runs, "a run")
    controller.reaches("firmware", {NODE: "Done/AlreadyUpToDate"})
    controller.settles()
    assert (controller.jobs(), rig.cordons(), list(rig.pods())) == ([NODE], ({}, 0), ["job"])
