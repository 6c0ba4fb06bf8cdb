"""The controller patches and reboots, beside Slurm and other tools, and lets a new node in when it is ready."""

import pytest
from support.builders import manifest
from support.controller import Controller, everywhere
from support.lab import eventually
from support.slurm import Slurm

CONTROL_PLANE, OWN, PLAIN = "tt-0001", "tt-0002", "cpu-0001"
TAINT = "ttfleet.io/startup"


def reboots(rig, name):
    return sum("reboot" in event["args"] for event in rig.happened(name, "systemctl"))


def taints(rig, name):
    return [one["key"] for one in rig.node(name)["spec"].get("taints", ())]


def test_it_replaces_kured_on_every_node_and_survives_the_reboot_of_its_own(make_rig):
    rig = make_rig(nodes=3, plain_nodes=1, instant=True)
    names = [*everywhere("", 3), PLAIN]
    rig.kubectl("label", "node", CONTROL_PLANE, "node-role.kubernetes.io/control-plane=")
    rig.add_pod("web", PLAIN, device=False)
    rig.apply(manifest("maintenance", id=None, reboot="IfRequired", allNodes=True, paused=True))
    controller = Controller(rig, NODE_NAME=OWN)
    controller.reaches("maintenance", dict.fromkeys(names, "Done/NoRebootRequired"))
    for name in names:
        rig.fault(name, "reboot-required")
    controller.reaches("maintenance", dict.fromkeys(names, "Pending/Paused"))

    rig.kubectl("patch", "ttmp", "fleet", "--type=merge", "-p", '{"spec": {"paused": false}}')
    eventually(lambda: reboots(rig, OWN), "the reboot of its own node")
    controller.run.kill()
    Controller(rig, NODE_NAME=OWN).reaches("maintenance", dict.fromkeys(names, "Done/NoRebootRequired"))

    assert (rig.cordon_order()[2:], rig.cordons()) == ([OWN, CONTROL_PLANE], (dict.fromkeys(names, 1), 1))
    assert ([reboots(rig, name) for name in names], rig.pods()) == ([1] * 4, {})


@pytest.mark.parametrize("instant", [True, False], ids=["instant", "real Jobs"])
def test_a_node_under_both_managers_is_drained_in_both(make_rig, instant):
    rig = make_rig(nodes=1, slurm=("tt-0001",), instant=instant)
    slurm, controller = Slurm(rig), Controller(rig)
    job = slurm.submit("tt-0001")
    command = ["apt-get", "upgrade", "{{ 7 * 7 }} $(HOME)"]
    rig.apply(manifest("maintenance", command=command, reboot="IfRequired", drain={"timeoutSeconds": 1}))
    controller.until(lambda: rig.states("maintenance") == {"tt-0001": "Draining/WaitingForCompletion"}, "the wait")
    assert (rig.is_cordoned("tt-0001"), slurm.node("tt-0001")) == (True, "ttfleet: out of service for a rollout")
    assert f"Slurm job {job} (train)" in rig.entry("maintenance", "tt-0001")["message"]

    slurm.finish(job)
    controller.reaches("maintenance", {"tt-0001": "Done/Maintained"})

    assert (slurm.has_finished(job), slurm.told("tt-0001"), slurm.node("tt-0001")) == (
        True,
        ["DRAIN", "RESUME"],
        "open",
    )
    assert [event["args"] for event in rig.happened("tt-0001", "apt-get")] == [command[1:]]
    assert (rig.cordons()[0], rig.entry("maintenance", "tt-0001")["currentVersion"]) == ({"tt-0001": 1}, "patch-1")


def test_a_new_node_waits_under_its_taint_and_a_node_maintenance_holds_the_budget(make_rig):
    rig = make_rig(nodes=2, plain_nodes=1, instant=True)
    names, schema = (
        {"plural": "nodemaintenances", "kind": "NodeMaintenance"},
        {"x-kubernetes-preserve-unknown-fields": True},
    )
    version = {
        "name": "v1alpha1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", **schema}},
    }
    spec = {"group": "maintenance.nvidia.com", "scope": "Namespaced", "names": names, "versions": [version]}
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}
    rig.apply({**crd, "metadata": {"name": "nodemaintenances.maintenance.nvidia.com"}})
    rig.kubectl("wait", "--for=condition=Established", "crd/nodemaintenances.maintenance.nvidia.com")
    request = {"apiVersion": "maintenance.nvidia.com/v1alpha1", "kind": "NodeMaintenance", "metadata": {"name": "nic"}}
    status = {"conditions": [{"type": "Ready", "reason": "Ready"}]}
    rig.apply({**request, "spec": {"nodeName": "tt-0001"}, "status": status}, manifest("driver"))
    rig.kubectl("taint", "node", "tt-0002", PLAIN, f"{TAINT}:NoSchedule", "team=ml:NoSchedule")
    controller = Controller(rig)

    controller.reaches("driver", everywhere("Pending/OtherMaintenance", 2))
    assert "used up by tt-0001 (taken out by NodeMaintenance default/nic)" in rig.entry("driver", "tt-0002")["message"]
    assert "OtherMaintenance" in rig.ttfleet("doctor", "--from-labels", ok=False)
    controller.until(lambda: taints(rig, PLAIN) == ["team"], "the node with no device to be let in")
    assert (TAINT in taints(rig, "tt-0002"), rig.cordons()[0]) == (True, {})

    rig.kubectl("delete", "nodemaintenance", "nic")
    controller.reaches("driver", everywhere("Done/Ready", 2))
    controller.until(lambda: taints(rig, "tt-0002") == ["team"], "the new node to be let in")
    said = [{one["type"] for one in node["status"]["conditions"] if one["status"] == "True"} for node in rig.history]
    assert {"MaintenancePlanned", "MaintenanceInProgress", "Drained"} <= set().union(*said)
    assert {one["type"] for one in rig.node("tt-0002")["status"]["conditions"]} == {"Ready", "TenstorrentHealthy"}
