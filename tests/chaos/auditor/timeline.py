"""A history in order, with bounds on when each change happened.

A watch event can be late by any amount, so its time is only an upper bound. The lower one comes from the writes
that preceded it. A check that compares a host with the cluster objects only to what holds in every order possible.
"""

import math
from dataclasses import dataclass

from .cluster import Cluster
from .history import ADMIN, Change

STALE_SECONDS = 15
"""How old a fact may be that ttfleet acts on: the proxy makes calls and watches late, and so does a busy machine."""
_SAMPLE_LAG_SECONDS = 2


@dataclass
class Moment:
    change: Change
    before: Cluster
    after: Cluster
    actor: str
    earliest: float
    latest: float

    @property
    def by_ttfleet(self):
        return self.actor not in ("", ADMIN)

    def turns(self, node, cordoned):
        return self.before.is_cordoned(node) != cordoned == self.after.is_cordoned(node) and self.after.has(node)


class Timeline:
    def __init__(self, history):
        self.history, self.nodes, self.moments = history, list(history.samples), []
        # The admin's write may have changed nothing, and then its answer shows another's version.
        authors = {call.version: call for call in sorted(history.calls, key=lambda call: call.by_ttfleet)}
        cluster, earliest = history.start, -math.inf
        for change in sorted(history.changes, key=lambda change: change.version):
            call = authors.get(change.version)
            earliest = max(earliest, call.time) if call and call.by_ttfleet else earliest
            before, cluster = cluster, cluster.after(change)
            self.moments.append(Moment(change, before, cluster, call.actor if call else "", earliest, change.seen))
        latest = math.inf
        for moment in reversed(self.moments):
            moment.latest = latest = min(latest, moment.latest)

    def of(self, resource, name=None):
        return [one for one in self.moments if one.change.resource == resource and name in (None, one.change.name)]

    def cordons(self, node):
        """Those that take the node out of service."""
        back = self.cordons_put_back(node)
        own = (one for one in self.of("nodes", node) if one.by_ttfleet and one.turns(node, True))
        return [one for one in own if one.change.version not in back]

    def cordons_put_back(self, node):
        """The versions of those that follow someone else's uncordon, or the Node's deletion, in mid-turn."""
        versions, was_lifted = set(), False
        for moment in self.of("nodes", node):
            slot = moment.before.held.get(node, {})
            if (
                was_lifted
                and moment.turns(node, True)
                and (slot.get("touched") or (slot and moment.before.signed(node)))
            ):
                versions.add(moment.change.version)
            if moment.before.is_cordoned(node) != moment.after.is_cordoned(node):
                was_lifted = not moment.by_ttfleet
        return versions

    def uncordons(self, node):
        return [moment for moment in self.of("nodes", node) if moment.by_ttfleet and moment.turns(node, False)]

    def clusters(self, since, until):
        """Every state that the cluster may have had in that time."""
        surely = [moment.after for moment in self.moments if moment.latest < since][-1:] or [self.history.start]
        return surely + [one.after for one in self.moments if one.latest >= since and one.earliest <= until]

    def known_at(self, moment):
        """Every state that whoever made the change may rightly have gone by."""
        lately = (one for one in self.moments if one.latest >= moment.earliest - STALE_SECONDS)
        return [one.before for one in lately if one.change.version <= moment.change.version]

    def members(self, moment, node):
        return {node}.union(*(cluster.members(node) for cluster in self.known_at(moment)))

    def hosts(self, node, since, until):
        """Every state that the host may have had in that time."""
        samples = self.history.samples[node]
        surely = [host for host in samples if host.time < since][-1:]
        return surely + [host for host in samples if since <= host.time <= until + _SAMPLE_LAG_SECONDS] or samples[:1]

    def was_sick(self, node, since, until):
        """Whether whoever acted in that time may rightly have thought so."""
        return any(host.sick for host in self.hosts(node, since - STALE_SECONDS, until))

    def first(self, node):
        return self.history.samples[node][0]

    def events(self, node, *names):
        return [event for event in self.history.events.get(node, ()) if event["event"] in names]

    def disruptions(self, node):
        """Each unload, write, patch and reset, a reboot's too, but for the reset that comes with a power cut."""
        cuts = [(since, until) for name, since, until in self.history.cuts if name == node]
        events = self.events(node, "rmmod", "write-begins", "reset", "apt-get")
        return [event for event in events if not any(since <= event["time"] <= until for since, until in cuts)]

    @property
    def lost_ledger(self):
        return any(moment.change.object is None for moment in self.of("ledger"))

    def was_deleted(self, node):
        """That takes its cordon along, and its slot unless it has failed."""
        return any(moment.change.object is None for moment in self.of("nodes", node))
