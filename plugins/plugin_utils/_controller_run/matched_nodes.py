"""Which nodes each policy selects, kept up to date one node at a time."""

from __future__ import annotations

from collections.abc import Callable

from .._rules.fleet.group_membership import GroupMembership, fabric_of, group_of
from .._rules.fleet.matching import claims, exclusion, includes
from .._rules.ledger.model import Ledger
from .._rules.objects.node import Node
from .._rules.policy.model import Policy
from .._rules.states import PRESENCE_LABEL
from .._text import listing


class MatchedNodes:
    def __init__(self, require_presence: bool) -> None:
        self._require_presence = require_presence
        self.reset(())

    def reset(self, policies: tuple[Policy, ...]) -> None:
        self.policies = policies
        self.membership, self._has_groups = GroupMembership(), any(policy.upgrade("groupBy") for policy in policies)
        self.cabled = GroupMembership()
        self.down: set[str] = set()
        self.matched: dict[str, set[str]] = {policy.key: set() for policy in policies}
        self._unlabelled: dict[str, set[str]] = {policy.key: set() for policy in policies}

    def count(self, name: str, node: Node | None, ledger: Ledger) -> set[str]:
        """Returns the nodes that have gained or lost a mate by it."""
        self.down.discard(name)
        for policy in self.policies:
            matched, unlabelled = self.matched[policy.key], self._unlabelled[policy.key]
            matched.discard(name)
            unlabelled.discard(name)
            if node and includes(policy, node, ledger, require_presence=self._require_presence):
                matched.add(name)
            elif node and not exclusion(policy, node, require_presence=False):
                unlabelled.add(name)
            if node and node.is_down and name in matched:
                self.down.add(name)
        recabled = self.cabled.put(name, fabric_of(node) if node else "")
        if not (node and self._has_groups):
            return recabled | self.membership.put(name, "")
        owners = claims(self.policies, node, ledger, require_presence=self._require_presence).owners
        return recabled | self.membership.put(name, group_of(owners, node))

    def note(self, policy: Policy, has_device: Callable[[str], bool]) -> str:
        """What a user would miss among the policy's nodes, and why. Most nodes rightly lack the presence label."""
        matched, unlabelled = self.matched[policy.key], sorted(self._unlabelled[policy.key])
        missed = [name for name in unlabelled if has_device(name)]
        if missed or (unlabelled and not matched):
            return (
                f"left out for lack of the label {PRESENCE_LABEL}=true{', though a device was seen' * bool(missed)}:"
                f" {listing(missed or unlabelled)}; run Node Feature Discovery, set the label by hand, or set"
                " controller.requireTenstorrentLabel to false"
            )
        return "" if matched else "its selector matches no node"
