"""Where every rollout in a cluster stands at this moment, for people who watch and pipelines that wait."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from ..._text import Json, listing, seconds_of, timestamp
from ..components.registry import KINDS
from ..fleet import matching
from ..fleet.group_membership import group_of
from ..ledger.model import EVERY_POLICY, Ledger
from ..marks import node_status
from ..marks.history import History
from ..marks.node_status import Record
from ..objects.node import Node
from ..policy.component import Counts, Kind
from ..policy.model import Policy, share
from ..states import FAILED, IN_PROGRESS, UP_TO_DATE, Reason, State, Status
from . import time_estimate
from .stall import LEFT_OUT
from .time_estimate import Estimate

_UNSEEN = Status(State.PENDING, message="no controller or playbook has looked at it under this policy yet")
_RETRIED = Status(State.PENDING, message="it failed, and is about to be tried again")
_RELEASED = Status(State.PENDING, Reason.RELEASED, "it was given up on")
_MOVING = (Reason.NONE, Reason.WAITING_FOR_CANARY, Reason.CANARY_SOAKING, Reason.HEALTH_GATE_SETTLING)


@dataclass(frozen=True)
class NodeSummary:
    """As much of a node as the overview needs, so that a kubelet's heartbeat is no change."""

    node: Node
    records: Mapping[Kind, Record]
    histories: Mapping[Kind, History]

    @classmethod
    def of(cls, node: Node) -> NodeSummary:
        own = node_status.read_all(node)
        histories = {kind: History.from_dict(record.history) for kind, record in own.items()}
        bare = {kind: replace(record, history=None) for kind, record in own.items()}
        return cls(Node(node.name, node.labels, unschedulable=node.unschedulable, health=node.health), bare, histories)


@dataclass(frozen=True)
class NodeProgress:
    """One node under one policy."""

    node: str
    status: Status
    version: str = ""
    since: float = 0
    job: str = ""
    cordoned: bool = False
    history: History = field(default_factory=History)
    is_confirmed: bool = True
    """False while the policy's status has yet to say what the node itself does."""

    def seconds_out(self, now: float) -> float:
        marks = self.history.marks
        ends = [*(mark.at for mark in marks[1:]), now] if self.history.is_open else [mark.at for mark in marks[1:]]
        return round(sum(end - mark.at for mark, end in zip(marks, ends, strict=False) if mark.out), 1)


class Outcome(StrEnum):
    DONE = "Done"
    FAILED = "Failed"
    WAITING = "Waiting"


@dataclass(frozen=True)
class PolicyProgress:
    """One policy. One from a playbook's file, or one that was deleted, is known only by the records on its nodes."""

    kind: Kind
    name: str
    version: str
    target: str
    lines: Sequence[NodeProgress]
    policy: Policy | None = None
    observed_generation: int = 0
    paused: bool = False
    note: str = ""
    left: Estimate | None = None
    turns: int = 0
    """How many turns it takes: fewer than its nodes, if they go in groups."""
    is_deleted: bool = False
    """The policy is gone, and is shown for as long as its nodes are out of service."""

    @property
    def key(self) -> str:
        return f"{self.kind.name}/{self.name}"

    @property
    def is_current(self) -> bool:
        return self.policy is None or self.observed_generation == self.policy.generation

    @cached_property
    def counts(self) -> dict[str, int]:
        return Counts.of(line.status.state for line in self.lines).to_dict()

    @cached_property
    def behind(self) -> list[NodeProgress]:
        return [one for one in self.lines if one.status.state not in UP_TO_DATE and one.status.reason not in LEFT_OUT]

    @cached_property
    def held_by(self) -> str:
        """Why no node will begin by itself; empty if one will."""
        if self.policy and self.policy.defect:
            return self.policy.defect.reason
        waiting = Counter(line.status.reason for line in self.behind if line.status.state is State.PENDING)
        if (
            not waiting
            or waiting[Reason.NONE]
            or waiting[Reason.CANARY_SOAKING]
            or waiting[Reason.HEALTH_GATE_SETTLING]
        ):
            return "Failed" if self.counts["failed"] and not (waiting or self.counts["inProgress"]) else ""
        reason = waiting.most_common(1)[0][0]
        return "" if reason in _MOVING and self.counts["inProgress"] else reason

    @cached_property
    def outcome(self) -> tuple[Outcome, str]:
        """How the rollout stands, and why. It ends only on a status of this generation that the nodes bear out."""
        if self.policy and self.policy.defect:
            return Outcome.FAILED, self.policy.defect.message
        if not self.is_current:
            return Outcome.WAITING, "no controller or playbook has seen its last change"
        for line in self.behind:
            if line.is_confirmed and (line.status.state in FAILED or line.status.reason == Reason.INVALID_POLICY):
                return Outcome.FAILED, f"{line.node}: {line.status}"
        left_out = [line.node for line in self.lines if line.status.reason in LEFT_OUT]
        if not self.behind and not self.counts["upToDate"]:
            return Outcome.WAITING, f"every node is left out: {listing(left_out)}" if left_out else "it selects no node"
        goal = f"at {self.version}" if self.version else self.kind.goal
        progress = f"{self.counts['upToDate']} of {len(self.lines)} nodes are {goal}"
        if self.behind:
            telling = min(self.behind, key=lambda one: (not one.status.is_warning, not one.status.reason))
            return Outcome.WAITING, f"{progress}; {telling.node}: {telling.status}"
        if not all(line.is_confirmed for line in self.lines):
            return Outcome.WAITING, f"{progress}, but its status does not say so yet"
        return Outcome.DONE, f"{progress}; left out: {listing(left_out)}" if left_out else progress

    def to_dict(self) -> Json:
        return {
            "kind": self.kind.name,
            "name": self.name,
            "version": self.version,
            "fromFile": self.policy is None and not self.is_deleted,
            "deleted": self.is_deleted,
            "current": self.is_current,
            "paused": self.paused,
            "summary": self.counts,
            "heldBy": self.held_by or None,
            "estimate": self.left and self.left.to_dict(),
        }

    def entries(self, now: float) -> Iterator[Json]:
        for line in self.lines:
            yield {
                "name": line.node,
                "policy": self.key,
                "state": line.status.state,
                "reason": line.status.reason,
                "message": line.status.message,
                "since": timestamp(line.since) if line.since else None,
                "currentVersion": line.version or None,
                "desiredVersion": self.target,
                "cordoned": line.cordoned,
                "secondsOut": line.seconds_out(now),
            }


