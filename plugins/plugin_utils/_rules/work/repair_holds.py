"""What keeps a sick node from its repair, and which other work waits for that repair."""

from __future__ import annotations

from collections.abc import Sequence

from ....module_utils._host.facts import Facts
from ....module_utils._host.repair_record import EVIDENCE
from ..._text import listing, timestamp
from ..components.sequence import Standing
from ..ledger.model import Failure
from ..objects import health
from ..policy.model import Policy, share
from ..snapshot import Snapshot
from ..states import Reason, State, Status
from . import repair_attempts
from .pause import why_paused

_BEFORE_THE_LADDER = (Reason.DRAIN_TIMEOUT, Reason.HOOK_FAILED)


def sick_since(snapshot: Snapshot) -> float:
    """When the node fell sick, by its condition. Without one, a playbook counts from its own start."""
    said, run = snapshot.node.health, snapshot.run
    if said and said.is_sick:
        return min(said.since, snapshot.now)
    return snapshot.now if run.has_reports else run.started


def why_unknown(snapshot: Snapshot) -> Status | None:
    """The status of a node whose health the controller cannot know, since no agent reports. None if one does."""
    said = snapshot.node.health
    if not (snapshot.run.has_reports and said and said.status == health.UNKNOWN):
        return None
    return Status(State.PENDING, Reason.HEALTH_UNKNOWN, f"{said.message}; no repair begins until an agent reports")


def why_left_in_service(snapshot: Snapshot, policy: Policy, facts: Facts) -> Status | None:
    """Why a sick node is neither repaired nor put in quarantine yet. None if it is one or the other."""
    if held := why_unknown(snapshot) or why_paused(policy, snapshot.ledger):
        return Status(held.state, held.reason, f"{health.describe(facts)}; {held.message}")
    if too_many := _too_many(snapshot, policy, facts):
        return too_many
    if not snapshot.run.has_reports or (snapshot.slot and snapshot.slot.sick):
        return None  # a playbook waits out afterSeconds in its line
    if not (snapshot.node.health and snapshot.node.health.is_sick):
        return _waiting(f"{health.describe(facts)}; waiting for the node's condition to say so")
    return too_early(snapshot, policy, facts)


def is_coming(snapshot: Snapshot, facts: Facts) -> bool:
    """Whether the node is sick, and its policy is free to deal with that."""
    policy = snapshot.repair_policy
    if not (policy and facts.symptoms):
        return False
    return not (why_unknown(snapshot) or why_paused(policy, snapshot.ledger) or _too_many(snapshot, policy, facts))


def is_news(snapshot: Snapshot) -> bool:
    """Whether the condition has called the node sick for afterSeconds, and its host was last read before that."""
    said, policy = snapshot.node.health, snapshot.repair_policy
    if not (policy and said and said.is_sick):
        return False
    return bool(snapshot.progress.observed_at < said.since + policy.spec["afterSeconds"] < snapshot.now)


def too_early(snapshot: Snapshot, policy: Policy, facts: Facts) -> Status | None:
    """The wait for afterSeconds, since a chip also looks sick while its user resets it."""
    begins = sick_since(snapshot) + policy.spec["afterSeconds"]
    if snapshot.now >= begins or not facts.symptoms or (snapshot.slot and snapshot.slot.sick):
        return None
    return _waiting(f"{health.describe(facts)}; if that lasts, it is taken out at {timestamp(begins)}", begins)


def why_quarantined(snapshot: Snapshot, policy: Policy, facts: Facts) -> Status | None:
    """Why a sick node with no failure gets no attempt now. None if it gets one."""
    if cause := why_exhausted(snapshot, policy, facts):
        return _given_up(snapshot, policy, cause)
    sickness = health.describe(facts)
    cooled_at = repair_attempts.cooled_at(snapshot, policy)
    message = f"{sickness}; it was repaired only just now, so the next attempt is at {timestamp(cooled_at)}"
    return _waiting(message, cooled_at) if snapshot.now < cooled_at else None


def why_exhausted(snapshot: Snapshot, policy: Policy, facts: Facts) -> str:
    """Why the policy has no attempt left for a sick node; empty if it has one."""
    if not policy.spec["actions"]:
        return f"{health.describe(facts)}, and the policy has no actions"
    if repair_attempts.is_exhausted(snapshot, policy, snapshot.now):
        return f"{health.describe(facts)}, after {policy.spec['maxAttempts']} attempts at repair"
    return ""


def after_failure(snapshot: Snapshot, policy: Policy, failure: Failure) -> Status:
    """The status of a node whose last attempt has failed, and whose next is not due."""
    cause = failure.message or str(failure.reason)
    if repair_attempts.is_final(snapshot, policy, failure):
        return _given_up(snapshot, policy, cause, was_drained=failure.reason not in _BEFORE_THE_LADDER)
    cooled_at = repair_attempts.cooled_at(snapshot, policy)
    tried = f"attempt {max(1, repair_attempts.count(snapshot, policy, failure.at))} of {policy.spec['maxAttempts']}"
    return _waiting(f"{tried} failed: {cause}; the next is at {timestamp(cooled_at)}", cooled_at)


