"""The slots, failures, canaries and pauses that every run shares.

They are one record, changed by compare-and-swap, so no node can take a freed slot without seeing the
failure that freed it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum, StrEnum
from functools import cached_property

from ....module_utils._codec import (
    FLAG,
    NUMBER,
    TEXT,
    TEXTS,
    Choice,
    Format,
    Many,
    Maybe,
    Named,
    NewerFormatError,
    Struct,
    UnreadableError,
)
from ....module_utils._turns import SOFTWARE, Software
from ..states import Reason
from .repairs import ATTEMPT, REPAIRS, Attempt, Repairs

HEARTBEAT_SECONDS = 10
REVISION_LENGTH = 16
SILENCE_SECONDS = 60
_MESSAGES_KEPT = 100  # the record must fit in a ConfigMap even when a whole fleet fails
_MESSAGE_LENGTH = 1500
_OWNERLESS_SECONDS = 3600
_ROLLOUTS_KEPT = 200  # nothing says when a policy in a file is gone for good
EVERY_POLICY = "*"


class Phase(IntEnum):
    """How far a member has come in its group's turn. Stored by number."""

    JOINED = 0
    READY = 1
    CORDONED = 2
    SETTLED = 3
    """The jobs that it waited for have finished."""
    EMPTY = 4
    WORKING = 5
    WORKED = 6
    CHECKED = 7


class Validation(StrEnum):
    """What a node whose slot has policies in `unvalidated` does next."""

    DUE = "due"
    ROLL_BACK = "roll-back"
    ROLLED_BACK = "rolled-back"
    """The checks are due again, and there is nothing more to go back to."""
    FAILED = "failed"


@dataclass(frozen=True)
class TurnStart:
    """What a node ran when it left service, for its history and for the way back."""

    at: float
    software: Software
    policies: tuple[str, ...]
    """The keys of all that have worked on it since. An adopted slot serves only those with work left."""


@dataclass(frozen=True)
class Slot:
    """A node's permission to be out of service, and all that a later run needs to finish its turn."""

    run: str
    process: str
    """The run's process, by which a later run on the same machine sees at once that it is dead."""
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
    """The boot ID before a reboot. It is stored first, so that no later run orders a second one."""
    adopted: bool = False
    start: TurnStart | None = None
    unvalidated: tuple[str, ...] = ()
    """The keys of the policies whose validation it must pass before it returns."""
    validation: Validation = Validation.DUE
    failed_check: str = ""
    """The last failure of that validation."""
    sick: bool = False
    """A repair has taken the node out, and it returns only once no chip shows a symptom."""
    attempt: Attempt | None = None
    group: str = ""
    """The group whose turn this is part of; its slots count as one. The fields below are only for them."""
    phase: int = Phase.JOINED
    works: bool = False
    """False for a member that only goes along."""
    links: tuple[str, ...] = ()

    @property
    def is_in_doubt(self) -> bool:
        """Whether its node must not return to service as it is."""
        return bool(self.parked or self.unvalidated or self.sick)

    @property
    def is_quarantine(self) -> bool:
        """Whether it only keeps a sick node out of service, and so takes nothing from maxParallel."""
        return self.sick and bool(self.parked or not self.serves)

    def is_driven_by(self, run: str) -> bool:
        return self.run == run and not self.parked

    @classmethod
    def ownerless(cls, now: float, serves: tuple[str, ...], counts_for: tuple[str, ...], *, in_cluster: bool) -> Slot:
        """A slot that is rebuilt, for a node whose run is not known."""
        return cls("unknown", "", 0, now, now + _OWNERLESS_SECONDS, serves, counts_for, in_cluster)


@dataclass(frozen=True)
class GroupTurn:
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
    """The record that a node has failed under a policy."""

    node: str
    in_cluster: bool
    policy: str
    revision: str
    """The policy's revision; or its target version, in a failure that was rebuilt from a node's status."""
    at: float
    reason: str
    message: str = ""
    retried: bool = False
    """`ttfleet retry` has lifted its halt. It stays on record, so that the node goes first and alone."""
    group: str = ""
    links: tuple[str, ...] = ()
    """For LinksLost, the links that must be back."""
    repaired: bool = False
    """A repair has worked on the node since, so that it reads well proves nothing."""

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
    """The seconds that the last turns took."""
    returned_at: float = 0


