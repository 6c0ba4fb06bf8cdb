"""What a host lacks under a policy."""

from __future__ import annotations

from ....module_utils._host.facts import Facts
from ..policy.component import Need
from ..policy.model import Policy
from ..snapshot import Progress, Snapshot
from ..states import Reason
from . import repair_attempts


def need(policy: Policy, progress: Progress) -> Need | None:
    """What the host lacks; None if it has not been seen."""
    component, facts = policy.component, progress.facts
    if facts is None:
        return None
    if component.upgrades_devices and facts.has_only_other_cards:
        return Need.NOTHING
    if component.is_user_tasks and policy.revision in progress.ever_attempted:
        return Need.NOTHING
    return component.need(facts, progress.options)


def need_of(snapshot: Snapshot, policy: Policy) -> Need | None:
    """What the host lacks, or owes by the ledger whatever it shows: a validation or a reset."""
    wanted, facts = need(policy, snapshot.progress), snapshot.progress.facts
    if policy.component.repairs and facts and repair_attempts.is_owed(snapshot, facts):
        return Need.DISRUPT
    return Need.DISRUPT if wanted is Need.NOTHING and awaits_validation(snapshot, policy) else wanted


def awaits_validation(snapshot: Snapshot, policy: Policy) -> bool:
    """Whether the node has failed the policy's validation, and is not in a turn that would run it again."""
    if not (snapshot.ledger.failures and policy.checks) or (snapshot.slot and snapshot.slot.touched):
        return False
    failures = filter(policy.is_subject_of, snapshot.ledger.failures_of(snapshot.node.name))
    return any(failure.reason == Reason.VALIDATION_FAILED for failure in failures)


def hangs_on_digest(policy: Policy, facts: Facts | None) -> bool:
    """Whether a host at the version may yet prove wrong, once the policy's download is known."""
    return policy.awaits_digest and policy.component.is_known_by_digest(facts)


def current_version(policy: Policy, facts: Facts | None) -> str:
    return policy.kind.current_version(facts) if facts else ""
