"""The reboot that ends a maintenance. Where a reset was not enough, a reboot and then a power cycle, once each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....module_utils._host.facts import Facts
from ..._text import listing, timestamp
from ..decision import Decision, Step, begin, fail, save_slot
from ..drain import drain_steps, host_jobs
from ..drain.plan import Drain
from ..groups import barrier
from ..ledger.model import Slot
from ..policy.model import Policy
from ..scheduling import queue_order
from ..snapshot import Fault, Snapshot
from ..states import Reason, State, Status
from ..work.failures import has_failed, own_failure
from ..work.triage import Triage

KUBELET_AWAY = "its kubelet has not come back from the reboot"
_KUBELET_SECONDS = 600
_WHOLE_FLEET = "*"


def waits_for_maintenance(undone: Sequence[Policy], due: Sequence[Policy], facts: Facts) -> bool:
    """Whether work that needs only a reboot lets the rest go first, since that may end in one too."""
    rest = [policy for policy in due if policy not in undone]
    is_ready = all(policy.component.awaits_reboot(facts) for policy in undone)
    return is_ready and bool(rest) and all(policy.component.plans_reboot for policy in rest)


def to_finish(
    snapshot: Snapshot, work: Triage, slot: Slot, policies: Sequence[Policy], facts: Facts
) -> Decision | None:
    """The next step toward the one reboot that all of this work waits for. None if it waits for none, or gets none."""
    if not all(policy.component.awaits_reboot(facts) for policy in policies):
        return None
    if not any(policy.component.plans_reboot for policy in barrier.serving(snapshot, slot)):
        return reboot(snapshot, work, slot, policies, facts)
    # An id calls for one reboot, even after a repair's. A host that asks again after its reboot would never stop.
    is_new = any(policy.component.plans_reboot and not policy.component.recurs for policy in policies)
    if (_is_tried(snapshot, slot, facts) and not is_new) or facts.driver.why_lost_at_boot:
        return None
    return _reboot(snapshot, work, slot, policies, facts)


def reboot(snapshot: Snapshot, work: Triage, slot: Slot, policies: Sequence[Policy], facts: Facts) -> Decision | None:
    """The next step toward a reboot as a last resort. None if it is not allowed, not safe, or has been tried."""
    is_allowed = all(policy.key in slot.serves and policy.component.may_reboot for policy in policies)
    if not is_allowed or _is_tried(snapshot, slot, facts) or not _boots_with_driver(facts):
        return None
    return _reboot(snapshot, work, slot, policies, facts)


def _is_tried(snapshot: Snapshot, slot: Slot, facts: Facts) -> bool:
    """Whether the host has been rebooted in this turn already."""
    return snapshot.progress.rebooted or slot.boot_id not in ("", facts.boot_id)


def _reboot(snapshot: Snapshot, work: Triage, slot: Slot, policies: Sequence[Policy], facts: Facts) -> Decision | None:
    """The next step toward the reboot: the drain, storing the boot ID, then the reboot. None if it is not safe."""
    if not _is_safe(snapshot, slot, policies, facts):
        return None
    rebooting = _saying(Step.REBOOT, work, policies, "rebooting")
    if timeout := max(policy.component.reboot_timeout for policy in (*policies, *barrier.serving(snapshot, slot))):
        rebooting = replace(rebooting, inputs={"reboot_timeout": timeout})
    if slot.boot_id != facts.boot_id:
        rebooting = begin(snapshot, replace(slot, boot_id=facts.boot_id), policies)
    return _drain(snapshot, work, policies) or rebooting


def await_kubelet(snapshot: Snapshot, work: Triage, slot: Slot) -> Decision | None:
    """The wait for a rebooted host's kubelet, and then the failure. None once that is on record."""
    deadline, served = snapshot.progress.observed_at + _KUBELET_SECONDS, barrier.serving(snapshot, slot)
    if has_failed(snapshot) or not served:
        return None
    if snapshot.now > deadline:
        message = f"the host is back from its reboot, but its node is not Ready after {_KUBELET_SECONDS} s"
        return fail(snapshot, served, Fault(message, reason=Reason.REBOOT_FAILED))
    message = f"waiting for the kubelet, after the reboot; gives up at {timestamp(deadline)}"
    status = Status(State.UNCORDONING, Reason.UNCORDONING, message)
    return Decision(Step.WAIT, barrier.with_up_to_date_policies(work, slot).verdicts(status))


def power_cycle(snapshot: Snapshot, work: Triage, slot: Slot, policy: Policy, facts: Facts) -> Decision | None:
    """The next step toward a power cycle. None if it is not allowed, not safe, or has been tried.

    One host goes at a time in a failure domain, since several that start at once can trip a rack's breaker.
    """
    attempt, command = slot.attempt, policy.component.power_cycle
    if not (attempt and command) or attempt.cycled_from not in ("", facts.boot_id):
        return None
    if not (_boots_with_driver(facts) and _is_safe(snapshot, slot, [policy], facts)):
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
    return save_slot(snapshot, replace(slot, attempt=replace(attempt, power_domain="")))


def _is_cycling(slot: Slot, domain: str) -> bool:
    """Whether the slot's host is having its power cycled in this failure domain."""
    theirs = slot.attempt.power_domain if slot.attempt and not slot.parked else ""
    return bool(theirs) and (theirs == domain or _WHOLE_FLEET in (theirs, domain))


def _is_safe(snapshot: Snapshot, slot: Slot, policies: Sequence[Policy], facts: Facts) -> bool:
    """Whether the host may go down now."""
    failures = (own_failure(snapshot, policy) for policy in policies)
    gave_up = any(one and one.reason == Reason.DRAIN_TIMEOUT and one.at >= slot.since for one in failures)
    if not policies or gave_up or not barrier.may_disrupt(snapshot, slot):
        return False
    if facts.busy or (facts.flash and facts.flash.needs_rewrite):
        return False
    # With no drain it would kill every job, and every pod past its disruption budget.
    return not (snapshot.node.in_cluster or facts.slurm) or bool(Drain.for_reboot(policies))


def _boots_with_driver(facts: Facts) -> bool:
    drivers = (facts.driver.installed, *(kernel.driver for kernel in facts.driver.newer_kernels))
    return all(drivers) and not facts.driver.ban


def _drain(snapshot: Snapshot, work: Triage, policies: Sequence[Policy]) -> Decision | None:
    """The next step of the full drain that a reboot needs. None once the node is empty."""
    step = drain_steps.next_step(snapshot, work, policies, Drain.for_reboot(policies), snapshot.progress.observed_at)
    return step or host_jobs.second_look(snapshot)


def _saying(step: Step, work: Triage, policies: Sequence[Policy], message: str) -> Decision:
    """The step, with `message` as the status of those of `policies` that are due."""

    def said(policy: Policy) -> Status:
        working = replace(policy.kind.working, message=message)
        return replace(working, reason=Reason.REBOOTING) if policy.component.plans_reboot else working

    verdicts = tuple((one, said(one)) for one in policies if one in work.due)
    return Decision(step, verdicts, tuple(policy for policy, _ in verdicts))
