"""Which failures count against a node or halt a policy, and when they end."""

from __future__ import annotations

from collections.abc import Sequence

from ..._text import listing
from ..fleet import matching
from ..ledger.model import Failure
from ..policy.component import Need
from ..policy.model import Policy
from ..snapshot import Snapshot
from ..states import Reason
from . import repair_attempts
from .needs import hangs_on_digest, need_of


def halting_failures(snapshot: Snapshot, policy: Policy) -> list[Failure]:
    """The other nodes' failures that halt the policy: all with haltOnFailure, else those of unproven canaries."""
    canaries = snapshot.rollout(policy).canaries if policy.upgrade("canary") else {}
    unproven, spared = {name for name, canary in canaries.items() if not canary.passed}, snapshot.ledger.released
    others = (one for one in _failures(snapshot, policy) if one.node != snapshot.node.name and one.node not in spared)
    return [failure for failure in others if policy.upgrade("haltOnFailure") or failure.node in unproven]


def culprits(snapshot: Snapshot, policy: Policy) -> list[str]:
    """The names of the nodes whose failures halt the policy, and that this run does not try again."""
    return [failure.culprit for failure in halting_failures(snapshot, policy) if not is_retried(snapshot, failure)]


def own_failure(snapshot: Snapshot, policy: Policy) -> Failure | None:
    """The node's failure under this policy, if it has one."""
    return next(filter(policy.is_subject_of, snapshot.ledger.failures_of(snapshot.node.name)), None)


def has_failed_before(snapshot: Snapshot) -> bool:
    """Whether the node has a failure on record, also one that is being tried again."""
    return any(own_failure(snapshot, policy) for policy in snapshot.claims.owners)


def has_failed(snapshot: Snapshot) -> bool:
    """Whether the node has failed, and gets no other try in this run."""
    failures = (own_failure(snapshot, policy) for policy in _in_question(snapshot))
    return any(failure and not is_retried(snapshot, failure) for failure in failures)


def _in_question(snapshot: Snapshot) -> list[Policy]:
    """The policies whose failures bear on the node's turn: repairs for a repair, and upgrades for an upgrade."""
    slot, owners = snapshot.slot, snapshot.claims.owners
    sorts = {policy.component.repairs for policy in owners if slot and not slot.parked and policy.key in slot.serves}
    return [policy for policy in owners if policy.component.repairs in sorts or not sorts]


def group_has_failed_before(snapshot: Snapshot) -> bool:
    """Whether the node, or a member of its group, has a failure on record."""
    return any(one.node in snapshot.members for policy in snapshot.claims.owners for one in _failures(snapshot, policy))


def failed_members(snapshot: Snapshot, policies: Sequence[Policy] = ()) -> list[Failure]:
    """The failures of the group's other members under `policies`, or else under those that bear on its turn."""
    if not (snapshot.group and snapshot.ledger.failures):
        return []
    failures = (failure for policy in policies or _in_question(snapshot) for failure in _failures(snapshot, policy))
    member_states = snapshot.member_states
    return [failure for failure in failures if failure.node in member_states and not is_retried(snapshot, failure)]


def is_retried(snapshot: Snapshot, failure: Failure) -> bool:
    """Whether this run gives the failed node another try."""
    in_run = failure.node == snapshot.node.name or failure.node in snapshot.peers.unfinished
    if not in_run or failure.retried:
        return in_run
    for policy in snapshot.policies:
        if policy.component.repairs and policy.failure_key == failure.policy:
            return repair_attempts.is_tried_again(snapshot, policy, failure)
    return snapshot.run.retry and failure.at < snapshot.run.started


def lapsed_failures(snapshot: Snapshot) -> list[Failure]:
    """The node's failures that no longer say anything: it was mended, or the policy was edited or skips it."""
    served = {policy.failure_key: policy for policy in snapshot.policies if policy.served}
    own = (failure for failure in snapshot.ledger.failures_of(snapshot.node.name) if failure.policy in served)
    return [failure for failure in own if not _stands(snapshot, served[failure.policy], failure)]


def _stands(snapshot: Snapshot, policy: Policy, failure: Failure) -> bool:
    """Whether the failure must stay on record."""
    if not policy.is_subject_of(failure) or policy.key not in snapshot.claims.keys:
        return False
    is_owner = any(policy.key == owner.key for owner in snapshot.claims.owners)
    if not is_owner or (failure.retried and why_deselected(snapshot, policy)):
        # Nothing here can try it again, so only a person ends its halt. A repair's is none.
        return not (failure.retried or policy.component.repairs)
    # Only the check of the links clears LinksLost.
    if failure.at >= snapshot.run.started or failure.reason == Reason.LINKS_LOST:
        return True
    return not _is_mended(snapshot, policy, failure)


def _is_mended(snapshot: Snapshot, policy: Policy, failure: Failure) -> bool:
    """Whether the failed node is now known to meet the policy."""
    is_met = need_of(snapshot, policy) in (Need.NOTHING, Need.HOST_MANAGED)
    if not is_met or hangs_on_digest(policy, snapshot.progress.facts):
        return False
    if not policy.component.repairs and any(member.behind for member in snapshot.member_states.values()):
        return False  # or its group would be drained again
    if failure.repaired and not is_retried(snapshot, failure):
        return False
    if failure.reason != Reason.CANARY_UNHEALTHY:
        return True
    if policy.defect:  # which hides its canary rule
        return False
    if not policy.upgrade("canary"):
        return is_retried(snapshot, failure)
    canary = snapshot.rollout(policy).canaries.get(failure.node)
    return canary is not None and canary.passed


def _failures(snapshot: Snapshot, policy: Policy) -> list[Failure]:
    return list(filter(policy.is_subject_of, snapshot.ledger.failures))


def why_deselected(snapshot: Snapshot, policy: Policy) -> str:
    """Why the policy no longer selects a node that it keeps; empty if it does. A person may have meant that."""
    return matching.exclusion(policy, snapshot.node, require_presence=False) or ""


def blame_on_group(snapshot: Snapshot, policy: Policy) -> str:
    """A remark that names the failed members of the node's group. Empty if there is none."""
    failures = failed_members(snapshot, [policy] if policy.component.repairs else ())
    names = list(dict.fromkeys(f"{failure.node} ({failure.reason})" for failure in failures))
    return f"group {snapshot.group} failed on {listing(names)}" if names else ""
