"""Holds a run to a plan that an earlier job made, and a person has approved since.

The record travels as an artifact of that job. It has digests and no policy, whose URLs may hold a token.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ...module_utils._errors import InputError
from .._rules.objects.node import Node
from .._rules.policy.model import Policy
from .._text import listing

FORMAT = 1
APPROVE_AGAIN = "plan and approve it again"


@dataclass(frozen=True)
class Approval:
    project: str
    """The revision of AWX's project, which holds the hooks."""
    policies: Mapping[str, str]
    downloads: Mapping[str, str]
    """Like `policies`, a digest for each policy's key."""
    changes: Mapping[str, Mapping[str, str]]
    """For each node, the policies that would change it, with the version that it ran."""
    hosts: Mapping[str, Node]
    """The hosts outside a cluster, of which a slice would otherwise know only its own."""

    def dumps(self) -> str:
        """The record as one string: in AWX's YAML, a label "true" or a version "2.10" would change its type."""
        hosts = {name: {"labels": node.labels, "ready": node.ready} for name, node in self.hosts.items()}
        changes = {name: due for name, due in self.changes.items() if due}
        return json.dumps({"format": FORMAT, **vars(self), "changes": changes, "hosts": hosts})

    @classmethod
    def loads(cls, text: str) -> Approval:
        try:
            data = json.loads(text)
            if data["format"] != FORMAT:
                raise InputError(f"ttfleet_approval is from another release of ttfleet; {APPROVE_AGAIN}")
            return cls(
                data["project"],
                dict(data["policies"]),
                dict(data["downloads"]),
                {name: dict(due) for name, due in data["changes"].items()},
                {
                    name: Node(name, dict(host["labels"]), in_cluster=False, ready=host["ready"])
                    for name, host in data["hosts"].items()
                },
            )
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InputError("ttfleet_approval must be the artifact of a plan's job, unchanged") from None

    def restricted(self, policy: Policy) -> Policy:
        """The policy, made invalid if it was edited or added in the cluster since the approval."""
        if policy.defect or not policy.served or self.policies.get(policy.key) == fingerprint(policy):
            return policy
        return policy.invalid(f"it is not the policy that was approved; {APPROVE_AGAIN}")

    def differences(self, now: Approval, begun: Iterable[str]) -> Iterator[str]:
        """How `now` departs from this plan. It may have less to do, and a node that has `begun` may be half way."""
        if now.project != self.project:
            yield f"the project has moved from revision {self.project[:12]} to {now.project[:12]}"
        if keys := sorted({key for key, _ in self.policies.items() ^ now.policies.items()}):
            yield f"policy {listing(keys)} has been edited, added or removed"
            return
        if names := self.unforeseen(now):
            yield f"{listing(names)} needs work that the plan did not show"
        elif keys := [key for key, digest in now.downloads.items() if digest != self.downloads.get(key)]:
            yield f"the download of policy {listing(keys)} is not the one that the plan saw"
        moved = [
            name
            for name in now.changes.keys() - begun
            if any(self.changes.get(name, {}).get(key, runs) != runs for key, runs in now.changes[name].items())
        ]
        if moved:
            yield f"{listing(sorted(moved))} no longer runs the versions that the plan showed"

    def unforeseen(self, now: Approval) -> list[str]:
        return sorted(name for name, due in now.changes.items() if due.keys() - self.changes.get(name, {}))


def fingerprint(policy: Policy) -> str:
    """A digest of the spec. It leaves out the pause, which only holds back."""
    spec = {name: value for name, value in policy.spec.items() if name != "paused"}
    return hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()
