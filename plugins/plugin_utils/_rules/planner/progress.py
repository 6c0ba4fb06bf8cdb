"""What can happen to a node during a run, and what each event makes of the run's memory of it.

`state_machine.decide` reads that memory, a `Progress`. Only `apply` changes it, in a playbook and in the controller.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from ....module_utils._host.facts import Facts
from ....module_utils._host.slurm_drain import CANCEL
from ..decision import Decision, Step
from ..objects.pods import Evictions, Pod
from ..snapshot import Fault, Progress, RunningCheck, Snapshot
from ..states import Reason, Status


class Event(ABC):
    @abstractmethod
    def applied_to(self, progress: Progress) -> Progress: ...


def apply(progress: Progress, *events: Event) -> Progress:
    for event in events:
        progress = event.applied_to(progress)
    return progress


# Reading the host


@dataclass(frozen=True)
class Asked(Event):
    """The step OBSERVE has ended, whether or not the host answered."""

    at: float
    slot_since: float | None

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, read_at=self.at, observed_in=self.slot_since)


@dataclass(frozen=True)
class Observed(Event):
    """The host was read, under the slot that was taken at `slot_since`."""

    facts: Facts
    at: float
    slot_since: float | None

    def applied_to(self, progress: Progress) -> Progress:
        is_silent = self.facts.slurm is not None and bool(self.facts.slurm.error)
        return replace(
            progress,
            facts=self.facts,
            observed_at=self.at,
            observed_in=self.slot_since,
            obstacle=None,
            has_waited=False,
            slurm_silent_since=(progress.slurm_silent_since or self.at) if is_silent else 0,
        )


@dataclass(frozen=True)
class Reported(Event):
    """A task has passed on the facts that it found along the way."""

    facts: Facts
    at: float = 0

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, facts=self.facts, observed_at=max(progress.observed_at, self.at), has_waited=False)


@dataclass(frozen=True)
class Waited(Event):
    """The node's turn has stood still, for its workloads, its group or another tool."""

    at: float
    is_before_work: bool
    for_other_tool: bool

    def applied_to(self, progress: Progress) -> Progress:
        waited_at = self.at if self.is_before_work else progress.waited_at
        return replace(
            progress, has_waited=True, waited_at=waited_at, gave_way=progress.gave_way or self.for_other_tool
        )


def of_waiting(snapshot: Snapshot, decision: Decision) -> list[Event]:
    """The event of a step that makes a node wait in its turn. Empty for any other step."""
    slot = snapshot.slot
    if not (slot and snapshot.owns_slot and decision.step in (Step.WAIT, Step.EVICT)):
        return []
    for_other_tool = any(status.reason == Reason.OTHER_MAINTENANCE for _, status in decision.verdicts)
    return [Waited(snapshot.now, not slot.touched, for_other_tool)]


@dataclass(frozen=True)
class Unreachable(Event):
    """The host could not be read."""

    obstacle: Status
    at: float = 0

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, obstacle=self.obstacle, observed_at=max(progress.observed_at, self.at), losses=0)


class Unconfirmed(Event):
    """Work on the host has ended with no facts, so the host must be read before the turn goes on."""

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, observed_in=None)


class Overtaken(Event):
    """Another run is changing the host, so what that run records is newer than anything seen here."""

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, observed_at=0)


@dataclass(frozen=True)
class Forgotten(Event):
    """The controller drops what its Jobs have told it, and goes by the agent's reports again."""

    keeps_prepared: bool = False

    def applied_to(self, progress: Progress) -> Progress:
        return Progress(prepared=progress.prepared if self.keeps_prepared else frozenset(), obstacle=progress.obstacle)


# Work on the host


@dataclass(frozen=True)
class Prepared(Event):
    """The tasks before the cordon have run, for the policies with these revisions."""

    revisions: Collection[str]

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, prepared=progress.prepared.union(self.revisions))


@dataclass(frozen=True)
class Activated(Event):
    """The work of the policies with these revisions has ended, well or not. The host will tell."""

    revisions: Collection[str]

    def applied_to(self, progress: Progress) -> Progress:
        attempted = progress.attempted.union(self.revisions)
        passed = frozenset() if self.revisions else progress.passed
        return replace(progress, attempted=attempted, ever_attempted=progress.ever_attempted | attempted, passed=passed)


