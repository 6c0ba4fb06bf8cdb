"""The vendor's labels, and what they say of a Job or a pod."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from ...plugins.module_utils._codec import TEXT, Codec, Format, Many, Struct, UnreadableError
from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._text import Json

ENABLED, NAMESPACE, CREATE, SIZE = (f"kubepmix.dev/{name}" for name in ("enabled", "namespace", "create", "size"))
RANK, CONTAINER_RANKS = "kubepmix.dev/rank", "kubepmix.dev/containerRanks"
INIT_DEPTH, INIT_SIZE = "kubepmix.dev/initContainerDepth", "kubepmix.dev/initContainerWorldSize"
WARNING = "kubepmix.dev/registration-warning"
JOBSET = "jobset.sigs.k8s.io/"
SEAT = "ttfleet.io/pmix-ranks"
MOST_RANKS = 4096
_INDEX = "batch.kubernetes.io/job-completion-index"
_NUMBER = re.compile(r"[0-9]{1,9}")


def number(labels: Mapping[str, str], key: str) -> int | None:
    if key not in labels:
        return None
    if not _NUMBER.fullmatch(labels[key]):
        raise InputError(f"{key} is malformed: {labels[key]!r} is not a whole number")
    return int(labels[key])


def asked_ranks(labels: Mapping[str, str], containers: int) -> tuple[int, ...]:
    """The ranks that a pod's labels name; empty if it leaves its rank to us."""
    if CONTAINER_RANKS not in labels:
        return () if (rank := number(labels, RANK)) is None else (rank,)
    words = labels[CONTAINER_RANKS].split("-")
    problem = f"{CONTAINER_RANKS} is malformed: {labels[CONTAINER_RANKS]!r}"
    if not all(map(_NUMBER.fullmatch, words)):
        raise InputError(f"{problem} is not like 0-1-2")
    if len(set(ranks := tuple(map(int, words)))) < len(ranks):
        raise InputError(f"{problem} names a rank twice")
    if len(ranks) > containers:
        raise InputError(f"{problem} names {len(ranks)} ranks, and the pod has {containers} containers")
    return ranks


@dataclass(frozen=True)
class Job:
    uid: str
    name: str
    home: str
    """Its Kubernetes namespace, as against its PMIx `namespace`."""
    namespace: str
    created: str
    is_running: bool
    size: int = 0
    """0 for a JobSet's child that leaves it to another."""
    init_size: int = 0
    ranks: int = 0
    """How many its own pods take."""
    place: int | None = None
    """Its index among a JobSet's children."""
    problem: str = ""

    @classmethod
    def from_object(cls, job: Json) -> Job:
        metadata, conditions = job["metadata"], job.get("status", {}).get("conditions") or ()
        ended = any(one["type"] in ("Complete", "Failed") and one["status"] == "True" for one in conditions)
        names = metadata.get("uid", ""), metadata.get("name", ""), metadata.get("namespace", "")
        head = *names, metadata["labels"].get(NAMESPACE, ""), metadata.get("creationTimestamp") or "", not ended
        try:
            return cls(*head, *_shape(metadata["labels"], job["spec"]))
        except InputError as error:
            return cls(*head, problem=str(error))


def _shape(labels: Mapping[str, str], spec: Json) -> tuple[int, int, int, int | None]:
    """A Job's `size`, `init_size`, `ranks` and `place`."""
    template = spec["template"]
    labels = {**labels, **(template.get("metadata", {}).get("labels") or {})}
    at_once, indexed = int(spec.get("parallelism", 1)), spec.get("completionMode") == "Indexed"
    pods = int(spec.get("completions", at_once))
    if indexed and pods > at_once:
        raise InputError(f"spec.parallelism is {at_once}, and all {pods} ranks must run at once")
    pods, is_child = min(pods, at_once), f"{JOBSET}jobset-name" in labels
    each = len(asked_ranks(labels, len(template["spec"]["containers"]))) if CONTAINER_RANKS in labels else 1
    size = number(labels, SIZE)
    if is_child and labels.get(CREATE) != "true":
        size = None
    elif size is None and is_child:
        raise InputError(f"{CREATE} needs {SIZE}, the number of ranks in the whole JobSet")
    elif size is None:
        size = pods * each
    init_size = number(labels, INIT_SIZE)
    for key, value in ((SIZE, size), (INIT_SIZE, init_size)):
        if value is not None and not 0 < value <= MOST_RANKS:
            raise InputError(f"{key} is out of range: a job has 1 to {MOST_RANKS} ranks, not {value}")
    place = (number(labels, f"{JOBSET}job-global-index") or 0) if is_child else None
    return size or 0, init_size or (size or 0) // each, pods * each, place


@dataclass(frozen=True)
class _StoredSeat:
    ranks: tuple[int, ...]
    ticket: str


_RANKS = Many(Codec("a whole number", int))
_FORMAT = Format(Struct(_StoredSeat, {"ranks": _RANKS, "ticket": TEXT}), skips_unknown=True)


@dataclass(frozen=True)
class Seat:
    """The ranks that a pod was given."""

    pod: str
    home: str
    namespace: str
    owner: str
    index: int | None
    ranks: tuple[int, ...] = ()
    ticket: str = ""
    """Tells which admission made the pod, which had no name or UID yet."""
    is_held: bool = True
    has_succeeded: bool = False

    @classmethod
    def for_new(cls, pod: Json, home: str) -> Seat:
        metadata = pod["metadata"]
        owner = next((one["uid"] for one in metadata.get("ownerReferences") or () if one.get("controller")), "")
        name = metadata.get("name") or f"{metadata.get('generateName', '')}*"
        return cls(name, home, metadata["labels"][NAMESPACE], owner, number(metadata.get("annotations") or {}, _INDEX))

    @classmethod
    def from_object(cls, pod: Json) -> Seat | None:
        metadata, phase = pod["metadata"], pod.get("status", {}).get("phase")
        with suppress(KeyError, InputError, UnreadableError):
            stored, seat = _FORMAT.loads(metadata["annotations"][SEAT], SEAT), cls.for_new(pod, metadata["namespace"])
            is_held = phase not in ("Succeeded", "Failed") and "deletionTimestamp" not in metadata
            has_succeeded = phase == "Succeeded"
            return replace(seat, ranks=stored.ranks, ticket=stored.ticket, is_held=is_held, has_succeeded=has_succeeded)
        return None

    def dumps(self) -> str:
        return _FORMAT.dumps(_StoredSeat(self.ranks, self.ticket))

    def replaces(self, other: Seat) -> bool:
        """Whether it is for the same Job and index. The Job knows sooner than we do that the last such pod has gone."""
        return bool(self.owner) and self.index is not None and (self.owner, self.index) == (other.owner, other.index)
