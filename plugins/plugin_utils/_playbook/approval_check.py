"""Makes the record of what a run would do now, and compares it with the one that was approved."""

from __future__ import annotations

import os

from ...module_utils._errors import InputError
from ...module_utils._files import sha256_of
from .._downloads import artifacts
from .._rules.policy.component import Need
from .._rules.policy.model import Policy
from .._rules.snapshot import Snapshot
from .._rules.work.needs import current_version, need_of
from .._text import listing
from .approval import APPROVE_AGAIN, Approval, fingerprint
from .session import Session
from .survey import Survey

_WORK = (Need.LOAD, Need.DISRUPT)


def as_of_now(session: Session, survey: Survey) -> Approval:
    snapshots = [survey.snapshots[name] for name in survey.entries if name in survey.snapshots]
    needed = {policy.key: policy for one in snapshots for policy in _behind(one) if policy.has_download}
    return Approval(
        project=os.environ.get("PROJECT_REVISION", ""),
        policies={policy.key: fingerprint(policy) for policy in survey.served},
        downloads={key: _digest(session, policy) for key, policy in needed.items()},
        changes={
            one.node.name: {policy.key: current_version(policy, one.progress.facts) for policy in _behind(one)}
            for one in snapshots
        },
        hosts=survey.bare_nodes,
    )


def unapproved_nodes(approved: Approval, session: Session, survey: Survey) -> list[str]:
    """The nodes to leave out. Before the run has begun, any difference is an error; later it must not end the run."""
    now = as_of_now(session, survey)
    if not session.setup.rounds:
        if found := "; ".join(approved.differences(now, session.store.read()[0].slots)):
            raise InputError(f"this is not the rollout that was approved: {found}; {APPROVE_AGAIN}")
    elif names := approved.unforeseen(now):
        why = "it needs work that the plan did not show"
        session.console.warn(f"{listing(names)} is left out: {why}; {APPROVE_AGAIN}")
    return approved.unforeseen(now)


def _behind(snapshot: Snapshot) -> list[Policy]:
    """The policies that have work for the node, even if something holds it back now, as the plan shows them."""
    return [one for one in snapshot.claims.owners if not one.defect and need_of(snapshot, one) in _WORK]


def _digest(session: Session, policy: Policy) -> str:
    """The digest of the policy's download. A failure ends the job, since nothing would check a later try."""
    try:
        return sha256_of(artifacts.fetch_for(policy, session.workspace.folder / "downloads"))
    except InputError as error:
        raise InputError(f"{policy.origin}: {policy}: {error}") from None
