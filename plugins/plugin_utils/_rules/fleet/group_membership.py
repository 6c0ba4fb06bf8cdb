"""Which nodes go together, by upgradePolicy.groupBy or a repair policy's default."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence, Set

from ..objects.node import Node
from ..policy.model import Policy
from ..states import FABRIC_GROUP_LABEL


def group_of(owners: Sequence[Policy], node: Node) -> str:
    """The node's group as KEY=VALUE; empty if it goes alone. It holds for every kind, since they share one drain."""
    keys = (*(policy.upgrade("groupBy") for policy in owners), *(policy.group_label for policy in owners))
    key = next(filter(None, keys), "")
    return f"{key}={value}" if key and (value := node.labels.get(key)) else ""


def fabric_of(node: Node) -> str:
    """The name that the node shares with those cabled to it; empty if that is not known."""
    return node.labels.get(FABRIC_GROUP_LABEL, "")


class GroupMembership:
    """Each node's group, and each group's nodes."""

    def __init__(self, groups: Iterable[tuple[str, str]] = ()) -> None:
        self._groups: dict[str, str] = {}
        self._members: dict[str, set[str]] = {}
        self._units: dict[tuple[str, int], int] = {}
        for name, group in groups:
            self.put(name, group)

    def __bool__(self) -> bool:
        return bool(self._groups)

    def put(self, name: str, group: str) -> set[str]:
        """Set the node's group. Returns the nodes whose group has changed by this."""
        before = self.group(name)
        if group == before:
            return set()
        self._units.clear()
        if before:
            self._members[self._groups.pop(name)].remove(name)
        if group:
            self._groups[name] = group
            self._members.setdefault(group, set()).add(name)
        return {*self.members(before), *self.members(group)}

    def group(self, name: str) -> str:
        return self._groups.get(name, "")

    def members(self, group: str) -> Set[str]:
        return self._members.get(group, frozenset())

    def units(self, policy: Policy, matched: Collection[str]) -> int:
        """How many turns the policy's nodes take."""
        if not self:
            return len(matched)
        if (key := (policy.key, len(matched))) not in self._units:
            self._units[key] = len({self.group(name) or name for name in matched})
        return self._units[key]
