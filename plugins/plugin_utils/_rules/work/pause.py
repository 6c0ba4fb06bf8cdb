"""What a pause does, and with it a halt.

A node with no slot stays Pending (`why_held_back`). One that has a slot gives it up (`must_give_up_slot`) until it is
cordoned, and also while it only waits for jobs to finish. Otherwise, or once a member of its group is at work, its turn
goes on to the end: `planner/with_slot.py` then no longer asks. `ttfleet reset` is never held back.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._text import listing, timestamp
from ..ledger.model import EVERY_POLICY, Ledger
from ..policy import windows
from ..policy.component import Need
from ..policy.model import Policy
from ..snapshot import Snapshot
from ..states import Reason, State, Status
from . import repair_attempts
from .failures import blame_on_group, culprits, why_deselected
from .needs import need_of


def why_paused(policy: Policy, ledger: Ledger) -> Status | None:
    """The status of a node that waits for `autoUpgrade`, `spec.paused` or `ttfleet resume`; None if it need not."""
    if not policy.upgrade("autoUpgrade"):
        return Status(State.PENDING, Reason.AUTO_UPGRADE_DISABLED, "set upgradePolicy.autoUpgrade to true to go ahead")
    if policy.paused and not policy.component.is_forced:
        return Status(State.PENDING, Reason.PAUSED, "set spec.paused to false to go ahead")
    for key in (EVERY_POLICY, policy.name, policy.key):
        if key in ledger.pauses:
            command = "ttfleet resume" if key == EVERY_POLICY else f"ttfleet resume {key}"
            message = f"paused at {timestamp(ledger.pauses[key])}; `{command}` goes ahead"
            return Status(State.PENDING, Reason.PAUSED, message)
    return None


def why_held_back(snapshot: Snapshot, policy: Policy) -> Status | None:
    """What keeps work that is due from beginning: a pause, or a halt. None if nothing does."""
    if policy.component.repairs and repair_attempts.is_asked(snapshot):
        return None
    if paused := why_paused(policy, snapshot.ledger):
        return paused
    if snapshot.slot:  # a halt does not hold back a node that has a slot
        return None
    if left_out := why_deselected(snapshot, policy):
        return Status(State.PENDING, Reason.CANARY_NOT_WATCHED, f"a canary that is no longer selected: {left_out}")
    advice = f"fix that and {snapshot.run.again}, or give up on a node with `ttfleet release`"
    if need_of(snapshot, policy) is not Need.LOAD and (blame := blame_on_group(snapshot, policy)):
        return Status(State.PENDING, Reason.GROUP_MEMBER_FAILED, f"{blame}; {advice}")
    if failed_on := culprits(snapshot, policy):
        return Status(State.PENDING, Reason.ROLLOUT_HALTED, f"{policy} failed on {listing(failed_on)}; {advice}")
    return None


def must_give_up_slot(snapshot: Snapshot, policies: Sequence[Policy]) -> bool:
    """Whether a pause, a halt or a window calls off a turn that has disturbed nothing yet."""
    if repair_attempts.is_by_hand(snapshot, policies):
        return False
    if is_window_shut(snapshot, policies):
        return True
    return any(why_held_back(snapshot, policy) or culprits(snapshot, policy) for policy in policies)


def is_window_shut(snapshot: Snapshot, policies: Sequence[Policy]) -> bool:
    """Whether a window is closed at this very moment."""
    schedules = [policy.windows for policy in policies if policy.windows]
    return bool(schedules) and windows.next_start(schedules, snapshot.now, 0) != snapshot.now
