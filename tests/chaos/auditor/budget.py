"""Promise 2. It counts cordons and host work as well as slots, so it does not rest on ttfleet's own books."""

from .api import ALL_KINDS, REPAIR

_DRIVING = (
    "cordon",
    "uncordon",
    "eviction",
    "driver-job",
    "cue",
    "flash-job",
    "repair-job",
    "maintenance-job",
    "reboot-job",
)


def holds(timeline):
    yield from _limits(timeline)
    for node in timeline.nodes:
        if not timeline.was_deleted(node):
            yield from _within_slot(timeline, node)
            yield from _one_driver(timeline, node)


def _limits(timeline):
    ours = set()
    for moment in timeline.moments:
        before, after, name = moment.before, moment.after, moment.change.name
        if moment.change.resource not in ("nodes", "ledger"):
            continue
        was_out = ours | set(before.slots)
        ours = {node for node in ours if after.is_cordoned(node)}
        ours |= {name} if moment.by_ttfleet and moment.turns(name, True) else set()
        ours -= set(after.quarantined) | set(before.quarantined)  # it counts only as unavailable
        out = ours | set(after.slots)
        # A broken node that registers again is out of service whatever the budget says.
        for node in (node for node in out - was_out if not after.slots.get(node, {}).get("parked")):
            served = [key.partition("/")[0] for key in after.slots.get(node, {}).get("serves", ())]
            for kind in set(ALL_KINDS) & {*served, *after.signed(node)}:
                known = [cluster for cluster in timeline.known_at(moment) if cluster.policy(kind)]
                excesses = [_excess(cluster, kind, node, out) for cluster in known]
                if excesses and all(excesses):
                    yield f"{node} went out of service, and {excesses[-1]}"


def _excess(cluster, kind, node, out):
    """The limits and labels are `cluster`'s, which may be a little old. `out` is exact."""
    rules, selected = cluster.rules(kind), cluster.selected(kind)
    out = out & selected | {node}
    parked = {name for name, slot in cluster.slots.items() if slot["parked"] and kind == REPAIR} - {node}
    counted = [("maxParallel", rules.get("maxParallel", 1), out - parked)]
    if "maxUnavailable" in rules:
        counted += [("maxUnavailable", rules["maxUnavailable"], out | set(filter(cluster.is_down, selected)))]
    if domain := rules.get("perDomain"):
        place = {name: cluster.labels(name).get(domain["topologyKey"]) for name in out}
        counted += [("perDomain", domain.get("maxParallel", 1), {name for name in out if place[name] == place[node]})]
    for field, limit, nodes in counted:
        count = len if field == "maxUnavailable" else lambda names: len(cluster.turns(names))
        most = max(1, count(selected) * int(limit[:-1]) // 100) if isinstance(limit, str) else limit
        if count(nodes) > most:
            return f"{', '.join(sorted(nodes))} exceed the {kind} policy's {field} of {limit}"
    return ""


def _within_slot(timeline, node):
    if any(node not in moment.after.held for moment in timeline.cordons(node)):
        yield f"{node} was cordoned without a slot"
    for event in timeline.disruptions(node):
        if not any(node in cluster.slots for cluster in timeline.clusters(event["time"], event["time"])):
            yield f"{node} saw {event['event']} without a slot"


def _one_driver(timeline, node):
    holders = {}
    for moment in timeline.of("ledger"):
        if slot := moment.after.held.get(node):
            holders.setdefault(slot["run"], moment.actor)
    put_back = timeline.cordons_put_back(node)  # by any run, if the slot's own has gone
    for call in timeline.history.calls:
        if call.by_ttfleet and call.ok and call.node == node and call.step in _DRIVING and call.version not in put_back:
            clusters = timeline.clusters(call.time, call.time)
            if call.step == "cordon" and any(node in cluster.quarantined for cluster in clusters):
                continue  # any run may set that one
            slots = (cluster.held.get(node) for cluster in clusters)
            if call.actor not in {holders.get(slot["run"]) for slot in slots if slot}:
                yield f"{call.actor} did not hold the slot of {node} at its {call.step}"
