"""Runs each case side by side with its peer or floor, and prints the ratios. The machine should be otherwise idle."""

import argparse
import os
import signal
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from . import device_cases, large_cases, repair_cases, small_cases
from .ground import Ground
from .table import table

SMALL = {name: getattr(small_cases, name) for name in ("orchestration", "build", "stragglers", "first_status")}
LARGE = {
    name: getattr(large_cases, name)
    for name in ("nothing_due", "many_hosts", "width", "thousand", "groups", "idle", "growth")
}
LARGE |= {"devices": device_cases.devices, "repair": repair_cases.repair}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join([*SMALL, *LARGE])} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="of each case on 24 nodes (default: 3)")
    args = parser.parse_args()
    cases, readings = args.cases or [*SMALL, *LARGE], []
    if unknown := set(cases).difference(SMALL, LARGE):
        parser.error(f"there is no case {min(unknown)}")

    def take(case):
        for reading in case:
            readings.append(reading)
            print(f"{reading.what}: {reading.ours:.4g}; {reading.against} {reading.theirs:.4g}", flush=True)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the lab is taken down
    # Real hosts and a real etcd do not share one disk.
    memory = "/dev/shm" if "TMPDIR" not in os.environ and os.path.isdir("/dev/shm") else None
    with tempfile.TemporaryDirectory(prefix="ttfleet-bench-", dir=memory, ignore_cleanup_errors=True) as folder:
        if small := [SMALL[name] for name in cases if name in SMALL]:
            with closing(Ground(Path(folder, "small"), 24, 2)) as ground:
                for case in small * args.rounds:
                    take(case(ground))
        for name in (name for name in cases if name in LARGE):
            take(LARGE[name](Path(folder, name)))
    print(f"\n{table(readings)}")


if __name__ == "__main__":
    main()
