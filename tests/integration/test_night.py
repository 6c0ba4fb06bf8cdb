"""One night for a mixed fleet: driver, firmware, a patch and a reboot, under Kubernetes, Slurm, both and neither."""

from support.builders import manifest
from support.lab import eventually
from support.patch_night import BOTH, PLAIN, SLURM, assert_done_once, policies
from support.slurm import Slurm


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


def test_a_host_that_does_not_come_back_halts_the_rollout(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    rig.fault(SLURM, "reboot-hangs")
    policy = manifest("maintenance", reboot="Always", rebootTimeoutSeconds=1)

    run = rig.rollout(policy, ok=False, ttfleet_reconnect_timeout=0)

    assert "Failed RebootFailed the host did not come back from its reboot after 1 s" in run.row(SLURM)
    assert ("Pending RolloutHalted" in run.row(PLAIN), rig.happened(PLAIN, "systemctl")) == (True, [])
