"""One list of a node's pods, kept so that the steps which follow at once need not ask again."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .._rules.drain.plan import is_cordoned, needs_pods, needs_volumes
from .._rules.objects.pods import Pod
from .._rules.snapshot import Snapshot

BURST_SECONDS = 0.25


@dataclass(frozen=True)
class PodList:
    pods: tuple[Pod, ...]
    are_current: bool
    volumes: tuple[str, ...]
    purpose: tuple[bool, ...]

    @classmethod
    def of(cls, snapshot: Snapshot) -> PodList | None:
        """None if the snapshot's pods could not be read."""
        pods = snapshot.pods
        return None if pods is None else cls(pods, snapshot.pods_are_current, snapshot.volumes, purpose(snapshot))

    def serves(self, snapshot: Snapshot) -> bool:
        return self.purpose == purpose(snapshot)

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        return replace(snapshot, pods=self.pods, pods_are_current=self.are_current, volumes=self.volumes)


def purpose(snapshot: Snapshot) -> tuple[bool, ...]:
    """What a list must cover. One from before the cordon says nothing of the node after it."""
    return needs_pods(snapshot), needs_volumes(snapshot), snapshot.owns_slot and is_cordoned(snapshot)
