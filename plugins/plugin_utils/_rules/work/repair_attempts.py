"""How repairs count: a node's attempts within the window, its cooldown, and resets that a person has asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....module_utils._host.facts import Facts
from ....module_utils._host.known_chips import KNOWN
from ....module_utils._host.repair_record import LADDER
from ..._text import Json
from ..ledger.model import Failure, Ledger, Slot
from ..ledger.repairs import Attempt, Repairs
from ..policy.model import Policy, includes_repair
from ..snapshot import Snapshot
from ..states import Reason

_ERROR_LENGTH = 300


def is_asked(snapshot: Snapshot, node: str = "") -> bool:
    """Whether `ttfleet reset` waits for the node's turn. Only the budget and the drain hold that back."""
    repairs = snapshot.ledger.repairs.get(node or snapshot.node.name)
    return repairs is not None and snapshot.now < repairs.asked_until


def is_by_hand(snapshot: Snapshot, policies: Sequence[Policy]) -> bool:
    """Whether a turn for these policies is the one that `ttfleet reset` waits for."""
    return includes_repair(policies) and is_asked(snapshot)


def is_owed(snapshot: Snapshot, facts: Facts) -> bool:
    """Whether the host must make a pass through the repair's actions, whatever its chips show now."""
    slot, record = snapshot.slot, facts.repair
    if slot and slot.attempt and not slot.parked:
        is_over = record is not None and (record.attempt, record.finished_in) == (slot.attempt.id, facts.boot_id)
        return not is_over or facts.lacks_driver or bool(slot.attempt.by_hand and record and record.failed_reset)
    return is_asked(snapshot) or bool(_of_group(snapshot))


def count(snapshot: Snapshot, policy: Policy, at: float, node: str = "") -> int:
    """The attempts within the window that ends at this time."""
    return sum(at - policy.spec["windowSeconds"] < began for began in _record(snapshot, policy, node).attempts)


def is_exhausted(snapshot: Snapshot, policy: Policy, at: float, node: str = "") -> bool:
    """Whether the policy allows no further attempt at this time."""
    return not policy.spec["actions"] or count(snapshot, policy, at, node) >= policy.spec["maxAttempts"]


def cooled_at(snapshot: Snapshot, policy: Policy, node: str = "") -> float:
    """When the cooldown after the last attempt ends."""
    return float(_record(snapshot, policy, node).last + policy.spec["cooldownSeconds"])


def is_final(snapshot: Snapshot, policy: Policy, failure: Failure) -> bool:
    """Whether only a person can have the node tried again. That holds after the window, too."""
    return failure.reason == Reason.VALIDATION_FAILED or is_exhausted(snapshot, policy, failure.at, failure.node)


def is_tried_again(snapshot: Snapshot, policy: Policy, failure: Failure) -> bool:
    """Whether the next attempt is due. A new run is no reason for one, or a playbook from cron would have no limit."""
    slot = snapshot.ledger.slots.get(failure.node)
    if slot and not slot.parked and slot.since <= failure.at:  # the turn in which it failed has yet to end
        return False
    is_cool = not policy.defect and snapshot.now >= cooled_at(snapshot, policy, failure.node)
    return is_asked(snapshot, failure.node) or (is_cool and not is_final(snapshot, policy, failure))


def attempt_for(snapshot: Snapshot, policy: Policy, slot: Slot, facts: Facts) -> Attempt:
    """The attempt that is under way, or else the one that begins now."""
    by_hand = is_asked(snapshot)
    number = count(snapshot, policy, snapshot.now) + 1 if facts.symptoms and not by_hand else 0
    return slot.attempt or Attempt(f"{slot.since:.3f}", number, by_hand)


def with_attempt(snapshot: Snapshot, policy: Policy, attempt: Attempt, ledger: Ledger) -> Ledger:
    """`ledger` with an attempt that begins. It ends the failure of any repair, and must end no other."""
    own = ledger.failures_of(snapshot.node.name)
    ended = [one for one in own if one.policy.startswith(f"{policy.kind.name}/")]
    marked = (replace(one, repaired=True) for one in own if one not in ended and not one.retried)
    ledger = ledger.with_failures(marked).without_failures(ended)
    return _noted(snapshot, policy, ledger, counts=bool(attempt.number), error="")


def with_failure(snapshot: Snapshot, policy: Policy, ledger: Ledger, message: str) -> Ledger:
    """`ledger` after a failure. One before the first action, as in the drain, counts as an attempt on a sick node."""
    slot, facts = snapshot.slot, snapshot.progress.facts
    is_along = bool(slot and slot.group and facts and not facts.symptoms)
    has_begun = slot is not None and slot.attempt is not None and not slot.parked
    counts = not (has_begun or is_along or is_asked(snapshot))
    return _noted(snapshot, policy, ledger, counts=counts, error=message or "it failed")


def with_return(snapshot: Snapshot, slot: Slot, ledger: Ledger) -> Ledger:
    """`ledger` as the node returns to service. The cooldown runs from now."""
    repairs, attempt, facts = ledger.repairs.get(snapshot.node.name), slot.attempt, snapshot.progress.facts
    if not (repairs and attempt and facts):
        return ledger.without_old_repairs(snapshot.now)
    if attempt.by_hand and not (facts.repair and facts.repair.attempt == attempt.id):
        repairs = replace(repairs, error=repairs.error or "its turn ended before the reset")
    last = snapshot.now if attempt.number else repairs.last
    return ledger.with_repairs(snapshot.node.name, replace(repairs, last=last), snapshot.now)


def role_inputs(snapshot: Snapshot, attempt: Attempt, facts: Facts) -> Json:
    """What the role needs beyond its policy."""
    together = [attempt, *_of_group(snapshot)]
    return {
        "attempt": attempt.id,
        "always_reset": attempt.by_hand or bool(snapshot.slot and snapshot.slot.group),
        "reset_whole_galaxy": any(one.by_hand or one.number > 1 for one in together),
        "known": KNOWN.to_dict(facts.known),
        "accepted": list(facts.accepted),
        **({"actions": list(LADDER)} if attempt.by_hand else {}),
    }


def _of_group(snapshot: Snapshot) -> list[Attempt]:
    """The attempts in the group's turn that the node is in. All its members are reset together."""
    group_turn, slots = snapshot.group_turn, snapshot.ledger.slots
    members = (slots[name] for name in (group_turn.joined if group_turn else ()) if name in slots)
    return [slot.attempt for slot in members if slot.attempt and not slot.parked]


def _record(snapshot: Snapshot, policy: Policy, node: str = "") -> Repairs:
    """The node's record of repairs, without the attempts under another revision of the policy."""
    repairs = snapshot.ledger.repairs.get(node or snapshot.node.name) or Repairs()
    return repairs if repairs.revision == policy.revision else replace(repairs, attempts=())


def _noted(snapshot: Snapshot, policy: Policy, ledger: Ledger, *, counts: bool, error: str) -> Ledger:
    """`ledger` with the node's record brought up to date, and with one more attempt if it `counts`."""
    now, old, spec = snapshot.now, _record(snapshot, policy), policy.spec
    if policy.defect:
        return ledger
    recent = [began for began in old.attempts if began > now - spec["windowSeconds"]]
    if counts:
        recent.append(now)
    new = Repairs(
        policy.revision,
        attempts=tuple(recent[-spec["maxAttempts"] :]),
        last=now if counts or error else old.last,
        expires=now + max(spec["windowSeconds"], spec["cooldownSeconds"]),
        error=error[:_ERROR_LENGTH],
    )
    return ledger.with_repairs(snapshot.node.name, new, now)
