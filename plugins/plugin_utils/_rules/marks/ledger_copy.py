"""Each node's own copy of what the ledger says of it, and the ledger that these copies add up to.

So a ledger that is deleted frees no slot, and ends no halt or pause.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ....module_utils._codec import UnreadableError
from ..ledger.model import EVERY_POLICY, Failure, GroupTurn, Ledger, Phase, Release, Slot
from ..objects.node import Node, Patch
from ..states import FAILED, IN_PROGRESS, Reason, State
from . import cordon, node_status

ANNOTATION = "ttfleet.io/slot-record"
_UNVALIDATED = (Reason.VALIDATING, Reason.ROLLING_BACK, Reason.VALIDATION_FAILED)
_UNTOUCHED = (State.CORDONING, State.DRAINING)


def part_of(ledger: Ledger, name: str) -> Ledger:
    """What concerns one node. The pauses belong to no node, and may go with any."""
    slot = ledger.slots.get(name)
    return Ledger(
        slots={name: replace(slot, heartbeat=0)} if slot else {},
        failures=ledger.failures_of(name),
        rollouts={
            key: replace(rollout, canaries={name: canary}, turns=(), returned_at=0)
            for key, rollout in ledger.rollouts.items()
            if (canary := rollout.canaries.get(name))
        },
        pauses=ledger.pauses,
        released={name: ledger.released[name]} if name in ledger.released else {},
        group_turns={slot.group: ledger.group_turns[slot.group]} if slot and slot.group in ledger.group_turns else {},
        repairs={name: repairs} if (repairs := ledger.repairs.get(name)) and repairs.attempts else {},
    )


def read(node: Node) -> Ledger | None:
    """The node's copy; None if it has none that can be read."""
    try:
        return Ledger.loads(node.annotations[ANNOTATION], ANNOTATION)
    except (KeyError, UnreadableError):
        return None


def patch(node: Node, part: Ledger) -> Patch:
    return Patch(annotations={ANNOTATION: None if part == Ledger() else part.dumps()}).against(node)


def is_outdated(node: Node, part: Ledger) -> bool:
    """Whether the copy differs in what is worth a write of its own. The rest goes along with the next one."""
    return _gist(read(node) or Ledger()) != _gist(part)


def _gist(part: Ledger) -> object:
    """What in a node's part is worth a write of its own."""
    slots = [
        (slot.parked, slot.phase >= Phase.WORKING, slot.unvalidated, slot.validation, slot.sick)
        for slot in part.slots.values()
        if slot.touched or slot.parked
    ]
    failures = [(one.policy, one.revision, one.at, one.retried, one.repaired) for one in part.failures]
    canaries = {(one.stamp, canary.passed) for one in part.rollouts.values() for canary in one.canaries.values()}
    return slots, failures, {*part.pauses}, {*part.released}, canaries, [one.attempts for one in part.repairs.values()]


def rebuilt(nodes: Iterable[Node], now: float) -> Ledger:
    """The ledger as the nodes' marks tell it. Its slots count as alive, since their runs may be."""
    ledger = Ledger()
    for node in nodes:
        if (part := read(node) or _inferred(node, now)) != Ledger():
            ledger = merged(ledger, part)
    slots = {name: replace(slot, heartbeat=0 if slot.parked else now) for name, slot in ledger.slots.items()}
    return replace(ledger, slots=slots, group_turns={group: _resumed(ledger, group) for group in _groups(ledger)})


def merged(ledger: Ledger, newer: Ledger) -> Ledger:
    """All that either says. Where both speak of one thing, `newer` counts; of two failures, the later."""
    rollouts = {
        key: replace(rollout, canaries={**ledger.rollout(key, rollout.stamp).canaries, **rollout.canaries})
        for key, rollout in newer.rollouts.items()
    }
    ended = {group: group_turn for group, group_turn in ledger.group_turns.items() if group_turn.over}
    return Ledger(
        {**ledger.slots, **newer.slots},
        Ledger().with_failures(sorted((*ledger.failures, *newer.failures), key=lambda one: one.at)).failures,
        {**ledger.rollouts, **rollouts},
        {**ledger.pauses, **newer.pauses},
        {**ledger.released, **newer.released},
        {**ledger.group_turns, **newer.group_turns, **ended},
        {**ledger.repairs, **newer.repairs},
    )


def _groups(ledger: Ledger) -> set[str]:
    return {slot.group for slot in ledger.slots.values() if slot.group in ledger.group_turns and not slot.parked}


def _resumed(ledger: Ledger, group: str) -> GroupTurn:
    """The group's turn, for the members that have a slot. One whose work has not begun is called off.

    A member leaves no mark before its cordon, so such a turn must begin again.
    """
    slots = {name: slot for name, slot in sorted(ledger.slots.items()) if slot.group == group}
    has_begun, group_turn = any(slot.phase >= Phase.WORKING for slot in slots.values()), ledger.group_turns[group]
    return replace(group_turn, members=tuple(slots), joined=tuple(slots), over=group_turn.over or not has_begun)


def _inferred(node: Node, now: float) -> Ledger:
    """The part of a node that has no copy: what its status and its cordon give away."""
    own = {f"{kind.name}/{record.policy}": record for kind, record in node_status.read_all(node).items()}
    states, receipt = {record.state for record in own.values()}, cordon.receipt(node)
    failures = tuple(
        Failure(node.name, True, key, record.target, record.since_seconds, record.reason, record.message)
        for key, record in own.items()
        if record.state in FAILED and record.reason not in (Reason.NONE, Reason.BUILDER_IMAGE_PULL_FAILED)
    )
    pauses = {
        key if "`ttfleet resume`" not in record.message else EVERY_POLICY: record.since_seconds
        for key, record in own.items()
        if record.reason == Reason.PAUSED and "`ttfleet resume" in record.message
    }
    is_cordoned = receipt is not None and not receipt.by_task
    keys = tuple(sorted({*own, *map("/".join, receipt.owners.items() if receipt else ())}))
    slot = None
    if is_cordoned or states & IN_PROGRESS:
        touched = not states or not states.issubset(_UNTOUCHED)
        parked = "" if states & IN_PROGRESS or not failures else "it had failed when the slot record was lost"
        slot = Slot.ownerless(now, keys, keys, in_cluster=True)
        since = cordon.since(node) or max((record.since_seconds for record in own.values()), default=now)
        slot = replace(slot, since=since, touched=touched, drained=is_cordoned, parked=parked)
        slot = replace(slot, unvalidated=tuple(key for key, record in own.items() if record.reason in _UNVALIDATED))
    if given_up := [record for record in own.values() if record.reason == Reason.RELEASED]:
        return Ledger(pauses=pauses, released={node.name: Release(given_up[0].since_seconds, True, slot)})
    return Ledger({node.name: slot} if slot else {}, failures, pauses=pauses)
