"""Who wants a slot, kept up to date one node at a time, and what follows from that for any one node."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

from .._engine.fleet_index import dead_runs
from .._kube.cache import Cache
from .._rules.decision import Decision
from .._rules.groups import readiness
from .._rules.ledger.model import Ledger
from .._rules.marks import node_status
from .._rules.objects.node import Node
from .._rules.scheduling import budget, canary, queue_order
from .._rules.snapshot import Contender, Mate, Peers, Snapshot, Tier
from .._rules.states import KINDS
from .._text import Json
from .matched_nodes import Census
from .watched_cluster import View

_MOST_AHEAD = 100
_BUDGETS_SECONDS = 10
_PREPARING_SECONDS = 300  # after this, nobody waits for a node that is still being prepared


@dataclass(frozen=True)
class _Attended:
    """The controller gets to every node of the cluster that is not parked."""

    nodes: Cache[Node]
    ledger: Ledger

    def __contains__(self, name: object) -> bool:
        slot = self.ledger.slots.get(str(name))
        return name in self.nodes and not (slot and slot.parked)


class Lineup:
    def __init__(self, view: View, census: Census) -> None:
        self._view, self._census = view, census
        self.contenders: dict[str, Contender] = {}
        self.mates: dict[str, Mate] = {}
        self._idle: dict[frozenset[str], dict[str, None]] = defaultdict(dict)
        self._favourites: Mapping[str, tuple[str, ...]] = {}
        self._chosen_from: object = None
        self._edits = 0
        self._sample: Snapshot | None = None
        self._budgets: tuple[float, list[Json]] = -math.inf, []

    def peers(self, name: str, ledger: Ledger) -> Peers:
        view, ahead = self._view, tuple(islice(self._ahead(name, ledger), _MOST_AHEAD))
        census = self._census
        members = census.roster.members(census.roster.group(name))
        counted = (*census.down, *ledger.taken, *ahead, *members) if budget.needs_nodes(census.policies) else ()
        return Peers(
            census.matched,
            ahead,
            unfinished=view.nodes,
            attended=_Attended(view.nodes, ledger),
            dead_runs=dead_runs(ledger),
            nodes={one: node for one in counted if (node := view.nodes.get(one))},
            contenders=self.contenders,
            favourites=self._favourites,
            roster=census.roster,
            mates=self.mates,
            cabled=census.cabled,
        )

    def note(self, snapshot: Snapshot, decision: Decision) -> bool:
        """Returns whether the node's place has changed."""
        self._sample, own = snapshot, queue_order.contender(snapshot, decision)
        if own and own.busy and not (snapshot.slot or snapshot.progress.rehearsal.began):
            own = queue_order.contender(snapshot, decision, self._disruption_budgets())
        mate = readiness.standing(snapshot) if snapshot.group else None
        if mate and mate.busy and not snapshot.progress.rehearsal.began:
            mate = readiness.standing(snapshot, self._disruption_budgets())
        return self.put(snapshot.node.name, None if self._lags(snapshot) else own, mate)

    def put(self, name: str, own: Contender | None, mate: Mate | None = None) -> bool:
        if mate != self.mates.pop(name, None):
            roster = self._census.roster
            self._view.tell(*(one for one in roster.members(roster.group(name)) if one != name))
        if mate:
            self.mates[name] = mate
        if own == (before := self.contenders.get(name)):
            return False
        self._edits += 1
        if before:
            self._idle[before.keys].pop(name, None)
        if own and not own.busy and own.tier is Tier.ORDINARY:
            self._idle[own.keys][name] = None
        if own:
            self.contenders[name] = own
        else:
            del self.contenders[name]
        return True

    def choose_canaries(self, ledger: Ledger) -> set[str]:
        """Once for each pass over the fleet. Returns the nodes that have been chosen, or are so no longer."""
        policies, before = self._census.policies, self._favourites
        if self._sample and self._chosen_from != (basis := (self._edits, policies, ledger.rollouts)):
            self._chosen_from = basis
            sample = replace(self._sample, policies=policies, ledger=ledger, peers=Peers(self._census.matched))
            self._favourites = queue_order.favourites(sample, self.contenders.values())
        old, new = ({name for names in one.values() for name in names} for one in (before, self._favourites))
        return old ^ new

    def _ahead(self, name: str, ledger: Ledger) -> Iterator[str]:
        """Idle nodes go first, though a busy one may be prepared sooner. Nothing goes before a canary."""
        own = self.contenders.get(name)
        if own and own.busy and name not in ledger.named and not canary.is_favourite(self._favourites, name):
            yield from self._idle[own.keys]

    def _lags(self, snapshot: Snapshot) -> bool:
        if snapshot.slot or snapshot.progress.rehearsal.began:
            return False
        job, node = self._view.job_on(snapshot.node.name), snapshot.node
        if job is None:
            return False
        unpulled = any(
            (one := node_status.read(node, kind)) and one.reason == kind.pull_failed.reason for kind in KINDS
        )
        return unpulled or snapshot.now > job.created + _PREPARING_SECONDS

    def _disruption_budgets(self) -> list[Json]:
        if time.monotonic() > self._budgets[0] + _BUDGETS_SECONDS:
            self._budgets = time.monotonic(), self._view.cluster.workloads.disruption_budgets()
        return self._budgets[1]