class Rebooted(Event):
    """The host was rebooted. Work that is still due is activated once more, which reads it back."""

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, rebooted=True, attempted=frozenset(), passed=frozenset())


@dataclass(frozen=True)
class CheckRuns(Event):
    """A check of the validation has been started, or is still running."""

    check: RunningCheck

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, check=self.check)


@dataclass(frozen=True)
class CheckPassed(Event):
    """The check with this id has ended well."""

    id: str

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, check=None, passed=progress.passed | {self.id}, losses=0)


class RolledBack(Event):
    """The work that failed its validation has been undone."""

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, rolled_back=True, passed=frozenset(), losses=0)


class HooksOwed(Event):
    """The playbook has drain hooks, and runs them when the step RUN_HOOKS asks."""

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, owes_hooks=True, hooks_ended=0)


@dataclass(frozen=True)
class HooksRan(Event):
    """The drain hooks have ended."""

    at: float

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, owes_hooks=False, hooks_ended=self.at)


@dataclass(frozen=True)
class Resumed(Event):
    """The services and the resume hooks have been tried."""

    failed: bool = False

    def applied_to(self, progress: Progress) -> Progress:
        facts = progress.facts and replace(progress.facts, stopped_services=())
        return replace(progress, facts=facts, resumed=True, resume_failed=progress.resume_failed or self.failed)


@dataclass(frozen=True)
class SlurmTold(Event):
    """The step TELL_SLURM has ended."""

    action: str
    at: float
    failed: bool = False

    def applied_to(self, progress: Progress) -> Progress:
        if self.failed:
            return replace(progress, slurm_failed=progress.slurm_failed | {self.action}, losses=0)
        return replace(progress, jobs_cancelled_at=self.at if self.action == CANCEL else 0, losses=0)


@dataclass(frozen=True)
class Failed(Event):
    """Work has reported a failure, which the next step writes to the ledger."""

    fault: Fault

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, fault=self.fault)


@dataclass(frozen=True)
class JobLost(Event):
    """A Job, or a connection, has ended with no answer. `activating` is the revision that it may have put in place."""

    activating: str = ""

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, losses=progress.losses + 1, unanswered=self.activating or progress.unanswered)


class JobAnswered(Event):
    """A Job that did more than read the host has answered."""

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, losses=0, unanswered="")


# Writes to the cluster and the ledger


@dataclass(frozen=True)
class DryRan(Event):
    """The evictions were tried as a dry run."""

    outcome: Evictions

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, dry_run=self.outcome)


@dataclass(frozen=True)
class Evicted(Event):
    """Evictions were asked for. `denied` has the refusals, by pod UID."""

    pods: Sequence[Pod]
    denied: Mapping[str, str]
    at: float

    def applied_to(self, progress: Progress) -> Progress:
        return replace(progress, evictions=progress.evictions.after(self.pods, self.denied, self.at))


@dataclass(frozen=True)
class Saved(Event):
    """A step's change to the ledger was written."""

    step: Step

    def applied_to(self, progress: Progress) -> Progress:
        match self.step:
            case Step.FAIL:
                return replace(progress, fault=None, check=None, losses=0)
            case Step.BEGIN:
                return replace(progress, rolled_back=False)
            case Step.TAKE_SLOT:
                return replace(_between_turns(progress), dry_run=Evictions(), hooks_ended=progress.hooks_ended)
            case Step.ADOPT:
                return replace(progress, evictions=Evictions())
            case Step.FREE_SLOT | Step.PARK:
                return _between_turns(progress)
        return progress


class TurnEnded(Event):
    """The run has no more to do in the node's turn, also if another run has taken that over."""

    def applied_to(self, progress: Progress) -> Progress:
        return _between_turns(progress)


def _between_turns(progress: Progress) -> Progress:
    """`progress` without what holds for one turn only."""
    return replace(
        progress,
        attempted=frozenset(),
        evictions=Evictions(),
        hooks_ended=0,
        rebooted=False,
        resumed=False,
        resume_failed=False,
        has_waited=False,
        waited_at=0,
        gave_way=False,
        slurm_silent_since=0,
        jobs_cancelled_at=0,
        slurm_failed=frozenset(),
        check=None,
        passed=frozenset(),
        rolled_back=False,
        losses=0,
        unanswered="",
    )
