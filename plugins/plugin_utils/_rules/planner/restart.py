"""The last resorts for chips that a reset did not bring up: a reboot, and then a power cycle. Each comes once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....module_utils._host.facts import Facts
from ..._text import listing, timestamp
from ..decision import Decision, Step, begin
from ..drain import drain_steps
from ..drain.plan import Drain
from ..groups import barrier
from ..ledger.model import Slot
from ..policy.model import Policy
from ..scheduling import queue_order
from ..snapshot import Snapshot
from ..states import Reason
from ..work.failures import own_failure
from ..work.triage import Triage

_WHOLE_FLEET = "*"


def reboot(snapshot: Snapshot, work: Triage, slot: Slot, policies: Sequence[Policy], facts: Facts) -> Decision | None:
    """The next step toward a reboot. None if it is not allowed, not safe, or has been tried."""
    is_allowed = all(policy.key in slot.serves and policy.component.may_reboot for policy in policies)
    is_tried = snapshot.progress.rebooted or slot.boot_id not in ("", facts.boot_id)
    if not is_allowed or is_tried or not _is_safe(snapshot, slot, policies, facts):
        return None
    rebooting = _saying(Step.REBOOT, work, policies, "rebooting")
    if slot.boot_id != facts.boot_id:
        rebooting = begin(snapshot, replace(slot, boot_id=facts.boot_id), policies)
    return _drain(snapshot, work, policies) or rebooting


def power_cycle(snapshot: Snapshot, work: Triage, slot: Slot, policy: Policy, facts: Facts) -> Decision | None:
    """Likewise. One host at a time in a failure domain, since several that start at once can trip a rack's breaker."""
    attempt, command = slot.attempt, policy.component.power_cycle
    if not (attempt and command) or attempt.cycled_from not in ("", facts.boot_id):
        return None
    if not _is_safe(snapshot, slot, [policy], facts):
        return None
    if step := _drain(snapshot, work, [policy]):
        return step
    if attempt.cycled_from:
        return replace(_saying(Step.REBOOT, work, [policy], "cycling its power"), inputs={"power_cycle": command})
    rule = policy.upgrade("perDomain")
    domain = f"{rule['topologyKey']}={snapshot.node.labels.get(rule['topologyKey'], '')}" if rule else _WHOLE_FLEET
    others = [name for name, one in snapshot.ledger.slots.items() if _is_cycling(one, domain)]
    if not others:
        cycling = replace(attempt, cycled_from=facts.boot_id, power_domain=domain)
        return begin(snapshot, replace(slot, attempt=cycling), [policy])
    # In a linear play, the task that would end the wait comes only after this one.
    if snapshot.now > slot.deadline or queue_order.is_wide(snapshot):
        return None
    message = f"its power is cycled once {listing(others)} is back; gives up at {timestamp(slot.deadline)}"
    return _saying(Step.WAIT, work, [policy], message)


def power_is_back(snapshot: Snapshot, slot: Slot, facts: Facts) -> Decision | None:
    """The write that lets the next host of the failure domain go. None if there is none to make."""
    attempt = slot.attempt
    if not (attempt and attempt.power_domain) or attempt.cycled_from == facts.boot_id:
        return None
    back = replace(slot, attempt=replace(attempt, power_domain=""))
    return Decision(Step.SAVE, ledger=snapshot.ledger.with_slot(snapshot.node.name, back))


def _is_cycling(slot: Slot, domain: str) -> bool:
    theirs = slot.attempt.power_domain if slot.attempt and not slot.parked else ""
    return bool(theirs) and (theirs == domain or _WHOLE_FLEET in (theirs, domain))


def _is_safe(snapshot: Snapshot, slot: Slot, policies: Sequence[Policy], facts: Facts) -> bool:
    """Whether the host may go down now, and would come back with its driver."""
    failures = (own_failure(snapshot, policy) for policy in policies)
    gave_up = any(one and one.reason == Reason.DRAIN_TIMEOUT and one.at >= slot.since for one in failures)
    if not policies or gave_up or not barrier.may_disrupt(snapshot, slot):
        return False
    drivers = (facts.driver.installed, *(kernel.driver for kernel in facts.driver.newer_kernels))
    if facts.busy or (facts.flash and facts.flash.needs_rewrite) or not all(drivers) or facts.driver.ban:
        return False
    # With no drain it would kill every pod, past their disruption budgets.
    return not snapshot.node.in_cluster or bool(Drain.for_reboot(policies))


def _drain(snapshot: Snapshot, work: Triage, policies: Sequence[Policy]) -> Decision | None:
    return drain_steps.next_step(snapshot, work, policies, Drain.for_reboot(policies), snapshot.progress.observed_at)


def _saying(step: Step, work: Triage, policies: Sequence[Policy], message: str) -> Decision:
    verdicts = tuple((one, replace(one.kind.working, message=message)) for one in policies if one in work.due)
    return Decision(step, verdicts, tuple(policy for policy, _ in verdicts))
