"""A group's turn. Each member holds a slot, marks in it how far it has come, and waits for the others there.

    READY ─ cordon ─ CORDONED ─ let jobs finish ─ SETTLED ─ evict, hooks ─ EMPTY ─ WORKING ─ WORKED ─ checks ─ CHECKED

The marks are in the one ledger, so no member can begin to work unless all are empty at that very version, and none
returns to service before the turn is marked as over.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._text import listing
from ..decision import Decision, Step
from ..ledger.model import Phase, Slot
from ..policy.model import Policy
from ..snapshot import Snapshot
from ..states import UP_TO_DATE, Reason, State, Status
from ..work.failures import failed_members, has_failed
from ..work.triage import Triage
from . import link_check

_AWAITED = {
    Phase.READY: "to be ready",
    Phase.CORDONED: "to be cordoned",
    Phase.SETTLED: "to let their jobs finish",
    Phase.EMPTY: "to be drained",
    Phase.WORKED: "to be upgraded",
    Phase.CHECKED: "to pass their checks",
}


def serving(snapshot: Snapshot, slot: Slot) -> list[Policy]:
    """The node's policies that the slot was taken for."""
    return [policy for policy in snapshot.claims.owners if policy.key in slot.serves]


def with_up_to_date_policies(work: Triage, slot: Slot) -> Triage:
    """`work` with the slot's up-to-date policies as due: such a member is out of service too, and says so."""
    idle = [policy for policy, status in work.settled if policy.key in slot.serves and status.state in UP_TO_DATE]
    return work.with_due([*work.due, *idle])


def has_begun(snapshot: Snapshot) -> bool:
    """Whether any member of the node's group has begun to work."""
    return any(slot.phase >= Phase.WORKING for slot in _slots(snapshot).values())


def may_disrupt(snapshot: Snapshot, slot: Slot) -> bool:
    """Whether the node may be reset now: it goes alone, or is at work in its group's turn."""
    group_turn = snapshot.group_turn
    return not slot.group or (slot.phase == Phase.WORKING and group_turn is not None and not group_turn.over)


def is_through(snapshot: Snapshot, slot: Slot, due: Sequence[Policy]) -> bool:
    """Whether all that is left for the member is to return with the others."""
    group_turn = snapshot.group_turn
    if group_turn is None or group_turn.over or slot.phase > Phase.WORKING:
        return True
    if slot.phase == Phase.WORKING:
        return not due
    gives_up = not (due or _at_work(snapshot)) if has_begun(snapshot) else snapshot.run.winding_down
    return gives_up or has_failed(snapshot) or not serving(snapshot, slot)


def when_all_reach(
    snapshot: Snapshot, work: Triage, slot: Slot, reached: Phase, step: Decision | None, *, works: bool
) -> Decision:
    """The barrier: record that the node has `reached` a phase, wait until all members have, and then take `step`.

    `step` is the node's own next step, and None once it is empty.
    """
    slots, begun = _slots(snapshot), has_begun(snapshot)
    lost = [name for name in _members(snapshot) if _is_lost(snapshot, name)]
    if any(not begun or (name in slots and slots[name].phase < Phase.EMPTY) for name in lost):
        return _end(snapshot, slot)
    if (slot.phase, slot.works) != (reached, works):
        return _mark(snapshot, replace(slot, works=works, links=slot.links or link_check.current(snapshot)), reached)
    if late := _short_of(snapshot, Phase.READY):
        return _wait(work, slot, late, Phase.READY)
    if not (begun or any(one.works for one in slots.values())):
        return _end(snapshot, slot)
    if late := _short_of(snapshot, reached):
        return _wait(work, slot, late, reached)
    if step or works:
        return step or _mark(snapshot, slot, Phase.WORKING)
    return _wait(work, slot, _at_work(snapshot), Phase.WORKED)


def is_settled(snapshot: Snapshot) -> bool:
    """Whether no member waits for a job any more."""
    return not _short_of(snapshot, Phase.SETTLED)


def resuming(snapshot: Snapshot, work: Triage, slot: Slot) -> Decision | None:
    """The wait of a member that was at work when its run died. None once the others have been seen empty again."""
    late = _short_of(snapshot, Phase.EMPTY) if slot.adopted and not snapshot.progress.attempted else []
    return _wait(work, slot, late, Phase.EMPTY) if late else None


