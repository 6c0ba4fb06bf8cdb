"""How soon a hung chip is noticed and cured, and what watching for one costs."""

import itertools
import threading
import time
from contextlib import closing

from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._files import write_atomically
from support.builders import manifest
from support.chips import GALAXY, Sysfs
from support.controller import Controller
from support.lab import eventually

from . import meters
from .ground import Ground
from .table import Reading

_ROUNDS, _REST_SECONDS, _AFTER_SECONDS = 3, 60, 5
_AGENT_SECONDS = 5  # between the looks of a real agent; the lab's looks ten times as often
_WATCHED = "cpu-0001"  # the lab runs no agent for it


def repair(folder):
    with closing(Ground(folder, 1, 1, plain_nodes=1)) as ground:
        controller = Controller(ground)
        yield from _watching(ground)
        yield from _curing(ground, controller)


def _watching(ground):
    """By the real agent and DRA plugin, at their default intervals, on 32 chips whose heartbeats move."""
    sysfs, stop = Sysfs(ground.folder / "root", GALAXY, "galaxy"), threading.Event()
    for name in ("osrelease", "hostname", "random/boot_id"):
        sysfs.write(f"proc/sys/kernel/{name}", ground.lab.machine(_WATCHED).read(f"/proc/sys/kernel/{name}"))
    threading.Thread(target=_beat, args=(sysfs, stop), daemon=True).start()
    own = {"NODE_NAME": _WATCHED, "TTFLEET_HOST_ROOT": str(sysfs.root)}
    folders = f"--kubelet-dir={ground.folder}", f"--cdi-root={ground.folder}/cdi"
    runs = [ground.start("ttfleet", *command, **own) for command in (["agent"], ["dra-plugin", *folders])]
    _await_health(ground, "True")
    eventually(lambda: "published the devices" in runs[1].output, "the plugin's first slice")

    footprints, calls = [meters.Footprint(run.process.pid) for run in runs], meters.api_calls(ground.api)
    before = [one.cpu_seconds for one in footprints]
    time.sleep(_REST_SECONDS)
    for what, one, cpu in zip(("agent", "DRA plugin"), footprints, before, strict=True):
        one.stop()
        yield Reading(
            f"Watching 32 chips: CPU, {what}", 100 * (one.cpu_seconds - cpu) / _REST_SECONDS, "limit", 1, 1, "%"
        )
    writes = meters.writes_among(meters.calls_since(calls, ground.api))
    print("  writes, by anyone:", writes, flush=True)
    yield Reading("Watching 32 chips: writes", sum(writes.values()), "limit", 0, 1, "")

    serial = sysfs.folder(GALAXY[5]) / "tt_serial"
    well = serial.read_text()
    for _ in range(_ROUNDS):  # each begins just after a look, which is the worst case
        began = time.monotonic()
        serial.write_text("F" * 16)
        _await_health(ground, "False")
        yield Reading("From a hang to the condition", time.monotonic() - began, "limit", 15, 1)
        serial.write_text(well)
        _await_health(ground, "True")
    stop.set()
    for run in runs:
        run.kill()


def _curing(ground, controller):
    """With real Jobs. The lab's pod exits at once, and its reset takes no time."""
    ground.apply(manifest("repair", afterSeconds=_AFTER_SECONDS, cooldownSeconds=0, maxAttempts=_ROUNDS))
    ground.names.remove(_WATCHED)
    (node,) = ground.names
    for _ in range(_ROUNDS):
        controller.reaches("repair", {node: "Done/Healthy"})
        ground.fill()
        began = time.monotonic()
        ground.fault(node, "chip-hung")
        controller.until(lambda: node in ground.out.ended, "the repair")
        seconds = ground.out.ended[node] - began - _AFTER_SECONDS + _AGENT_SECONDS
        yield Reading("From a hang to schedulable, beyond afterSeconds", seconds, "limit", 30, 1)


def _await_health(ground, status):
    eventually(lambda: ground.health(_WATCHED).get("status") == status, f"the condition to be {status}", pause=0.05)


def _beat(sysfs, stop):
    files = [sysfs.folder(address) / "tt_heartbeat" for address in GALAXY]
    for count in itertools.takewhile(lambda _: not stop.wait(0.1), itertools.count(8)):
        for path in files:
            write_atomically(path, str(count).encode())
