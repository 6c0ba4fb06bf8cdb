"""The controller, left alone: canaries, gates, windows, reboots, stalls and the ways out."""

from datetime import UTC, datetime, timedelta

from support.builders import manifest
from support.controller import Controller, everywhere
from support.lab import NEW_DRIVER, OLD
from support.receiver import TOKEN

ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"


def stalled(rig, kind="driver"):
    condition = rig.condition(kind, of="Stalled")
    return condition.get("status") == "True" and condition["reason"]


def test_the_order_is_canary_idle_busy_blocked_and_the_controllers_own(make_rig, receiver):
    rig = make_rig(nodes=5, instant=True)
    rig.add_pod("kept", "tt-0002")
    rig.protect("kept")
    rig.add_pod("busy", "tt-0003")
    controller = Controller(rig, NODE_NAME="tt-0001", TTFLEET_WEBHOOK_URL=receiver.url)
    rig.apply(manifest("driver", upgrade={"canary": {"soakSeconds": 4}}))

    controller.until(lambda: rig.states("driver").get("tt-0005") == "Pending/CanarySoaking", "the soak")
    assert (rig.states("driver")["tt-0002"], rig.cordon_order()) == ("Pending/EvictionBlocked", ["tt-0004"])
    controller.until(lambda: rig.states("driver")["tt-0002"] == "Draining/EvictionBlocked", "the blocked drain")
    rig.kubectl("delete", "pdb", "keep-kept")
    controller.reaches("driver", everywhere("Done/Ready", 5))

    assert rig.cordon_order() == ["tt-0004", "tt-0005", "tt-0003", "tt-0002", "tt-0001"]
    controller.until(lambda: receiver.events == ["start", "completion"], "the notifications")
    assert TOKEN not in controller.run.output


def test_a_sick_canary_halts_and_the_ways_out_survive_gitops(make_rig, receiver):
    rig = make_rig(nodes=2, instant=True)
    controller = Controller(rig, TTFLEET_WEBHOOK_URL=receiver.url)
    policy = manifest("driver", upgrade={"canary": {"soakSeconds": 25}})
    rig.ttfleet("pause")
    rig.apply(policy)
    controller.reaches("driver", everywhere("Pending/Paused", 2))
    rig.kubectl("replace", "--force", "-f", str(rig.folder / rig.write("git.yml", policy)))
    controller.reaches("driver", everywhere("Pending/Paused", 2))
    assert (controller.runs, stalled(rig)) == (0, False)

    rig.ttfleet("resume")
    controller.until(lambda: rig.states("driver")["tt-0002"] == "Pending/CanarySoaking", "the soak")
    rig.fault("tt-0001", "no-heartbeat")
    controller.reaches("driver", {"tt-0001": "Failed/CanaryUnhealthy", "tt-0002": "Pending/RolloutHalted"})
    controller.until(lambda: receiver.events == ["start", "failure", "halt"], "the notifications")
    assert "heartbeat of 0000:01:00.0" in receiver.bodies[1]["text"]
    assert (stalled(rig), rig.versions("tt-0002")) == ("RolloutHalted", OLD)

    rig.ttfleet("release", "tt-0001")
    controller.until(lambda: rig.versions("tt-0002") == NEW_DRIVER, "the next canary")
    assert rig.policy("driver")["metadata"]["generation"] == 1


def test_what_uses_up_the_budget_is_named_and_release_keeps_the_cordon(make_rig):
    rig = make_rig(nodes=3, instant=True)
    rig.kubectl("cordon", "tt-0003")
    rig.fault("tt-0001", "heartbeat-stops")
    rig.fault("tt-0002", "slow-build=3")
    rig.add_pod("busy", "tt-0002")
    controller = Controller(rig)
    upgrade = {"maxParallel": 2, "maxUnavailable": 2, "haltOnFailure": False}
    rig.apply(manifest("driver", upgrade=upgrade))
    controller.until(lambda: stalled(rig) == "TooManyUnavailable", "the stall")
    message = rig.condition("driver", of="Stalled")["message"]
    assert "tt-0001 (the heartbeat of 0000:01:00.0 stands still), tt-0003 (cordoned)" in message
    metric = "ttfleet_rollout_stalled_seconds fleet driver TooManyUnavailable"
    controller.until(lambda: controller.metrics().get(metric, 0) > 2, "the metric to rise")
    assert controller.metrics()["ttfleet_node_slot_seconds tt-0001 true"] > 0

    rig.ttfleet("release", "tt-0001")
    rig.kubectl("uncordon", "tt-0003")
    controller.reaches("driver", {"tt-0001": "Pending/Released", "tt-0002": "Done/Ready", "tt-0003": "Done/Ready"})
    assert (rig.is_cordoned("tt-0001"), rig.slots(), stalled(rig)) == (True, {}, False)

    rig.fault("tt-0001", "heartbeat-stops", clear=True)
    rig.ttfleet("retry", "tt-0001")
    controller.reaches("driver", everywhere("Done/Ready", 3))
    assert not rig.is_cordoned("tt-0001")


