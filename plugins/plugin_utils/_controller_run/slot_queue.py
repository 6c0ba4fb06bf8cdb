"""Who wants a slot, kept up to date one node at a time, and what follows from that for any one node."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from .._engine.fleet_index import FleetIndex
from .._kube.cache import Cache
from .._rules.components.registry import KINDS
from .._rules.decision import Decision
from .._rules.groups import readiness
from .._rules.ledger.model import Ledger
from .._rules.marks import node_status
from .._rules.objects.node import Node
from .._rules.scheduling import budget, canary, queue_order
from .._rules.snapshot import Candidate, MemberState, Peers, Priority, Snapshot
from .._text import Json
from .watched_cluster import WatchedCluster

_MOST_AHEAD = 100
_BUDGETS_SECONDS = 10
_REQUESTS_SECONDS = 5
_PREPARING_SECONDS = 300  # after this, nobody waits for a node that is still being prepared


@dataclass(frozen=True)
class _Attended:
    """The nodes that the controller gets to: all of the cluster's that are not parked."""

    nodes: Cache[Node]
    ledger: Ledger

    def __contains__(self, name: object) -> bool:
        slot = self.ledger.slots.get(str(name))
        return name in self.nodes and not (slot and slot.parked)


class SlotQueue:
    def __init__(self, watched: WatchedCluster, index: FleetIndex, unread: Container[str]) -> None:
        self._watched, self._index, self._unread = watched, index, unread
        self._requests: tuple[float, dict[str, str]] = -math.inf, {}
        self.candidates: dict[str, Candidate] = {}
        self.member_states: dict[str, MemberState] = {}
        self._idle: dict[frozenset[str], dict[str, None]] = defaultdict(dict)
        self._to_repair: dict[str, None] = {}
        self._next_canaries: Mapping[str, tuple[str, ...]] = {}
        self._chosen_from: object = None
        self._edits = 0
        self._sample: Snapshot | None = None
        self._budgets: tuple[float, list[Json]] = -math.inf, []

    def peers(self, name: str, ledger: Ledger) -> Peers:
        watched, ahead = self._watched, tuple(islice(self._ahead(name, ledger), _MOST_AHEAD))
        index = self._index
        members = index.membership.members(index.membership.group(name))
        taken_out = self._taken_by_requests() | index.taken_out
        counted = (*index.down, *index.control_plane, *taken_out, *ledger.taken, *ahead, *members)
        counted = counted if budget.needs_nodes(index.policies) else ()
        peers = Peers(
            ahead=ahead,
            unfinished=watched.nodes,
            attended=_Attended(watched.nodes, ledger),
            nodes={one: node for one in counted if (node := watched.nodes.get(one))},
            candidates=self.candidates,
            next_canaries=self._next_canaries,
            member_states=self.member_states,
            taken_out=taken_out,
            unread=self._unread,
        )
        return index.added_to(peers, ledger)

    def note(self, snapshot: Snapshot, decision: Decision) -> bool:
        """Update the node's place in the queue. Returns whether that has changed."""
        self._index.note_facts(snapshot)
        self._sample, own = snapshot, queue_order.candidate(snapshot, decision)
        if own and own.busy and not (snapshot.slot or snapshot.progress.dry_run.began):
            own = queue_order.candidate(snapshot, decision, self._disruption_budgets())
        member = readiness.member_state(snapshot) if snapshot.group else None
        if member and member.busy and not snapshot.progress.dry_run.began:
            member = readiness.member_state(snapshot, self._disruption_budgets())
        return self.put(snapshot.node.name, None if self._lags(snapshot) else own, member)

    def put(self, name: str, own: Candidate | None, member: MemberState | None = None) -> bool:
        if member != self.member_states.pop(name, None):
            membership = self._index.membership
            self._watched.tell(*(one for one in membership.members(membership.group(name)) if one != name))
        if member:
            self.member_states[name] = member
        if own == (before := self.candidates.get(name)):
            return False
        self._edits += 1
        self._to_repair.pop(name, None)
        if own and own.needs_repair and own.priority is not Priority.BLOCKED:
            self._to_repair[name] = None
        if before:
            self._idle[before.keys].pop(name, None)
        if own and not own.busy and own.priority is Priority.ORDINARY:
            self._idle[own.keys][name] = None
        if own:
            self.candidates[name] = own
        else:
            del self.candidates[name]
        return True

    def choose_canaries(self, ledger: Ledger) -> set[str]:
        """Choose the next canaries, once in each pass. Returns the nodes that were added or dropped."""
        policies, before = self._index.policies, self._next_canaries
        pools = [
            (len(one.selected), len(one.up_to_date), len(one.left_alone)) for one in self._index.canary_pools.values()
        ]
        if self._sample and self._chosen_from != (basis := (self._edits, policies, ledger.rollouts, pools)):
            self._chosen_from = basis
            sample = replace(
                self._sample, policies=policies, ledger=ledger, peers=self._index.added_to(Peers(), ledger)
            )
            self._next_canaries = queue_order.next_canaries(sample, self.candidates.values())
        old, new = ({name for names in one.values() for name in names} for one in (before, self._next_canaries))
        return old ^ new

    def _ahead(self, name: str, ledger: Ledger) -> Iterator[str]:
        """The nodes that go before this one: repairs, and then idle nodes before a busy one that is no canary."""
        own = self.candidates.get(name)
        if not (own and own.needs_repair):
            yield from self._to_repair
        if own and own.busy and name not in ledger.named and not canary.is_chosen(self._next_canaries, name):
            yield from self._idle[own.keys]

    def _lags(self, snapshot: Snapshot) -> bool:
        if snapshot.slot or snapshot.progress.dry_run.began:
            return False
        job, node = self._watched.job_on(snapshot.node.name), snapshot.node
        if job is None:
            return False
        unpulled = any(
            (one := node_status.read(node, kind)) and one.reason == kind.pull_failed.reason for kind in KINDS
        )
        return unpulled or snapshot.now > job.created + _PREPARING_SECONDS

    def _taken_by_requests(self) -> dict[str, str]:
        """The nodes that NodeMaintenance objects take out. They are polled, since most clusters lack the kind."""
        if time.monotonic() > self._requests[0] + _REQUESTS_SECONDS:
            self._requests = time.monotonic(), self._watched.cluster.taken_by_requests()
        return self._requests[1]

    def _disruption_budgets(self) -> list[Json]:
        if time.monotonic() > self._budgets[0] + _BUDGETS_SECONDS:
            self._budgets = time.monotonic(), self._watched.cluster.workloads.disruption_budgets()
        return self._budgets[1]
