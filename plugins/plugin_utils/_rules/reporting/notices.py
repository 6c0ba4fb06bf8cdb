"""What is worth telling people about a rollout, from its nodes' entries in the status."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..._text import Json, listing, timestamp
from ..policy.model import Policy
from ..states import FAILED, IN_PROGRESS, UP_TO_DATE, Reason
from . import stall

RUN_ENDED = "RunEnded"
_FORMAT = 1
_MOST_NODES, _MOST_CHARACTERS = 100, 2000


@dataclass(frozen=True)
class Notice:
    event: str
    kind: str
    policy: str
    version: str
    nodes: tuple[str, ...]
    reason: str
    text: str

    def as_json(self, now: float) -> Json:
        about = {**vars(self), "nodes": self.nodes[:_MOST_NODES], "nodeCount": len(self.nodes)}
        return {"format": _FORMAT, "time": timestamp(now), **about}

    def as_slack(self) -> Json:
        """The notice for Slack. It is escaped, or a host's output could call a whole channel."""
        text = self.text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return {"text": f"ttfleet: {text}", "mrkdwn": False}


def start(policy: Policy, nodes: Sequence[str]) -> Notice:
    return _notice("start", policy, nodes, "", f"has started on {_count(nodes)}")


def failure(policy: Policy, nodes: Sequence[str], reason: str, message: str) -> Notice:
    return _notice("failure", policy, nodes, reason, f"has failed on {listing(nodes)} ({reason}): {message}")


def stalled(policy: Policy, nodes: Sequence[str], reason: str, message: str) -> Notice:
    event, verb = ("halt", "halted") if reason == Reason.ROLLOUT_HALTED else ("stall", "stalled")
    return _notice(event, policy, nodes, reason, f"has {verb} ({reason}): {message}")


def outcome(policy: Policy, entries: Sequence[Json], *, has_started: bool, unseen: int = 0) -> Notice | None:
    """The notice of a rollout's end or stall. None while it moves, or waits because it was told to.

    `unseen` counts its nodes that have no entry.
    """
    behind, found = _behind(entries), stall.of_policy(policy, entries)
    if found.is_stalled:
        return stalled(policy, behind, found.reason, found.message)
    left_out = [entry["name"] for entry in entries if entry.get("reason") in stall.LEFT_OUT]
    if behind != left_out or not has_started:
        return None
    names = [entry["name"] for entry in entries if entry["state"] in UP_TO_DATE]
    what = f"is complete on {_count(names)}"
    if left_out:
        what += f"; left out: {listing(left_out)}"
    if unseen:
        what += f"; {unseen} more were not in this run"
    return _notice("completion", policy, names, "", what)


@dataclass
class Tracker:
    """Follows one rollout's status, and says each thing once."""

    has_started: bool = False
    failed: set[str] = field(default_factory=set)
    versions: dict[str, str | None] = field(default_factory=dict)
    """The version of each node that was behind at the last look."""
    stalled_since: float | None = None
    told_stall: str = ""

    @classmethod
    def taking_over(cls, policy: Policy, entries: Sequence[Json], now: float) -> Tracker:
        """A tracker for a status that an earlier controller has already spoken of."""
        tracker = cls(stalled_since=now - stall.LASTING_SECONDS)
        list(tracker.news(policy, entries, now))
        due = [
            entry for entry in entries if entry["state"] not in UP_TO_DATE and entry.get("reason") not in stall.LEFT_OUT
        ]
        tracker.has_started |= bool(due) and len(_behind(entries)) < len(entries)
        return tracker

    def news(self, policy: Policy, entries: Sequence[Json], now: float) -> Iterator[Notice]:
        # A quick turn may begin and end between two looks.
        begun = [one["name"] for one in entries if one["state"] in (*IN_PROGRESS, *FAILED) or self._has_changed(one)]
        if not self.has_started and set(begun) - self.failed:
            self.has_started = True
            yield start(policy, sorted({*begun, *_behind(entries)}))
        self.versions = {one["name"]: one.get("currentVersion") for one in entries if one["state"] not in UP_TO_DATE}
        failed = {entry["name"]: entry for entry in entries if entry["state"] in FAILED}
        if new := [name for name in failed if name not in self.failed]:
            yield failure(policy, new, failed[new[0]].get("reason", "Failed"), failed[new[0]].get("message", ""))
        self.failed = set(failed)
        ending = outcome(policy, entries, has_started=self.has_started)
        if ending is None or ending.event == "completion":
            self.stalled_since, self.told_stall = None, ""
            if ending:
                self.has_started = False
                yield ending
            return
        self.stalled_since = now if self.stalled_since is None else self.stalled_since
        if ending.reason != self.told_stall and (
            ending.event == "halt" or now >= self.stalled_since + stall.LASTING_SECONDS
        ):
            self.told_stall = ending.reason
            yield ending

    def _has_changed(self, entry: Json) -> bool:
        was = self.versions.get(entry["name"])
        return entry["state"] in UP_TO_DATE and was not in (None, entry.get("currentVersion"))


def _behind(entries: Iterable[Json]) -> list[str]:
    return [entry["name"] for entry in entries if entry["state"] not in UP_TO_DATE]


def _count(nodes: Sequence[str]) -> str:
    return "1 node" if len(nodes) == 1 else f"{len(nodes)} nodes"


def _notice(event: str, policy: Policy, nodes: Sequence[str], reason: str, what: str) -> Notice:
    subject = f"{policy} ({policy.version})" if policy.version else str(policy)
    text = f"{subject} {what}"[:_MOST_CHARACTERS]
    return Notice(event, policy.kind.name, policy.name, policy.version, tuple(nodes), str(reason), text)
