"""The order in which nodes would take their turns if all took equally long, and which would be canaries."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from ..decision import Decision, Step
from ..policy.model import Policy
from ..scheduling import budget, canary, queue_order
from ..snapshot import Candidate, Priority, Snapshot
from ..work.failures import group_has_failed_before, halting_failures
from ..work.triage import triage

Turn = Sequence[tuple[Snapshot, Decision]]


class Waves:
    """The wave of each node in a plan. A real run slides: it never waits for a whole wave."""

    def __init__(self, going: Turn) -> None:
        """`going` has the nodes that would be worked on, in the order of the line."""
        self.of: dict[str, int] = {}
        """0 for a node that needs no slot."""
        self.policies: dict[str, Sequence[Policy]] = {}
        """Those that a node's turn is for."""
        self.canaries: dict[str, list[str]] = {}
        """For each policy's key, those that have yet to pass."""
        self._places: dict[str, int] = {}
        self._lent: dict[str, tuple[int, int]] = {}
        """The places that members with nothing to do hold while their group is out, and its wave."""
        self._used: Counter[tuple[str, int]] = Counter()
        self._last: Counter[tuple[str, Priority]] = Counter()
        turns: dict[str, list[tuple[Snapshot, Decision]]] = {}
        for snapshot, decision in going:
            only_loads = decision.policies and not queue_order.in_turn(snapshot, decision.policies)
            if decision.soaking or decision.step is Step.PREPARE or only_loads:
                self.of[snapshot.node.name] = 0
            else:
                turns.setdefault(queue_order.unit(snapshot), []).append((snapshot, decision))
            for policy in (one for one in snapshot.claims.owners if one.key not in self._places):
                self._places[policy.key] = canary.places(snapshot, policy)
                recorded = canary.recorded(snapshot, policy).items()
                self.canaries[policy.key] = [name for name, one in recorded if not one.passed]
        for turn in turns.values():
            self._place(turn)

    def is_canary(self, name: str) -> bool:
        return any(name in names for names in self.canaries.values())

    def _place(self, turn: Turn) -> None:
        """Give the turn's nodes the first wave that has room, after all that they must wait for."""
        snapshot = turn[0][0]
        due = (policy for member, decision in turn for policy in queue_order.in_turn(member, decision.policies))
        policies = list({policy.key: policy for policy in due}.values())
        wave, priority = 1, snapshot.peers.candidates.get(snapshot.node.name, Candidate("")).priority
        tested = [policy for policy in policies if not snapshot.slot and self._takes_place(snapshot, policy)]
        behind = {policy.key: [one.node.name for one, _ in turn if policy in triage(one).due] for policy in tested}
        if not snapshot.slot:
            earlier = [self._last[policy.key, lower] for policy in policies for lower in Priority if lower < priority]
            for key, names in behind.items():
                lent, until = self._lent.get(key, (0, 0))
                if lent >= self._places[key]:
                    earlier.append(until)
                new = [name for name in names if name not in self.canaries[key]]
                self.canaries[key] += new
                self._places[key] -= len(new)
            wave += max([0, *earlier, *(self.of.get(other, 0) for other in self._awaited(snapshot, policies))])
            limits = list(budget.limits(snapshot, policies))
            while any(self._used[limit.name, wave] > max(0, limit.usable - limit.needed) for limit in limits):
                wave += 1
        selecting = [policy for policy in snapshot.policies if policy.key in snapshot.claims.keys and not policy.defect]
        self._used.update({(limit.name, wave): limit.needed for limit in budget.limits(snapshot, selecting)})
        for policy in policies:
            self._last[policy.key, priority] = max(self._last[policy.key, priority], wave)
        self._lent |= {key: (len(turn) - len(names), wave) for key, names in behind.items() if len(turn) > len(names)}
        self.policies |= {member.node.name: policies for member, _ in turn}
        self.of |= {member.node.name: wave for member, _ in turn}

    def _takes_place(self, snapshot: Snapshot, policy: Policy) -> bool:
        """Whether the node becomes a canary. A place goes to a chosen node, or if none is left, to whoever comes."""
        next_canaries, places = snapshot.peers.next_canaries, self._places.get(policy.key, 0)
        awaited = [name for name in next_canaries.get(policy.key, ()) if name not in self.of]
        is_begun = canary.is_unproven(snapshot) or group_has_failed_before(snapshot)
        is_wanted = is_begun or canary.is_chosen(next_canaries, *snapshot.members) or len(awaited) < places
        return places > 0 and is_wanted and not canary.is_barred(snapshot, policy)

    def _awaited(self, snapshot: Snapshot, policies: Sequence[Policy]) -> Iterator[str]:
        """The nodes that must have finished first."""
        for policy in policies:
            if not group_has_failed_before(snapshot):
                yield from (failure.node for failure in halting_failures(snapshot, policy))
            if set(canaries := self.canaries.get(policy.key, ())).isdisjoint(snapshot.members):
                yield from canaries