@dataclass(frozen=True)
class Release:
    """The record of a node that someone has given up on, with `ttfleet release`."""

    at: float
    in_cluster: bool
    slot: Slot | None = None


@dataclass(frozen=True)
class Ledger:
    slots: Mapping[str, Slot] = field(default_factory=dict)
    failures: tuple[Failure, ...] = ()
    rollouts: Mapping[str, Rollout] = field(default_factory=dict)
    pauses: Mapping[str, float] = field(default_factory=dict)
    """Since when `ttfleet pause` holds a policy, by its key, its name or EVERY_POLICY."""
    released: Mapping[str, Release] = field(default_factory=dict)
    group_turns: Mapping[str, GroupTurn] = field(default_factory=dict)
    repairs: Mapping[str, Repairs] = field(default_factory=dict)

    def rollout(self, policy: str, stamp: str) -> Rollout:
        """The record of the policy's rollout with this stamp; a fresh one if the stamp has changed.

        A stamp may end in a slash and its source's digest. That counts only where both know it.
        """
        known = self.rollouts.get(policy, Rollout(stamp))
        shorter, longer = sorted((known.stamp, stamp), key=len)
        if shorter not in (longer, longer.partition("/")[0]):
            return Rollout(stamp, returned_at=known.returned_at)
        return known if known.stamp == longer else replace(known, stamp=longer)

    def with_rollout(self, policy: str, rollout: Rollout) -> Ledger:
        others = [(key, one) for key, one in self.rollouts.items() if key != policy]
        return replace(self, rollouts=dict([*others[-_ROLLOUTS_KEPT:], (policy, rollout)]))

    def failures_of(self, node: str) -> tuple[Failure, ...]:
        return tuple(self._failures_by_node.get(node, ()))

    @cached_property
    def _failures_by_node(self) -> dict[str, list[Failure]]:
        found: dict[str, list[Failure]] = {}
        for failure in self.failures:
            found.setdefault(failure.node, []).append(failure)
        return found

    @property
    def canaries(self) -> set[str]:
        """The canaries that have yet to pass."""
        return {name for one in self.rollouts.values() for name, canary in one.canaries.items() if not canary.passed}

    @property
    def named(self) -> set[str]:
        """Every node that has a slot, a failure or a release, is a canary on trial, or is awaited by its group."""
        return {*self.slots, *self.taken, *(failure.node for failure in self.failures), *self.canaries, *self.released}

    @property
    def cluster_nodes(self) -> set[str]:
        """The nodes, less bare hosts, that have a slot, a failure, a release or a sick canary."""
        canaries = (pair for rollout in self.rollouts.values() for pair in rollout.canaries.items())
        return {
            *(name for name, slot in self.slots.items() if slot.in_cluster),
            *(name for name, release in self.released.items() if release.in_cluster),
            *(failure.node for failure in self.failures if failure.in_cluster),
            *(name for name, canary in canaries if canary.in_cluster and canary.sick_since),
        }

    @cached_property
    def taken(self) -> Mapping[str, Slot]:
        """The slots that use up the budget, and another member's for each node that is about to join its group."""
        slots = {name: slot for name, slot in self.slots.items() if not slot.is_quarantine}
        if not self.group_turns:
            return slots
        first = {slot.group: slot for slot in self.slots.values() if not slot.parked}
        return {**slots, **{name: first[group] for group, one in self.group_turns.items() for name in one.awaited}}

    def with_slot(self, node: str, slot: Slot) -> Ledger:
        return self.with_slots({**self.slots, node: slot})

    def without_slot(self, node: str) -> Ledger:
        return self.with_slots({name: slot for name, slot in self.slots.items() if name != node})

    def with_repairs(self, node: str, repairs: Repairs, now: float) -> Ledger:
        return replace(self, repairs={**self.without_old_repairs(now).repairs, node: repairs})

    def without_old_repairs(self, now: float) -> Ledger:
        """The ledger without the records of repairs that have expired, unless a failure rests on them."""
        kept = {name: record for name, record in self.repairs.items() if record.expires > now or self.failures_of(name)}
        return replace(self, repairs=kept)

    def with_group_turn(self, group: str, group_turn: GroupTurn) -> Ledger:
        return replace(self, group_turns={**self.group_turns, group: group_turn})

    def with_slots(self, slots: Mapping[str, Slot]) -> Ledger:
        in_turn = {slot.group for slot in slots.values() if not slot.parked} if self.group_turns else ()
        return replace(
            self, slots=slots, group_turns={key: one for key, one in self.group_turns.items() if key in in_turn}
        )

    def with_failures(self, new: Iterable[Failure]) -> Ledger:
        by_subject = {(failure.node, failure.policy): failure for failure in (*self.failures, *new)}
        return replace(self, failures=tuple(by_subject.values()))

    def without_failures(self, old: Iterable[Failure]) -> Ledger:
        dropped = set(old)
        return replace(self, failures=tuple(failure for failure in self.failures if failure not in dropped))

    def without_deleted(self, nodes: Collection[str]) -> Ledger:
        """Forget the cluster's nodes that are not among `nodes`, except one in doubt: it may register again.

        Its halt and a parked slot stand until a person retries or releases it.
        """
        gone = {name for name in self.cluster_nodes if name not in nodes}
        if not gone:
            return self
        ledger = self._with_dead_canaries(gone)
        standing = {one.node for one in ledger.failures if not (one.retried or one.node in self.released)}
        lifted = {failure.node for failure in ledger.failures} - standing
        slots = {
            name: replace(slot, parked=slot.parked or "its Node was deleted") if name in gone else slot
            for name, slot in self.slots.items()
            if name not in gone
            or ((slot.touched or slot.sick) and (name in standing or (slot.is_in_doubt and name not in lifted)))
        }
        failures = tuple(failure for failure in ledger.failures if failure.node not in gone or failure.node in standing)
        released = {name: release for name, release in self.released.items() if name not in gone}
        return replace(ledger.with_slots(slots), failures=failures, released=released)

    def _with_dead_canaries(self, gone: Collection[str]) -> Ledger:
        """The ledger with a failure for each sick canary that is gone.

        A cloud deletes the Node of a host that has died, perhaps before its canary's grace is over.
        """
        ledger, message = self, "this canary turned unhealthy, and then its Node was deleted"
        for policy, rollout in self.rollouts.items():
            sick = {name: canary for name, canary in rollout.canaries.items() if name in gone and canary.sick_since}
            revision = rollout.stamp[:REVISION_LENGTH]
            ledger = ledger.with_failures(
                Failure(name, True, policy, revision, canary.sick_since, Reason.CANARY_UNHEALTHY, message)
                for name, canary in sick.items()
            )
            afresh = {name: Canary(canary.traits, canary.chips) for name, canary in sick.items()}
            rollouts = {**ledger.rollouts, policy: replace(rollout, canaries={**rollout.canaries, **afresh})}
            ledger = replace(ledger, rollouts=rollouts)
        return ledger

    def with_heartbeat(self, run: str, now: float) -> Ledger:
        beating = {name: slot for name, slot in self.slots.items() if slot.is_driven_by(run)}
        return replace(self, slots={**self.slots, **{name: replace(s, heartbeat=now) for name, s in beating.items()}})

    def dumps(self) -> str:
        told = (replace(failure, message=_shorten(failure.message)) for failure in self.failures[:_MESSAGES_KEPT])
        rest = (replace(failure, message="", group="") for failure in self.failures[_MESSAGES_KEPT:])
        quarantined = {name: slot for name, slot in self.slots.items() if slot.is_quarantine}
        slots = {name: slot for name, slot in self.slots.items() if name not in quarantined}
        parts = self.rollouts, self.pauses, self.released, self.group_turns, self.repairs
        return _STORED.dumps(_Stored(slots, (*told, *rest), *parts, quarantined))

    @classmethod
    def loads(cls, text: str, where: str) -> Ledger:
        """Read a stored ledger. One that cannot be read is never treated as empty: that would free every slot."""
        try:
            stored = _STORED.loads(text, where)
        except NewerFormatError:
            raise
        except UnreadableError as error:
            raise UnreadableError(f"{error}; restore it, or have `ttfleet rebuild` make it anew") from None
        parts = stored.rollouts, stored.pauses, stored.released, stored.group_turns, stored.repairs
        return cls({**stored.slots, **stored.quarantined}, stored.failures, *parts)