def standings(
    policies: Iterable[tuple[Policy, Json]], members: Mapping[str, NodeSummary], ledger: Ledger, now: float
) -> list[PolicyProgress]:
    """The progress of each policy, given with its stored status, and of those known only from the nodes."""
    found = [_in_cluster(policy, status, members, ledger) for policy, status in policies]
    found += _from_records(members, ledger, {one.key for one in found})
    left = _time_left(found, members, now)
    estimated = (replace(one, left=None if one.held_by else left.get(one.key)) for one in found)
    return sorted(estimated, key=lambda one: (KINDS.index(one.kind), one.name))


def _in_cluster(policy: Policy, status: Json, members: Mapping[str, NodeSummary], ledger: Ledger) -> PolicyProgress:
    observed = status.get("observedGeneration", 0)
    entries = {entry["name"]: entry for entry in status.get("nodes", ())}
    retried = {failure.node for failure in ledger.failures if failure.retried and failure.policy == policy.key}
    lines = []
    for name, member in sorted(members.items()):
        # Only the controller knows whether it asks for the presence label, so its list counts too.
        if matching.includes(policy, member.node, ledger, require_presence=name not in entries):
            line = _line(policy, member, entries.get(name, {}) if observed == policy.generation else {})
            if line.status.state in FAILED and (name in retried or name in ledger.released):
                line = replace(line, status=_RELEASED if name in ledger.released else _RETRIED)
            lines.append(line)
    ready: Json = next((condition for condition in status.get("conditions", ()) if condition["type"] == "Ready"), {})
    note = "" if lines else ready.get("message", "").partition("; ")[2]
    if policy.defect:
        note = policy.defect.message
    paused = policy.paused or _is_held(ledger, policy.kind, policy.name)
    turns = len({group_of([policy], members[line.node].node) or line.node for line in lines})
    names = policy.kind, policy.name, policy.version, policy.target
    return PolicyProgress(*names, lines, policy, observed, paused, note, turns=turns)


def _line(policy: Policy, member: NodeSummary, entry: Json) -> NodeProgress:
    """The node's progress: from its own record if that is about the policy, or else from the policy's status.

    The record is written first, and is never cut for size.
    """
    node, record = member.node, member.records.get(policy.kind)
    state, job = entry.get("state"), entry.get("lastFlashJob", "")
    if (
        record
        and record.is_about(policy)
        and entry.get("reason") not in (Reason.NODE_CONFLICT, Reason.TRANSIENT_API_ERROR)
    ):
        line = replace(_recorded(member, policy.kind), job=job, is_confirmed=state == record.state)
        # A node is not written to for every new message, as when it is prepared and begins to wait for a slot.
        if line.is_confirmed and entry.get("reason", "") == record.reason:
            return replace(line, status=replace(line.status, message=entry.get("message", record.message)))
        return line
    version = node_status.labelled_version(node, policy.kind)
    # A run that writes one node's entry dates the whole status, so an ending may be left from an older generation.
    is_left_over = record is not None and record.policy == policy.name and state in (*UP_TO_DATE, *FAILED)
    if state not in tuple(State) or is_left_over or (state == State.DONE and version != policy.target and not record):
        return NodeProgress(node.name, policy.defect or _UNSEEN, version, cordoned=node.unschedulable)
    status = Status(State(state), entry.get("reason", ""), entry.get("message", ""))
    return NodeProgress(
        node.name, status, version, seconds_of(entry.get("lastTransitionTime")), job, node.unschedulable
    )