def step_after_work(snapshot: Snapshot, work: Triage, slot: Slot, validating: Decision | None) -> Decision | None:
    """The next step of a member that has no more to do, or cannot go on. None once it may return to service.

    `validating` is the next step of its validation, which waits until all members are back.
    """
    group_turn, work = snapshot.group_turn, with_up_to_date_policies(work, slot)
    if slot.phase == Phase.WORKING:
        return _mark(snapshot, slot, Phase.WORKED)
    if group_turn is None or group_turn.over:
        working = [name for name in _at_work(snapshot) if snapshot.ledger.slots[name].phase == Phase.WORKING]
        return _wait(work, slot, working, Phase.WORKED) if working else None
    if not has_begun(snapshot) or (slot.phase < Phase.EMPTY and _at_work(snapshot)):
        return _end(snapshot, slot)
    if slot.phase < Phase.WORKED:
        return _mark(snapshot, slot, Phase.WORKED)
    if at_work := _at_work(snapshot):
        return _wait(work, slot, at_work, Phase.WORKED)
    if slot.phase == Phase.WORKED:
        checking = link_check.next_step(snapshot, work, slot) if _is_whole(snapshot, slot) else None
        return checking or validating or _mark(snapshot, slot, Phase.CHECKED)
    late = _short_of(snapshot, Phase.CHECKED)
    return _wait(work, slot, late, Phase.CHECKED) if late else _end(snapshot, slot)


def _members(snapshot: Snapshot) -> tuple[str, ...]:
    return snapshot.group_turn.members if snapshot.group_turn else ()


def _slots(snapshot: Snapshot) -> dict[str, Slot]:
    """The slots of this turn. A member that has yet to join may be parked since an earlier one."""
    slots, group_turn = snapshot.ledger.slots, snapshot.group_turn
    return {name: slots[name] for name in (group_turn.joined if group_turn else ()) if name in slots}


def _is_lost(snapshot: Snapshot, name: str) -> bool:
    """Whether waiting for the member is in vain."""
    group_turn, own, peers = snapshot.group_turn, snapshot.slot, snapshot.peers
    if group_turn is None or own is None or name == snapshot.node.name:
        return False
    if name not in group_turn.joined:
        has_left = peers.membership.group(name) != own.group or name in snapshot.ledger.released
        return (
            has_left
            or snapshot.now > own.deadline
            or bool(name in peers.member_states and peers.member_states[name].hindrance)
        )
    slot = snapshot.ledger.slots.get(name)
    if slot is None or slot.parked:
        return True
    return name not in peers.attended and (slot.run == snapshot.run.id or not snapshot.is_live(slot))


def _short_of(snapshot: Snapshot, phase: Phase) -> list[str]:
    """The members that have yet to reach the phase, and are worth waiting for."""
    slots = _slots(snapshot)
    # That a node was empty before its run died does not say that it still is.
    marks = {name: slot.phase for name, slot in slots.items() if slot.phase >= Phase.WORKING or snapshot.is_live(slot)}
    return [
        name for name in _members(snapshot) if marks.get(name, Phase.JOINED) < phase and not _is_lost(snapshot, name)
    ]


def _at_work(snapshot: Snapshot) -> list[str]:
    """The members that have work to do, and have yet to finish it."""
    slots = _slots(snapshot)
    orphans = [  # a flash outlives its run
        name
        for name, slot in slots.items()
        if slot.phase == Phase.WORKING
        and not slot.parked
        and slot.run != snapshot.run.id
        and snapshot.now < slot.deadline
    ]
    working = [name for name in _short_of(snapshot, Phase.WORKED) if name in slots and slots[name].works]
    return sorted({*orphans, *working})


def _is_whole(snapshot: Snapshot, slot: Slot) -> bool:
    """Whether every member has come through. If not, links are bound to be missing, for a cause that is known."""
    policies = serving(snapshot, slot)
    if (
        not policies
        or any(policy.component.removes_driver for policy in policies)
        or snapshot.progress.obstacle
        or has_failed(snapshot)
    ):
        return False
    others = (failure for failure in failed_members(snapshot) if failure.reason != Reason.LINKS_LOST)
    return not (any(others) or any(_is_lost(snapshot, name) for name in _members(snapshot)))


def _mark(snapshot: Snapshot, slot: Slot, phase: Phase) -> Decision:
    """The write that tells the group of the node's phase."""
    ledger = snapshot.ledger.with_slot(snapshot.node.name, replace(slot, phase=phase))
    return Decision(Step.SET_PHASE, ledger=ledger, reports_pods=Phase.SETTLED <= phase <= Phase.WORKING)


def _end(snapshot: Snapshot, slot: Slot) -> Decision:
    """The write that ends the group's turn, so that its members return to service."""
    ended = replace(snapshot.ledger.group_turns[slot.group], over=True)
    return Decision(Step.SET_PHASE, ledger=snapshot.ledger.with_group_turn(slot.group, ended))


def _wait(work: Triage, slot: Slot, names: list[str], phase: Phase) -> Decision:
    if phase < Phase.SETTLED:
        state = State.CORDONING
    elif phase <= Phase.EMPTY:
        state = State.DRAINING
    else:
        state = State.UNCORDONING
    message = f"waiting for {listing(names)} of group {slot.group} {_AWAITED[phase]}"
    status = Status(state, Reason.WAITING_FOR_GROUP, message)
    return Decision(Step.WAIT, work.verdicts(status), work.due, waits_for_group=True)
