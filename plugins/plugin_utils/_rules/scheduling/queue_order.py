"""Which nodes go first: those already begun, canaries, idle ones, those whose jobs end soonest; and which go last."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ..._text import Json, listing
from ..decision import Decision, Step
from ..drain import host_jobs
from ..drain.disruptions import budget_objections
from ..drain.plan import Drain
from ..policy.component import Need
from ..policy.model import Policy, includes_repair
from ..snapshot import Candidate, Priority, Snapshot
from ..states import Reason, State, Status
from ..work.failures import group_has_failed_before
from ..work.needs import need_of
from . import budget, canary
from .budget import Blocker


def refusals(snapshot: Snapshot) -> list[str]:
    """The evictions that the last dry run was refused, for the pods that are still there."""
    denied = snapshot.progress.dry_run.denied
    return [f"{pod} ({denied[pod.uid]})" for pod in snapshot.pods or () if pod.uid in denied]


def seems_blocked(snapshot: Snapshot) -> bool:
    """Whether a drain would wait: by the last dry run, or before the first by the disruption budgets' status."""
    own = snapshot.peers.candidates.get(snapshot.node.name)
    return bool(refusals(snapshot)) or (own is not None and own.priority is Priority.BLOCKED)


def priority(snapshot: Snapshot, *, blocked: bool = False) -> Priority:
    if any(_begun(snapshot)):
        return Priority.ORDINARY  # the others wait for it
    is_system_work = any(
        one.component.changes_system and need_of(snapshot, one) is Need.DISRUPT for one in snapshot.claims.owners
    )
    is_control_plane = is_system_work and any(node.is_control_plane for node in budget.nodes_in_turn(snapshot))
    if snapshot.run.own_node in snapshot.members:
        return Priority.LAST if is_control_plane or (is_system_work and not snapshot.run.has_reports) else Priority.OWN
    if is_control_plane:
        return Priority.CONTROL_PLANE
    is_blocked = blocked or refusals(snapshot) or any(member.blocked for member in snapshot.member_states.values())
    return Priority.BLOCKED if is_blocked else Priority.ORDINARY


def is_busy(snapshot: Snapshot, drain: Drain) -> bool:
    """Whether the node has workloads that its turn would disturb."""
    facts = snapshot.progress.facts
    has_work = bool(facts and facts.holders) or bool(snapshot.slurm and snapshot.slurm.is_occupied)
    return has_work or any(pod.uses_device for pod in drain.pods(snapshot).pods)


def is_blocked(snapshot: Snapshot, drain: Drain, disruption_budgets: Sequence[Json]) -> bool:
    """Whether the dry run or the disruption budgets say that the drain would wait."""
    return bool(refusals(snapshot) or budget_objections(drain.without_awaited(snapshot).evict, disruption_budgets))


def unit(snapshot: Snapshot) -> str:
    """The name of the node's group, or else its own: the same for all nodes that take their turn together."""
    slot = snapshot.slot
    return (slot.group if slot and not slot.parked else "") or snapshot.group or snapshot.node.name


def is_wide(snapshot: Snapshot) -> bool:
    """Whether its group has more hosts than the run has forks."""
    return len(snapshot.group_turn.members if snapshot.group_turn else snapshot.members) > snapshot.run.forks


def _begun(snapshot: Snapshot) -> tuple[bool, bool, bool]:
    """Three flags for the node or its group: out of service, a canary on trial, failed before."""
    is_out = any(name in snapshot.ledger.slots for name in snapshot.members)
    return is_out, canary.is_unproven(snapshot), group_has_failed_before(snapshot)


def _is_in_turn(snapshot: Snapshot) -> bool:
    """Whether it holds a turn that has yet to end. A parked node may have to wait for that."""
    return snapshot.slot is not None and not snapshot.slot.parked


def in_turn(snapshot: Snapshot, due: Iterable[Policy]) -> list[Policy]:
    """The due policies that need a turn. A driver that unloads none is loaded when the node is prepared."""
    is_out = snapshot.slot is not None or snapshot.drains_with_group
    return [policy for policy in due if is_out or need_of(snapshot, policy) is not Need.LOAD]


def candidate(snapshot: Snapshot, decision: Decision, disruption_budgets: Sequence[Json] = ()) -> Candidate | None:
    """The node as it stands in the queue. None if it wants no slot."""
    facts, serves = snapshot.progress.facts, snapshot.slot.serves if snapshot.slot else ()
    due = decision.policies or [policy for policy in snapshot.claims.owners if policy.key in serves]
    if decision.step is Step.IDLE or decision.foreign or not (due and facts):
        return None
    drain = Drain.for_work(snapshot, due)
    return Candidate(
        snapshot.node.name,
        frozenset(policy.key for policy in in_turn(snapshot, due)),
        priority(snapshot, blocked=is_blocked(snapshot, drain, disruption_budgets)),
        busy=is_busy(snapshot, drain) or any(member.busy for member in snapshot.member_states.values()),
        traits=canary.traits(facts),
        group=snapshot.group,
        barred=frozenset(policy.key for policy in due if canary.is_barred(snapshot, policy)),
        needs_repair=includes_repair(due),
    )


