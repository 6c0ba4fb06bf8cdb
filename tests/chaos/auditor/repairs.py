"""Promises 9 and 11, for repairs: only a sick node and its group are disturbed, and only so often."""

from . import agreement
from .api import REPAIR
from .history import Finding

_LASTING = ("RepairFailed", "TooManyUnhealthy", "Paused", "ExternalCordon", "TooManyUnavailable", "SlotsStuck")


def only_for_the_sick(timeline):
    for node in timeline.nodes:
        for moment in timeline.of("ledger"):
            before, after = (_serves(cluster, node) for cluster in (moment.before, moment.after))
            # A member joins a turn that began earlier, and a turn's first slot rests on a reading before it.
            group = timeline.members(moment, node)
            slots = moment.before.held
            is_ongoing = any(slots[one].get("sick") or _serves(moment.before, one) for one in group & set(slots))
            is_sick = any(timeline.was_sick(one, moment.earliest, moment.latest) for one in group)
            if after and not (before or is_ongoing or is_sick):
                yield f"{node} was taken out for a repair, and no chip of its group was sick"
        if not any(timeline.was_sick(one, 0, float("inf")) for one in _ever_with(timeline, node)):
            if any(REPAIR in moment.after.signed(node) for moment in timeline.of("nodes", node)):
                yield f"{node} was cordoned for a repair, and no chip of its group was ever sick"
            if timeline.events(node, "rescan"):
                yield f"{node} was repaired, and no chip of its group was ever sick"


def are_bounded(timeline):
    """Until the admin's first `ttfleet retry`, or the loss of the record."""
    spec, attempts = timeline.history.start.spec(REPAIR), {}
    for moment in timeline.of("ledger") if spec else ():
        if not moment.by_ttfleet:
            break
        for node, slot in moment.after.slots.items():
            if (attempt := slot.get("attempt")) and attempt["number"]:
                attempts.setdefault(node, set()).add(attempt["id"])
    for node, ids in attempts.items():
        if len(ids) > spec["maxAttempts"]:
            yield f"{node} had {len(ids)} attempts at repair, where maxAttempts is {spec['maxAttempts']}"


def halt_nothing(timeline):
    """No upgrade is blamed in a turn that has got no further than its repair."""
    for moment in timeline.of("ledger"):
        slots = moment.before.held
        for failure in moment.after.ledger["failures"]:
            slot, kind = slots.get(failure["node"], {}), failure["policy"].partition("/")[0]
            is_new = not any(_subject(one) == _subject(failure) for one in moment.before.ledger["failures"])
            if is_new and kind != REPAIR and slot.get("attempt") and not slot["parked"]:
                yield f"the repair of {failure['node']} has failed its {kind}"


def may_be_left_sick(timeline, moment, node):
    """Whether the node was sick before an upgrade's turn changed it, and its repair was held back."""
    cluster = moment.before
    sick = {one for one in timeline.nodes if timeline.was_sick(one, moment.earliest, moment.latest)}
    is_held = cluster.ledger.get("holds") or len(cluster.turns(sick)) > cluster.spec(REPAIR).get("maxUnhealthy", 0)
    return node in sick and bool(is_held) and not cluster.held.get(node, {}).get("sick")


def at_rest(history, rest, node):
    cluster, is_sick = rest.cluster, rest.hosts[node].sick
    if node not in cluster.selected(REPAIR):
        return
    entry = cluster.entries(REPAIR).get(node, {})
    said = f"{entry.get('state')}/{entry.get('reason')}"
    yield from (Finding(13, text) for text in agreement.with_the_node(cluster, REPAIR, node))
    if is_sick and entry.get("reason") not in _LASTING:
        yield Finding(10, f"{node} is sick, and {said} explains no lasting wait")
    if is_sick and entry.get("reason") == "RepairFailed" and cluster.drains and not cluster.is_cordoned(node):
        yield Finding(11, f"{node} is {said}, and schedulable")
    if rest.mended and entry.get("state") != "Done":
        yield Finding(10, f"{node} is still {said} for its repair, with nothing in its way")
    has_controller = any(call.step == "lease" for call in history.calls)
    if has_controller and (is_sick or rest.mended) and cluster.health(node) != str(not is_sick):
        yield Finding(13, f"{node} is {'sick' if is_sick else 'well'}, and its condition is {cluster.health(node)}")


def _subject(failure):
    return failure["node"], failure["policy"]


def _serves(cluster, node):
    slot = cluster.held.get(node, {})
    return any(key.startswith(f"{REPAIR}/") for key in slot.get("serves", ()))


def _ever_with(timeline, node):
    return {node}.union(*(moment.after.members(node) for moment in timeline.of("nodes", node)))
