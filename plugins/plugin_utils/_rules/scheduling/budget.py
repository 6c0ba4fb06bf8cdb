"""Whether a node may take a slot now, and if not, whether waiting can help."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..._text import listing, timestamp
from ..ledger.model import SILENCE_SECONDS, Slot
from ..marks import cordon
from ..objects.node import Node
from ..objects.other_tools import KURED_MEANS_TO
from ..policy.model import Policy, share
from ..snapshot import Snapshot
from ..states import Reason, State, Status
from ..work import repair_attempts
from ..work.failures import group_has_failed_before, halting_failures


@dataclass(frozen=True)
class Blocker:
    """Why a node may not begin. If it `is_temporary`, waiting will end it."""

    status: Status
    is_temporary: bool
    waits_for_group: bool = False


@dataclass(frozen=True)
class Limit:
    """One limit on how many nodes or groups may be out of service, and what uses it up."""

    name: str
    most: int
    out: Mapping[str, str]
    """The nodes or groups that count against it, each with why it will not come back by itself, if it will not."""
    ahead: int = 0
    reason: Reason = Reason.SLOTS_STUCK
    needed: int = 1
    advice: str = ""
    """What ends the wait when it is used up, if not what ends a stuck slot."""

    @property
    def usable(self) -> int:
        """The places that are free, or will come free by themselves."""
        return self.most - sum(map(bool, self.out.values()))


def firmest(found: Iterable[Blocker | None]) -> Blocker | None:
    """The first blocker that waiting will not end, or else the first."""
    return min(filter(None, found), key=lambda blocker: blocker.is_temporary, default=None)


def max_parallel(snapshot: Snapshot, policy: Policy) -> int:
    """The policy's maxParallel, as a number of turns."""
    return policy.max_parallel(snapshot.peers.membership.units(policy, snapshot.matched(policy)))


def slots_counted_against(snapshot: Snapshot, policy: Policy) -> dict[str, Slot]:
    """The slots on the policy's nodes, whichever policy took them."""
    matched = snapshot.matched(policy)
    slots = snapshot.ledger.taken.items()
    if policy.component.passes_stuck_nodes:
        slots = {name: slot for name, slot in slots if not slot.parked}.items()
    own = snapshot.members if snapshot.group else ()  # its parked members are about to join it
    return {name: one for name, one in slots if (policy.key in one.counts_for or name in matched) and name not in own}


def domains(snapshot: Snapshot) -> tuple[str | None, ...]:
    """The node's failure domain under each of its policies that has perDomain."""
    rules = (policy.upgrade("perDomain") for policy in snapshot.claims.owners)
    return tuple(snapshot.node.labels.get(rule["topologyKey"]) for rule in rules if rule)


def needs_nodes(policies: Iterable[Policy]) -> bool:
    """Whether the budgets of these policies depend on other Nodes, and not only on the ledger."""
    return any(
        policy.upgrade("maxUnavailable") or policy.upgrade("perDomain") or policy.component.changes_system
        for policy in policies
    )


def limits(snapshot: Snapshot, due: Sequence[Policy]) -> Iterator[Limit]:
    """Every limit that a turn for `due` must fit in.

    A policy that says how many of its nodes may be down means that, whichever policy takes them down.
    """
    # The policy that `ttfleet reset` supplies selects only its own nodes, and so would not see the others' turns.
    for policy in snapshot.claims.owners if repair_attempts.is_by_hand(snapshot, due) else due:
        out = _taken_out(snapshot, policy) | _by_turn(snapshot, slots_counted_against(snapshot, policy))
        yield Limit(f"maxParallel of {policy}", max_parallel(snapshot, policy), out, len(_ahead(snapshot, policy)))
    if control_plane := _control_plane(snapshot, due):
        yield control_plane
    theirs = (one for member in nodes_in_turn(snapshot)[1:] for one in replace(snapshot, node=member).claims.owners)
    for policy in {one.key: one for one in (*snapshot.claims.owners, *theirs)}.values():
        yield from _per_domain(snapshot, policy)
        if unavailable := max_unavailable(snapshot, policy):
            yield unavailable


