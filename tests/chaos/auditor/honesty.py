"""Promises 7, 9 and 10: what ttfleet says, and whether it had cause to act."""

from . import maintenance
from .api import ALL_KINDS, KINDS, REPAIR
from .cluster import order_of
from .hosts import runs
from .timeline import STALE_SECONDS


def done_is_true(timeline):
    for moment in timeline.moments:
        if not moment.by_ttfleet:
            continue
        for where, node, kind, version in _claims(moment.after, timeline) - _claims(moment.before, timeline):
            hosts = timeline.hosts(node, moment.earliest - STALE_SECONDS, moment.latest)
            if not any(runs(host, kind, version, timeline.first(node)) for host in hosts):
                yield f"{where} called {node} Done at {kind} {version}, which the host did not run"


def _claims(cluster, timeline):
    claims = set()
    for kind in KINDS:
        desired, entries = cluster.policy(kind).get("status", {}).get("desiredVersion"), cluster.entries(kind)
        for node in timeline.nodes:
            if entries.get(node, {}).get("state") == "Done":
                claims.add(("the policy's status", node, kind, desired))
            if (record := cluster.record(kind, node)).get("state") == "Done":
                claims.add(("its annotation", node, kind, ".".join(record["target"].split(".")[:3])))
    return claims


def nothing_needless(timeline):
    for call in timeline.history.calls:
        if call.by_ttfleet and call.time >= timeline.history.idle_from and call.step != "lease":
            yield f"{call.actor} wrote to {call.path} with every host at its policy"
    for node in timeline.nodes:
        if any(event["time"] >= timeline.history.idle_from for event in timeline.disruptions(node)):
            yield f"{node} was disturbed with every host at its policy"
        for moment in timeline.cordons(node):
            members = timeline.members(moment, node)
            if REPAIR in moment.after.signed(node):
                continue  # repairs.py judges these
            if any(maintenance.is_due(timeline, moment, one) for one in members):
                continue
            if not any(_may_be_due(timeline, moment, one, kind) for one in members for kind in KINDS):
                yield f"{node} was cordoned with nothing due"
    for moment in timeline.of("jobs"):
        if moment.change.object and moment.change.name not in moment.before.all("jobs"):
            order = order_of(moment.change.object)
            is_upgrade = order["work"] == "activate" and order["kind"] in KINDS
            if is_upgrade and not _may_be_due(timeline, moment, order["node"], order["kind"]):
                yield f"a Job was started for the {order['kind']} that {order['node']} already ran"


def _may_be_due(timeline, moment, node, kind):
    if node not in timeline.nodes:
        return False
    specs = [cluster.spec(kind) for cluster in timeline.known_at(moment) if cluster.policy(kind)]
    # The host is read under the slot, and an orphan of a killed run may finish its work after that.
    since = moment.after.slots.get(node, {}).get("since", moment.earliest)
    return any(
        spec.get("flasher", {}).get("forceWrite")
        or host.swapping
        or host.flash not in ("", "verified", "refused")
        or not runs(host, kind, spec["version"], timeline.first(node))
        for spec in specs
        for host in timeline.hosts(node, since, moment.earliest)
    )


def waits_are_explained(timeline):
    """That they end, and that their reasons are true, shows only at rest."""
    yield from (f"{actor} never ended" for actor in timeline.history.hung)
    for kind in ALL_KINDS:
        for moment in timeline.of(kind):
            for node, entry in moment.after.entries(kind).items():
                if entry["state"] in ("Pending", "Draining", "Failed"):
                    lacking = [field for field in ("message", "lastTransitionTime") if not entry.get(field)]
                    yield from (f"{node} was {entry['state']} under the {kind} policy with no {one}" for one in lacking)
