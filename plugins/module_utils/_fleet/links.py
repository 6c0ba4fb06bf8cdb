"""Whether a node has the links that it had before its group's turn.

Only the fabric agent can see links. It is asked through an annotation of the node, and names the request in its report.
"""

from __future__ import annotations

from .decision import Decision, Step, fail
from .ledger import Phase, Slot
from .nodes import Node, Patch
from .snapshot import Fault, Snapshot
from .triage import Triage
from .vocabulary import Reason, State, Status, listing, seconds_of, timestamp

REQUEST = "ttfleet.io/check-links"
PATIENCE_SECONDS = 120  # links train for a while after a reset


def are_needed(snapshot: Snapshot) -> bool:
    slot = snapshot.slot
    if not (slot and slot.group and snapshot.is_held and snapshot.node.in_cluster):
        return False
    return slot.phase == (Phase.WORKED if slot.links else Phase.JOINED)


def current(snapshot: Snapshot) -> tuple[str, ...]:
    """A word for each chip, with its channels as a mask, since the ledger must stay small."""
    channels = snapshot.links.channels.items() if snapshot.links else ()
    return tuple(f"{chip}:{sum(1 << number for number in numbers):x}" for chip, numbers in sorted(channels))


def next_step(snapshot: Snapshot, work: Triage, slot: Slot) -> Decision | None:
    """None once they are all back."""
    if not slot.links:
        return None
    request, found = snapshot.node.annotations.get(REQUEST, ""), snapshot.links
    if seconds_of(request) < int(slot.since):
        return Decision(Step.PROBE, patch=Patch(annotations={REQUEST: timestamp(snapshot.now)}))
    if found is None or found.answers != request:
        trouble = "its fabric agent has not reported its links"
    elif lost := _missing(slot.links, current(snapshot)):
        trouble = f"links that it had before are down: {listing(lost, 20)}"
    else:
        return None
    deadline = seconds_of(request) + PATIENCE_SECONDS
    if snapshot.now > deadline:
        return fail(snapshot, (), Fault(f"{PATIENCE_SECONDS} s after the upgrade, {trouble}", reason=Reason.LINKS_LOST))
    status = Status(State.UNCORDONING, Reason.CHECKING_LINKS, f"{trouble}; gives up at {timestamp(deadline)}")
    return Decision(Step.WAIT, work.verdicts(status))


def withdrawal(node: Node) -> Patch:
    return Patch(annotations={REQUEST: None}).against(node)


def _missing(before: tuple[str, ...], after: tuple[str, ...]) -> list[str]:
    old, new = (
        {chip: int(mask, 16) for chip, mask in (word.split(":") for word in words)} for words in (before, after)
    )
    lost = {chip: mask & ~new.get(chip, 0) for chip, mask in old.items()}
    return [
        f"chip {chip} channel {number}"
        for chip, mask in lost.items()
        for number in range(mask.bit_length())
        if mask >> number & 1
    ]
