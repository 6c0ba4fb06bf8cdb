"""What a patch and its reboot must keep to, and the conditions that tell other tools of any turn."""

from .api import MAINTENANCE
from .history import Finding
from .hosts import runs

_IN_TURN = {"MaintenanceInProgress", "DrainInProgress", "Drained"}


def is_due(timeline, moment, node):
    since = moment.after.slots.get(node, {}).get("since", moment.earliest)
    wanted = timeline.history.start.spec(MAINTENANCE).get("id")
    hosts = timeline.hosts(node, since, moment.earliest) if wanted and node in timeline.nodes else ()
    return any(not runs(host, MAINTENANCE, wanted, None) for host in hosts)


def once(timeline):
    """Only a command that failed or was cut short runs again, and one reboot serves all."""
    for node in timeline.nodes:
        samples, wanted = timeline.history.samples[node], timeline.history.start.spec(MAINTENANCE).get("id")
        done = min((host.time for host in samples if wanted in host.maintained), default=float("inf"))
        if any(event["time"] > done for event in timeline.events(node, "apt-get")):
            yield f"{node} ran its maintenance again"
        if len(reboots(timeline, node)) > 1:
            yield f"{node} was rebooted {len(reboots(timeline, node))} times"


def reboots(timeline, node):
    return timeline.events(node, "reboot")


def at_rest(rest, node):
    cluster, host = rest.cluster, rest.hosts[node]
    if node not in cluster.held and (left := sorted(cluster.conditions(node) & _IN_TURN)):
        yield Finding(13, f"{node} is in service, and has the condition {left[0]}")
    if node not in cluster.selected(MAINTENANCE) or host.sick:
        return
    entry = cluster.entries(MAINTENANCE).get(node, {})
    state, reason = entry.get("state"), entry.get("reason", "")
    if state == "Done" and not runs(host, MAINTENANCE, cluster.spec(MAINTENANCE)["id"], None):
        yield Finding(7, f"{node} is Done, and has not had its maintenance and its reboot")
    elif state != "Done" and (rest.mended or state not in ("Pending", "Failed") or not reason):
        yield Finding(10, f"{node} is still {state}/{reason} for its maintenance")
