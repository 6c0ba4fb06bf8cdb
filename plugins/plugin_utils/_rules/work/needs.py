"""What a host lacks under a policy."""

from __future__ import annotations

from ....module_utils._host.facts import Facts
from ..policy.component import Need
from ..policy.model import Policy
from ..snapshot import Progress, Snapshot


def need(policy: Policy, progress: Progress) -> Need | None:
    """What the host lacks; None if it has not been seen."""
    component, facts = policy.component, progress.facts
    if facts is None:
        return None
    if component.upgrades_devices and facts.has_only_other_cards:
        return Need.NOTHING
    if component.is_maintenance and policy.revision in progress.ever_attempted:
        return Need.NOTHING
    return component.need(facts, progress.options)


def need_of(snapshot: Snapshot, policy: Policy) -> Need | None:
    return need(policy, snapshot.progress)


def hangs_on_digest(policy: Policy, facts: Facts | None) -> bool:
    """Whether a host at the version may yet prove wrong, once the policy's download is known."""
    return policy.awaits_digest and policy.component.is_known_by_digest(facts)


def current_version(policy: Policy, facts: Facts | None) -> str:
    return policy.component.current_version(facts) if facts else ""
