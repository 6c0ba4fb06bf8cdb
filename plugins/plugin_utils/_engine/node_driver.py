"""Carries out the planner's steps for one node: publish, write, and apply what came of it.

Work on the host is the exception. Each entry point runs that in its own way, as Ansible tasks or as a Job, and brings
back the events of `planner/progress.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from .._rules.decision import Decision, Step
from .._rules.objects.pods import Evictions, Pod
from .._rules.planner.progress import DryRan, Event, Evicted, Saved, apply, of_waiting
from .._rules.policy.validation_checks import Check
from .._rules.snapshot import Progress, Snapshot

WriteLedger = Callable[[], bool]
"""Stores the decision's ledger. False if the stored one has changed so that the decision no longer holds."""


class Memory:
    """Where a run keeps its progress on one node."""

    progress: Progress

    def note(self, *events: Event) -> None:
        self.progress = apply(self.progress, *events)


class Publisher(Protocol):
    def publish(self, snapshot: Snapshot, decision: Decision) -> bool:
        """Show the node's status, and apply the decision's patch. False if the node has changed since the snapshot."""


class Evictor(Protocol):
    def evict(self, pods: Sequence[Pod]) -> Mapping[str, str]:
        """Evict the pods. Returns the refusals, by pod UID."""

    def dry_run(self, pods: Sequence[Pod], now: float) -> Evictions: ...


class PodChecker(Protocol):
    def advance(self, snapshot: Snapshot, check: Check) -> Event:
        """Start the check's pod, or see how far it is. It never waits."""

    def stop(self, snapshot: Snapshot) -> None:
        """End the pods of all the node's checks."""


class NodeDriver:
    def __init__(self, publisher: Publisher, evictor: Evictor | None, pod_checker: PodChecker | None) -> None:
        """Without a cluster there is no `evictor` and no `pod_checker`."""
        self._publisher, self._evictor, self._pod_checker = publisher, evictor, pod_checker

    def carry_out(self, memory: Memory, snapshot: Snapshot, decision: Decision, write_ledger: WriteLedger) -> bool:
        """Publish the decision and make its writes.

        Returns False if the node or the ledger has changed since the snapshot.
        """
        if not self._publisher.publish(snapshot, decision):
            return False
        if decision.ledger is not None:
            return self.save(memory, decision, write_ledger)
        memory.note(*of_waiting(snapshot, decision))
        if decision.step is Step.DRY_RUN and self._evictor:
            memory.note(DryRan(self._evictor.dry_run(decision.evict, snapshot.now)))
        elif decision.step is Step.EVICT and self._evictor:
            memory.note(Evicted(decision.evict, self._evictor.evict(decision.evict), snapshot.now))
        elif decision.step is Step.VALIDATE_IN_POD and self._pod_checker and decision.check:
            memory.note(self._pod_checker.advance(snapshot, decision.check))
        elif decision.step is Step.VALIDATE_IN_POD and self._pod_checker:
            self._pod_checker.stop(snapshot)
        return True

    def save(self, memory: Memory, decision: Decision, write_ledger: WriteLedger) -> bool:
        """Write the decision's ledger. False if the stored one has changed."""
        if not write_ledger():
            return False
        memory.note(Saved(decision.step))
        return True