def next_canaries(snapshot: Snapshot, candidates: Collection[Candidate]) -> dict[str, tuple[str, ...]]:
    """Each policy's next canaries. `snapshot` may be any node's."""
    return {one.key: canary.choose(snapshot, one, candidates) for one in snapshot.policies if one.upgrade("canary")}


def arrange(decided: Iterable[tuple[Snapshot, Decision]], disruption_budgets: Sequence[Json]) -> list[Snapshot]:
    """The snapshots in an order in which no node waits for a later one, with peers that say so."""
    pairs = sorted(decided, key=lambda pair: pair[0].node.name)
    found = (candidate(snapshot, decision, disruption_budgets) for snapshot, decision in pairs)
    candidates = {one.name: one for one in found if one}
    chosen = next_canaries(pairs[0][0], candidates.values()) if pairs else {}
    seen: Counter[object] = Counter()
    free_at = {
        unit(one): host_jobs.last_end(one) for one, _ in sorted(pairs, key=lambda pair: host_jobs.last_end(pair[0]))
    }

    def rank(snapshot: Snapshot) -> tuple[object, ...]:
        own = candidates.get(snapshot.node.name) or Candidate(snapshot.node.name)
        is_chosen = canary.is_chosen(chosen, *snapshot.members)
        choice = not is_chosen, is_chosen and bool(own.barred)
        is_out, *is_awaited = _begun(snapshot)
        first = not _is_in_turn(snapshot), not is_out, not own.needs_repair, *(not one for one in is_awaited)
        urgency = *first, own.priority, *choice, is_wide(snapshot), own.busy, free_at[unit(snapshot)]
        # Domains take turns, or the hosts of one would fill every fork and wait for each other.
        domain = urgency, budget.domains(snapshot), bool(own.keys)
        seen[domain] += 1
        return *urgency, seen[domain] if domain[1] else 0

    units: dict[str, list[Snapshot]] = {}
    for snapshot, _ in pairs:
        units.setdefault(unit(snapshot), []).append(snapshot)
    for members in units.values():  # one that is to join must not get its fork before those that hold the turn
        members.sort(key=lambda one: (not _is_in_turn(one), one.slot is None, one.node.name not in candidates))
    ranked = [member for members in sorted(units.values(), key=lambda members: rank(members[0])) for member in members]
    return [replace(one, peers=replace(one.peers, candidates=candidates, next_canaries=chosen)) for one in ranked]


def behind_repairs(snapshot: Snapshot, policies: Sequence[Policy]) -> Blocker | None:
    """The wait of an upgrade that lets a repair have the next slot, or a wide rollout would leave it none."""
    peers, taken = snapshot.peers, snapshot.ledger.taken
    ahead = (peers.candidates.get(name) for name in peers.ahead if name not in taken and name not in snapshot.members)
    names = [one.name for one in ahead if one and one.needs_repair and one.priority is not Priority.BLOCKED]
    names = [name for name in names if any(name in snapshot.matched(policy) for policy in policies)]
    if not names or includes_repair(policies):
        return None
    message = f"waiting for a slot; the repair of {listing(names)} goes first"
    return Blocker(Status(State.PENDING, message=message, routine=True), is_temporary=True)


def giving_way(snapshot: Snapshot, policies: Sequence[Policy]) -> Blocker | None:
    """The wait of a node that lets those of a lower `Priority` finish first."""
    own, keys = priority(snapshot), {policy.key for policy in policies}
    others = snapshot.peers.candidates.values() if own else ()
    before = [one.name for one in others if one.priority < own and one.keys & keys and one.name not in snapshot.members]
    if own >= Priority.CONTROL_PLANE and not before:
        selected = (name for key in keys for name in snapshot.peers.matched.get(key, ()))
        if unread := sorted({name for name in selected if name in snapshot.peers.unread}):
            message = f"it goes last, and {listing(unread)} has yet to be read; it waits up to 10 min for that"
            return Blocker(Status(State.PENDING, message=message, routine=True), is_temporary=True)
    if not before:
        return None
    if own is Priority.CONTROL_PLANE:
        status = Status(State.PENDING, message="it runs the control plane, so it goes last", routine=True)
    elif own >= Priority.OWN:
        status = Status(State.PENDING, message="ttfleet itself runs on this node, so it goes last", routine=True)
    else:
        causes = refusals(snapshot) or [
            f"that of {name}" for name, member in snapshot.member_states.items() if member.blocked
        ]
        message = f"its drain would wait for {listing(causes)}; it goes once that passes, or else last"
        status = Status(State.PENDING, Reason.EVICTION_BLOCKED, message)
    return Blocker(status, is_temporary=all(name in snapshot.peers.attended for name in before))
