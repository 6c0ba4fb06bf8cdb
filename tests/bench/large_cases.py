"""The cases that need a lab of their own. The controller's fleets are `--instant`, with 5 pods a node and 50 at once."""

import itertools
import json
import time
from contextlib import closing
from types import SimpleNamespace

from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.registry import DRIVER
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.model import Policy
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._text import timestamp
from support.builders import manifest
from support.controller import Controller

from . import floor, meters
from .ground import PLAYBOOKS, PODS, Ground
from .table import Reading

_AT_ONCE, _PODS_EACH, _GROUP = 50, 5, 4
_CHECK = {"name": "burn-in", "command": ["burn-in"], "timeoutSeconds": 600}
_IDLE_SECONDS = 60
# It has no right to make these. The idle case itself does, and the lab's kubelet and agents.
_NOT_THE_CONTROLLERS = (
    *(("PATCH", "nodes/status"), ("PATCH", "nodereports")),
    *(("POST", "pods"), ("DELETE", "pods"), ("PATCH", "pods/status")),
)


def thousand(folder, nodes=1000):
    with closing(Ground(folder, nodes, _PODS_EACH, instant=True)) as ground:
        ours = _roll(ground)
        yield Reading(f"{nodes} nodes: peak memory", ours.mib, "limit", 256, 1, "MiB")
        least = _floor(ground)
        yield Reading(f"{nodes} nodes: wall time", ours.seconds, "floor", least.seconds, 1.5)
        yield Reading(f"{nodes} nodes: API calls per node", ours.calls / nodes, "floor", least.calls / nodes, 2, "")


