"""The meshes of a world, and the checks that each is disturbed as one."""

import math
from dataclasses import replace

from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.groups.link_check import REQUEST
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Links
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import State, Status

_GONE = Status(State.PENDING, message="it has left this run")


class Meshes:
    def __init__(self, world, rng, enabled):
        self._world, self._random = world, rng
        self.rule = {"groupBy": "mesh"} if enabled else {}
        self.of, self._hooked, self._cabled, self._loose, self._reset = {}, set(), set(), set(), set()

    def place(self, name):
        """Returns the node's labels."""
        mesh = self._random.choice(["a", "a", "a", "b", "b", ""]) if self.rule else ""
        if not mesh:
            return {}
        self.of[name] = f"mesh={mesh}"
        for those, chance in ((self._hooked, 0.3), (self._cabled, 0.5), (self._loose, 0.05)):
            those.update([name] * (self._random.random() < chance))
        return {"mesh": mesh}

    def members(self, name):
        return [one for one, mesh in self.of.items() if mesh == self.of.get(name)] or [name]

    def turns(self, names):
        return {self.of.get(name, name) for name in names}

    def has_hooks(self, name):
        return name in self._hooked

    def member_states(self, workers):
        """As a playbook's workers see each other."""
        return {
            name: replace(one.member, hindrance=one.member.hindrance or _GONE) if one.done else one.member
            for name, one in workers.items()
        }

    def links(self, name):
        node = self._world.nodes[name]
        if name not in self._cabled or not node.in_cluster:
            return None
        return Links({"1.0": {0} if name in self._loose & self._reset else {0, 1}}, node.annotations.get(REQUEST, ""))

    def can_finish(self):
        rules = self._world.rules
        most = min(rules.upgrade_policy(kind).get("maxUnavailable", math.inf) for kind in self._world.limits)
        return not self._loose and all(len(self.members(name)) <= most for name in self.of)

    def check_eviction(self, name):
        for one in self._others(name):
            node = self._world.nodes[one]
            assert node.unschedulable or not node.in_cluster, "group: a job was evicted while a member could take it"

    def check_reset(self, name):
        self._reset.add(name)
        for one in self._others(name):
            host, node = self._world.hosts[one], self._world.nodes[one]
            is_out = node.unschedulable or not node.in_cluster
            assert is_out, "group: a member was reset before all were cordoned"
            assert not host.pods, "group: a member was reset before all were drained"
            assert host.services_stopped or one not in self._hooked, "group: a member was reset before all hooks ran"

    def check_return(self, name):
        for one in self._others(name):
            pending = (workers[one].intent for workers in self._world.runs.values())
            assert not any(intent[1].step.name == "ACTIVATE" for intent in pending if intent), (
                "group: returned too soon"
            )

    def _others(self, name):
        """An admin can put a member back in service at any moment, which no rollout can prevent."""
        return [] if self._world.meddling else [one for one in self.members(name) if one != name]
