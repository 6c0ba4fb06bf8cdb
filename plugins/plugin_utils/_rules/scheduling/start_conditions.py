"""Whether a prepared node may begin now. What calls off a turn that has begun is in `work/pause.py`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._text import timestamp
from ..drain.plan import Drain
from ..ledger.model import Ledger, Slot
from ..policy import windows
from ..policy.health_gates import Gate
from ..policy.model import Policy, validation_seconds
from ..snapshot import Snapshot
from ..states import Reason, State, Status
from ..work import repair_attempts, repair_holds
from ..work.failures import has_failed_before
from ..work.pause import is_window_shut
from . import budget, canary, queue_order
from .budget import Blocker

_TURNS_KEPT = 5


def blocker(snapshot: Snapshot, policies: Sequence[Policy]) -> Blocker | None:
    """Why the node may not begin now; None if it may. Where two policies meet on a node, it must satisfy both."""
    return budget.firmest(_blockers(snapshot, policies))


def may_join(snapshot: Snapshot, policy: Policy) -> bool:
    """Whether the policy may work on a node that is already out of service for another."""
    if snapshot.slot and snapshot.slot.is_quarantine and not snapshot.slot.bound:
        return False  # it has no place in the budget to lend
    serving = len({slot.group or name for name, slot in snapshot.ledger.taken.items() if policy.key in slot.serves})
    held = outside_window(snapshot, [policy]) or canary.blocker(snapshot, policy)
    is_spared = policy.component.changes_system and snapshot.node.is_control_plane  # only a turn of its own goes alone
    is_closed = any(_closed(snapshot, policy, gate) for gate in policy.health_gates)
    # A node in doubt is out of service anyway, and this may be what mends it.
    is_parked = snapshot.slot is not None and bool(snapshot.slot.parked)
    return serving < budget.max_parallel(snapshot, policy) and (is_parked or not (held or is_closed or is_spared))


def expected_seconds(snapshot: Snapshot, policies: Sequence[Policy]) -> float:
    """How long a turn should take: the longest of the last ones, or a guess, and the wait for pods to finish."""
    measured = [snapshot.rollout(policy).turns for policy in policies]
    guess = sum(policy.kind.usual_seconds for policy in policies) + validation_seconds(policies)
    drain = Drain.for_work(snapshot, policies)
    patience = max((limit for _, limit in drain.awaited(snapshot) if limit < math.inf), default=0)
    return patience + (max(map(max, measured)) if all(measured) else guess)


def with_turn(snapshot: Snapshot, slot: Slot, ledger: Ledger) -> Ledger:
    """`ledger` with what a turn that has ended teaches the policies that ask."""
    progress = snapshot.progress
    began = max(slot.since, progress.evictions.began or progress.waited_at)  # without the wait for completion
    for policy in snapshot.claims.owners:
        if policy.key in slot.serves and (policy.windows or policy.health_gates or policy.upgrade("canary")):
            rollout = ledger.rollout(policy.failure_key, policy.stamp)
            is_whole = policy.revision in progress.attempted and not (slot.adopted or has_failed_before(snapshot))
            turns = (*rollout.turns, math.ceil(snapshot.now - began)) if is_whole else rollout.turns
            rollout = replace(rollout, turns=turns[-_TURNS_KEPT:], returned_at=snapshot.now)
            ledger = ledger.with_rollout(policy.failure_key, rollout)
    return ledger


def _blockers(snapshot: Snapshot, policies: Sequence[Policy]) -> Iterator[Blocker | None]:
    """All that may hold the node back, the most telling first."""
    if repair_attempts.is_by_hand(snapshot, policies):
        yield from budget.blockers(snapshot, policies)
        return
    yield outside_window(snapshot, policies)
    facts, repairing = snapshot.progress.facts, (policy for policy in policies if policy.component.repairs)
    waits = (repair_holds.too_early(snapshot, policy, facts) for policy in repairing if facts)
    yield from (Blocker(status, is_temporary=True) for status in waits if status)
    yield from (budget.retry_first(snapshot, policy) for policy in policies)
    gates = [lack for policy in policies for gate in policy.health_gates if (lack := _closed(snapshot, policy, gate))]
    yield from (lack for lack in gates if lack.status.reason == Reason.HEALTH_GATE_CLOSED)
    yield from (lack for lack in gates if lack.status.reason == Reason.HEALTH_GATE_SETTLING)
    yield queue_order.giving_way(snapshot, policies)
    yield from (canary.blocker(snapshot, policy) for policy in policies)
    yield from budget.blockers(snapshot, policies)
    yield queue_order.behind_repairs(snapshot, policies)
    yield from gates


def outside_window(snapshot: Snapshot, policies: Sequence[Policy]) -> Blocker | None:
    """The wait for a maintenance window in which the whole turn fits. None if one is open."""
    schedules = [policy.windows for policy in policies if policy.windows]
    if not schedules:
        return None
    seconds = expected_seconds(snapshot, policies)
    start, takes = windows.next_start(schedules, snapshot.now, seconds), f"about {math.ceil(seconds / 60)} min"
    if start == snapshot.now:
        return None
    if start is None:
        whose = " and ".join(str(policy) for policy in policies if policy.windows)
        message = f"its turn takes {takes}, and no window of {whose} is open that long; widen upgradePolicy.windows"
        return Blocker(Status(State.PENDING, Reason.NO_WINDOW_FITS, message), is_temporary=False)
    why = (
        "the window is closed" if is_window_shut(snapshot, policies) else f"its turn takes {takes}, longer than is left"
    )
    message = f"{why}; the next one opens at {timestamp(start)} ({schedules[0][0].local(start)})"
    return Blocker(Status(State.PENDING, Reason.OUTSIDE_WINDOW, message, until=start), is_temporary=False)


def _closed(snapshot: Snapshot, policy: Policy, gate: Gate) -> Blocker | None:
    """Why the health gate holds the node back; None if it does not."""
    reading, now, name = snapshot.gate_readings.get(gate.id), snapshot.now, f"health gate {gate.name} of {policy}"
    patience = gate.stable_seconds + snapshot.run.gate_patience
    if reading is None or not gate.state(reading, now):
        unread = Status(State.PENDING, message=f"reading {name}", routine=True)
        return Blocker(unread, is_temporary=now < (reading.at if reading else snapshot.run.started) + patience)
    returned_at = snapshot.rollout(policy).returned_at
    if reading.is_flapping:
        message = f"{name} keeps closing, and has not been open for {gate.stable_seconds} s since"
        message += f" {timestamp(reading.shut_since)}: {reading.last_problem}"
    elif reading.problem:
        message = f"{name} is closed since {timestamp(reading.since)}: {reading.problem}"
    elif reading.at < reading.since + gate.stable_seconds:
        message = f"{name} must stay open until {timestamp(reading.since + gate.stable_seconds)}"
        return Blocker(Status(State.PENDING, Reason.HEALTH_GATE_SETTLING, message), is_temporary=True)
    else:  # one that was read before the last turn ended says nothing of what that did
        return Blocker(budget.queued(snapshot, [policy]), is_temporary=True) if reading.at < returned_at else None
    # Our own turn may be what closes it.
    in_turn = any(slot.run == snapshot.run.id and snapshot.is_live(slot) for slot in snapshot.ledger.slots.values())
    is_patient = in_turn or now < max(reading.shut_since, returned_at) + patience
    return Blocker(Status(State.PENDING, Reason.HEALTH_GATE_CLOSED, message), is_temporary=is_patient)
