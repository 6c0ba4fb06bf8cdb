"""The three ways to pause a policy. A node whose work has begun is finished all the same: see `triage`."""

from __future__ import annotations

from ..._text import timestamp
from ..ledger.model import EVERY_POLICY, Ledger
from ..policy.model import Policy
from ..states import Reason, State, Status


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
