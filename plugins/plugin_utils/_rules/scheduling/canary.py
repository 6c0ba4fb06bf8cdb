"""The first nodes of a rollout, which must stay healthy for a while before any other follows."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ....module_utils._host.facts import Facts
from ..._text import listing, timestamp
from ..decision import Decision, Step, fail
from ..ledger.model import Canary, Ledger
from ..policy.component import Need
from ..policy.model import Policy
from ..snapshot import CanaryPool, Candidate, Fault, Snapshot
from ..states import Reason, State, Status
from ..work import repair_holds
from ..work.failures import group_has_failed_before, is_retried, own_failure
from ..work.needs import current_version, need_of
from ..work.triage import Triage, triage
from .budget import Blocker

BLIP_SECONDS = 20
_LOOK_SECONDS = 5
_PROOF_SECONDS = 86400  # where work recurs, a canary that has passed says nothing of next week's
_LATE_SECONDS = 60  # for another run to report on a canary whose soak has ended


def traits(facts: Facts) -> tuple[str, ...]:
    """The boards and the kernel of a host, of which canaries should cover as many as they can."""
    return (*sorted({f"board {one.board or one.architecture}" for one in facts.devices}), f"kernel {facts.kernel}")


def recorded(snapshot: Snapshot, policy: Policy) -> dict[str, Canary]:
    """The policy's canaries, by node. One that left the policy before it passed proves nothing, and loses its place.

    A host outside a cluster that this run does not see has not left: it is in another part of the inventory.
    """
    matched, seen = snapshot.matched(policy), snapshot.peers.seen
    canaries = snapshot.rollout(policy).canaries.items() if policy.upgrade("canary") else ()
    oldest = snapshot.now - policy.soak_seconds - _PROOF_SECONDS if policy.component.recurs else -math.inf
    return {
        name: canary
        for name, canary in canaries
        if (canary.since > oldest if canary.passed else name in matched or not (canary.in_cluster or name in seen))
    }


def places(snapshot: Snapshot, policy: Policy) -> int:
    """How many more canaries the policy wants."""
    wanted = policy.canary_count(len(snapshot.matched(policy)))
    taken = {*recorded(snapshot, policy), *_in_group_turns(snapshot, policy)}
    free = max(0, wanted - len(taken))
    return min(free, len(_selected_and_behind(snapshot, policy) - taken)) if free and policy.canary_selector else free


def is_barred(snapshot: Snapshot, policy: Policy) -> bool:
    """Whether canary.selector keeps the node from being a canary. One member that it selects is enough for a group."""
    return policy.canary_selector is not None and _pool(snapshot, policy).selected.isdisjoint(snapshot.members)


def _pool(snapshot: Snapshot, policy: Policy) -> CanaryPool:
    return snapshot.peers.canary_pools.get(policy.key) or CanaryPool()


def _selected_and_behind(snapshot: Snapshot, policy: Policy) -> set[str]:
    return _selected(snapshot, policy) - _pool(snapshot, policy).up_to_date


def _selected(snapshot: Snapshot, policy: Policy) -> set[str]:
    pool = _pool(snapshot, policy)
    return pool.selected.difference(pool.left_alone, snapshot.ledger.released)


def takes(snapshot: Snapshot, policy: Policy) -> bool:
    """Whether the node, with all of its group, would go as a canary."""
    has_place = bool(places(snapshot, policy)) and not is_barred(snapshot, policy)
    return has_place or _has_unproven(snapshot, recorded(snapshot, policy))


def is_unproven(snapshot: Snapshot) -> bool:
    """Whether the node, or a member of its group, is a canary that has yet to pass."""
    return any(_has_unproven(snapshot, recorded(snapshot, policy)) for policy in snapshot.claims.owners)


def _has_unproven(snapshot: Snapshot, canaries: Mapping[str, Canary]) -> bool:
    return any(name in canaries and not canaries[name].passed for name in snapshot.members)


def _in_group_turns(snapshot: Snapshot, policy: Policy) -> list[str]:
    group_turns = (one for one in snapshot.ledger.group_turns.values() if policy.key in one.canary_for)
    return [name for group_turn in group_turns for name in group_turn.members]


def is_chosen(next_canaries: Mapping[str, Sequence[str]], *members: str) -> bool:
    """Whether one of the nodes is to be a canary. Any policy counts, or those of two could wait for each other."""
    return any(name in names for names in next_canaries.values() for name in members)


def choose(snapshot: Snapshot, policy: Policy, candidates: Iterable[Candidate]) -> tuple[str, ...]:
    """The next canaries: those that cover the most boards and kernels, the rarest first."""
    count, taken = places(snapshot, policy), recorded(snapshot, policy)
    able = (one for one in candidates if policy.key in one.keys and not one.priority and one.name not in taken)
    left = sorted(able, key=lambda one: (one.busy, one.name)) if count else []
    # One that another policy's selector leaves out would have to wait for that policy's canaries.
    left = [one for one in left if not one.barred] or [one for one in left if policy.key not in one.barred]
    spread = Counter(trait for kind in {candidate.traits for candidate in left} for trait in kind)
    kinds = [canary.traits for canary in taken.values()]
    chosen: list[str] = []

    def worth(one: Candidate) -> tuple[int, float, bool]:
        new = set(one.traits).difference(*kinds)
        return len(new), sum(1 / spread[trait] for trait in sorted(new)), one.traits not in kinds

    while left and len(chosen) < count:
        best = max(left, key=worth)
        for one in [one for one in left if one is best or (best.group and one.group == best.group)]:
            left.remove(one)
            chosen.append(one.name)
            kinds.append(one.traits)
    return tuple(chosen)


def blocker(snapshot: Snapshot, policy: Policy) -> Blocker | None:
    """Why the node must wait for canaries. None if it may go: as one of them, or after them."""
    name, canaries, free = snapshot.node.name, recorded(snapshot, policy), places(snapshot, policy)
    next_canaries = [one for one in snapshot.peers.next_canaries.get(policy.key, ()) if one not in canaries]
    is_awaited = is_unproven(snapshot) or group_has_failed_before(snapshot)  # so it must not wait for the others
    barred, chosen = is_barred(snapshot, policy), snapshot.peers.next_canaries
    if barred:  # only another selector overrules this one
        chosen = {key: names for key, names in chosen.items() if key in snapshot.peers.canary_pools}
    is_wanted = is_awaited or is_chosen(chosen, *snapshot.members) or (len(next_canaries) < free and not barred)
    if (_has_unproven(snapshot, canaries) if snapshot.group else name in canaries) or (free and is_wanted):
        return None
    awaited = {member: canary for member, canary in canaries.items() if not canary.passed}
    in_group_turns = _in_group_turns(snapshot, policy)
    names = sorted({*awaited, *next_canaries[:free], *in_group_turns})
    if not names:
        return _without_canary(snapshot, policy, free) if barred else None
    if lost := [one for one, canary in awaited.items() if not _is_watched(snapshot, policy, one, canary)]:
        message = f"canary {listing(lost)} has yet to be seen healthy; include it in a run, or `ttfleet release` it"
        return Blocker(Status(State.PENDING, Reason.CANARY_NOT_WATCHED, message), is_temporary=False)
    if free or in_group_turns or not all(canary.since for canary in awaited.values()):
        message = f"canary {listing(names)} goes first, and then soaks for {policy.soak_seconds} s"
        return Blocker(Status(State.PENDING, Reason.WAITING_FOR_CANARY, message), is_temporary=True)
    ends = max(canary.since for canary in awaited.values()) + policy.soak_seconds
    message = f"canary {listing(names)} must stay healthy until {timestamp(ends)}"
    return Blocker(Status(State.PENDING, Reason.CANARY_SOAKING, message), is_temporary=True)


def _without_canary(snapshot: Snapshot, policy: Policy, free: int) -> Blocker | None:
    """Why a node that may not be a canary must wait, although no other is on its way to being one."""
    again = snapshot.now + _LOOK_SECONDS  # nothing that happens to this node would end the wait
    if free:
        names = sorted(_selected_and_behind(snapshot, policy).difference(recorded(snapshot, policy)))
        message = f"canary.selector wants {listing(names)} to go first, which has yet to begin; see its status"
        return Blocker(Status(State.PENDING, Reason.WAITING_FOR_CANARY, message, until=again), is_temporary=False)
    if recorded(snapshot, policy) or _selected(snapshot, policy):
        return None
    message = (
        f"canary.selector of {policy} selects none of the nodes that it upgrades; label one, or change the selector"
    )
    return Blocker(Status(State.PENDING, Reason.NO_CANARY, message, until=again), is_temporary=False)


def enlisted(snapshot: Snapshot, policies: Sequence[Policy], ledger: Ledger) -> Ledger:
    """`ledger` with the node as a canary of each policy that still wants it for one."""
    facts, group_turn = snapshot.progress.facts, ledger.group_turns.get(ledger.slots[snapshot.node.name].group)
    for policy in policies:
        own = recorded(snapshot, policy).get(snapshot.node.name)
        is_behind = policy in triage(snapshot).due  # a member that only goes along would never soak
        is_wanted = is_behind and policy.key in group_turn.canary_for if group_turn else takes(snapshot, policy)
        if facts and (not own.passed if own else is_wanted):
            chips = {*(own.chips if own else ()), *facts.bound.difference(facts.stalled)}
            ledger = _with(snapshot, policy, Canary(traits(facts), tuple(sorted(chips))), ledger)
    return ledger


def withdrawn(snapshot: Snapshot, ledger: Ledger) -> Ledger:
    """`ledger` without the node as a canary, after a turn that did no work. Another node can take its place."""
    for policy in snapshot.claims.owners:
        own = recorded(snapshot, policy).get(snapshot.node.name)
        if own and not own.since and need_of(snapshot, policy) is not Need.NOTHING:
            ledger = _with(snapshot, policy, None, ledger)
    return ledger


def soak(snapshot: Snapshot, work: Triage) -> Decision | None:
    """The next step of a canary in service. None unless it has been upgraded and has yet to pass."""
    progress = snapshot.progress
    if snapshot.run.winding_down or not (progress.facts or progress.obstacle):
        return None
    # A repair waits for no soak. A canary that is itself in trouble fails first, within seconds.
    has_repair = snapshot.repair_policy in work.due or repair_holds.is_wanted_by_group(snapshot)
    watches = []
    for policy in snapshot.claims.owners:
        canary = recorded(snapshot, policy).get(snapshot.node.name)
        failure = own_failure(snapshot, policy)
        is_retrial = failure and failure.reason == Reason.CANARY_UNHEALTHY and is_retried(snapshot, failure)
        if is_retrial and not canary and policy.upgrade("canary") and progress.facts:  # its record was lost
            canary = Canary(traits(progress.facts), tuple(sorted(device.address for device in progress.facts.devices)))
        upgraded = canary and (canary.since or need_of(snapshot, policy) is Need.NOTHING)
        if canary and has_repair and (failure or not _trouble(snapshot, policy, canary)):
            continue
        if canary and upgraded and not canary.passed and (is_retrial or not failure):
            watches.append(replace(_watch(snapshot, work, policy, canary), soaking=True))
    # The soaks of both kinds run together, so one that only waits must not hold up the other.
    return min(watches, key=lambda one: one.step is Step.WAIT, default=None)


def _watch(snapshot: Snapshot, work: Triage, policy: Policy, canary: Canary) -> Decision:
    """The next step of a canary's soak under one policy: note a change, look, wait, pass or fail."""
    now, facts, read_at = snapshot.now, snapshot.progress.facts, snapshot.progress.read_at

    def save(changed: Canary) -> Decision:
        return Decision(Step.SAVE, ledger=_with(snapshot, policy, changed, snapshot.ledger))

    if not canary.since:
        return save(replace(canary, since=now, boot_id=facts.boot_id if facts else ""))
    trouble = _trouble(snapshot, policy, canary)
    if bool(trouble) != bool(canary.sick_since):
        return save(replace(canary, sick_since=now if trouble else 0))
    # Either verdict takes a look at the host itself after this time. A report is only a hint.
    due = canary.sick_since + BLIP_SECONDS if trouble else canary.since + policy.soak_seconds
    can_look = snapshot.node.ready
    if now >= due and (read_at >= due or not can_look):
        if not trouble:
            return save(replace(canary, passed=True))
        fault = Fault(f"this canary turned unhealthy: {trouble}", policy.kind.name, Reason.CANARY_UNHEALTHY)
        afresh = _with(snapshot, policy, Canary(canary.traits, canary.chips), snapshot.ledger)
        return fail(replace(snapshot, ledger=afresh), [policy], fault)
    message = f"a canary, which must stay healthy until {timestamp(canary.since + policy.soak_seconds)}"
    verdicts = tuple(
        (one, replace(said, message=message) if one is policy else said)
        for one, said in work.verdicts(Status(State.PENDING, Reason.CANARY_SOAKING, message))
    )
    looks = can_look and (now >= due or (not snapshot.run.has_reports and now >= read_at + _LOOK_SECONDS))
    return Decision(Step.OBSERVE if looks else Step.WAIT, verdicts)