def blockers(snapshot: Snapshot, policies: Sequence[Policy]) -> Iterator[Blocker]:
    """A blocker for each limit that has no room for the node's turn."""
    for full in (one for one in limits(snapshot, policies) if len(one.out) + one.ahead + one.needed > one.most):
        if full.needed > full.most:
            message = f"group {snapshot.group} has {full.needed} nodes, and {full.name} is {full.most}"
            advice = "raise the limit, or group by another label"
            yield Blocker(Status(State.PENDING, Reason.GROUP_TOO_LARGE, f"{message}; {advice}"), is_temporary=False)
            continue
        if full.usable < full.needed:
            stuck = listing([f"{name} ({why})" for name, why in sorted(full.out.items()) if why])
            room = f", which leaves no room for the {full.needed} of group {snapshot.group}" if full.needed > 1 else ""
            reason, advice = _way_out(snapshot, full)
            message = f"{full.name} is {full.most}, used up by {stuck}{room}; {advice}"
            yield Blocker(Status(State.PENDING, reason, message), is_temporary=False)
            continue
        elsewhere = [
            f"{name} (run {slot.run}, due back by {timestamp(slot.deadline)})"
            for name, slot in snapshot.ledger.slots.items()
            if (name in full.out or slot.group in full.out) and slot.run != snapshot.run.id and snapshot.is_live(slot)
        ]
        message = f"waiting for a slot; another run is at work on {listing(elsewhere)}"
        waiting = Status(State.PENDING, message=message) if elsewhere else _in_line(full.name, full.most)
        yield Blocker(waiting, is_temporary=True)


def may_be_down(snapshot: Snapshot) -> bool:
    """Whether maxUnavailable lets this one node leave service."""
    found = (max_unavailable(snapshot, policy) for policy in snapshot.claims.owners)
    return all(len(one.out) < one.most for one in found if one)


def would_lose_quorum(snapshot: Snapshot, policies: Sequence[Policy]) -> bool:
    """Whether the work must spare the control plane, and another part of that is down by now."""
    rule = _control_plane(snapshot, policies)
    return rule is not None and rule.usable < rule.most


def why_stuck(snapshot: Snapshot, name: str, slot: Slot) -> str:
    """Why the slot will not come free by itself; empty if it can be expected to."""
    ours_to_finish = slot.run != snapshot.run.id and name in snapshot.peers.attended
    if not snapshot.is_live(slot):
        return "" if ours_to_finish else slot.parked or "its run was cut off; include it in a run to finish it"
    if slot.run == snapshot.run.id and name not in snapshot.peers.attended:
        return "it dropped out of this run"
    return f"it was due back by {timestamp(slot.deadline)}" if snapshot.now > slot.deadline else ""


def retry_first(snapshot: Snapshot, policy: Policy) -> Blocker | None:
    """The wait for nodes that failed in an earlier run. They go first and alone, so that a fault does not spread."""
    retried = [failure.node for failure in halting_failures(snapshot, policy)]
    if not retried or group_has_failed_before(snapshot):
        return None
    message = f"{policy} failed on {listing(retried)} before; the others follow if this try succeeds"
    return Blocker(Status(State.PENDING, Reason.ROLLOUT_HALTED, message), is_temporary=True)


def queued(snapshot: Snapshot, policies: Sequence[Policy]) -> Status:
    """The status of a node that waits in line for a slot."""
    strictest = min(policies, key=lambda policy: max_parallel(snapshot, policy))
    return _in_line(f"maxParallel of {strictest}", max_parallel(snapshot, strictest))


def _in_line(name: str, most: int) -> Status:
    message = f"waiting for a slot ({name} is {most}); starts when the nodes before it have finished"
    return Status(State.PENDING, message=message, routine=True)


def _way_out(snapshot: Snapshot, full: Limit) -> tuple[Reason, str]:
    """The reason and the advice for a limit that is used up by nodes that will not come back by themselves."""
    if full.advice:
        return full.reason, full.advice
    if all(why == snapshot.peers.taken_out.get(name) for name, why in full.out.items() if why):
        return Reason.OTHER_MAINTENANCE, "wait for that to end, or raise the limit"
    return full.reason, f"fix that and {snapshot.run.again}, or give up on a node with `ttfleet release`"


def _taken_out(snapshot: Snapshot, policy: Policy) -> dict[str, str]:
    """The policy's nodes that another tool has. They hold up no repair, just as a parked node does not."""
    matched, ledger = snapshot.matched(policy), snapshot.ledger
    taken = () if policy.component.passes_stuck_nodes else snapshot.peers.taken_out.items()
    counted = (*snapshot.members, *ledger.taken, *ledger.released) if taken else ()
    return {name: tool for name, tool in taken if name in matched and name not in counted and tool != KURED_MEANS_TO}


def _control_plane(snapshot: Snapshot, policies: Sequence[Policy]) -> Limit | None:
    """The limit that keeps etcd's quorum: one node at a time, and none while another is down."""
    if not any(policy.component.changes_system for policy in policies):
        return None
    needed = sum(node.is_control_plane for node in nodes_in_turn(snapshot))
    if not needed:
        return None
    others = [one for one in snapshot.peers.nodes.values() if one.is_control_plane and one.name not in snapshot.members]
    slots, taken = snapshot.ledger.taken, snapshot.peers.taken_out
    out = {one.name: "not Ready" for one in others if not one.ready}
    out |= {one.name: taken[one.name] for one in others if one.name in taken}
    out |= {one.name: why_stuck(snapshot, one.name, slots[one.name]) for one in others if one.name in slots}
    advice = "let the other tool finish" if out and out.keys() <= taken.keys() else "bring it back"
    return Limit("the limit for the control plane", 1, out, 0, Reason.TOO_MANY_UNAVAILABLE, needed, advice)


