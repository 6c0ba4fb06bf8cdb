"""Which nodes each policy selects and which go together, kept up to date one node at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from .. import _processes
from .._rules.fleet.group_membership import GroupMembership, fabric_of, group_of
from .._rules.fleet.matching import claims, exclusion, includes
from .._rules.ledger.model import Ledger
from .._rules.objects.node import Node
from .._rules.policy.component import Need
from .._rules.policy.model import Policy
from .._rules.snapshot import CanaryPool, Peers, Snapshot
from .._rules.states import PRESENCE_LABEL
from .._rules.work.needs import need_of
from .._text import listing


class FleetIndex:
    def __init__(self, policies: tuple[Policy, ...] = (), *, require_presence: bool = True) -> None:
        self._require_presence = require_presence
        self.reset(policies)

    def reset(self, policies: tuple[Policy, ...]) -> None:
        """Begin again with no nodes."""
        self.policies, self._served = policies, [policy for policy in policies if policy.served]
        self.membership, self.cabled = GroupMembership(), GroupMembership()
        self._has_groups = any(policy.group_label for policy in self._served)
        self.down: set[str] = set()
        self.unhealthy: set[str] = set()
        self.control_plane: set[str] = set()
        self.taken_out: dict[str, str] = {}
        self.matched: dict[str, set[str]] = {policy.key: set() for policy in self._served}
        self.canary_pools = {policy.key: CanaryPool() for policy in self._served if policy.canary_selector}
        self._unlabelled: dict[str, set[str]] = {policy.key: set() for policy in self._served}

    def put(self, name: str, node: Node | None, ledger: Ledger) -> set[str]:
        """Add or update a node, or with None remove it. Returns the nodes whose group has changed by this."""
        self.down.discard(name)
        _set_member(self.unhealthy, name, bool(node and node.health and node.health.is_sick))
        _set_member(self.control_plane, name, bool(node and node.is_control_plane))
        self.taken_out.pop(name, None)
        if node and (tool := node.taken_by):
            self.taken_out[name] = tool
        for policy in self._served:
            matched, unlabelled = self.matched[policy.key], self._unlabelled[policy.key]
            matched.discard(name)
            unlabelled.discard(name)
            if node and includes(policy, node, ledger, require_presence=self._require_presence):
                matched.add(name)
            elif node and not exclusion(policy, node, require_presence=False):
                unlabelled.add(name)
            if node and node.is_down and name in matched:
                self.down.add(name)
            if policy.canary_selector:
                is_selected = node is not None and name in matched and policy.canary_selector.matches(node.labels)
                _set_member(self.canary_pools[policy.key].selected, name, is_selected)
        return self.put_in_group(name, node, ledger)

    def note_facts(self, snapshot: Snapshot) -> None:
        """Learn whether the node still needs each policy's work, and so could be its canary; and if it is sick."""
        facts = snapshot.progress.facts
        if facts and facts.kernel and not snapshot.run.has_reports:  # the host itself was read
            _set_member(self.unhealthy, snapshot.node.name, bool(facts.symptoms))
        for key, pool in self.canary_pools.items():
            owner = next((policy for policy in snapshot.claims.owners if policy.key == key), None)
            need = need_of(snapshot, owner) if owner else Need.HOST_MANAGED
            _set_member(pool.up_to_date, snapshot.node.name, need is Need.NOTHING)
            _set_member(pool.left_alone, snapshot.node.name, need is Need.HOST_MANAGED)

    def put_in_group(self, name: str, node: Node | None, ledger: Ledger) -> set[str]:
        """Like `put`, for a node that is outside the run and matters only to its group."""
        recabled = self.cabled.put(name, fabric_of(node) if node else "")
        if not (node and self._has_groups):
            return recabled | self.membership.put(name, "")
        owners = claims(self.policies, node, ledger, require_presence=self._require_presence).owners
        return recabled | self.membership.put(name, group_of(owners, node))

    def added_to(self, peers: Peers, ledger: Ledger) -> Peers:
        """`peers` with the index filled in. The entry point supplies who waits for a slot, and whom it attends."""
        return replace(
            peers,
            matched=self.matched,
            membership=self.membership,
            cabled=self.cabled,
            dead_runs=dead_runs(ledger),
            canary_pools=self.canary_pools,
            unhealthy=self.unhealthy,
        )

    def note(self, policy: Policy, has_device: Callable[[str], bool]) -> str:
        """What a user would miss among the policy's nodes, and why. Most nodes rightly lack the presence label."""
        matched, unlabelled = self.matched[policy.key], sorted(self._unlabelled[policy.key])
        missed = [name for name in unlabelled if has_device(name)]
        if missed or (unlabelled and not matched):
            seen = ", though a device was seen" if missed else ""
            return (
                f"left out for lack of the label {PRESENCE_LABEL}=true{seen}:"
                f" {listing(missed or unlabelled)}; run Node Feature Discovery, set the label by hand, or set"
                " controller.requireTenstorrentLabel to false"
            )
        return "" if matched else "its selector matches no node"


def _set_member(names: set[str], name: str, is_member: bool) -> None:
    if is_member:
        names.add(name)
    else:
        names.discard(name)


def dead_runs(ledger: Ledger) -> frozenset[str]:
    """The runs with a slot whose process is known to have ended."""
    runs = {(slot.run, slot.process) for slot in ledger.slots.values()}
    return frozenset(run for run, process in runs if _processes.is_known_dead(process))