def _given_up(snapshot: Snapshot, policy: Policy, cause: str, *, was_drained: bool = True) -> Status:
    """The status RepairFailed: the cause, and what a person should do. A failure stores only the cause."""
    name, facts = snapshot.node.name, snapshot.progress.facts
    if was_drained:
        advice = ["Power the host off and on, and if that does not help, reseat or replace the card"]
    else:
        advice = ["See to what keeps it from being drained"]
    if facts and facts.repair:
        advice.append(f"What the host showed is in {EVIDENCE}")
    advice.append(
        f"It returns to service once it reads healthy; `ttfleet retry {name}` tries again, and"
        f" `ttfleet release {name}` gives up on it"
    )
    if acceptable := [symptom.acceptance for symptom in (facts.symptoms if facts else ()) if symptom.acceptance]:
        where = f"the annotation {health.ACCEPTED}" if snapshot.node.in_cluster else "ttfleet_accepted_chips"
        advice.append(f"If that is as it should be, add {','.join(acceptable)} to {where}")
    return Status(State.FAILED, Reason.REPAIR_FAILED, ". ".join([cause, *advice]))


def behind_repair(snapshot: Snapshot, standings: Sequence[Standing]) -> list[Standing]:
    """`standings` with the other kinds' work held back while the node, or its group, has a repair before it."""
    if not _comes_first(snapshot, standings):
        return list(standings)
    whose = "a chip of its group" if snapshot.group else "a chip"
    held, name = _waiting(f"{whose} is sick or to be reset; this goes ahead after that"), snapshot.node.name
    if not snapshot.repair_policy and snapshot.slot and snapshot.slot.sick:
        ways = f"apply one, try `ttfleet reset {name}`, or give up on it with `ttfleet release {name}`"
        held = _waiting(f"it is out of service with a sick chip, and has no repair policy; {ways}")
    return [
        (policy, held)
        if not policy.component.repairs and (status is None or status.reason == Reason.CHIP_UNREADABLE)
        else (policy, status)
        for policy, status in standings
    ]


def is_wanted_by_group(snapshot: Snapshot) -> bool:
    """Whether the turn that the node's group is about to take, or waits for, is a repair."""
    if not snapshot.group:
        return False
    keys = {policy.key for policy in snapshot.policies if policy.component.repairs}
    if group_turn := snapshot.pending_group_turn:
        return not keys.isdisjoint(group_turn.serves)
    return any(not keys.isdisjoint(member.due) for member in snapshot.member_states.values())


def _comes_first(snapshot: Snapshot, standings: Sequence[Standing]) -> bool:
    """Whether a repair must come before the node's other work."""
    slot, facts = snapshot.slot, snapshot.progress.facts
    own = [status for policy, status in standings if policy.component.repairs]
    is_sick = bool(facts and facts.symptoms)
    if None in own:
        return True
    if slot and slot.bound:  # an upgrade has left it so, and another may be what mends it
        return False
    if slot and not slot.parked:
        is_along = bool(slot.group and snapshot.repair_policy and snapshot.repair_policy.key in slot.serves)
        return is_along or (slot.sick and is_sick)
    is_awaited = any(status and status.reason == Reason.WAITING_FOR_REPAIR for status in own)
    return (is_sick and (is_awaited or bool(slot and slot.sick))) or is_wanted_by_group(snapshot)


def _too_many(snapshot: Snapshot, policy: Policy, facts: Facts) -> Status | None:
    """The status of a sick node while more than maxUnhealthy are sick. None otherwise.

    A group counts once. A node that a person has given up on does not count.
    """
    peers, ledger = snapshot.peers, snapshot.ledger
    matched = snapshot.matched(policy)
    others = {*peers.unhealthy, *(name for name, slot in ledger.slots.items() if slot.sick)}
    sick = {snapshot.node.name, *(name for name in others if name in matched and name not in ledger.released)}
    most = share(policy.spec["maxUnhealthy"], peers.membership.units(policy, matched))
    if len({peers.membership.group(name) or name for name in sick}) <= most:
        return None
    message = (
        f"{health.describe(facts)}; {listing(sorted(sick))} are sick, and maxUnhealthy is {most}, so the cause may be"
        " elsewhere; mend some, as with `ttfleet reset`, give up on some with `ttfleet release`, or raise the limit"
    )
    return Status(State.PENDING, Reason.TOO_MANY_UNHEALTHY, message)


def _waiting(message: str, until: float = 0) -> Status:
    return Status(State.PENDING, Reason.WAITING_FOR_REPAIR, message, until=until)
