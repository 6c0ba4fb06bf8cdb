"""Which ranks a new pod gets. It follows from the Jobs and pods that there are, so a restart forgets nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from ...plugins.module_utils._errors import InputError
from ._labels import CREATE, ENABLED, RANK, SIZE, Job, Seat

INIT = "-init-"


def founder(jobs: Iterable[Job], namespace: str) -> Job | None:
    """The Job that gives the namespace its size, while any of its Jobs runs. A later one cannot take it over."""
    own = [job for job in jobs if job.namespace == namespace]
    live_homes = {job.home for job in own if job.is_running}
    sized = sorted((job for job in own if job.size), key=lambda job: (job.created, job.uid))
    return next((job for job in sized if job.home in live_homes), None)


def size_of(jobs: Collection[Job], namespace: str) -> int:
    """The number of ranks in a PMIx namespace; 0 if no running job has it."""
    if job := founder(jobs, namespace):
        return job.size
    main, _, depth = namespace.rpartition(INIT)
    job = founder(jobs, main) if depth.isdecimal() else None
    return job.init_size if job else 0


def founder_for(new: Seat, jobs: Collection[Job]) -> Job:
    own = [job for job in jobs if (job.home, job.namespace) == (new.home, new.namespace)]
    if flawed := next((job for job in own if job.problem and job.is_running), None):
        raise InputError(f"Job {flawed.name}: {flawed.problem}")
    if (job := founder(jobs, new.namespace)) and job.home == new.home:
        return job
    if any(job.is_running and not job.size for job in own):
        advice = f"one of the JobSet's Jobs needs the labels {CREATE}=true and {SIZE}"
        raise InputError(f"the PMIx namespace {new.namespace} has no size yet: {advice}")
    raise InputError(
        f"the PMIx namespace {new.namespace} is unknown: no running Job in {new.home} with {ENABLED}=true has it"
    )


def choose(new: Seat, asked: Sequence[int], jobs: Collection[Job], seats: Collection[Seat]) -> tuple[int, ...]:
    size = founder_for(new, jobs).size
    seats = [seat for seat in seats if (seat.home, seat.namespace) == (new.home, new.namespace)]
    held = {rank: seat for seat in seats if seat.is_held and not new.replaces(seat) for rank in seat.ranks}
    owner = next((job for job in jobs if job.uid == new.owner), None)
    if not asked and owner and owner.place is not None:
        asked = [] if new.index is None else [_first_rank(owner, jobs, size) + new.index]
    elif not asked and new.index is not None:
        asked = [new.index]
    for rank in asked:
        if rank >= size:
            raise InputError(f"rank {rank} is out of range: {new.namespace} has the ranks 0 to {size - 1}")
        if rank in held:
            raise InputError(f"rank {rank} of {new.namespace} is taken by pod {held[rank].pod}")
    if asked:
        return tuple(asked)
    before = [seat for seat in seats if new.owner and (seat.owner, seat.index) == (new.owner, new.index)]
    done = {rank for seat in seats if seat.has_succeeded for rank in seat.ranks}
    wishes = (
        *sorted(rank for seat in before if not seat.has_succeeded for rank in seat.ranks if rank not in done),
        *sorted(range(size), key=done.__contains__),
    )
    for rank in wishes:
        if rank < size and rank not in held:
            return (rank,)
    raise InputError(f"all {size} ranks of {new.namespace} are taken")


def _first_rank(child: Job, jobs: Collection[Job], size: int) -> int:
    """The rank after those of a JobSet's earlier children. One that has not opted in leaves a gap in the places."""
    siblings = {job.place or 0: job for job in jobs if (job.home, job.namespace) == (child.home, child.namespace)}
    earlier = [job for place, job in siblings.items() if place < (child.place or 0)]
    if len(earlier) < (child.place or 0) and sum(job.ranks for job in siblings.values()) < size:
        raise InputError(f"its rank follows from JobSet children that do not exist yet; {RANK} would settle it")
    return sum(job.ranks for job in earlier)
