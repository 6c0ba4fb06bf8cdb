"""Promise 13: a policy's summary, conditions and entries agree with each other. With the nodes, they must at rest."""

from collections import Counter

from .api import ALL_KINDS

IN_TURN = ("Cordoning", "Draining", "Upgrading", "Flashing", "Repairing", "Uncordoning")


def says_what_is_so(timeline):
    for kind in ALL_KINDS:
        for moment in timeline.of(kind):
            if (status := moment.after.policy(kind).get("status", {})).get("summary"):
                yield from (f"the {kind} policy's {what}" for what in _contradictions(status))


def _contradictions(status):
    states = Counter(entry["state"] for entry in status.get("nodes", ()))
    counts = {"matched": states.total(), "upToDate": states["Done"], "failed": states["Failed"]}
    for name, count in {**counts, "inProgress": sum(states[state] for state in IN_TURN)}.items():
        if status["summary"].get(name) != count:
            yield f"summary has {name} at {status['summary'].get(name)}, and its entries have {count}"
    true = {one["type"] for one in status["conditions"] if one["status"] == "True"}
    if "Ready" in true and states["Done"] < states.total():
        yield "condition Ready was true with a node that was not Done"
    if "Reconciling" in true and true & {"Ready", "Stalled"}:
        yield "condition Reconciling was true beside Ready or Stalled"


def with_the_node(cluster, kind, node):
    entry, record = cluster.entries(kind).get(node, {}), cluster.record(kind, node)
    said, marked = ((one.get("state"), one.get("reason", "")) for one in (entry, record))
    if entry and said != marked and entry.get("reason") != "InvalidPolicy":
        yield f"{node} is {said} by the {kind} policy's status, and {marked} by its own annotation"
    if "stays out of service" in entry.get("message", "") and cluster.drains and not cluster.is_cordoned(node):
        yield f"{node} is said to stay out of service, and is schedulable"
