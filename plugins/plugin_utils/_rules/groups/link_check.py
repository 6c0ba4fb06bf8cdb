"""Whether a node has the links that it had before its group's turn.

Only the fabric agent can see links. It is asked through an annotation of the node, and names the request in its report.
"""

from __future__ import annotations

import re
from dataclasses import replace

from ..._text import listing, seconds_of, timestamp
from ..decision import Decision, Step, fail
from ..ledger.model import Failure, Phase, Slot
from ..objects.node import Node, Patch
from ..policy.component import Need
from ..policy.model import Policy
from ..snapshot import Fault, Snapshot
from ..states import Reason, State, Status
from ..work.failures import is_retried, own_failure
from ..work.needs import need_of
from ..work.triage import Triage

REQUEST = "ttfleet.io/check-links"
PATIENCE_SECONDS = 120  # links train for a while after a reset


def are_needed(snapshot: Snapshot) -> bool:
    """Whether the planner may look at the node's links, so that other nodes cost no read."""
    slot = snapshot.slot
    if not (slot and slot.group and snapshot.owns_slot and snapshot.node.in_cluster):
        return bool(to_recheck(snapshot))
    return slot.phase == (Phase.WORKED if slot.links else Phase.JOINED)


def current(snapshot: Snapshot) -> tuple[str, ...]:
    """The node's links, as one word CHIP:MASK for each chip, since the ledger must stay small."""
    channels = snapshot.links.channels.items() if snapshot.links else ()
    return tuple(f"{chip}:{sum(1 << number for number in numbers):x}" for chip, numbers in sorted(channels))


def next_step(snapshot: Snapshot, work: Triage, slot: Slot) -> Decision | None:
    """The next step of the check after a group's work. None once all links are back."""
    if not slot.links:
        return None
    return _check(snapshot, work, slot.links, slot.since, State.UNCORDONING, "after the upgrade")


def to_recheck(snapshot: Snapshot) -> list[tuple[Policy, Failure]]:
    """The LinksLost failures of a node in service that this run is to try again."""
    if snapshot.slot or not snapshot.ledger.failures_of(snapshot.node.name) or snapshot.run.winding_down:
        return []
    return [
        (policy, failure)
        for policy in snapshot.claims.owners
        if (failure := own_failure(snapshot, policy)) and failure.reason == Reason.LINKS_LOST
        if is_retried(snapshot, failure) and need_of(snapshot, policy) in (Need.NOTHING, Need.HOST_MANAGED)
    ]


def is_requested_again(snapshot: Snapshot) -> bool:
    """Whether any run has asked for lost links to be checked again. Another run must not withdraw that."""
    asked = seconds_of(snapshot.node.annotations.get(REQUEST))
    failures = snapshot.ledger.failures_of(snapshot.node.name)
    return any(failure.reason == Reason.LINKS_LOST and asked >= int(failure.at) for failure in failures)


def recheck(snapshot: Snapshot, work: Triage) -> Decision | None:
    """The check that failed, run again. None if there is no such failure to try."""
    if not (pairs := to_recheck(snapshot)):
        return None
    policies, failures = zip(*pairs, strict=True)
    last = max(failures, key=lambda failure: failure.at)
    before = last.links or _named_in(last.message)
    step = _check(snapshot, work.with_due(policies), before, last.at, State.PENDING, "after it was tried again")
    step = step or Decision(Step.CLEAR_FAILURE, ledger=snapshot.ledger.without_failures(failures))
    return replace(step, soaking=True)


def _check(
    snapshot: Snapshot, work: Triage, before: tuple[str, ...], since: float, state: State, when: str
) -> Decision | None:
    """The next step of a check: ask the agent, wait, or fail. None once all links of `before` are up."""
    request, found = snapshot.node.annotations.get(REQUEST, ""), snapshot.links
    if seconds_of(request) < int(since):
        return Decision(Step.CHECK_LINKS, patch=Patch(annotations={REQUEST: timestamp(snapshot.now)}))
    if found is None or found.answers != request:
        trouble = "its fabric agent has not reported its links, which it cannot while a device is in use"
    elif lost := _missing(before, current(snapshot)):
        trouble = f"links that it had before are down: {listing(lost, 20)}"
    else:
        return None
    deadline = seconds_of(request) + PATIENCE_SECONDS
    if snapshot.now > deadline:
        fault = Fault(f"{PATIENCE_SECONDS} s {when}, {trouble}", reason=Reason.LINKS_LOST)
        return fail(snapshot, () if snapshot.slot else work.due, fault, links=before)
    status = Status(state, Reason.CHECKING_LINKS, f"{trouble}; gives up at {timestamp(deadline)}")
    return Decision(Step.WAIT, work.verdicts(status))


def _named_in(message: str) -> tuple[str, ...]:
    """The links that a failure's message names. One in format 1 has them nowhere else."""
    masks: dict[str, int] = {}
    for chip, number in re.findall(r"chip ([^\s:]+) channel (\d{1,2})\b", message):
        masks[chip] = masks.get(chip, 0) | 1 << int(number)
    return tuple(f"{chip}:{mask:x}" for chip, mask in masks.items())


def withdrawal(node: Node) -> Patch:
    """The patch that takes back the request for a check."""
    return Patch(annotations={REQUEST: None}).against(node)


def _missing(before: tuple[str, ...], after: tuple[str, ...]) -> list[str]:
    now = _masks(after)
    lost = {chip: mask & ~now.get(chip, 0) for chip, mask in _masks(before).items()}
    return [
        f"chip {chip} channel {number}"
        for chip, mask in lost.items()
        for number in range(mask.bit_length())
        if mask >> number & 1
    ]


def _masks(words: tuple[str, ...]) -> dict[str, int]:
    """Each chip's mask of channels, from the words that `current` writes."""
    return {chip: int(mask, 16) for chip, mask in (word.split(":") for word in words)}
