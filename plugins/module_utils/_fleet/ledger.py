"""The slots, failures, canaries and holds that every run shares.

They are one record, changed by compare-and-swap, so no node can take a freed slot without seeing the
failure that freed it.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, TypeVar

from .._errors import FleetError

FORMAT = 1
HEARTBEAT_SECONDS = 10
SILENCE_SECONDS = 60
_MESSAGES_KEPT = 100  # the record must fit in a ConfigMap even when a whole fleet fails
_MESSAGE_LENGTH = 1500
_ROLLOUTS_KEPT = 200  # nothing says when a policy in a file is gone for good
EVERY_POLICY = "*"
_Part = TypeVar("_Part")


class Phase(IntEnum):
    """How far a member has come in its group's turn. Stored by number."""

    JOINED = 0
    READY = 1
    CORDONED = 2
    SETTLED = 3
    EMPTY = 4
    WORKING = 5
    WORKED = 6
    CHECKED = 7


@dataclass(frozen=True)
class Slot:
    run: str
    process: str
    """Lets a later run on the same machine see at once that this one is dead."""
    heartbeat: float
    since: float
    deadline: float
    """When other nodes stop waiting for it."""
    serves: tuple[str, ...]
    counts_for: tuple[str, ...]
    """Every policy that selected the node: it is out of service for all of them."""
    in_cluster: bool
    maintenance: bool = False
    touched: bool = False
    """Hooks or host work may have begun, so the host must be seen healthy before it returns."""
    drained: bool = False
    """The drain hooks may have run, so the resume hooks must."""
    bound: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    """With `bound`, the chips as they were before the work."""
    parked: str = ""
    """Why the node stays out of service."""
    stalled: tuple[str, ...] = ()
    """Chips that had no heartbeat even before the work."""
    boot_id: str = ""
    """Stored before a reboot, so that no later run orders a second one."""
    adopted: bool = False
    group: str = ""
    """The slots of one group count as one. The fields below are only for them."""
    phase: int = Phase.JOINED
    works: bool = False
    """False for a member that only goes along."""
    links: tuple[str, ...] = ()


@dataclass(frozen=True)
class Muster:
    """A group's turn, for as long as a member is in it. A label that changes meanwhile does not change who is."""

    members: tuple[str, ...]
    serves: tuple[str, ...]
    canary_for: tuple[str, ...] = ()
    joined: tuple[str, ...] = ()
    over: bool = False
    """No more work begins, and the members return to service."""

    @property
    def awaited(self) -> list[str]:
        return [] if self.over else [name for name in self.members if name not in self.joined]


@dataclass(frozen=True)
class Failure:
    node: str
    in_cluster: bool
    policy: str
    revision: str
    at: float
    reason: str
    message: str = ""
    retried: bool = False
    """By `ttfleet retry`. It stays on record, so that the node goes first and alone."""
    group: str = ""

    @property
    def culprit(self) -> str:
        return f"{self.node} of group {self.group}" if self.group else self.node


@dataclass(frozen=True)
class Canary:
    traits: tuple[str, ...]
    chips: tuple[str, ...]
    since: float = 0
    """When its soak began."""
    boot_id: str = ""
    sick_since: float = 0
    passed: bool = False
    in_cluster: bool = True


@dataclass(frozen=True)
class Rollout:
    """What a policy with canaries, windows or gates has learnt so far."""

    stamp: str
    canaries: Mapping[str, Canary] = field(default_factory=dict)
    turns: tuple[int, ...] = ()
    """How long the last ones took."""
    returned_at: float = 0


@dataclass(frozen=True)
class Release:
    """Of a node that someone has given up on."""

    at: float
    in_cluster: bool
    slot: Slot | None = None