def groups(folder, nodes=1000):
    at_once = _AT_ONCE // _GROUP  # the budget counts a group as one
    with closing(Ground(folder, nodes, _PODS_EACH, instant=True)) as ground:
        for place, name in enumerate(ground.names):
            ground.api.call("PATCH", f"/api/v1/nodes/{name}", {"metadata": {"labels": {"mesh": str(place // _GROUP)}}})
        ours = _roll(ground, at_once, groupBy="mesh", validation=[_CHECK])
        least = _floor(ground, at_once * _GROUP, _CHECK)
        yield Reading(f"{nodes} nodes in groups, validated: wall time", ours.seconds, "floor", least.seconds, 1.5)


def width(folder, nodes=100):
    with closing(Ground(folder, nodes, _PODS_EACH, instant=True)) as ground:
        wide, narrow = _roll(ground), _roll(ground, 4)
        yield Reading(f"{_AT_ONCE} nodes at once: median cordon", wide.median, "4 at once", narrow.median, 3)


def many_hosts(folder, sizes=(240, 24)):
    runs = []
    for hosts in sizes:
        with closing(Ground(folder.with_name(f"{folder.name}-{hosts}"), hosts, 2)) as ground:
            runs.append(ground.timed(PLAYBOOKS / "ours.yml", policy=ground.write("policy.yml", ground.next_policy(4))))
    (many, few), (large, small) = sizes, runs
    for what, name in (("wall time", "wall"), ("CPU", "cpu")):
        ours, theirs = getattr(large, name) / many, getattr(small, name) / few
        yield Reading(f"Orchestration of {many} hosts: {what} per host", ours, f"{few} hosts", theirs, 1.3)


def idle(folder, nodes=1000):
    with closing(Ground(folder, nodes, 0, instant=True)) as ground:
        controller = Controller(ground)
        ground.apply(manifest("driver", version="2.7.0"))
        controller.until(lambda: ground.condition("driver").get("reason") == "AllReady", "the status", 900)
        yield from _idle(ground, controller)


def growth(folder, sizes=(5000, 500)):
    runs = []
    for nodes in sizes:
        with closing(Ground(folder.with_name(f"{folder.name}-{nodes}"), nodes, _PODS_EACH, instant=True)) as ground:
            runs.append(_roll(ground))
    (many, few), (large, small) = sizes, runs
    yield Reading(f"{many} nodes: time per node", large.seconds / many, f"{few} nodes", small.seconds / few, 1.5)
    yield Reading(f"{many} nodes: API calls per node", large.calls / many, f"{few} nodes", small.calls / few, 1.5, "")
    yield Reading(f"{many} nodes: peak memory", large.mib, "limit", 512, 1, "MiB")
    yield Reading(f"{many} nodes: size of the policy", large.kib, "limit", 1536, 1, "KiB")


def nothing_due(folder, nodes=100):
    with closing(Ground(folder, nodes, 0)) as ground:
        policies = manifest("driver", version="2.7.0"), manifest("firmware", version="19.6.0")
        output = ground.start_rollout(*policies, args=["-vvv"]).wait(quiet=True).output
        yield Reading(
            f"{nodes} hosts that are right: module calls", output.count("Using module file"), "hosts", nodes, 1, ""
        )


def _roll(ground, at_once=_AT_ONCE, **upgrade):
    ground.fill()
    controller = Controller(ground)
    footprint, calls, began = (
        meters.Footprint(controller.run.process.pid),
        meters.api_calls(ground.api),
        time.monotonic(),
    )
    ground.apply(ground.next_policy(at_once, **upgrade))
    controller.until(lambda: len(ground.out.ended) == len(ground.names), "the rollout", 4 * 3600)
    controller.until(lambda: ground.condition("driver").get("reason") == "AllReady", "the last status")
    seconds, calls = time.monotonic() - began, meters.calls_since(calls, ground.api)
    footprint.stop()
    controller.stop(quiet=True)
    each = {" ".join(key): round(count / len(ground.names), 1) for key, count in calls.items()}
    print(
        f"{len(ground.names)} nodes: {seconds:.0f} s, {footprint.peak_mib:.0f} MiB, median cordon {ground.out.median:.1f} s"
    )
    print("  calls per node:", ", ".join(f"{key} {count}" for key, count in sorted(each.items()) if count), flush=True)
    kib = len(json.dumps(ground.policy("driver"), separators=(",", ":"))) / 1024
    return SimpleNamespace(
        seconds=seconds, mib=footprint.peak_mib, calls=sum(calls.values()), kib=kib, median=ground.out.median
    )


def _floor(ground, at_once=_AT_ONCE, check=None):
    ground.fill()
    policy = Policy.from_manifest(DRIVER, ground.next_policy(at_once))
    ground.kubectl("delete", "tenstorrentdriverpolicies", "--all")
    calls = meters.api_calls(ground.api)
    seconds = floor.roll_with_jobs(ground.lab, ground.names, at_once, policy, check)
    return SimpleNamespace(seconds=seconds, calls=sum(meters.calls_since(calls, ground.api).values()))


def _idle(ground, controller):
    """Each node posts its status once a minute, five times as often as a kubelet, and five pods a second come and go."""
    controller.settles()
    footprint, calls, began = (
        meters.Footprint(controller.run.process.pid),
        meters.api_calls(ground.api),
        time.monotonic(),
    )
    footprint.stop()
    cpu, names = footprint.cpu_seconds, itertools.cycle(ground.names)
    for beat in range(len(ground.names)):
        node, condition = next(names), {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp(time.time())}
        ground.api.call("PATCH", f"/api/v1/nodes/{node}/status", {"status": {"conditions": [condition]}})
        if beat % 3 == 0:
            ground.api.call("POST", PODS, ground.pod(f"passing-{beat}", node))
            ground.api.call("DELETE", f"{PODS}/passing-{beat}")
        time.sleep(max(0, began + (beat + 1) * _IDLE_SECONDS / len(ground.names) - time.monotonic()))
    share = 100 * (footprint.cpu_seconds - cpu) / (time.monotonic() - began)
    writes = meters.writes_among(meters.calls_since(calls, ground.api))
    controller.stop(quiet=True)
    print("  writes, by anyone:", writes, flush=True)
    own = sum(count for write, count in writes.items() if write not in _NOT_THE_CONTROLLERS)
    yield Reading(f"Idle at {len(ground.names)} nodes: CPU", share, "limit", 2, 1, "%")
    yield Reading(f"Idle at {len(ground.names)} nodes: writes", own, "limit", 0, 1, "")