def _by_turn(snapshot: Snapshot, slots: Mapping[str, Slot]) -> dict[str, str]:
    """The slots as `Limit.out`, where all those of a group are one entry."""
    out: dict[str, str] = {}
    for name, slot in slots.items():
        why = why_stuck(snapshot, name, slot)
        if slot.group:
            out[slot.group] = out.get(slot.group) or (why and f"{name}: {why}")
        else:
            out[name] = why
    return out


def _ahead(snapshot: Snapshot, policy: Policy) -> set[str]:
    """The nodes and groups that a slot is kept for. One whose own domain has no room is not among them."""
    peers, matched, ahead = snapshot.peers, snapshot.matched(policy), set()
    taken = snapshot.ledger.taken
    for name in (name for name in peers.ahead if name in matched and not (name in taken or name in snapshot.members)):
        if name in peers.nodes:
            theirs = replace(snapshot, node=peers.nodes[name])
            rules = (rule for one in theirs.claims.owners for rule in _per_domain(theirs, one))
            if any(len(rule.out) >= rule.most for rule in rules):
                continue
        ahead.add(peers.membership.group(name) or name)
    return ahead


def _per_domain(snapshot: Snapshot, policy: Policy) -> Iterator[Limit]:
    """The limit of perDomain, for each domain that the turn touches.

    The nodes that lack the label are one domain, and a node that this run cannot see counts in every one.
    """
    rule, nodes = policy.upgrade("perDomain"), snapshot.peers.nodes
    if not rule:
        return
    key, slots = rule["topologyKey"], slots_counted_against(snapshot, policy).items()

    def is_inside(name: str, value: str | None) -> bool:
        return name not in nodes or nodes[name].labels.get(key) == value

    for value in dict.fromkeys(node.labels.get(key) for node in nodes_in_turn(snapshot)):
        inside = {name: slot for name, slot in slots if is_inside(name, value)}
        where = f"without the label {key}" if value is None else f"in {key}={value}"
        taken = {name: tool for name, tool in _taken_out(snapshot, policy).items() if is_inside(name, value)}
        yield Limit(f"perDomain of {policy} {where}", rule["maxParallel"], taken | _by_turn(snapshot, inside))


def max_unavailable(snapshot: Snapshot, policy: Policy) -> Limit | None:
    """The limit of maxUnavailable. None if it is unset, or the turn takes no further node out."""
    amount, matched = policy.upgrade("maxUnavailable"), snapshot.matched(policy)
    is_out = (node.is_down or node.name in snapshot.ledger.slots for node in nodes_in_turn(snapshot))
    if not amount or all(is_out):  # it would add nothing
        return None
    out = {name: _why_down(snapshot, node) for name, node in snapshot.peers.nodes.items() if node.is_down}
    out |= snapshot.peers.taken_out
    out = {name: why for name, why in out.items() if name in matched and name not in snapshot.members}
    out |= {name: why_stuck(snapshot, name, slot) for name, slot in slots_counted_against(snapshot, policy).items()}
    quarantined = (name for name, slot in snapshot.ledger.slots.items() if slot.is_quarantine and name in matched)
    out |= {name: "in quarantine" for name in quarantined if name not in snapshot.members}
    needed = max(1, sum(name in matched for name in snapshot.members))
    most, advice = share(amount, len(matched)), "bring them back, take them out of the policy, or raise the limit"
    return Limit(f"maxUnavailable of {policy}", most, out, 0, Reason.TOO_MANY_UNAVAILABLE, needed, advice)


def nodes_in_turn(snapshot: Snapshot) -> list[Node]:
    """The node, and then the other members of its group."""
    nodes = snapshot.peers.nodes
    return [snapshot.node, *(nodes.get(name) or Node(name) for name in snapshot.member_states)]


def _why_down(snapshot: Snapshot, node: Node) -> str:
    if not node.ready:
        return "not Ready" if node.in_cluster else "unreachable"
    if not node.in_cluster:
        return "drained in Slurm"
    # A cordon of ours may be newer than the ledger as it was read.
    held = cordon.receipt(node) if cordon.is_ours(node, ()) and node.name not in snapshot.ledger.released else None
    return "" if held and snapshot.now < cordon.since(node) + SILENCE_SECONDS else "cordoned"
