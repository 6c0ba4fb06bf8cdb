"""From a cluster as the vendor's operator leaves it, by the steps of docs/tasks/switching.md."""

import yaml
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim import kmod
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim.machine import KERNEL
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from support.builders import GATE, manifest
from support.controller import Controller, everywhere
from support.lab import OLD, ROOT, eventually

NODES = list(everywhere("", 3))
DRIVER, FIRMWARE = "driver.tenstorrent.com", "firmware.tenstorrent.com"
OTHER_NAMESPACE = "tt-operator-system"


def workload(kind, name, labels, container, **spec):
    pod = {
        "containers": [{"name": container, "image": f"vendor.example/{container}"}],
        "tolerations": [{"operator": "Exists"}],
    }
    spec["template"] = {
        "metadata": {"labels": labels},
        "spec": pod | ({"restartPolicy": "Never"} if kind == "Job" else {}),
    }
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": OTHER_NAMESPACE, "labels": labels},
        "spec": spec if kind == "Job" else {**spec, "selector": {"matchLabels": labels}},
    }


def older_crds():
    """Without our fields, the reason of a node, or the state HostManaged."""
    for path in ROOT.glob("crds/tenstorrent*.yaml"):
        crd = yaml.safe_load(path.read_text())
        fields = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
        for ours in ("source", "takeOver", "signing", "bundleSHA256"):
            fields["spec"]["properties"].pop(ours, None)
        del fields["status"]["properties"]["nodes"]["items"]["properties"]["reason"]
        yield crd


def lay_out_as_the_vendor(rig):
    rig.kubectl("replace", "-f", "-", stdin=yaml.safe_dump_all(older_crds()))
    rig.kubectl("create", "namespace", OTHER_NAMESPACE)
    rig.apply(manifest("driver", version="2.7.0"), manifest("firmware", version="19.6.0"))
    manager = {"app.kubernetes.io/name": "tt-k8s-driver-manager", "app.kubernetes.io/component": "controller"}
    builders = workload("DaemonSet", "ttdrv-fleet", {f"{DRIVER}/cr": "fleet"}, "builder")
    owner = {key: rig.policy("driver")[key] for key in ("apiVersion", "kind")}
    builders["metadata"]["ownerReferences"] = [
        {**owner, "name": "fleet", "uid": rig.policy("driver")["metadata"]["uid"]}
    ]
    rig.apply(
        workload("Deployment", "tt-k8s-driver-manager-controller", manager, "manager"),
        builders,
        workload("Job", "ttfwp-fleet-tt-0002-19-6-0-0badcafe", {f"{FIRMWARE}/cr": "fleet"}, "flash"),
    )
    for node in NODES:
        # It loads the module from its cache, and installs nothing for the next boot.
        machine = rig.lab.machine(node)
        machine.remove(f"{kmod.TREE}/ttfleet")
        machine.remove("/etc/modules-load.d")
        machine.write(f"/var/cache/tt-kmd/{KERNEL}/2.7.0/tenstorrent.ko", kmod.module_file("2.7.0"))
        kmod.depmod(machine, [])
        marks = {"kmd-version": "2.7.0", "install-mode": "container"}
        rig.kubectl(
            "label",
            "node",
            node,
            *(f"{DRIVER}/{key}={value}" for key, value in marks.items()),
            f"{FIRMWARE}/owned-by=fleet",
        )
    for node, kind, gates in (("tt-0002", FIRMWARE, {}), ("tt-0003", DRIVER, {GATE: "false"})):
        signature = {f"{kind}/cordoned-by": "fleet", f"{kind}/cordoned-at": "2026-01-01T00:00:00Z"}
        patch = {"metadata": {"annotations": signature, "labels": gates}, "spec": {"unschedulable": True}}
        rig.api.call("PATCH", f"/api/v1/nodes/{node}?fieldManager=manager", patch)
    rig.add_pod("job", "tt-0001", opens=True)
    eventually(lambda: len(vendors(rig, "pods", "--field-selector=status.phase=Running")) == 5, "the vendor's pods")


def vendors(rig, *query):
    return rig.kubectl("get", *query, "-n", OTHER_NAMESPACE, "-o", "name").split()


def test_the_switch_loses_no_workload(make_rig):
    rig = make_rig(nodes=3, instant=True)
    lay_out_as_the_vendor(rig)

    assert rig.start("ttfleet", "install-crds").wait().output.count("updated") == 2
    observer = Controller(rig, "--observe-only")
    observer.until(lambda: len(observer.said("a rollout would do this")) >= 3, "the plan")
    plan = observer.page("plan")
    assert "would stand down at present: the vendor's controller runs" in plan
    assert [entry["evicts"] for entry in observer.said("a rollout would do this")[-3:]] == [[]] * 3
    assert (rig.status("driver"), rig.kubectl("get", "leases", "-n", DEFAULT_NAMESPACE, "-o", "name")) == (
        {"observedGeneration": -1},
        "",
    )
    observer.stop()

    controller = Controller(rig)

    def stands_down_for(cause):
        controller.until(lambda: cause in rig.condition("firmware", of="StandingDown").get("message", ""), cause)
        assert (controller.runs, rig.is_cordoned("tt-0002"), controller.metrics()["ttfleet_standing_down"]) == (
            0,
            True,
            1,
        )

    stands_down_for("the vendor's controller runs")
    assert vendors(rig, "daemonsets")
    rig.kubectl("delete", "deployments", "--all", "-n", OTHER_NAMESPACE)
    stands_down_for("the vendor's flash Jobs run")
    rig.kubectl("delete", "jobs", "--all", "-n", OTHER_NAMESPACE)

    controller.reaches("driver", everywhere("Done/Ready", 3))
    controller.reaches("firmware", everywhere("Done/AlreadyUpToDate", 3))
    controller.until(lambda: not any(map(rig.is_cordoned, NODES)), "the leftover cordons to go")
    assert (vendors(rig, "daemonsets,pods"), rig.condition("firmware", of="StandingDown")) == ([], {})
    assert (list(rig.pods()), rig.cordons()[0]) == (["job"], {"tt-0002": 1, "tt-0003": 1})
    for node in NODES:
        assert (rig.versions(node), rig.happened(node, "rmmod", "reset")) == (OLD, [])
        assert rig.lab.machine(node).path(f"{kmod.TREE}/ttfleet/tenstorrent.ko").exists()
        assert GATE not in rig.labels(node)
        assert not [key for key in rig.node(node)["metadata"]["annotations"] if "cordoned" in key]