def _recorded(member: NodeSummary, kind: Kind) -> NodeProgress:
    node, record = member.node, member.records[kind]
    return NodeProgress(
        node.name, record.status, record.version, record.since_seconds, "", node.unschedulable, member.histories[kind]
    )


def _from_records(members: Mapping[str, NodeSummary], ledger: Ledger, in_cluster: set[str]) -> Iterator[PolicyProgress]:
    lines: dict[tuple[Kind, str, str, bool], list[NodeProgress]] = {}
    for node, member in sorted(members.items()):
        for kind, record in member.records.items():
            if (record.from_file or node in ledger.slots) and f"{kind.name}/{record.policy}" not in in_cluster:
                key = kind, record.policy, record.target, not record.from_file
                lines.setdefault(key, []).append(_recorded(member, kind))
    for (kind, name, target, is_deleted), own in lines.items():
        yield PolicyProgress(
            kind, name, target, target, own, paused=_is_held(ledger, kind, name), is_deleted=is_deleted
        )


def _is_held(ledger: Ledger, kind: Kind, name: str) -> bool:
    return not ledger.pauses.keys().isdisjoint((EVERY_POLICY, name, f"{kind.name}/{name}"))


def _time_left(found: Sequence[PolicyProgress], members: Mapping[str, NodeSummary], now: float) -> dict[str, Estimate]:
    """Each policy's time left. Nodes due under the same policies form one queue, and its queues follow each other."""
    measured = time_estimate.measured_turns(pair for member in members.values() for pair in member.histories.items())
    due: dict[str, list[tuple[int, NodeProgress]]] = {}
    for index, standing in enumerate(found):
        for line in standing.behind:
            if line.status.state in IN_PROGRESS or (
                line.status.reason in _MOVING and line.status.state is State.PENDING
            ):
                due.setdefault(line.node, []).append((index, line))
    queues: dict[tuple[int, ...], list[NodeProgress]] = {}
    for pairs in due.values():
        queues.setdefault(tuple(index for index, _ in pairs), []).append(pairs[0][1])
    left: dict[str, Estimate] = {}
    for indexes, lines in queues.items():
        own = _queue_time([found[index] for index in indexes], lines, measured, now)
        for key in (found[index].key for index in indexes):
            before = left.get(key, Estimate(0, True))
            left[key] = Estimate(before.seconds + own.seconds, before.measured and own.measured)
    return left


def _queue_time(
    under: Sequence[PolicyProgress], lines: Sequence[NodeProgress], measured: Mapping[Kind, float], now: float
) -> Estimate:
    elapsed = [now - (line.history.left_at or line.since) for line in lines if line.status.state in IN_PROGRESS]
    soaking = [now - line.since for line in lines if line.status.reason == Reason.CANARY_SOAKING]
    parallel = min(
        (_parallel(one.policy, len(one.lines), one.turns) for one in under if one.policy), default=max(len(elapsed), 1)
    )
    starts = (start for line in under[0].lines if (start := line.history.left_at))
    period = time_estimate.period(starts, parallel)
    turn = Estimate(period, True) if period else time_estimate.turn([standing.kind for standing in under], measured)
    behind_canary = sum(line.status.reason == Reason.WAITING_FOR_CANARY for line in lines)
    waiting = len(lines) - len(elapsed) - len(soaking) - behind_canary
    seconds = time_estimate.time_left(turn.seconds, elapsed, waiting, parallel)
    if soaking or behind_canary:
        soak = max((standing.policy.soak_seconds for standing in under if standing.policy), default=0)
        soak_left = max(soak - min(soaking, default=0), 0)
        seconds += soak_left + time_estimate.time_left(turn.seconds, (), behind_canary, parallel)
    return Estimate(seconds, turn.measured)


def _parallel(policy: Policy, matched: int, turns: int) -> int:
    """How many of the policy's nodes go at once."""
    if policy.defect or not turns:
        return 1
    return min(
        policy.max_parallel(turns) * matched // turns, share(policy.upgrade("maxUnavailable") or matched, matched)
    )
