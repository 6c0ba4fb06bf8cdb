"""What one worker of a playbook can tell of the other hosts, from the workspace."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping

from ...module_utils._fleet import budget
from ...module_utils._fleet.ledger import Ledger
from ...module_utils._fleet.nodes import Node
from ...module_utils._fleet.snapshot import Peers, Tier
from .session import Session, dead_runs
from .workspace import Entry, Stage

_NODES_SECONDS = 5


class Neighbours:
    def __init__(self, session: Session, own: Entry) -> None:
        self._session, self._own = session, own
        self._nodes: Mapping[str, Node] = {}
        self._listed_at, self._listed_under = -math.inf, frozenset[str]()

    def peers(self, ledger: Ledger) -> Peers:
        setup, workspace, own = self._session.setup, self._session.workspace, self._own
        tier = own.contender.tier if own.contender else Tier.ORDINARY
        line = [setup.queue[place] for place in workspace.line() if place < own.rank]
        favoured = {name for names in setup.favourites.values() for name in names}
        names = {*ledger.named, *line, *favoured, *(setup.queue if tier else ())}
        entries = {name: workspace.entry(setup.hosts[name]) for name in names if name in setup.hosts}
        unfinished = {name: one for name, one in entries.items() if one.stage in (Stage.QUEUED, Stage.STARTED)}
        attended = {name for name, one in unfinished.items() if one.rank < own.rank or one.stage is Stage.STARTED}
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
        )

    def _fleet(self, ledger: Ledger) -> Mapping[str, Node]:
        session, holders = self._session, frozenset(ledger.slots)
        if self._own.node.name in holders or not budget.needs_nodes(session.policies()):
            return {}
        # Never older than a release, or that node would seem to have been left cordoned.
        if holders != self._listed_under or time.monotonic() > self._listed_at + _NODES_SECONDS:
            in_cluster = session.cluster.nodes() if session.cluster else []
            self._nodes = {**session.setup.bare_nodes, **{node.name: node for node in in_cluster}}
            self._listed_at, self._listed_under = time.monotonic(), holders
        return self._nodes