@dataclass(frozen=True)
class _Stored(Ledger):
    """The ledger as people read it: a node in quarantine is parked like any other, but is not among the slots."""

    quarantined: Mapping[str, Slot] = field(default_factory=dict)


_SLOT = Struct(
    Slot,
    {
        **dict.fromkeys(("run", "process", "parked", "boot_id", "group"), TEXT),
        **dict.fromkeys(("heartbeat", "since", "deadline", "phase"), NUMBER),
        **dict.fromkeys(("serves", "counts_for", "bound", "readable", "stalled", "links"), TEXTS),
        **dict.fromkeys(("in_cluster", "maintenance", "touched", "drained", "adopted", "works"), FLAG),
        "start": Maybe(Struct(TurnStart, {"at": NUMBER, "software": SOFTWARE, "policies": TEXTS})),
        "unvalidated": TEXTS,
        "validation": Choice(Validation),
        "failed_check": TEXT,
        "sick": FLAG,
        "attempt": Maybe(ATTEMPT),
    },
    since={**dict.fromkeys(("start", "unvalidated", "validation", "failed_check"), 3), "sick": 4, "attempt": 4},
)
_FAILURE = Struct(
    Failure,
    {
        **dict.fromkeys(("node", "policy", "revision", "reason", "message", "group"), TEXT),
        "in_cluster": FLAG,
        "at": NUMBER,
        "retried": FLAG,
        "links": TEXTS,
        "repaired": FLAG,
    },
    since={"message": 1, "group": 1, "links": 2, "repaired": 4},
)
_CANARY = Struct(
    Canary,
    {
        "traits": TEXTS,
        "chips": TEXTS,
        "since": NUMBER,
        "boot_id": TEXT,
        "sick_since": NUMBER,
        "passed": FLAG,
        "in_cluster": FLAG,
    },
)
_ROLLOUT = Struct(Rollout, {"stamp": TEXT, "canaries": Named(_CANARY), "turns": Many(NUMBER), "returned_at": NUMBER})
_RELEASE = Struct(Release, {"at": NUMBER, "in_cluster": FLAG, "slot": Maybe(_SLOT)})
_GROUP_TURN = Struct(GroupTurn, {"members": TEXTS, "serves": TEXTS, "canary_for": TEXTS, "joined": TEXTS, "over": FLAG})
_LEDGER = {
    "slots": Named(_SLOT),
    "failures": Many(_FAILURE),
    "rollouts": Named(_ROLLOUT),
    "holds": Named(NUMBER),
    "released": Named(_RELEASE),
    "musters": Named(_GROUP_TURN),
    "repairs": Named(REPAIRS),
    "quarantined": Named(_SLOT),
}
_RENAMED = {"holds": "pauses", "musters": "group_turns"}
_SINCE = {"repairs": 4, "quarantined": 4}
_STORED = Format(Struct(_Stored, _LEDGER, required=("slots", "failures"), attributes=_RENAMED, since=_SINCE), newest=4)


def _shorten(message: str) -> str:
    half = _MESSAGE_LENGTH // 2
    return message if len(message) <= _MESSAGE_LENGTH else f"{message[: half - 3]} ... {message[-half + 2 :]}"
