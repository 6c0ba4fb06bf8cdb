"""A node of a group before its turn: what it tells the other members, and whether the group may begin.

Every member asks the same questions, so any of them may take the first slot. A member that is up to date goes along:
the others' resets would cut the links of whatever ran on it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._text import Json, listing
from ..drain.plan import Drain
from ..ledger.model import GroupTurn, Ledger, Slot
from ..marks import node_status
from ..policy.component import Need
from ..policy.model import Policy, includes_repair
from ..scheduling import budget, canary, queue_order, start_conditions
from ..scheduling.budget import Blocker
from ..snapshot import MemberState, Snapshot
from ..states import FABRIC_GROUP_LABEL, FAILED, Reason, State, Status
from ..work.failures import lapsed_failures
from ..work.needs import need_of
from ..work.pause import why_held_back
from ..work.triage import UNOBSERVED, Triage, may_leave_parking, triage, unprepared
from . import link_check

_STOPPED = (Reason.ROLLOUT_HALTED, Reason.GROUP_MEMBER_FAILED, Reason.CHIP_UNREADABLE, Reason.DRIVER_BLACKLISTED)
_NOT_READY = Status(State.PENDING, Reason.HOST_UNREACHABLE, "the node is not Ready")
_NOT_SELECTED = Status(State.PENDING, message="no policy selects it any more")


def wanted(snapshot: Snapshot, work: Triage) -> tuple[Policy, ...]:
    """The policies for which the node's group needs a turn. Empty if it has no group."""
    if not (snapshot.group and snapshot.claims.owners):
        return ()
    if group_turn := snapshot.pending_group_turn:
        keys = frozenset(group_turn.serves)
    else:
        keys = _disruptive(snapshot, work).union(*(member.due for member in snapshot.member_states.values()))
    policies = tuple(policy for policy in snapshot.policies if policy.served and policy.key in keys)
    return tuple(policy for policy in policies if policy.component.repairs) or policies  # a repair goes by itself


def own_part(snapshot: Snapshot, policies: Sequence[Policy]) -> tuple[Policy, ...]:
    """The policies by whose rules this node is drained, when its group's turn is for `policies`."""
    owners = snapshot.claims.owners
    grouping = tuple(policy for policy in owners if policy.group_label)
    return tuple(policy for policy in owners if policy in policies) or grouping[:1]


def member_state(snapshot: Snapshot, disruption_budgets: Sequence[Json] = ()) -> MemberState:
    """What the node tells the rest of its group.

    It depends only on the other members' due work, so two passes over a group settle it.
    """
    work, progress, slot = triage(snapshot), snapshot.progress, snapshot.slot
    policies, needs = wanted(snapshot, work), [need_of(snapshot, policy) for policy in snapshot.claims.owners]
    member = MemberState(_disruptive(snapshot, work), behind=Need.DISRUPT in needs or None in needs)
    if slot and not slot.parked:
        return member
    if not snapshot.claims.owners:
        return replace(member, hindrance=_NOT_SELECTED)
    if progress.facts is None or progress.obstacle:
        is_coming = snapshot.run.has_reports and not (progress.obstacle and progress.obstacle.reason)
        return replace(member, hindrance=None if is_coming else progress.obstacle or UNOBSERVED)
    if slot and not may_leave_parking(snapshot, work, slot):
        return replace(member, hindrance=Status(State.FAILED, message=f"it stays out of service because {slot.parked}"))
    is_checked = not slot and (
        lapsed_failures(snapshot) or link_check.to_recheck(snapshot) or canary.soak(snapshot, work)
    )
    if (slot and not member.due) or is_checked:
        return member
    drain = Drain.for_work(snapshot, own_part(snapshot, policies) if policies else ())
    blocker, lack = drain.blocker(snapshot), _own_blocker(snapshot, work, policies) if policies else None
    if blocker and blocker.reason == Reason.TRANSIENT_API_ERROR:
        return member
    return replace(
        member,
        ready=not unprepared(snapshot, work.due) and node_status.last_observed(snapshot.node) <= progress.observed_at,
        hindrance=blocker or (lack.status if lack and not lack.is_temporary else None),
        busy=queue_order.is_busy(snapshot, drain),
        blocked=queue_order.is_blocked(snapshot, drain, disruption_budgets),
    )


def blocker(snapshot: Snapshot, work: Triage, policies: Sequence[Policy]) -> Blocker | None:
    """Why the node may not take a slot for its group's turn, which is for `policies`. None if it may."""
    own = _own_blocker(snapshot, work, policies)
    if snapshot.pending_group_turn or (own and not own.is_temporary):
        return own
    hindered = {name: member.hindrance for name, member in snapshot.member_states.items() if member.hindrance}
    if hindered:
        name, *others = hindered
        why = hindered[name]
        reason = Reason.GROUP_MEMBER_FAILED if why.state in FAILED else Reason.GROUP_BLOCKED
        more = f", as for {listing(others)}" if others else ""
        message = f"group {snapshot.group} waits for {name} ({why}){more}; `ttfleet release {name}` leaves it out"
        return Blocker(Status(State.PENDING, reason, message), is_temporary=False)
    if not all(member.ready for member in snapshot.member_states.values()):
        message = f"waiting for the rest of group {snapshot.group} to be prepared"
        return Blocker(Status(State.PENDING, message=message, routine=True), is_temporary=True, waits_for_group=True)
    return own