def test_a_gate_that_cannot_be_read_is_closed_and_a_dead_receiver_delays_nothing(make_rig, receiver):
    rig = make_rig(nodes=1, instant=True)
    receiver.answering.clear()
    controller = Controller(rig, TTFLEET_WEBHOOK_URL=receiver.url)
    flag = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": "go"}
    rig.apply(
        manifest("driver", upgrade={"healthGates": [{"name": "go", "object": flag, "expression": "data.go == 'yes'"}]})
    )
    controller.until(lambda: stalled(rig) == "HealthGateClosed", "the closed gate")
    assert "in the chart with healthGates.rules" in rig.entry("driver", "tt-0001")["message"]

    rig.kubectl("create", "role", "gate", "--verb=get", "--resource=configmaps")
    rig.kubectl("create", "rolebinding", "gate", "--role=gate", "--group=system:serviceaccounts")
    controller.until(lambda: "there is no such ConfigMap" in rig.entry("driver", "tt-0001")["message"], "a new cause")
    assert not rig.cordon_order()
    rig.kubectl("create", "configmap", "go", "--from-literal=go=yes")
    controller.reaches("driver", everywhere("Done/Ready", 1))
    assert not receiver.bodies


def test_a_window_opens_by_itself(make_rig):
    rig = make_rig(nodes=1, instant=True)
    controller = Controller(rig)
    opens = (datetime.now(UTC) + timedelta(seconds=75)).replace(second=0, microsecond=0)
    rig.apply(
        manifest(
            "driver", upgrade={"windows": [{"start": f"{opens:%H:%M}", "end": f"{opens + timedelta(hours=1):%H:%M}"}]}
        )
    )
    controller.reaches("driver", everywhere("Pending/OutsideWindow", 1))
    assert f"{opens:%Y-%m-%dT%H:%M}:00Z" in rig.condition("driver", of="Stalled")["message"]
    assert controller.runs == 0
    controller.reaches("driver", everywhere("Done/Ready", 1))
    assert rig.happened("tt-0001", "rmmod")[0]["time"] >= opens.timestamp()


def test_its_own_node_reboots_once_and_only_without_idle_volumes(make_rig):
    rig = make_rig(nodes=1)
    for name in ("idle", "used"):
        spec = {"attacher": "csi.example.com", "nodeName": "tt-0001", "source": {"persistentVolumeName": f"pv-{name}"}}
        rig.api.call("POST", ATTACHMENTS, {"metadata": {"name": name, "finalizers": ["example.com/csi"]}, "spec": spec})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}, "volumeName": "pv-used"}
    controller = Controller(rig, NODE_NAME="tt-0001")
    ours = "/api/v1/namespaces/tt-k8s-driver-manager-system"  # a drain spares its pods
    rig.api.call("POST", f"{ours}/persistentvolumeclaims", {"metadata": {"name": "logs"}, "spec": claim})
    volumes = [{"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}}]
    pod = {"nodeName": "tt-0001", "containers": [{"name": "main", "image": "none"}], "volumes": volumes}
    rig.api.call("POST", f"{ours}/pods", {"metadata": {"name": "logger"}, "spec": pod})
    assert "is not cordoned" in rig.ttfleet("detach", "tt-0001", ok=False)

    rig.fault("tt-0001", "needs-reboot")
    machine = rig.lab.machine("tt-0001")
    boot = machine.boot_id
    rig.apply(manifest("firmware", upgrade={"allowReboot": True}))
    controller.until(lambda: stalled(rig, "firmware") == "VolumesAttached", "the wait for the volume")
    message = rig.entry("firmware", "tt-0001")["message"]
    assert ("pv-idle" in message, "pv-used" in message, "`ttfleet detach tt-0001`" in message) == (True, False, True)
    assert machine.boot_id == boot

    rig.ttfleet("detach", "tt-0001")
    assert [one["metadata"]["name"] for one in rig.api.items(ATTACHMENTS)] == ["used"]
    controller.until(lambda: controller.jobs("reboot"), "the Job that reboots")
    controller.run.kill()  # as the reboot would
    Controller(rig, NODE_NAME="tt-0001").reaches("firmware", everywhere("Done/FlashSucceeded", 1))
    assert (
        sum(one["args"][0] == "reboot" for one in rig.happened("tt-0001", "systemctl")),
        machine.boot_id != boot,
        rig.is_cordoned("tt-0001"),
    ) == (
        1,
        True,
        False,
    )
