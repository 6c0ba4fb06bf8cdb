"""Promise 11: a failure halts the others, whatever is lost meanwhile. That a broken node stays out shows at rest."""

from .api import KINDS, MAINTENANCE
from .hosts import runs
from .timeline import STALE_SECONDS

PROTECTIONS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
    "remediation.medik8s.io/exclude-from-remediation",
)


def does_not_spread(timeline):
    failed = {}
    for moment in timeline.of("ledger"):
        for node, kind in _beginnings(moment):
            if not any(one["node"] in timeline.members(moment, node) for one in moment.before.ledger["failures"]):
                culprits = (
                    name
                    for (name, its), since in failed.items()
                    if its == kind and _halts(timeline, name, kind, since, moment)
                )
                yield from (
                    f"{node} began its {kind} although that had failed on {name}" for name in culprits if name != node
                )
        for failure in moment.after.ledger["failures"]:
            kind = failure["policy"].partition("/")[0]
            if (
                failure not in moment.before.ledger["failures"]
                and not failure["retried"]
                and kind in (*KINDS, MAINTENANCE)
            ):
                failed[failure["node"], kind] = moment
    for node in timeline.nodes:
        yield from _unprotected(timeline, node)


def _beginnings(moment):
    """Not a member that joins its group's turn, nor a slot that is rebuilt."""
    in_turn = {slot["group"] for slot in moment.before.slots.values()} - {""}
    for node, slot in moment.after.slots.items():
        if node not in moment.before.slots and slot["group"] not in in_turn and not slot["touched"]:
            yield from ((node, key.partition("/")[0]) for key in slot["serves"])


def _halts(timeline, node, kind, since, until):
    """Whether nothing between the two moments has rightly ended the halt."""
    between = [
        one
        for one in timeline.moments
        if one.latest >= since.earliest - STALE_SECONDS and one.change.version <= until.change.version
    ]
    specs = [cluster.spec(kind) for one in between for cluster in (one.before, one.after)]
    is_edited = any(spec != specs[0] for spec in specs) or not specs[0].get("upgradePolicy", {}).get(
        "haltOnFailure", True
    )
    by_command = any(one.change.resource == "ledger" and one.change.object and not one.by_ttfleet for one in between)
    is_skipped = any(one.after.labels(node).get("driver.tenstorrent.com/skip") for one in between)
    if is_edited or by_command or is_skipped or not specs[0] or (timeline.was_deleted(node) and timeline.lost_ledger):
        return False
    hosts = timeline.hosts(node, since.earliest, until.latest)
    return not any(runs(host, kind, specs[0].get("version") or specs[0]["id"], timeline.first(node)) for host in hosts)


def _unprotected(timeline, node):
    for event in timeline.disruptions(node) if not timeline.was_deleted(node) else ():
        marks = (
            {**one.labels(node), **one.annotations(node)} for one in timeline.clusters(event["time"], event["time"])
        )
        if not any(all(own.get(key) == "true" for key in PROTECTIONS) for own in marks):
            yield f"{node} saw {event['event']} while an autoscaler or a remediator was free to take it"
