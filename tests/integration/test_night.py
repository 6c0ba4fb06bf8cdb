"""One night for a mixed fleet: driver, firmware, a patch and a reboot, under Kubernetes, Slurm, both and neither."""

import random
import time

import pytest
from support.builders import manifest
from support.lab import NEW, eventually
from support.slurm import Slurm

BOTH, SLURM, PLAIN = "tt-0001", "bare-0001", "bare-0002"
KERNEL = "6.11.0-9-generic"


def policies(parallel):
    rules = {"upgrade": {"maxParallel": parallel}, "drain": {"timeoutSeconds": 20, "waitForCompletion": {}}}
    command = ["apt-get", "install", f"linux-image-{KERNEL}", f"linux-headers-{KERNEL}", "-{{ 7 * 7 }}$(id)"]
    patch = manifest("maintenance", command=command, reboot="IfRequired", allNodes=True, **rules)
    rules["drain"] = {"timeoutSeconds": 20}
    return manifest("driver", **rules), manifest("firmware", **rules), patch


def assert_done_once(rig, slurm, jobs):
    for machine in rig.lab.machines():
        name, reboots = (
            machine.name,
            [one for one in rig.happened(machine.name, "systemctl") if "reboot" in one["args"]],
        )
        (patch,) = rig.happened(name, "apt-get")
        assert (patch["args"][-1], machine.kernel, len(reboots)) == ("-{{ 7 * 7 }}$(id)", KERNEL, 1), name
        assert rig.versions(name) == (NEW if machine.chips else (None,))
        assert not any(one["holders"] for one in rig.happened(name, "rmmod", "write-begins", "reset", "apt-get"))
    for name, job in jobs.items():
        assert (slurm.has_finished(job), slurm.told(name), slurm.node(name)) == (True, ["DRAIN", "RESUME"], "open")
    nodes = rig.kubectl("get", "nodes", "-o", "jsonpath={..metadata.name}").split()
    assert (rig.cordons()[0], any(map(rig.is_cordoned, nodes)), rig.slots()) == (dict.fromkeys(nodes, 1), False, {})


def test_each_node_is_drained_once_and_no_job_is_lost_though_the_run_is_killed(make_rig):
    rig = make_rig(nodes=1, bare_hosts=2, slurm=(BOTH, SLURM))
    slurm = Slurm(rig)
    jobs = {name: slurm.submit(name, "--time=60") for name in (BOTH, SLURM)}
    rig.fault(PLAIN, "device-held")
    rig.fault(SLURM, "slow-patch=2")
    rig.add_pod("web", BOTH, device=False)
    plan = rig.plan(*policies(3))
    assert f"wait for Slurm job {jobs[SLURM]} (train)" in plan[SLURM]["steps"]
    assert (plan[PLAIN]["steps"][0].endswith("(train-model)"), plan[PLAIN]["blockedBy"]) == (True, [])

    run = rig.start_rollout(*policies(3))
    eventually(lambda: run.output.count("WaitingForCompletion") == 3 or run.process.poll(), "the waits")
    conditions = {one["type"] for one in rig.node(BOTH)["status"]["conditions"]}
    assert (conditions, list(rig.pods())) == ({"Ready", "MaintenanceInProgress", "DrainInProgress"}, ["web"])
    assert [slurm.node(name) for name in jobs] == ["ttfleet: out of service for a rollout"] * 2
    rig.fault(PLAIN, "device-held", clear=True)
    for job in jobs.values():
        slurm.finish(job)
    eventually(lambda: rig.happened(SLURM, "apt-get") or run.process.poll(), "the patch")
    run.kill()
    rig.rollout(*policies(3))

    assert_done_once(rig, slurm, jobs)
    assert [one["type"] for one in rig.node(BOTH)["status"]["conditions"]] == ["Ready"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_night_that_is_killed_at_random(make_rig, seed):
    rig = make_rig(nodes=2, plain_nodes=1, bare_hosts=3, slurm=(BOTH, SLURM, "bare-0003"))
    dice, slurm = random.Random(seed), Slurm(rig)
    jobs = {name: slurm.submit(name) for name in (BOTH, SLURM, "bare-0003")}
    rig.add_pod("web", "tt-0002", device=False)
    rig.fault(PLAIN, "device-held")
    ends = [
        *(lambda job=job: slurm.finish(job) for job in jobs.values()),
        lambda: rig.fault(PLAIN, "device-held", True),
    ]
    for end in dice.sample([*ends, *[str] * 4], 8):
        run = rig.start_rollout(*policies(2))
        time.sleep(dice.uniform(8, 30))
        run.kill()
        end()
    rig.rollout(*policies(2))

    assert_done_once(rig, slurm, jobs)
    assert rig.rollout(*policies(2)).changed == 0


def test_a_host_that_does_not_come_back_halts_the_rollout(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    rig.fault(SLURM, "reboot-hangs")
    policy = manifest("maintenance", reboot="Always", rebootTimeoutSeconds=1)

    run = rig.rollout(policy, ok=False, ttfleet_reconnect_timeout=0)

    assert "Failed RebootFailed the host did not come back from its reboot after 1 s" in run.row(SLURM)
    assert ("Pending RolloutHalted" in run.row(PLAIN), rig.happened(PLAIN, "systemctl")) == (True, [])
