"""The labels and annotations that tell people, workloads and later runs where a node stands."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ....module_utils._codec import ANYTHING, FLAG, NUMBER, TEXT, Choice, Format, Struct, UnreadableError
from ..._text import Json, seconds_of, timestamp
from ..components.registry import KINDS
from ..objects.node import Node, Patch
from ..policy.component import Kind
from ..policy.model import Policy
from ..selectors import label_value
from ..states import AT_WORK, IN_PROGRESS, Reason, State, Status
from .cordon import RECEIPT
from .history import History

DO_NOT_REBOOT = "ttfleet.io/do-not-reboot"
PREPARING = Status(
    State.PENDING, message="preparing, with its workloads still running; then it waits for a slot", routine=True
)
_BRIEF_DRAIN_SECONDS = 10


@dataclass(frozen=True)
class Record:
    """A node's status under its owner of one kind."""

    policy: str
    from_file: bool
    target: str
    state: str
    reason: str
    message: str
    version: str
    since: str
    observed_at: float
    """When the host was read. A run that read it earlier knows less, and leaves the record alone."""
    history: Json | None = None
    """The node's `History`, left as it is stored, since a record is read far more often than it changes."""
    compared: str = ""
    """The policy's revision, if the node is Done and was compared with the bytes behind that policy's URL."""

    @property
    def since_seconds(self) -> float:
        return seconds_of(self.since)

    @property
    def status(self) -> Status:
        return Status(State(self.state), self.reason, self.message)

    def is_about(self, policy: Policy) -> bool:
        return (self.policy, self.target) == (policy.name, policy.target)


_KEYS = {
    **dict.fromkeys(("policy", "target", "reason", "message", "version", "since", "compared"), TEXT),
    "from_file": FLAG,
    "state": Choice(State),
    "observed_at": NUMBER,
    "history": ANYTHING,
}
_STORED = Format(Struct(Record, _KEYS, since={"history": 1, "compared": 1}), skips_unknown=True)


@dataclass(frozen=True)
class Report:
    """One node's status under one policy, ready to publish."""

    policy: Policy
    status: Status
    version: str = ""
    owns: bool = True
    half_written: bool | None = None
    """Whether the flash may hold half an image; None if that is not known."""
    tt_smi: str = ""
    job: str = ""


def read(node: Node, kind: Kind) -> Record | None:
    """The node's record of one kind. None also if it cannot be read: the next report replaces it."""
    try:
        return _STORED.loads(node.annotations[_annotation(kind)], _annotation(kind))
    except (KeyError, UnreadableError):
        return None


def read_all(node: Node) -> dict[Kind, Record]:
    return {kind: record for kind in KINDS if (record := read(node, kind))}


def was_compared(node: Node, policy: Policy) -> bool:
    """Whether the node was compared with the policy's download. It then stays Done, also after the URL expires."""
    record = read(node, policy.kind)
    return record is not None and record.compared == policy.revision


def last_observed(node: Node) -> float:
    return max((record.observed_at for record in read_all(node).values()), default=0)


def labelled_version(node: Node, kind: Kind) -> str:
    return node.labels.get(kind.version_label, "")


def is_transition(node: Node, report: Report) -> bool:
    return _has_moved(read(node, report.policy.kind), report)


def following(
    old: Record | None, report: Report, *, observed_at: float, now: float, out: bool, crossing: bool = False
) -> Record:
    """The record that replaces `old`. `crossing` says that the node leaves service, or returns, at this moment."""
    policy, status, moved = report.policy, report.status, _has_moved(old, report)
    stored, retargeted = old.history if old else None, old is not None and old.target != policy.target
    if moved or retargeted or crossing:  # and so it never causes a write by itself
        history = History.from_dict(stored)
        history = history.afresh() if retargeted else history
        stored = history.after(status, report.version, policy.target, now=now, out=out).to_dict()
    is_compared = status.state == State.DONE and (policy.digest or (old and old.compared == policy.revision))
    return Record(
        policy.name, bool(policy.file), policy.target, status.state, status.reason, status.message, report.version,
        old.since if old and not moved else timestamp(now), observed_at, stored, policy.revision if is_compared else "",
    )  # fmt: skip