@dataclass(frozen=True)
class Ledger:
    slots: Mapping[str, Slot] = field(default_factory=dict)
    failures: tuple[Failure, ...] = ()
    rollouts: Mapping[str, Rollout] = field(default_factory=dict)
    holds: Mapping[str, float] = field(default_factory=dict)
    """Since when `ttfleet pause` holds a policy, by its key, its name or EVERY_POLICY."""
    released: Mapping[str, Release] = field(default_factory=dict)
    musters: Mapping[str, Muster] = field(default_factory=dict)

    def rollout(self, policy: str, stamp: str) -> Rollout:
        known = self.rollouts.get(policy, Rollout(stamp))
        return known if known.stamp == stamp else Rollout(stamp, returned_at=known.returned_at)

    def with_rollout(self, policy: str, rollout: Rollout) -> Ledger:
        others = [(key, one) for key, one in self.rollouts.items() if key != policy]
        return replace(self, rollouts=dict([*others[-_ROLLOUTS_KEPT:], (policy, rollout)]))

    @property
    def canaries(self) -> set[str]:
        """Those that have yet to pass."""
        return {name for one in self.rollouts.values() for name, canary in one.canaries.items() if not canary.passed}

    @property
    def named(self) -> set[str]:
        return {*self.taken, *(failure.node for failure in self.failures), *self.canaries, *self.released}

    @property
    def taken(self) -> Mapping[str, Slot]:
        """The slots, and a mate's for each node that is about to join its group."""
        if not self.musters:
            return self.slots
        first = {slot.group: slot for slot in self.slots.values() if not slot.parked}
        return {**self.slots, **{name: first[group] for group, one in self.musters.items() for name in one.awaited}}

    def with_slot(self, node: str, slot: Slot) -> Ledger:
        return self._with_slots({**self.slots, node: slot})

    def without_slot(self, node: str) -> Ledger:
        return self._with_slots({name: slot for name, slot in self.slots.items() if name != node})

    def with_muster(self, group: str, muster: Muster) -> Ledger:
        return replace(self, musters={**self.musters, group: muster})

    def _with_slots(self, slots: Mapping[str, Slot]) -> Ledger:
        in_turn = {slot.group for slot in slots.values() if not slot.parked} if self.musters else ()
        return replace(self, slots=slots, musters={key: one for key, one in self.musters.items() if key in in_turn})

    def with_failures(self, new: Iterable[Failure]) -> Ledger:
        by_subject = {(failure.node, failure.policy): failure for failure in (*self.failures, *new)}
        return replace(self, failures=tuple(by_subject.values()))

    def without_failures(self, old: Iterable[Failure]) -> Ledger:
        dropped = set(old)
        return replace(self, failures=tuple(failure for failure in self.failures if failure not in dropped))

    def without_deleted(self, nodes: Collection[str]) -> Ledger:
        """Forget cluster nodes that are not among `nodes`: nobody could ever finish them."""
        slots = {name: slot for name, slot in self.slots.items() if name in nodes or not slot.in_cluster}
        failures = tuple(one for one in self.failures if one.node in nodes or not one.in_cluster)
        released = {name: one for name, one in self.released.items() if name in nodes or not one.in_cluster}
        return replace(self._with_slots(slots), failures=failures, released=released)

    def with_heartbeat(self, run: str, now: float) -> Ledger:
        beating = {name: slot for name, slot in self.slots.items() if slot.run == run and not slot.parked}
        return replace(self, slots={**self.slots, **{name: replace(s, heartbeat=now) for name, s in beating.items()}})

    def dumps(self) -> str:
        told = [replace(failure, message=_shorten(failure.message)) for failure in self.failures[:_MESSAGES_KEPT]]
        rest = (vars(failure).items() for failure in self.failures[_MESSAGES_KEPT:])
        failures = [*told, *({key: value for key, value in one if key not in ("message", "group")} for one in rest)]
        return json.dumps({"format": FORMAT, **vars(self), "failures": failures}, separators=(",", ":"), default=vars)

    @classmethod
    def loads(cls, text: str, where: str) -> Ledger:
        """A record that cannot be read is never treated as empty: that would free every slot."""
        try:
            data = json.loads(text)
            if data["format"] != FORMAT:
                raise FleetError(f"{where} is in format {data['format']}, which needs a newer ttfleet")
            return cls(
                {name: _build(Slot, slot) for name, slot in data["slots"].items()},
                tuple(Failure(**failure) for failure in data["failures"]),
                {
                    key: _build(Rollout, one, canaries={k: _build(Canary, v) for k, v in one["canaries"].items()})
                    for key, one in data.get("rollouts", {}).items()
                },
                dict(data.get("holds", {})),
                {
                    name: _build(Release, one, slot=one["slot"] and _build(Slot, one["slot"]))
                    for name, one in data.get("released", {}).items()
                },
                {group: _build(Muster, one) for group, one in data.get("musters", {}).items()},
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise FleetError(f"{where} is damaged ({error}); delete it once no rollout is running") from error


def _build(cls: type[_Part], data: Mapping[str, Any], **parts: Any) -> _Part:
    return cls(**{**{key: tuple(item) if isinstance(item, list) else item for key, item in data.items()}, **parts})


def _shorten(message: str) -> str:
    half = _MESSAGE_LENGTH // 2
    return message if len(message) <= _MESSAGE_LENGTH else f"{message[: half - 3]} ... {message[-half + 2 :]}"
