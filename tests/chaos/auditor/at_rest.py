"""What must be true once ttfleet has had its time. An episode waits for this to find nothing, up to a deadline."""

from . import agreement, maintenance, repairs
from .api import KINDS, MAINTENANCE
from .history import Finding
from .hosts import is_whole, runs
from .spreading import PROTECTIONS

_VERSION_LABELS = {"driver": "driver.tenstorrent.com/kmd-version", "firmware": "firmware.tenstorrent.com/fw-version"}


def findings(history, rest):
    for node, host in rest.hosts.items():
        first = history.samples[node][0]
        if host.flash == "running" and (rest.mended or not any(cut[0] == node for cut in history.cuts)):
            yield Finding(6, f"the flash of {node} left no result")
        yield from repairs.at_rest(history, rest, node)
        yield from maintenance.at_rest(rest, node)
        if host.sick:
            continue
        yield from _in_service(rest.cluster, node, is_whole(host, first) and node not in rest.unproven)
        if node in rest.cluster.selected(MAINTENANCE):
            yield from (Finding(13, text) for text in agreement.with_the_node(rest.cluster, MAINTENANCE, node))
        for kind in KINDS:
            if node in rest.cluster.selected(kind):
                yield from _status(rest, kind, node, first)
                yield from (Finding(13, text) for text in agreement.with_the_node(rest.cluster, kind, node))


def _in_service(cluster, node, whole):
    slot = cluster.held.get(node)
    if not whole and cluster.drains and node in cluster.selected("firmware") and not cluster.is_cordoned(node):
        yield Finding(11, f"{node} is broken, and schedulable")
    if whole and not slot and {*cluster.labels(node), *cluster.annotations(node)}.intersection(PROTECTIONS):
        yield Finding(4, f"{node} is back in service, and still marked for autoscalers and remediators")
    if whole and (cluster.signed(node) or slot):
        yield Finding(8, f"{node} is healthy, and still has its {'cordon' if cluster.signed(node) else 'slot'}")
    elif slot and not slot["parked"]:
        yield Finding(8, f"nobody finished the turn of {node}")
    elif slot:
        said = [cluster.entries(kind).get(node, {}) for kind in KINDS if node in cluster.selected(kind)]
        is_owned = node in cluster.selected("firmware")
        if is_owned and not any("out of service" in entry.get("message", "") for entry in said):
            yield Finding(8, f"{node} stays out of service, and its status does not say so")


def _status(rest, kind, node, first):
    cluster, host = rest.cluster, rest.hosts[node]
    policy, entry, version = cluster.policy(kind), cluster.entries(kind).get(node), cluster.spec(kind)["version"]
    if not entry or policy["status"].get("observedGeneration") != policy["metadata"]["generation"]:
        yield Finding(10, f"the {kind} policy, as it now is, says nothing of {node}")
        return
    state, reason = entry["state"], entry.get("reason", "")
    if state == "Done":
        if not runs(host, kind, version, first):
            yield Finding(7, f"{node} is Done, and does not run {kind} {version}")
        elif cluster.labels(node).get(_VERSION_LABELS[kind]) not in (version, f"{version}.0"):
            yield Finding(7, f"the {kind} label of {node} is not what the host runs")
    elif rest.mended:
        yield Finding(10, f"{node} is still {state}/{reason} for its {kind}, with nothing in its way")
    elif state != "Failed" and not (state == "Pending" and _is_true(cluster, kind, node, reason)):
        yield Finding(10, f"{node} is {state}/{reason} for its {kind}, which explains no lasting wait")


def _is_true(cluster, kind, node, reason):
    return {
        "": False,
        **dict.fromkeys(("TransientAPIError", "CanarySoaking", "HealthGateSettling", "HealthGateClosed"), False),
        "Paused": cluster.spec(kind).get("paused") or cluster.ledger.get("holds"),
        "ExternalCordon": cluster.is_cordoned(node),
        "PodNotEvictable": cluster.device_pods(node),
        "WaitingForRepair": any(cluster.health(one) == "False" for one in cluster.members(node)),
        "RolloutHalted": cluster.ledger["failures"],
        "TooManyUnavailable": cluster.slots or any(map(cluster.is_down, cluster.selected(kind))),
        "SlotsStuck": cluster.slots or any(map(cluster.is_down, cluster.selected(kind))),
    }.get(reason, True)
