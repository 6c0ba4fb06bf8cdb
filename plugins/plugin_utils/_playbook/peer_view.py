"""What one worker of a playbook can tell of the other hosts, from the workspace."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from .._rules.ledger.model import Ledger
from .._rules.objects.node import Node
from .._rules.scheduling import budget
from .._rules.snapshot import MemberState, Peers, Priority
from .._rules.states import State, Status
from .._rules.work.triage import UNOBSERVED
from .session import Session
from .workspace import Entry, Stage

_NODES_SECONDS = 5
_START_SECONDS = 10
_GONE = Status(State.PENDING, message="it has left this run; run again")


class PeerView:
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
        while host and workspace.other_entry(host).stage is Stage.QUEUED and time.monotonic() < deadline:
            time.sleep(0.02)

    def peers(self, ledger: Ledger) -> Peers:
        setup, workspace, own = self._session.setup, self._session.workspace, self._own
        priority = own.candidate.priority if own.candidate else Priority.ORDINARY
        line = [setup.queue[place] for place in workspace.line() if place < own.rank]
        favoured = {name for names in setup.next_canaries.values() for name in names}
        members = {*setup.index.membership.members(setup.index.membership.group(own.node.name))}
        members.update(*(one.members for one in ledger.group_turns.values() if own.node.name in one.members))
        names = {*ledger.named, *line, *favoured, *members, *(setup.queue if priority else ())}
        entries = {name: workspace.other_entry(setup.hosts[name]) for name in names if name in setup.hosts}
        unfinished = {name: one for name, one in entries.items() if one.stage in (Stage.QUEUED, Stage.STARTED)}
        attended = {name for name, one in unfinished.items() if one.rank < own.rank or one.stage is Stage.STARTED}
        present = {name for name in members if name in entries and self._is_present(entries[name])}
        attended = (attended - members) | present
        # A host gives way to one that has no fork yet by leaving the round, so it can do that only in the first.
        rivals = unfinished if setup.rounds == 1 else attended
        candidates = {name: one for name in rivals if (one := unfinished[name].candidate)}
        able = {name for name, one in candidates.items() if not one.priority}
        peers = Peers(
            ahead=tuple(name for name in line if name in candidates and candidates[name].priority <= priority),
            unfinished=frozenset(unfinished),
            attended=attended,
            nodes=self._fleet(ledger),
            candidates=candidates,
            next_canaries={
                key: tuple(filter(able.__contains__, chosen)) for key, chosen in setup.next_canaries.items()
            },
            seen=setup.hosts,
            taken_out=self._session.taken_out() if self._may_give_way(ledger) else {},
            member_states={name: self._member_state(entries.get(name), name in present) for name in members},
        )
        return setup.index.added_to(peers, ledger)

    def _may_give_way(self, ledger: Ledger) -> bool:
        """Whether the rest of the fleet still matters to this host: it has no slot, or has waited long in its drain."""
        slot, waited_at = ledger.slots.get(self._own.node.name), self._own.progress.waited_at
        return slot is None or bool(slot.parked) or (not slot.touched and waited_at > slot.since + _NODES_SECONDS)

    def _is_present(self, member: Entry) -> bool:
        if self._own.in_lockstep:
            return member.stage is not Stage.FINISHED and member.host.name in self._batch
        return member.stage in (Stage.QUEUED, Stage.STARTED)

    def _member_state(self, entry: Entry | None, is_present: bool) -> MemberState:
        if entry is None:
            return MemberState(hindrance=UNOBSERVED)
        member = entry.member or MemberState()
        if not is_present:
            return replace(member, hindrance=member.hindrance or _GONE)
        if self._own.in_lockstep:  # it gets a fork only when this host has let go of its own
            return replace(member, ready=True, hindrance=None)
        # No slot is taken before it has a fork, since the hosts that fill the forks may wait for that very slot.
        return member if entry.stage is Stage.STARTED else replace(member, ready=False, hindrance=None)

    def _fleet(self, ledger: Ledger) -> Mapping[str, Node]:
        session, holders = self._session, frozenset(ledger.slots)
        if not self._may_give_way(ledger) or not budget.needs_nodes(session.policies()):
            return {}
        # Never older than a release, or that node would seem to have been left cordoned.
        if holders != self._listed_under or time.monotonic() > self._listed_at + _NODES_SECONDS:
            in_cluster = session.cluster.nodes() if session.cluster else []
            self._nodes = {**session.setup.bare_nodes, **{node.name: node for node in in_cluster}}
            self._listed_at, self._listed_under = time.monotonic(), holders
        return self._nodes
