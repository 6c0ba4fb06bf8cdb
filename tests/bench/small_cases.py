"""The cases on 24 nodes, 4 at once, with 2 pods each."""

import sys
import time

from support.controller import Controller, everywhere
from support.lab import ROLLOUT, eventually

from . import floor
from .ground import PLAYBOOKS
from .table import Reading

_AT_ONCE = 4
_EMPTY_RUN = """
import sys, time, ansible_runner
began = time.monotonic()
runner = ansible_runner.run(private_data_dir="runner", playbook=sys.argv[1], quiet=True)
print(time.monotonic() - began)
sys.exit(runner.rc)
"""


def _policy_file(ground):
    return ground.write("policy.yml", ground.next_policy(_AT_ONCE))


def orchestration(ground):
    peer = ground.peer()
    ours = ground.timed(PLAYBOOKS / "ours.yml", policy=_policy_file(ground))
    whole = ground.timed(ROLLOUT, policy=_policy_file(ground))
    ground.fill()
    least = floor.roll(ground.lab, ground.names, _AT_ONCE)
    yield Reading("Orchestration alone: wall time", ours.wall, "peer", peer.wall, 0.07)
    yield Reading("Orchestration alone: wall time", ours.wall, "floor", least)
    yield Reading("Orchestration alone: CPU", ours.cpu, "peer", peer.cpu, 0.05)
    yield Reading("Whole driver rollout: wall time", whole.wall, "idle peer", peer.wall, 0.7)
    yield Reading("Whole driver rollout: median cordon", whole.median, "idle peer", peer.median, 0.25)


def build(ground):
    for name in ground.names:
        ground.fault(name, "slow-build=20")
    peer = ground.peer(
        work=str(PLAYBOOKS / "tasks/roles.yml"), kmd_version=ground.next_policy(_AT_ONCE)["spec"]["version"]
    )
    playbook = ground.timed(ROLLOUT, forks=12, policy=_policy_file(ground))
    ground.fill()
    controller = Controller(ground)
    ground.apply(ground.next_policy(_AT_ONCE))
    controller.until(lambda: len(ground.out.ended) == len(ground.names), "the rollout", 1800)
    controller.reaches("driver", everywhere("Done/Ready", len(ground.names)))
    _leave(ground, controller)
    for name in ground.names:
        ground.fault(name, "slow-build", clear=True)
    yield Reading("20 s build: median cordon, playbook", playbook.median, "peer", peer.median, 0.06)
    yield Reading("20 s build: median cordon, controller", ground.out.median, "peer", peer.median, 0.05)


def stragglers(ground):
    seconds = {name: 4 if place % 8 else 20 for place, name in enumerate(ground.names, start=1)}
    ground.fill()
    floor.roll(ground.lab, ground.names, _AT_ONCE, lambda name: time.sleep(seconds[name]))
    ground.await_cordons()
    least = ground.out.span
    ours = ground.timed(PLAYBOOKS / "ours.yml", policy=_policy_file(ground), seconds=seconds)
    peer = ground.peer(work=str(PLAYBOOKS / "tasks/sleep.yml"), seconds=seconds)
    yield Reading("Stragglers: first cordon to last uncordon", ours.span, "floor", least, 1.25)
    yield Reading("Stragglers: first cordon to last uncordon", ours.span, "peer", peer.span)


def first_status(ground):
    empty = ground.folder / ground.write("empty.yml", [{"hosts": "localhost", "gather_facts": False, "tasks": []}])
    (ground.folder / "runner").mkdir(exist_ok=True)
    runner = float(ground.start(sys.executable, "-c", _EMPTY_RUN, empty).wait(quiet=True).output.split()[-1])
    controller, policy = Controller(ground), ground.next_policy(_AT_ONCE)
    controller.until(lambda: controller.said("leading"), "the Lease")
    began = time.monotonic()
    ground.apply(policy)
    eventually(lambda: ground.states("driver"), "the first status", pause=0.01)
    seconds = time.monotonic() - began
    _leave(ground, controller)
    yield Reading("From kubectl apply to the first status", seconds, "empty run", runner, 2)


def _leave(ground, controller):
    ground.kubectl("delete", "tenstorrentdriverpolicies", "--all")
    controller.until(lambda: time.sleep(1) or controller.is_between_runs, "the run's end")
    controller.stop(quiet=True)
