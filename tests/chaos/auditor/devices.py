"""Promises 5 and 6: what may happen to a device."""

import math

from .cluster import order_of
from .history import ADMIN


def nobody_is_using(timeline):
    for node in timeline.nodes:
        intruders = _intruders(timeline, node)
        for event in timeline.disruptions(node):
            if event["holders"]:
                yield f"{node} saw {event['event']} while a process held a device"
            clusters = timeline.clusters(event["time"], event["time"])
            pods = set.intersection(*(cluster.device_pods(node) for cluster in clusters)) - intruders
            if pods and timeline.history.start.drains:
                yield f"{node} saw {event['event']} under the pod {min(pods)}"
            yield from _mates_in_service(timeline, node, event, clusters)
    yield from _bypassed_budgets(timeline)


def _mates_in_service(timeline, node, event, clusters):
    """Not one that the admin has had a hand in, which can bring it back at any moment."""
    for mate in set.intersection(*(cluster.members(node) for cluster in clusters)) - {node}:
        by_admin = (one for name in (node, mate) for one in timeline.of("nodes", name) if one.actor == ADMIN)
        if timeline.history.start.drains and not any(by_admin) and not timeline.was_deleted(mate):
            pods = set.intersection(*(cluster.device_pods(mate) for cluster in clusters)) - _intruders(timeline, mate)
            if pods or not any(cluster.is_cordoned(mate) for cluster in clusters):
                yield f"{node} saw {event['event']} while {mate} of its group was not drained"


def _intruders(timeline, node):
    """Pods that were bound past the scheduler in mid-turn. Only the host's own check can guard against those."""
    return {
        pod
        for moment in timeline.of("pods")
        if moment.before.is_cordoned(node) or moment.before.slots.get(node, {}).get("touched")
        for pod in moment.after.device_pods(node) - moment.before.device_pods(node)
    }


def _bypassed_budgets(timeline):
    """An episode's budgets are named after the one pod that each protects, and allow no disruption."""
    by_admin = {call.path.rpartition("/")[2] for call in timeline.history.calls if not call.by_ttfleet}
    for moment in timeline.of("pods"):
        name, before = moment.change.name, moment.before
        ends = is_running(before.all("pods").get(name)) and not is_running(moment.change.object)
        is_protected = all(name in cluster.all("budgets") for cluster in timeline.known_at(moment))
        if ends and is_protected and name not in by_admin:
            node = before.all("pods")[name]["spec"]["nodeName"]
            if not timeline.was_deleted(node):
                yield f"the pod {name} was removed past its disruption budget"


def is_running(pod):
    return bool(pod) and "deletionTimestamp" not in pod["metadata"]


def never_cut_short(timeline):
    for node in timeline.nodes:
        yield from _unfinished_writes(timeline, node)
    for job in filter(None, (moment.change.object for moment in timeline.of("jobs"))):
        order, spec = order_of(job), job["spec"]
        is_mortal = "ownerReferences" in job["metadata"] or "activeDeadlineSeconds" in spec | spec["template"]["spec"]
        if (order["work"], order["kind"]) == ("activate", "firmware") and is_mortal:
            yield f"the flash Job of {order['node']} has an owner or a deadline"


def _unfinished_writes(timeline, node):
    events = timeline.events(node, "write-begins", "write-ends")
    cuts = [(since, until) for name, since, until in timeline.history.cuts if name == node]
    for index, write in enumerate(events):
        later = [event for event in events[index + 1 :] if event["chip"] == write["chip"]]
        if write["event"] == "write-ends" or (later and later[0]["event"] == "write-ends"):
            continue
        next_try = later[0]["time"] if later else math.inf
        if not any(write["time"] <= until and since <= next_try for since, until in cuts):
            yield f"a write to chip {write['chip']} of {node} never ended"
        rewritten = next((event["time"] for event in later if event["event"] == "write-ends"), math.inf)
        if any(write["time"] < one.earliest and one.latest < rewritten for one in timeline.uncordons(node)):
            yield f"{node} was uncordoned before the cut write to chip {write['chip']} was made again"
