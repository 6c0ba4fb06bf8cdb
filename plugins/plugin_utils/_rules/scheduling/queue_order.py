"""Which nodes go first: those already begun, canaries, idle ones; and which go last."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ..._text import Json, listing
from ..decision import Decision, Step
from ..drain.disruptions import budget_objections
from ..drain.plan import Drain
from ..policy.model import Policy
from ..snapshot import Contender, Snapshot, Tier
from ..states import Reason, State, Status
from ..work.failures import group_has_failed_before
from ..work.needs import Need, need_of
from . import budget, canary
from .budget import Shortage


def refusals(snapshot: Snapshot) -> list[str]:
    """Of the last dry run, for the pods that are still there."""
    denied = snapshot.progress.rehearsal.denied
    return [f"{pod} ({denied[pod.uid]})" for pod in snapshot.pods or () if pod.uid in denied]


def seems_blocked(snapshot: Snapshot) -> bool:
    """By the last dry run, or before the first by the disruption budgets' status."""
    own = snapshot.peers.contenders.get(snapshot.node.name)
    return bool(refusals(snapshot)) or (own is not None and own.tier is Tier.BLOCKED)


def tier(snapshot: Snapshot, *, blocked: bool = False) -> Tier:
    if any(_begun(snapshot)):
        return Tier.ORDINARY  # the others wait for it
    if snapshot.run.own_node in snapshot.members:
        return Tier.OWN
    is_blocked = blocked or refusals(snapshot) or any(mate.blocked for mate in snapshot.mates.values())
    return Tier.BLOCKED if is_blocked else Tier.ORDINARY


def is_busy(snapshot: Snapshot, drain: Drain) -> bool:
    facts = snapshot.progress.facts
    return bool(facts and facts.holders) or any(pod.uses_device for pod in drain.pods(snapshot).pods)


def is_blocked(snapshot: Snapshot, drain: Drain, disruption_budgets: Sequence[Json]) -> bool:
    return bool(refusals(snapshot) or budget_objections(drain.without_awaited(snapshot).evict, disruption_budgets))


def unit(snapshot: Snapshot) -> str:
    """The same for all nodes that take their turn together."""
    slot = snapshot.slot
    return (slot.group if slot and not slot.parked else "") or snapshot.group or snapshot.node.name


def is_wide(snapshot: Snapshot) -> bool:
    """Whether its group has more hosts than the run has forks."""
    return len(snapshot.muster.members if snapshot.muster else snapshot.members) > snapshot.run.forks


def _begun(snapshot: Snapshot) -> tuple[bool, bool, bool]:
    is_out = any(name in snapshot.ledger.slots for name in snapshot.members)
    return is_out, canary.is_unproven(snapshot), group_has_failed_before(snapshot)


def in_turn(snapshot: Snapshot, due: Iterable[Policy]) -> list[Policy]:
    """Those that need a turn. A driver that unloads none is loaded when the node is prepared."""
    is_out = snapshot.slot is not None or snapshot.goes_along
    return [policy for policy in due if is_out or need_of(snapshot, policy) is not Need.LOAD]


def contender(snapshot: Snapshot, decision: Decision, disruption_budgets: Sequence[Json] = ()) -> Contender | None:
    """None for a node that wants no slot."""
    facts, serves = snapshot.progress.facts, snapshot.slot.serves if snapshot.slot else ()
    due = decision.policies or [policy for policy in snapshot.claims.owners if policy.key in serves]
    if decision.step is Step.REST or decision.foreign or not (due and facts):
        return None
    drain = Drain.for_work(snapshot, due)
    return Contender(
        snapshot.node.name,
        frozenset(policy.key for policy in in_turn(snapshot, due)),
        tier(snapshot, blocked=is_blocked(snapshot, drain, disruption_budgets)),
        busy=is_busy(snapshot, drain) or any(mate.busy for mate in snapshot.mates.values()),
        traits=canary.traits(facts),
        group=snapshot.group,
    )


def favourites(snapshot: Snapshot, contenders: Collection[Contender]) -> dict[str, tuple[str, ...]]:
    """Each policy's next canaries. `snapshot` may be any node's."""
    return {one.key: canary.choose(snapshot, one, contenders) for one in snapshot.policies if one.upgrade("canary")}


def arrange(decided: Iterable[tuple[Snapshot, Decision]], disruption_budgets: Sequence[Json]) -> list[Snapshot]:
    """In an order in which no node waits for a later one, and with the peers that say so."""
    pairs = sorted(decided, key=lambda pair: pair[0].node.name)
    found = (contender(snapshot, decision, disruption_budgets) for snapshot, decision in pairs)
    contenders = {one.name: one for one in found if one}
    chosen = favourites(pairs[0][0], contenders.values()) if pairs else {}
    seen: Counter[object] = Counter()

    def rank(snapshot: Snapshot) -> tuple[object, ...]:
        own = contenders.get(snapshot.node.name) or Contender(snapshot.node.name)
        is_chosen = canary.is_favourite(chosen, *snapshot.members)
        urgency = *(not one for one in _begun(snapshot)), own.tier, not is_chosen, is_wide(snapshot), own.busy
        # Domains take turns, or the hosts of one would fill every fork and wait for each other.
        domain = urgency, budget.domains(snapshot), bool(own.keys)
        seen[domain] += 1
        return *urgency, seen[domain] if domain[1] else 0

    units: dict[str, list[Snapshot]] = {}
    for snapshot, _ in pairs:
        units.setdefault(unit(snapshot), []).append(snapshot)
    for members in units.values():  # one that is to join must not get its fork before those that hold the turn
        members.sort(key=lambda one: (one.slot is None, one.node.name not in contenders))
    ranked = [one for members in sorted(units.values(), key=lambda members: rank(members[0])) for one in members]
    return [replace(one, peers=replace(one.peers, contenders=contenders, favourites=chosen)) for one in ranked]


def giving_way(snapshot: Snapshot, policies: Sequence[Policy]) -> Shortage | None:
    own, keys = tier(snapshot), {policy.key for policy in policies}
    others = snapshot.peers.contenders.values() if own else ()
    before = [one.name for one in others if one.tier < own and one.keys & keys and one.name not in snapshot.members]
    if not before:
        return None
    if own is Tier.OWN:
        status = Status(State.PENDING, message="ttfleet itself runs on this node, so it goes last", routine=True)
    else:
        causes = refusals(snapshot) or [f"that of {name}" for name, mate in snapshot.mates.items() if mate.blocked]
        message = f"its drain would wait for {listing(causes)}; it goes once that passes, or else last"
        status = Status(State.PENDING, Reason.EVICTION_BLOCKED, message)
    return Shortage(status, will_pass=all(name in snapshot.peers.attended for name in before))
