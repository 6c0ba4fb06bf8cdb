"""The device services on a host of 32 chips, whose sysfs is plain files in memory: a real one is slower to read."""

import statistics
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from support.chips import GALAXY, Sysfs
from support.lab import Rig, eventually
from support.prometheus import free_address

from .table import Reading

_SCRAPES, _ROUNDS = 50, 5


def devices(folder):
    sysfs, address = Sysfs(folder / "root", GALAXY, "galaxy"), free_address()
    files = [path for part in ("sys/bus", "proc") for path in (sysfs.root / part).rglob("*") if path.is_file()]
    files = [
        str(path) for path in files if path.parent.name not in GALAXY and path.name not in ("tt_serial", "tt_asic_id")
    ]
    commands = {
        "telemetry": [f"--bind-address={address}"],
        "discovery": [],
        "fabric-agent": [f"--listen=unix:{folder}/s"],
        "dra-plugin": [f"--kubelet-dir={folder}", f"--cdi-root={folder}/cdi"],
    }
    rig = Rig(folder, nodes=1)
    try:
        own = {"NODE_NAME": "tt-0001", "TTFLEET_HOST_ROOT": str(sysfs.root)}
        runs = {name: rig.start("ttfleet", name, *flags, **own) for name, flags in commands.items()}
        eventually(lambda: all(run.output for name, run in runs.items() if name != "telemetry"), "the services")
        fetch = build_opener(ProxyHandler({})).open
        for _ in range(_ROUNDS):
            ours, floor = _median(lambda: fetch(f"http://{address}/metrics").read()), _median(lambda: _read(files))
            yield Reading("A scrape of 32 chips", ours, f"reading its {len(files)} files", floor, 3, "ms")
        for name, run in runs.items():
            peak = Path(f"/proc/{run.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
            yield Reading(f"Peak memory (RSS): {name}", int(peak) / 1024, "limit", 64, 1, "MiB")
    finally:
        rig.close()


def _read(files):
    for name in files:
        with open(name) as stream:
            stream.read()


def _median(work):
    def once():
        began = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - began)

    return statistics.median(once() for _ in range(_SCRAPES))
