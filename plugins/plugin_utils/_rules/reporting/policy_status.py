"""A policy's `.status`, computed from the reports of its nodes."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping

from ..._text import Json, listing, timestamp
from ..marks.node_status import Report
from ..policy.component import Counts
from ..policy.model import Policy
from ..states import FAILED, IN_PROGRESS, UP_TO_DATE, Reason, State, Status
from . import stall

MOST_BYTES = 512 << 10  # etcd takes 1.5 MiB, but every write sends all of it to every watcher
_ALWAYS = ("name", "state", "reason")
_EXAMPLES = 20
_UNSEEN = Status(State.PENDING, message="not looked at since the policy changed or selected it")
_NO_GENERATION = -1  # as the CRD's default


def updated(
    policy: Policy,
    old: Json,
    reports: Mapping[str, Report],
    keep: Collection[str] | None,
    now: float,
    note: str = "",
    *,
    is_last: bool = False,
) -> Json:
    """`old` with the reports merged in. With `keep`, just those nodes have an entry. `note` ends the conditions.

    `is_last` says that the run ends with this, so nobody will see whether a stall lasts.
    """
    entries = {entry["name"]: entry for entry in old.get("nodes", ()) if keep is None or entry["name"] in keep}
    # The status gets this generation as a whole, so it must not vouch for a node that was judged by another, or never.
    unseen = set(keep or ()) - entries.keys()
    if old.get("observedGeneration", policy.generation) != policy.generation:
        unseen |= {name for name, entry in entries.items() if entry["state"] not in IN_PROGRESS}
    for name in unseen - reports.keys():
        entry = entries.get(name, {})
        report = Report(policy, _UNSEEN, entry.get("currentVersion", ""), job=entry.get("lastFlashJob", ""))
        entries[name] = _entry(name, report, entry, now)
    for name, report in reports.items():
        entries[name] = _entry(name, report, entries.get(name, {}), now)
    nodes = [entries[name] for name in sorted(entries)]
    counts = Counts.of(node["state"] for node in nodes)
    status = {
        "observedGeneration": policy.generation,
        "desiredVersion": policy.version,
        **policy.component.status_fields(counts),
        "conditions": _conditions(policy, nodes, counts, old.get("conditions", []), now, note, is_last),
    }
    return {**status, "nodes": _fitted(nodes)} if nodes else status


def stalls_at(policy: Policy, status: Json) -> float:
    """When the clock alone will turn the condition Stalled true; infinite if it will not."""
    is_hitch = any(one["type"] == "Stalled" and one["status"] == "False" for one in status.get("conditions", ()))
    found = stall.of_policy(policy, status.get("nodes", ())) if is_hitch else None
    return found.lasts_from if found and found.is_stalled else math.inf


def with_standing_down(old: Json, why: Status, now: float) -> Json:
    """`old` with one more condition, which `updated` drops."""
    condition = {"type": "StandingDown", "status": "True", "reason": str(why.reason), "message": why.message}
    if any(condition.items() <= one.items() for one in old.get("conditions", ())):
        return old
    others = [one for one in old.get("conditions", ()) if one["type"] != condition["type"]]
    conditions = [*others, {**condition, "lastTransitionTime": timestamp(now)}]
    # Flux takes a status with no generation and no Ready for healthy.
    return {**(old or {"observedGeneration": _NO_GENERATION}), "conditions": conditions}


def with_stall(old: Json, reason: str, message: str, now: float) -> Json:
    """`old` as stalled by something that keeps every node from being looked at. `updated` overwrites it."""
    stalled = {"type": "Stalled", "status": "True", "reason": reason, "message": message}
    before: Json = next(
        (one for one in old.get("conditions", ()) if (one["type"], one["status"]) == ("Stalled", "True")), {}
    )
    others = [one for one in old.get("conditions", ()) if one["type"] not in ("Stalled", "Reconciling")]
    since = before.get("lastTransitionTime") or timestamp(now)
    return {**old, "conditions": [*others, {**stalled, "lastTransitionTime": since}]}


def is_transition(old: Json, name: str, report: Report) -> bool:
    entry: Json = next((entry for entry in old.get("nodes", ()) if entry["name"] == name), {})
    return _moved(entry, report)


def is_new_defect(policy: Policy, old: Json) -> bool:
    said = {(condition["reason"], condition["message"]) for condition in old.get("conditions", ())}
    return policy.defect is not None and (policy.defect.reason, policy.defect.message) not in said


def _moved(entry: Json, report: Report) -> bool:
    return (entry.get("state"), entry.get("reason", "")) != (report.status.state, report.status.reason)


def _entry(name: str, report: Report, old: Json, now: float) -> Json:
    entry = {
        "name": name,
        "state": str(report.status.state),
        "reason": str(report.status.reason),
        "message": report.status.message,
        "currentVersion": report.version,
        "lastFlashJob": report.job,
        "lastTransitionTime": (not _moved(old, report) and old.get("lastTransitionTime")) or timestamp(now),
    }
    return {key: value for key, value in entry.items() if value}


def _fitted(nodes: list[Json]) -> list[Json]:
    """The entries, cut to size. Each keeps its name, state and reason; the rest is also on its Node."""

    def shorn(keeps_whole: Callable[[Json], bool]) -> list[Json]:
        return [node if keeps_whole(node) else {key: node[key] for key in _ALWAYS if key in node} for node in nodes]

    def is_among_the_first(node: Json) -> bool:
        seen[node["state"], node.get("reason")] += 1
        return seen[node["state"], node.get("reason")] <= _EXAMPLES

    seen: Counter[object] = Counter()
    if _size(nodes) <= MOST_BYTES:
        return nodes
    calm = shorn(lambda node: node["state"] not in UP_TO_DATE and bool(node.get("reason")))
    return calm if _size(calm) <= MOST_BYTES else shorn(is_among_the_first)


def _size(nodes: list[Json]) -> int:
    return len(json.dumps(nodes, separators=(",", ":")))


def _conditions(
    policy: Policy, nodes: list[Json], counts: Counts, old: list[Json], now: float, note: str, is_last: bool
) -> list[Json]:
    failed = [node["name"] for node in nodes if node["state"] in FAILED]
    message = f"{counts.up_to_date} of {counts.matched} nodes are {policy.component.goal}"
    message += f"; failed: {listing(failed)}" if failed else ""
    message += f"; {note}" if note else ""
    if policy.defect:
        ready, progressing = ("False", policy.defect.reason), ("False", "Halted")
    else:
        is_paused = policy.paused or any(node.get("reason") == Reason.PAUSED for node in nodes)
        ready, progressing = policy.component.conditions(counts, is_paused=is_paused)
        if is_paused and not counts.behind:  # the pause holds nothing back, and Flux would wait on Unknown for ever
            ready = ("True", ready[1])
    stalled = stall.of_policy(policy, nodes)
    is_stalled = stalled.is_stalled and (is_last or now >= stalled.lasts_from)
    # Flux reads these two: Reconciling as in progress, Stalled as failed, and neither as whatever Ready says.
    reconciling = (str(ready[0] == "False" and not is_stalled), stalled.reason)
    conditions = []
    for kind, (value, reason), text in (
        ("Ready", ready, message),
        ("Progressing", progressing, message),
        ("Stalled", (str(is_stalled), stalled.reason), stalled.message or message),
        ("Reconciling", reconciling, stalled.message or message),
    ):
        before = next((item for item in old if item["type"] == kind and item["status"] == value), {})
        conditions.append(
            {
                "type": kind,
                "status": value,
                "reason": str(reason),
                "message": policy.defect.message if policy.defect else text,
                "observedGeneration": policy.generation,
                "lastTransitionTime": before.get("lastTransitionTime", timestamp(now)),
            }
        )
    return conditions