def marks(node: Node, reports: Sequence[Report], *, observed_at: float, now: float, also: Patch | None) -> Patch:
    """The reports laid over `also`. Empty if the node already says all this."""
    patch = also or Patch()
    for report in reports:
        if report.owns:
            patch |= _record(node, report, observed_at, now, patch.unschedulable)
            if report.half_written is not None:
                patch |= Patch({DO_NOT_REBOOT: "true" if report.half_written else None})
            patch |= report.policy.component.marks(report.status.state, report.version, report.tt_smi)
    return patch.against(node)


def disown(node: Node, policies: Sequence[Policy], owner_keys: frozenset[str], *, is_half_written: bool) -> Patch:
    """Clear the claim of a cluster policy that is gone, or of a policy here that no longer selects the node."""
    patch = Patch()
    for kind, record in read_all(node).items():
        key = f"{kind.name}/{record.policy}"
        if key not in owner_keys and (not record.from_file or key in {policy.key for policy in policies}):
            may_reboot = kind.writes_flash and not is_half_written
            labels = filter(None, (kind.owner_label, kind.state_label, DO_NOT_REBOOT if may_reboot else ""))
            patch |= Patch(dict.fromkeys(labels), {_annotation(kind): None})
    return patch


def without(node: Node, policy: Policy) -> Patch:
    """Clear the claim of this one policy. Empty if the node has none."""
    record = read(node, policy.kind)
    is_its = record is not None and record.policy == policy.name
    return Patch({policy.kind.owner_label: None}, {_annotation(policy.kind): None}) if is_its else Patch()


def orphaned(node: Node, owner_keys: Collection[str], why_parked: str, now: float) -> Patch:
    """The patch that says why a parked node is out of service, if its policy was deleted in mid-turn."""
    patch = Patch()
    for kind, old in read_all(node).items() if why_parked else ():
        if f"{kind.name}/{old.policy}" not in owner_keys and old.state in IN_PROGRESS:
            status = Status(State.FAILED, kind.failed, f"the node stays out of service because {why_parked}")
            history = History.from_dict(old.history).after(status, old.version, old.target, now=now, out=True)
            said = replace(old, state=status.state, reason=status.reason, message=status.message)
            new = replace(said, since=timestamp(now), history=history.to_dict())
            labels = {kind.state_label: status.state} if kind.state_label else {}
            patch |= Patch(labels, {_annotation(kind): _STORED.dumps(new)})
    return patch


def _annotation(kind: Kind) -> str:
    return f"ttfleet.io/{kind.name}-status"


def _has_moved(old: Record | None, report: Report) -> bool:
    status = report.status
    return not old or (old.policy, old.state, old.reason) != (report.policy.name, status.state, status.reason)


def _record(node: Node, report: Report, observed_at: float, now: float, cordons: bool | None) -> Patch:
    policy, status, old = report.policy, report.status, read(node, report.policy.kind)
    is_cordoned = node.unschedulable and RECEIPT in node.annotations if cordons is None else cordons
    out, crossing = is_cordoned or status.state in AT_WORK, cordons not in (None, node.unschedulable)
    new = following(old, report, observed_at=observed_at, now=now, out=out, crossing=crossing)
    is_kept = old and _is_good_enough(old, new, status, now)
    return Patch(
        labels={policy.kind.owner_label: label_value(policy.name)},
        annotations={} if is_kept else {_annotation(policy.kind): _STORED.dumps(new)},
    )


def _is_good_enough(old: Record, new: Record, status: Status, now: float) -> bool:
    """Whether `old` may stay. A write reaches every watcher of nodes, so a message alone is not always worth one."""
    if replace(new, observed_at=old.observed_at, message=old.message) != old:
        return False
    is_brief_drain = status.reason == Reason.DRAINING and now < old.since_seconds + _BRIEF_DRAIN_SECONDS
    return new.message == old.message or is_brief_drain or (status.routine and old.status == PREPARING)
