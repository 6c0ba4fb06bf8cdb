"""Promise 8, where the policies have a validation: a node returns only with software that has passed on it."""

from .api import KINDS


def unproven(start, events, first, host):
    """Whether the host, as it now is, has yet to pass. `events` are its own so far, and `first` is how it began."""
    if not all(start.rules(kind).get("validation") for kind in KINDS):
        return False
    tries = [event for event in events if event["event"] in ("burn-in", "burn-in-passes")]
    if not tries:
        return _software(host) != _software(first)
    return tries[-1].get("software") != _software(host)


def returns_only_validated(timeline):
    for node in timeline.nodes:
        for moment in timeline.uncordons(node):
            if timeline.was_sick(node, moment.earliest, moment.latest):  # what it runs cannot be read
                continue
            events = [
                event for event in timeline.events(node, "burn-in", "burn-in-passes") if event["time"] <= moment.latest
            ]
            hosts = timeline.hosts(node, moment.earliest, moment.latest)
            if all(unproven(timeline.history.start, events, timeline.first(node), host) for host in hosts):
                yield f"{node} was uncordoned before it had passed its validation"
        if any(event["holders"] for event in timeline.events(node, "burn-in")):
            yield f"{node} was validated while a process held a device"


def _software(host):
    return " ".join([host.driver or "none", *sorted(set(host.chips.values()))])
