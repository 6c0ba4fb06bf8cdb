"""The upgrades that share the drain of a node's repair: those that could begin now, were the node well."""

from __future__ import annotations

from dataclasses import replace

from ....module_utils._host.facts import Facts
from ..components import sequence
from ..drain.plan import Drain
from ..policy.component import Need
from ..policy.model import Policy
from ..snapshot import Snapshot
from ..states import Reason
from ..work import pause, repair_attempts, repair_holds
from ..work.triage import Triage, unprepared
from . import start_conditions

_PREPARING_SECONDS = 300  # after this the repair goes alone


def with_upgrades(snapshot: Snapshot, work: Triage) -> Triage:
    """`work`, in which all else waits for a repair, with those upgrades as due. The repair waits for none of the rest.

    A group is repaired by itself, and so is a node that a person has asked to reset.
    """
    repair, facts = snapshot.repair_policy, snapshot.progress.facts
    if not (repair and facts and repair in work.due) or snapshot.group or repair_attempts.is_asked(snapshot):
        return work
    is_late = snapshot.now > repair_holds.sick_since(snapshot) + repair.spec["afterSeconds"] + _PREPARING_SECONDS
    waiting = [policy for policy, status in work.settled if status.reason == Reason.WAITING_FOR_REPAIR]
    joining = [
        one for one in waiting if _could_begin(snapshot, one, facts) and not (is_late and unprepared(snapshot, [one]))
    ]
    return work.with_due(sequence.possible(facts, [repair, *joining]))


def _could_begin(snapshot: Snapshot, policy: Policy, facts: Facts) -> bool:
    """Whether the upgrade is needed, and nothing but the repair holds it back."""
    # A chip that cannot be read looks as if it were behind, and one that is gone cannot be checked against a bundle.
    legible = replace(facts, devices=tuple(device for device in facts.devices if device.firmware))
    is_complete = bool(legible.devices) and len(facts.bound) + len(facts.other_cards) >= len(facts.known.addresses)
    if policy.component.need(legible, snapshot.progress.options) is not Need.DISRUPT:
        return False
    if policy.component.needs_driver and not is_complete:
        return False
    drain = Drain.for_work(snapshot, [policy])
    is_held = drain.blocker(snapshot) or drain.awaited(snapshot) or pause.must_give_up_slot(snapshot, [policy])
    return not (is_held or start_conditions.blocker(snapshot, [policy]))