def _trouble(snapshot: Snapshot, policy: Policy, canary: Canary) -> str:
    """Why the canary is not healthy; empty if it is."""
    facts, obstacle = snapshot.progress.facts, snapshot.progress.obstacle
    if not snapshot.node.ready:
        return "the node is not Ready"
    if obstacle or facts is None:
        return f"it cannot be read ({obstacle.message if obstacle else ''})"
    if canary.boot_id not in ("", facts.boot_id):
        return "it has rebooted"
    if lost := sorted(set(canary.chips) - facts.bound):
        return f"{listing(lost)} is gone"
    if stalled := sorted(set(canary.chips).intersection(facts.stalled)):
        return f"the heartbeat of {listing(stalled)} stands still"
    if policy.component.has_strayed(facts):
        return f"it runs {current_version(policy, facts) or 'no version that can be read'}"
    return ""


def _is_watched(snapshot: Snapshot, policy: Policy, name: str, canary: Canary) -> bool:
    """Whether some run can be expected to see the canary through its soak."""
    slot = snapshot.ledger.slots.get(name)
    if name in snapshot.peers.attended or (slot and snapshot.is_live(slot)):
        return not (slot and slot.parked and not snapshot.run.retry)
    last_sign = canary.since + policy.soak_seconds if canary.since else snapshot.rollout(policy).returned_at
    return not slot and name not in snapshot.peers.unfinished and snapshot.now < last_sign + _LATE_SECONDS


def _with(snapshot: Snapshot, policy: Policy, canary: Canary | None, ledger: Ledger) -> Ledger:
    """`ledger` with this record of the node as a canary, or with none."""
    rollout = ledger.rollout(policy.failure_key, policy.stamp)
    canaries = dict(rollout.canaries)
    if canary:
        canaries[snapshot.node.name] = replace(canary, in_cluster=snapshot.node.in_cluster)
    else:
        canaries.pop(snapshot.node.name, None)
    return ledger.with_rollout(policy.failure_key, replace(rollout, canaries=canaries))
