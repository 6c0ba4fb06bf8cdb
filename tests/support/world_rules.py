"""The optional rules of a world's policies, drawn at random, and the checks that a node began within them."""

import math

from .builders import NOW

_DAY, _SOAK, _STABLE = 86400, 8, 3
_OPENS = NOW // _DAY * _DAY + 8 * 3600 + 60  # 08:01 UTC, a minute after NOW
_OPEN_FOR = 3 * 3600
_CHOICES = {
    "maxUnavailable": lambda rng: rng.randint(1, 3),
    "perDomain": lambda _: {"topologyKey": "rack", "maxParallel": 1},
    "canary": lambda rng: {"nodes": rng.randint(1, 2), "soakSeconds": _SOAK},
    "windows": lambda _: [{"start": "08:01", "end": "11:01"}],
    "healthGates": lambda _: [
        {"name": "up", "stableSeconds": _STABLE, "prometheus": {"url": "http://localhost", "query": "up"}}
    ],
}


class Rules:
    def __init__(self, rng, kinds):
        self._rules = {
            kind: {name: draw(rng) for name, draw in _CHOICES.items() if rng.random() < 0.25} for kind in kinds
        }
        self._awaits = {kind for kind in kinds if rng.random() < 0.15}
        self._upgraded = {kind: {} for kind in kinds}
        self.gate_is_open, self._gate_closed_at = True, -math.inf

    def upgrade_policy(self, kind):
        return self._rules[kind]

    def drain(self, kind):
        return {"waitForCompletion": {"podSelector": "", "timeoutSeconds": 5}} if kind in self._awaits else {}

    def next_opening(self, now):
        return max(now, _OPENS)

    def flip_gate(self):
        self.gate_is_open = not self.gate_is_open

    def note_gate_read(self, now):
        self._gate_closed_at = self._gate_closed_at if self.gate_is_open else now

    def note_upgrade(self, name, kind, now):
        self._upgraded[kind].setdefault(name, now)

    def check_admission(self, world, name, kinds):
        """At the moment of the decision. The slot's compare-and-swap covers the rest."""
        if not kinds:
            return  # it only tidies up
        members = {one for one in world.meshes.members(name) if one not in world.ledger.released}
        now, holders = world.now, set(world.ledger.slots) - members
        for kind in kinds:
            rules = self._rules[kind]
            assert f"{kind}/fleet" not in world.ledger.pauses, "rule: a node began under `ttfleet pause`"
            assert "windows" not in rules or _OPENS <= now <= _OPENS + _OPEN_FOR, (
                "rule: a node began outside the window"
            )
            assert "healthGates" not in rules or now >= self._gate_closed_at + _STABLE, "rule: the gate was not steady"
            if "canary" in rules and not world.given_up:
                self._check_canaries(world, name, kind, rules["canary"]["nodes"])
        for rules in (self._rules[kind] for kind in world.policies):
            racks = {world.nodes[one].labels["rack"] for one in members}
            same_rack = [one for one in holders if world.nodes[one].labels["rack"] in racks]
            assert "perDomain" not in rules or not same_rack, "promise 2: two nodes of one rack are out"
            down = {*members, *holders, *(one for one, node in world.nodes.items() if node.unschedulable)}
            adds = not all(world.nodes[one].unschedulable for one in members)
            assert not adds or len(down) <= rules.get("maxUnavailable", math.inf), "promise 2: too many are unavailable"

    def _check_canaries(self, world, name, kind, count):
        upgraded = self._upgraded[kind]
        begun = {*upgraded, *(one for one, slot in world.ledger.slots.items() if f"{kind}/fleet" in slot.serves)}
        begun -= set(world.meshes.members(name))
        begun &= {*upgraded, *(one for one in begun if not world.meshes.of.get(one))}  # a mate may only go along
        soaked = [one for one, at in upgraded.items() if world.now >= at + _SOAK]
        assert len(begun) < count or len(soaked) >= count, "rule: a node began before the canaries had soaked"
