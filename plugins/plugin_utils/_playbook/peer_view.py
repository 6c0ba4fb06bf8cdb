"""What one worker of a playbook can tell of the other hosts, from the workspace."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from .._engine.fleet_index import dead_runs
from .._rules.ledger.model import Ledger
from .._rules.objects.node import Node
from .._rules.scheduling import budget
from .._rules.snapshot import Mate, Peers, Tier
from .._rules.states import State, Status
from .._rules.work.triage import UNOBSERVED
from .session import Session
from .workspace import Entry, Stage

_NODES_SECONDS = 5
_START_SECONDS = 10
_GONE = Status(State.PENDING, message="it has left this run; run again")


class Neighbours:
    def __init__(self, session: Session, own: Entry, batch: Collection[str]) -> None:
        """`batch` has the hosts that the play still runs tasks for."""
        self._session, self._own, self._batch = session, own, batch
        self._nodes: Mapping[str, Node] = {}
        self._listed_at, self._listed_under = -math.inf, frozenset[str]()

    def await_predecessor(self) -> None:
        """Wait until the host before this one is in the line. Workers start together, and would race for a slot."""
        setup, workspace = self._session.setup, self._session.workspace
        earlier = (setup.hosts[name] for name in reversed(setup.queue[: self._own.rank]))
        host = next((host for host in earlier if host in self._batch), None)
        deadline = time.monotonic() + _START_SECONDS  # its task may have failed before it got there
        while host and workspace.entry(host).stage is Stage.QUEUED and time.monotonic() < deadline:
            time.sleep(0.02)

    def peers(self, ledger: Ledger) -> Peers:
        setup, workspace, own = self._session.setup, self._session.workspace, self._own
        tier = own.contender.tier if own.contender else Tier.ORDINARY
        line = [setup.queue[place] for place in workspace.line() if place < own.rank]
        favoured = {name for names in setup.favourites.values() for name in names}
        members = {*setup.roster.members(setup.roster.group(own.node.name))}
        members.update(*(one.members for one in ledger.musters.values() if own.node.name in one.members))
        names = {*ledger.named, *line, *favoured, *members, *(setup.queue if tier else ())}
        entries = {name: workspace.entry(setup.hosts[name]) for name in names if name in setup.hosts}
        unfinished = {name: one for name, one in entries.items() if one.stage in (Stage.QUEUED, Stage.STARTED)}
        attended = {name for name, one in unfinished.items() if one.rank < own.rank or one.stage is Stage.STARTED}
        present = {name for name in members if name in entries and self._is_present(entries[name])}
        attended = (attended - members) | present
        # A host gives way to one that has no fork yet by leaving the round, so it can do that only in the first.
        rivals = unfinished if setup.rounds == 1 else attended
        contenders = {name: one for name in rivals if (one := unfinished[name].contender)}
        able = {name for name, one in contenders.items() if not one.tier}
        return Peers(
            matched=setup.matched,
            ahead=tuple(name for name in line if name in contenders and contenders[name].tier <= tier),
            unfinished=frozenset(unfinished),
            attended=attended,
            dead_runs=dead_runs(ledger),
            nodes=self._fleet(ledger),
            contenders=contenders,
            favourites={key: tuple(filter(able.__contains__, chosen)) for key, chosen in setup.favourites.items()},
            seen=setup.hosts,
            roster=setup.roster,
            cabled=setup.cabled,
            mates={name: self._as_mate(entries.get(name), name in present) for name in members},
        )

    def _is_present(self, mate: Entry) -> bool:
        if self._own.in_lockstep:
            return mate.stage is not Stage.FINISHED and mate.host.name in self._batch
        return mate.stage in (Stage.QUEUED, Stage.STARTED)

    def _as_mate(self, entry: Entry | None, is_present: bool) -> Mate:
        if entry is None:
            return Mate(hindrance=UNOBSERVED)
        mate = entry.mate or Mate()
        if not is_present:
            return replace(mate, hindrance=mate.hindrance or _GONE)
        if self._own.in_lockstep:  # it gets a fork only when this host has let go of its own
            return replace(mate, ready=True, hindrance=None)
        # No slot is taken before it has a fork, since the hosts that fill the forks may wait for that very slot.
        return mate if entry.stage is Stage.STARTED else replace(mate, ready=False, hindrance=None)

    def _fleet(self, ledger: Ledger) -> Mapping[str, Node]:
        session, holders, own = self._session, frozenset(ledger.slots), ledger.slots.get(self._own.node.name)
        if (own and not own.parked) or not budget.needs_nodes(session.policies()):
            return {}
        # Never older than a release, or that node would seem to have been left cordoned.
        if holders != self._listed_under or time.monotonic() > self._listed_at + _NODES_SECONDS:
            in_cluster = session.cluster.nodes() if session.cluster else []
            self._nodes = {**session.setup.bare_nodes, **{node.name: node for node in in_cluster}}
            self._listed_at, self._listed_under = time.monotonic(), holders
        return self._nodes
