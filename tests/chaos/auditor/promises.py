"""The thirteen promises of docs/architecture.md. Each check yields what breaks its own."""

from collections import Counter

from . import agreement, at_rest, budget, cordons, devices, honesty, losses, maintenance, repairs, spreading, validation
from .history import Finding
from .timeline import Timeline

PROMISES = {
    1: ("Prepare first", cordons.prepare_first),
    2: ("The budget holds", budget.holds),
    3: ("One drain", cordons.one_drain),
    4: ("Only our own cordon", cordons.only_our_own),
    5: ("Nobody is using the device", devices.nobody_is_using),
    6: ("A flash is never cut short", devices.never_cut_short),
    7: ("The host is the truth", honesty.done_is_true),
    8: ("Kill it anywhere", cordons.doubt_stays_cordoned),
    9: ("Nothing to do, nothing done", honesty.nothing_needless),
    10: ("Every wait is explained and ends", honesty.waits_are_explained),
    11: ("A fault does not spread", spreading.does_not_spread),
    12: ("Defaults lose nothing", losses.nothing_is_lost),
    13: ("What it says is so", agreement.says_what_is_so),
}


def audit(history):
    timeline = Timeline(history)
    findings = [Finding(number, text) for number, (_, check) in PROMISES.items() for text in check(timeline)]
    findings += [Finding(8, text) for text in validation.returns_only_validated(timeline)]
    findings += [Finding(3, text) for text in maintenance.once(timeline)]
    findings += [Finding(9, text) for text in repairs.only_for_the_sick(timeline)]
    findings += [Finding(11, text) for check in (repairs.are_bounded, repairs.halt_nothing) for text in check(timeline)]
    findings += [finding for rest in history.rests for finding in at_rest.findings(history, rest)]
    return sorted(set(findings))


def extent(history):
    """How much there was to judge, so that a run in which nothing happened cannot look like a pass."""
    timeline = Timeline(history)
    seen = Counter({"changes in the cluster": len(history.changes), "states of rest": len(history.rests)})
    seen["writes by ttfleet"] = sum(call.by_ttfleet and call.ok for call in history.calls)
    seen["evictions"] = sum(call.step == "eviction" and call.ok for call in history.calls)
    seen["restarts with nothing to do"] = int(history.idle_from < float("inf"))
    for node in timeline.nodes:
        seen["cordons"] += len(timeline.cordons(node))
        seen["driver unloads"] += len(timeline.events(node, "rmmod"))
        seen["validations"] += len(timeline.events(node, "burn-in"))
        seen["patches"] += len(timeline.events(node, "apt-get"))
        seen["reboots"] += len(maintenance.reboots(timeline, node))
        seen["rescans"] += len(timeline.events(node, "rescan"))
        seen["chip resets"] += len(timeline.events(node, "reset"))
        seen["chip writes by the real tt-flash"] += len(timeline.events(node, "write-begins"))
    return seen