def cut_off(snapshot: Snapshot, turn: Sequence[Policy]) -> Status | None:
    """Why the node must not be reset: that would cut the links of nodes that stay in service. None if it may.

    A policy that groups by another label has said which nodes go together, and is believed.
    """
    name, cabled = snapshot.node.name, snapshot.peers.cabled
    key = next(filter(None, (policy.upgrade("groupBy") for policy in snapshot.claims.owners)), "")
    # A repair groups cabled nodes by default; an upgrade needs groupBy.
    together = snapshot.members if key or includes_repair(turn) else (name,)
    others = sorted(cabled.members(cabled.group(name)) - {*together, *snapshot.ledger.released})
    disrupts = snapshot.drains_with_group or any(need_of(snapshot, policy) is Need.DISRUPT for policy in turn)
    if not (others and disrupts) or key not in ("", FABRIC_GROUP_LABEL):
        return None
    advice = (
        "have a policy select them, or leave them out with `ttfleet release`"
        if key or len(together) > 1 or any(policy.group_label for policy in turn)
        else f"set upgradePolicy.groupBy to {FABRIC_GROUP_LABEL}, or to kubernetes.io/hostname to go alone all the same"
    )
    return Status(State.PENDING, Reason.CABLED_TO_OTHERS, f"a reset would cut the links of {listing(others)}; {advice}")


def joined(snapshot: Snapshot, slot: Slot, policies: Sequence[Policy]) -> Ledger:
    """The ledger with `slot` as the node's part in its group's turn. The first member opens the turn for all."""
    group_turn = snapshot.pending_group_turn or GroupTurn(
        snapshot.members,
        serves=tuple(policy.key for policy in policies),
        canary_for=tuple(policy.key for policy in policies if canary.takes(snapshot, policy)),
    )
    ledger = snapshot.ledger.with_slot(snapshot.node.name, replace(slot, group=snapshot.group))
    return ledger.with_group_turn(snapshot.group, replace(group_turn, joined=(*group_turn.joined, snapshot.node.name)))


def _disruptive(snapshot: Snapshot, work: Triage) -> frozenset[str]:
    """The keys of the due policies, if any of them disturbs the node."""
    disrupts = any(need_of(snapshot, policy) is Need.DISRUPT for policy in work.due)
    return frozenset(policy.key for policy in work.due if disrupts)


def _own_blocker(snapshot: Snapshot, work: Triage, policies: Sequence[Policy]) -> Blocker | None:
    """Why the node may not begin its group's turn, apart from what the other members say."""
    is_repair = includes_repair(policies)
    said = (status for policy, status in work.settled if policy.component.repairs or not is_repair)
    stops = [status for status in said if status.state in FAILED or status.reason in _STOPPED]
    if not is_repair and snapshot.repair_policy in work.due:
        stops += [status for _, status in work.settled if status.reason == Reason.WAITING_FOR_REPAIR]
    if stops or not snapshot.node.ready:
        return Blocker(stops[0] if stops else _NOT_READY, is_temporary=False)
    slots = snapshot.ledger.slots
    out = {
        name: slot
        for name, slot in slots.items()
        if not slot.parked and (slot.group == snapshot.group or name in snapshot.member_states)
    }
    if snapshot.pending_group_turn and any(slot.run == snapshot.run.id for slot in out.values()):
        return None
    return budget.firmest(_blockers(snapshot, out, policies))


def _blockers(snapshot: Snapshot, out: dict[str, Slot], policies: Sequence[Policy]) -> Iterator[Blocker | None]:
    """What holds the turn back: the members in `out`, which are still out of service, or else the usual rules."""
    for name, slot in out.items():
        if why := budget.why_stuck(snapshot, name, slot):
            message = f"{name} of group {snapshot.group} is still out of service ({why})"
            yield Blocker(Status(State.PENDING, Reason.SLOTS_STUCK, message), is_temporary=False)
    if out:
        message = f"waiting for the turn of {listing(sorted(out))}, of group {snapshot.group}, to end"
        # In a linear play, the tasks that would end it come only after this one.
        is_later = queue_order.is_wide(snapshot) and any(slot.run == snapshot.run.id for slot in out.values())
        yield Blocker(Status(State.PENDING, message=message), is_temporary=not is_later)
        return
    # A parked member is no reason to disturb the others under a pause or a halt.
    in_service = replace(snapshot, ledger=snapshot.ledger.without_slot(snapshot.node.name))
    yield from (Blocker(held, is_temporary=False) for policy in policies if (held := why_held_back(in_service, policy)))
    yield start_conditions.blocker(snapshot, policies)
