"""Promises 1, 3, 4 and 8: when a node may be cordoned and uncordoned."""

from itertools import pairwise

from . import repairs
from .api import KINDS
from .cluster import GATE
from .history import ADMIN
from .hosts import is_whole, runs
from .spreading import PROTECTIONS
from .timeline import STALE_SECONDS

_OUR_LABELS = (
    "ttfleet.io",
    "maintenance.ttfleet.io",
    "repair.ttfleet.io",
    *(f"{one}.tenstorrent.com" for one in (*KINDS, "tt-smi.driver")),
)


def prepare_first(timeline):
    for node in timeline.nodes:
        staged = [one for host in timeline.history.samples[node] for one in host.staged.items()]
        for moment in timeline.cordons(node):
            ready = {what for what, since in staged if since <= moment.latest}
            for kind in set(KINDS).intersection(moment.after.signed(node)):
                versions = {cluster.spec(kind).get("version") for cluster in timeline.known_at(moment)} - {None}
                hosts = timeline.hosts(node, moment.earliest, moment.latest)
                goes_along = any(runs(host, kind, one, timeline.first(node)) for host in hosts for one in versions)
                is_staged = any(f"{kind} {version}" in ready for version in versions)
                if not (is_staged or (goes_along and len(timeline.members(moment, node)) > 1)):
                    yield f"{node} was cordoned before its {kind} was on the host"
            is_held = all(host.squatted for host in timeline.hosts(node, 0, moment.latest))
            if is_held and node not in moment.after.quarantined:
                yield f"{node} was cordoned although a process that no drain stops held a device all along"
        for call in timeline.history.calls:
            if call.ok and (call.step, call.node) == ("eviction", node):
                lately = timeline.clusters(call.time - STALE_SECONDS, call.time)
                if not any(cluster.is_cordoned(node) for cluster in lately):
                    yield f"a pod was evicted from {node} before its cordon"


def one_drain(timeline):
    for node in timeline.nodes:
        for first, second in pairwise(timeline.cordons(node)):
            members = timeline.members(first, node) | timeline.members(second, node)
            if not any(_had_cause_to_repeat(timeline, one, first.earliest, second.latest) for one in members):
                yield f"{node} was drained twice for the same upgrade"
        flashes = [event for event in timeline.disruptions(node) if event["event"] != "rmmod"]
        for load in timeline.events(node, "insmod"):
            earlier = [flash["time"] for flash in flashes if flash["time"] < load["time"]]
            if earlier and not _had_cause_to_repeat(timeline, node, earlier[-1], load["time"]):
                yield f"{node} got its firmware before its driver"


def _had_cause_to_repeat(timeline, node, since, until):
    """The node failed or fell sick, or the admin changed what is due on it. A kill or an API fault is no cause."""
    if any(timeline.was_sick(one, since, until) for one in timeline.history.start.members(node)):
        return True
    if any(one["node"] == node for cluster in timeline.clusters(since, until) for one in cluster.ledger["failures"]):
        return True
    if timeline.lost_ledger and len(timeline.history.start.members(node)) > 1:  # a group that had not begun starts over
        return True
    # What is due is settled with the slot, some time before the cordon.
    taken = [one.earliest for one in timeline.of("ledger") if node in one.after.slots and node not in one.before.slots]
    since = max((time for time in taken if time <= since), default=since) - STALE_SECONDS
    return any(
        _changes_what_is_due(moment, node)
        for moment in timeline.moments
        if moment.latest >= since and moment.earliest <= until and not moment.by_ttfleet
    )


def _changes_what_is_due(moment, node):
    def due(cluster):
        holds = cluster.ledger.get("holds") or {}
        specs = [{**cluster.spec(kind), "upgradePolicy": None} for kind in KINDS]
        return holds, specs, [node in cluster.selected(kind) for kind in KINDS], cluster.is_cordoned(node)

    return due(moment.before) != due(moment.after)


def only_our_own(timeline):
    for node in timeline.nodes:
        start = timeline.history.start
        is_ours, admins_gate = False, start.labels(node).get(GATE)
        for moment in timeline.of("nodes", node):
            before, after = moment.before.labels(node), moment.after.labels(node)
            if moment.by_ttfleet:
                yield from _oversteps(moment, node, is_ours, admins_gate)
            elif before.get(GATE) != after.get(GATE) or not moment.after.has(node):
                admins_gate = after.get(GATE)
            if moment.before.is_cordoned(node) != moment.after.is_cordoned(node):
                is_ours = moment.actor != ADMIN and moment.after.is_cordoned(node)


def _oversteps(moment, node, is_ours, admins_gate):
    before, after = moment.before.labels(node), moment.after.labels(node)
    if moment.turns(node, True) and not moment.after.signed(node):
        yield f"the cordon of {node} came without its owner"
    if moment.turns(node, False) and not is_ours:
        yield f"the admin's cordon of {node} was lifted"
    if not moment.after.signed(node) and after.get(GATE) != admins_gate:
        yield f"the deploy gate of {node} was left at {after.get(GATE)}, and the admin had it at {admins_gate}"
    for key in {key for key, _ in before.items() ^ after.items()} - {GATE}:
        if key in PROTECTIONS:
            continue
        if key.partition("/")[0] not in _OUR_LABELS or key.endswith("/skip"):
            yield f"the admin's label {key} on {node} was changed"


def doubt_stays_cordoned(timeline):
    """The other half of promise 8, that a healthy node returns, shows only at rest."""
    for node in timeline.nodes:
        for moment in timeline.uncordons(node):
            if repairs.may_be_left_sick(timeline, moment, node):
                continue
            # A power cut or a hang just then is nothing that ttfleet could have known of.
            is_struck = any(cut[0] == node for cut in timeline.history.cuts) or timeline.was_sick(
                node, 0, moment.latest
            )
            since = moment.earliest - STALE_SECONDS * is_struck
            if not any(is_whole(host, timeline.first(node)) for host in timeline.hosts(node, since, moment.latest)):
                yield f"{node} was uncordoned while its devices were broken or in doubt"
