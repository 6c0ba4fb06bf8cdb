"""Cordons and evictions, against the real API server."""

from support.builders import GATE, manifest
from support.lab import NEW_DRIVER, OLD, eventually

GO_ON = {"haltOnFailure": False, "maxParallel": 4}
GATED = {"nodeSelectorTerms": [{"matchExpressions": [{"key": GATE, "operator": "NotIn", "values": ["false"]}]}]}


def workload(kind, name, opens=False, **spec):
    template = {
        "metadata": {"labels": {"app": name}, "annotations": {"lab.ttfleet.io/opens-device": str(opens).lower()}},
        "spec": {"containers": [{"name": "main", "image": "none"}], **spec},
    }
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def running(rig):
    return [name for name, pod in rig.pods().items() if pod["status"]["phase"] == "Running"]


def test_anothers_cordon_stays_unless_handed_over(make_rig):
    rig = make_rig(nodes=3)
    rig.kubectl("cordon", "tt-0001", "tt-0002", "tt-0003")
    rig.kubectl("annotate", "node", "tt-0002", "driver.tenstorrent.com/cordoned-by=fleet")

    run = rig.rollout(manifest("driver"))

    assert "Pending ExternalCordon" in run.row("tt-0001")
    assert (rig.versions("tt-0001"), rig.is_cordoned("tt-0001")) == (OLD, True)
    assert (rig.versions("tt-0002"), rig.is_cordoned("tt-0002")) == (NEW_DRIVER, False)

    rig.fault("tt-0003", "load-fails")
    rig.rollout(manifest("driver", drain={"enable": False}), ok=False)

    assert (rig.versions("tt-0001"), rig.is_cordoned("tt-0001")) == (NEW_DRIVER, True)
    assert (rig.versions("tt-0003"), rig.is_cordoned("tt-0003")) == (OLD, True)


def test_an_admins_cordon_survives_a_restart_and_a_failed_drain(make_rig):
    rig = make_rig(nodes=1)
    rig.add_pod("job", "tt-0001")
    rig.protect("job")
    run = rig.start_rollout(manifest("driver"))
    eventually(lambda: "Draining (EvictionBlocked)" in run.output, "the refused eviction")
    run.kill()
    rig.kubectl("uncordon", "tt-0001")
    rig.kubectl("cordon", "tt-0001")

    again = rig.rollout(manifest("driver", drain={"timeoutSeconds": 1}))

    assert "ExternalCordon" in again.row("tt-0001")
    node = rig.node("tt-0001")
    assert (node["spec"]["unschedulable"], GATE in node["metadata"]["labels"], rig.slots()) == (True, False, {})


def test_a_budget_that_cannot_be_met_times_out_and_a_freed_one_is_retried(make_rig):
    rig = make_rig(nodes=2)
    rig.add_pod("job", "tt-0001")
    rig.protect("job")
    rig.apply(manifest("driver", drain={"timeoutSeconds": 2}))

    rig.rollout(ok=False)

    assert rig.states("driver") == {"tt-0001": "Failed/DrainTimeout", "tt-0002": "Done/Ready"}
    message = rig.status("driver")["nodes"][0]["message"]
    assert message.startswith("drain timeout after 2s: default/job")
    assert "keep-job" in message
    assert (rig.is_cordoned("tt-0001"), list(rig.pods()), rig.versions("tt-0001")) == (False, ["job"], OLD)
    assert [event["type"] for event in rig.events("Driver", "tt-0001")][-2:] == ["Warning", "Warning"]

    rig.apply(manifest("driver", drain={"timeoutSeconds": 300}))
    run = rig.start_rollout()
    eventually(lambda: rig.states("driver")["tt-0001"] == "Draining/EvictionBlocked", "the refused eviction")
    rig.kubectl("delete", "pdb", "keep-job")
    run.wait()
    assert set(rig.states("driver").values()) == {"Done/Ready"}


def test_every_way_to_a_device_counts(make_rig):
    rig = make_rig(nodes=3)
    resources = {"limits": {"tenstorrent.com/n150": "1"}}
    rig.add_pod(
        "by-resource", "tt-0001", device=False, containers=[{"name": "main", "image": "none", "resources": resources}]
    )
    for name, vendor in (("by-claim", "tenstorrent.com"), ("other-claim", "nic.example")):
        requests = [{"name": "one", "exactly": {"deviceClassName": vendor}}]
        claim = {"metadata": {"name": name}, "spec": {"devices": {"requests": requests}}}
        rig.api.call("POST", "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims", claim)
        rig.add_pod(name, "tt-0001", device=False, resourceClaims=[{"name": "one", "resourceClaimName": name}])
    rig.add_pod("bare", "tt-0002", owned=False, opens=True)
    sticky = {"tolerations": [{"operator": "Exists"}], "nodeSelector": {"kubernetes.io/hostname": "tt-0003"}}
    rig.apply(
        workload("StatefulSet", "sticky", volumes=[{"name": "d", "hostPath": {"path": "/dev/tenstorrent"}}], **sticky)
    )
    eventually(lambda: "sticky-0" in running(rig), "the StatefulSet")

    run = rig.rollout(manifest("firmware", upgrade=GO_ON, drain={"timeoutSeconds": 8}), ok=False)

    assert set(rig.pods()) - {"sticky-0"} == {"other-claim", "bare"}
    assert [rig.versions(f"tt-000{n}")[1] for n in (1, 2, 3)] == ["19.8.0.0", "19.6.0.0", "19.6.0.0"]
    assert "Pending PodNotEvictable waiting for default/bare (has no owner" in run.row("tt-0002")
    assert "default/sticky-0 (ignores the cordon, so it keeps returning)" in run.row("tt-0003")
    assert not any(rig.is_cordoned(f"tt-000{n}") for n in (1, 2, 3))


def test_both_passes_and_the_deploy_gate(make_rig):
    rig = make_rig(nodes=1)
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": GATED}}
    rig.apply(workload("DaemonSet", "telemetry", opens=True, affinity=affinity), workload("DaemonSet", "logs"))
    rig.add_pod("bare", "tt-0001", owned=False)
    rig.add_pod("chosen", "tt-0001", device=False)
    rig.add_pod("spared", "tt-0001", device=False)
    eventually(lambda: len(running(rig)) == 5, "the DaemonSets")
    before = set(rig.pods())

    rig.rollout(manifest("driver", drain={"force": True, "podSelectorLabel": "app notin (spared)"}))

    assert rig.versions("tt-0001") == NEW_DRIVER
    assert sorted(name.partition("-")[0] for name in before & set(rig.pods())) == ["logs", "spared"]
    eventually(lambda: any(name.startswith("telemetry") for name in running(rig)), "telemetry to return")


def test_a_holder_is_named_by_pid_command_and_pod(make_rig):
    rig = make_rig(nodes=1)
    rig.apply(workload("DaemonSet", "probe", opens=True))
    (pod,) = eventually(lambda: running(rig), "the DaemonSet")
    pid = rig.lab.machine("tt-0001").read("/proc/driver/tenstorrent/0/pids")

    run = rig.rollout(manifest("driver"), ok=False)

    assert f"pid {pid} (python3) in pod default/{pod}" in run.row("tt-0001")
    assert (rig.cordons()[0], rig.happened("tt-0001", "kill", "rmmod")) == ({}, [])
    rig.rollout(manifest("driver", upgrade={"forceUnload": True}))
    assert rig.versions("tt-0001") == NEW_DRIVER
