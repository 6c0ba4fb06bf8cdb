"""Which failures count against a node or halt a policy, and when they end."""

from __future__ import annotations

from ..fleet import matching
from ..ledger.model import Failure
from ..policy.component import Need
from ..policy.model import Policy
from ..snapshot import Snapshot
from ..states import Reason
from .needs import hangs_on_digest, need_of


def halting_failures(snapshot: Snapshot, policy: Policy) -> list[Failure]:
    """The other nodes' failures that halt the policy: all with haltOnFailure, else those of unproven canaries."""
    canaries = snapshot.rollout(policy).canaries if policy.upgrade("canary") else {}
    unproven, spared = {name for name, one in canaries.items() if not one.passed}, snapshot.ledger.released
    others = (one for one in _failures(snapshot, policy) if one.node != snapshot.node.name and one.node not in spared)
    return [failure for failure in others if policy.upgrade("haltOnFailure") or failure.node in unproven]


def culprits(snapshot: Snapshot, policy: Policy) -> list[str]:
    return [failure.culprit for failure in halting_failures(snapshot, policy) if not is_retried(snapshot, failure)]


def own_failure(snapshot: Snapshot, policy: Policy) -> Failure | None:
    return next(filter(policy.is_subject_of, snapshot.ledger.failures_of(snapshot.node.name)), None)


def has_failed_before(snapshot: Snapshot) -> bool:
    return any(own_failure(snapshot, policy) for policy in snapshot.claims.owners)


def has_failed(snapshot: Snapshot) -> bool:
    """Whether the node has failed, and gets no other try in this run."""
    failures = (own_failure(snapshot, policy) for policy in snapshot.claims.owners)
    return any(failure and not is_retried(snapshot, failure) for failure in failures)


def group_has_failed_before(snapshot: Snapshot) -> bool:
    return any(one.node in snapshot.members for policy in snapshot.claims.owners for one in _failures(snapshot, policy))


def failed_members(snapshot: Snapshot) -> list[Failure]:
    if not (snapshot.group and snapshot.ledger.failures):
        return []
    failures, member_states = (
        (one for policy in snapshot.claims.owners for one in _failures(snapshot, policy)),
        snapshot.member_states,
    )
    return [failure for failure in failures if failure.node in member_states and not is_retried(snapshot, failure)]


def is_retried(snapshot: Snapshot, failure: Failure) -> bool:
    """Whether this run gives the failed node another try."""
    in_run = failure.node == snapshot.node.name or failure.node in snapshot.peers.unfinished
    return in_run and (failure.retried or (snapshot.run.retry and failure.at < snapshot.run.started))


def lapsed_failures(snapshot: Snapshot) -> list[Failure]:
    """The node's failures that no longer say anything: it was mended, or the policy was edited or skips it."""
    served = {policy.failure_key: policy for policy in snapshot.policies if policy.served}
    own = (failure for failure in snapshot.ledger.failures_of(snapshot.node.name) if failure.policy in served)
    return [failure for failure in own if not _stands(snapshot, served[failure.policy], failure)]


def _stands(snapshot: Snapshot, policy: Policy, failure: Failure) -> bool:
    if not policy.is_subject_of(failure) or policy.key not in snapshot.claims.keys:
        return False
    is_owner = any(policy.key == owner.key for owner in snapshot.claims.owners)
    if not is_owner or (failure.retried and why_deselected(snapshot, policy)):
        return not failure.retried  # nothing here can try it again, so only a person ends its halt
    is_mended = need_of(snapshot, policy) in (Need.NOTHING, Need.HOST_MANAGED)
    is_mended &= not hangs_on_digest(policy, snapshot.progress.facts)
    is_mended &= not any(
        member.behind for member in snapshot.member_states.values()
    )  # or its group would be drained again
    if failure.reason == Reason.CANARY_UNHEALTHY:
        canary = snapshot.rollout(policy).canaries.get(failure.node)
        is_mended &= not policy.defect  # which hides its canary rule
        is_mended &= (
            (canary is not None and canary.passed) if policy.upgrade("canary") else is_retried(snapshot, failure)
        )
    # Only the check of the links clears LinksLost.
    return not is_mended or failure.at >= snapshot.run.started or failure.reason == Reason.LINKS_LOST


def _failures(snapshot: Snapshot, policy: Policy) -> list[Failure]:
    return list(filter(policy.is_subject_of, snapshot.ledger.failures))


def why_deselected(snapshot: Snapshot, policy: Policy) -> str:
    """Why the policy no longer selects a node that it keeps; empty if it does. A person may have meant that."""
    return matching.exclusion(policy, snapshot.node, require_presence=False) or ""
