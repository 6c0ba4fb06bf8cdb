"""Which policies select a node, and which of them owns it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..._text import listing
from ..components.registry import KINDS
from ..ledger.model import Canary, Ledger
from ..marks import node_status
from ..objects.node import Node
from ..policy.model import Policy
from ..selectors import label_value
from ..states import BY_HAND, PRESENCE_LABEL, Reason, State, Status

_NO_LEDGER = Ledger()


@dataclass(frozen=True)
class Claims:
    """The run's policies that select a node: those that own it, driver first, and those that lost it."""

    owners: tuple[Policy, ...]
    conflicts: tuple[tuple[Policy, Status], ...]
    keys: frozenset[str]
    """Every policy that selects the node or keeps it, served or not."""


def exclusion(policy: Policy, node: Node, *, require_presence: bool) -> str | None:
    """Why the policy does not select the node, worded to follow a list of nodes."""
    if not node.in_cluster and not policy.bare_hosts:
        return "it is not a node of the cluster"
    if policy.selector is None:
        return "the selector is invalid"
    if unmet := policy.selector.first_unmet(node.labels):
        return f"the selector asks for {unmet}"
    had_device = policy.component.keeps_deviceless_nodes and policy.kind.owner_label in node.labels
    needs_device = require_presence and not policy.component.selects_all_nodes
    if needs_device and node.labels.get(PRESENCE_LABEL) != "true" and not had_device:
        return f"the label {PRESENCE_LABEL}=true is missing" if node.in_cluster else "there is no Tenstorrent device"
    if is_skipped(policy, node):
        return f"the label {policy.kind.key('skip')}=true is set"
    return None


def is_skipped(policy: Policy, node: Node) -> bool:
    return node.labels.get(policy.kind.key("skip")) == "true"


def keeps(policy: Policy, node: Node, ledger: Ledger) -> bool:
    """Whether the node stays the policy's whatever its labels say: in mid-turn, failed, or as a canary on trial.

    A label can be lost, as when a card leaves the bus. Only a person sets the label skip, so that one counts.
    """
    slot = ledger.slots.get(node.name)
    in_turn = slot is not None and policy.key in (*slot.serves, *slot.counts_for)
    canary = _canary(policy, node, ledger)
    has_failed = any(map(policy.is_subject_of, ledger.failures_of(node.name)))
    if not (in_turn or canary or has_failed) or not (node.in_cluster or policy.bare_hosts):
        return False
    if is_skipped(policy, node) or node.name in ledger.released:
        return slot is not None and in_turn and slot.touched and not slot.parked
    if not exclusion(policy, node, require_presence=False):
        return True
    # The ledger knows a policy by its name, which one in a file may share with one in the cluster.
    record = node_status.read(node, policy.kind)
    if record and (record.policy, record.from_file) == (policy.name, not policy.file):
        return False
    is_own_turn = (
        slot is not None and slot.maintenance == policy.component.is_user_tasks and bool(record or not slot.parked)
    )
    return (in_turn and is_own_turn) or has_failed or bool(canary and canary.since)


def _canary(policy: Policy, node: Node, ledger: Ledger) -> Canary | None:
    """The node's record as a canary that has yet to pass."""
    if policy.failure_key not in ledger.rollouts or not policy.upgrade("canary"):
        return None
    canary = ledger.rollout(policy.failure_key, policy.stamp).canaries.get(node.name)
    return canary if canary and not canary.passed else None


def includes(policy: Policy, node: Node, ledger: Ledger, *, require_presence: bool) -> bool:
    """Whether the policy selects the node, or keeps it."""
    return not exclusion(policy, node, require_presence=require_presence) or keeps(policy, node, ledger)


def is_incumbent(policy: Policy, node: Node) -> bool:
    return node.labels.get(policy.kind.owner_label) == label_value(policy.name)


def claims(policies: Sequence[Policy], node: Node, ledger: Ledger = _NO_LEDGER, *, require_presence: bool) -> Claims:
    """Which policy of each kind owns the node, and which others lose it."""
    selecting = [policy for policy in policies if includes(policy, node, ledger, require_presence=require_presence)]
    slot = ledger.slots.get(node.name)

    def rank(one: Policy) -> tuple[bool, bool, bool, bool, bool, str]:
        is_at_work = (slot is not None and one.key in slot.serves and not slot.parked) or _canary(one, node, ledger)
        has_namesake = sum(other.key == one.key for other in selecting) > 1
        has_let_go = (has_namesake or not is_at_work) and bool(exclusion(one, node, require_presence=False))
        is_stopgap = one.component.repairs and one.name.startswith(BY_HAND) and not is_at_work
        return has_let_go, is_stopgap, bool(one.file), not is_incumbent(one, node), bool(one.defect), one.created

    owners, conflicts = [], []
    for kind in KINDS:
        rivals = [policy for policy in selecting if policy.kind == kind]
        if not rivals:
            continue
        # A label counts only while its policy still selects the node, so ownership ends with the policy.
        # One that cannot work gains no node, but keeps those it has: a mirror's outage must not hand them to a rival.
        owner = min(rivals, key=rank) if len(rivals) > 1 else rivals[0]
        message = f"{owner} from {owner.origin} owns the node; narrow a selector or delete one of the two"
        if owner.served:
            owners.append(owner)
        conflicts += [
            (policy, Status(State.PENDING, Reason.NODE_CONFLICT, message))
            for policy in rivals
            if policy is not owner and policy.served
        ]
    return Claims(tuple(owners), tuple(conflicts), frozenset(policy.key for policy in selecting))


def why_no_match(policy: Policy, nodes: Iterable[Node], *, require_presence: bool) -> str | None:
    """Why the policy selects none of the nodes; None if it selects one."""
    excluded: Mapping[str, list[str]] = defaultdict(list)
    for node in nodes:
        why = exclusion(policy, node, require_presence=require_presence)
        if why is None:
            return None
        excluded[why].append(node.name)
    causes = "; ".join(f"{listing(names)}: {why}" for why, names in excluded.items())
    return f"{policy} from {policy.origin} matches no host ({causes or 'there are none'})"


def combine(in_cluster: Sequence[Policy], from_file: Sequence[Policy] | None) -> tuple[Policy, ...]:
    """The policies of one run. With no file it serves the cluster's; with one, the cluster's are only rivals."""
    if from_file is None:
        return tuple(in_cluster)

    def twins(one: Policy, others: Sequence[Policy]) -> bool:
        return any((one.key, one.spec) == (other.key, other.spec) for other in others)

    # A file that was also applied to the cluster is that same policy, and no rival to it.
    return (
        *(replace(policy, served=(twin := twins(policy, from_file)), bare_hosts=twin) for policy in in_cluster),
        *(policy for policy in from_file if not twins(policy, in_cluster)),
    )
