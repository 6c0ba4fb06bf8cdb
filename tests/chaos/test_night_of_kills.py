"""A patch night by playbook, killed at random times. It is a part of `make chaos`."""

import random
import time

import pytest
from support.patch_night import BOTH, PLAIN, SLURM, assert_done_once, policies
from support.slurm import Slurm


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
