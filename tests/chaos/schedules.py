"""Random schedules against the planner and the engine: `python -m chaos.schedules COUNT [FIRST_SEED]`."""

import sys
from collections import Counter
from multiprocessing import Pool

from support import world_losses
from support.world import play


def _play(seed):
    try:
        groups = seed % 4 > 1
        world = (
            world_losses.play(seed, groups=groups)
            if seed % 3 == 2
            else play(seed, meddling=bool(seed % 2), groups=groups, crowded=seed % 5 == 0)
        )
        return seed, world.steps, ""
    except Exception as error:
        return seed, Counter(), f"{type(error).__name__}: {str(error).splitlines()[0]}"


def main(count, first=0):
    steps, broken = Counter(), 0
    with Pool() as pool:
        for seed, taken, problem in pool.imap(_play, range(first, first + count), chunksize=50):
            steps += taken
            broken += bool(problem)
            if problem:
                print(f"seed {seed}: {problem}")
    print(", ".join(f"{step.name} {number}" for step, number in steps.most_common()))
    print(f"{count} schedules, {steps.total()} steps, {broken} with a promise broken")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
