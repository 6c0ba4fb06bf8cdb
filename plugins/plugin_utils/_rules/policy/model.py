"""A policy, with its defaults filled in."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..._text import Json, seconds_of
from ..ledger.model import REVISION_LENGTH, Failure
from ..selectors import Selector
from ..states import Reason, State, Status
from . import schema
from .component import Component, Kind
from .drain_rules import DrainRules
from .health_gates import Gate
from .spec_checks import spec_problems
from .validation_checks import Check
from .windows import Window

_ROLLOUT_RULES = ("maxUnavailable", "perDomain", "groupBy", "canary", "windows", "healthGates")


@dataclass(frozen=True)
class Policy:
    kind: Kind
    name: str
    spec: Json
    file: str = ""
    """The file that it was read from; empty for a policy that lives in the cluster."""
    uid: str = ""
    generation: int = 0
    created: str = ""
    defect: Status | None = None
    """Why none of its nodes can be upgraded."""
    lacks_source: bool = False
    """The defect is only in its download, which a node that is already prepared does not need."""
    served: bool = True
    """False for a cluster policy that this run only has to respect."""
    bare_hosts: bool = False
    """It also reaches hosts outside the cluster, as only a policy given as a file does."""
    work: type[Component] | None = None
    """Other work than its kind's, for which a run borrows the policy's rules."""
    digest: str = ""
    """The SHA-256 that its source was found to have, where it names one and no checksum."""
    certificate: str = ""
    """The identity of the certificate in its signing Secret, once that has been read."""

    @classmethod
    def from_manifest(cls, kind: Kind, manifest: Json, *, file: str = "") -> Policy:
        metadata, spec = manifest["metadata"], manifest.get("spec") or {}
        stored = {} if file else metadata
        policy = cls(
            kind=kind,
            name=metadata["name"],
            spec=schema.with_defaults(spec, schema.spec_schema(kind)),
            file=file,
            bare_hosts=bool(file),
            uid=stored.get("uid", ""),
            generation=stored.get("generation", 0),
            created=stored.get("creationTimestamp", ""),
        )
        # An older CRD, or another's, can admit what ours would not.
        found = [*schema.problems(spec, schema.spec_schema(kind), ("spec",))] or [*spec_problems(kind, spec)]
        if found:
            return policy.invalid(f"{found[0].field}: {found[0].cause}")
        return policy

    def invalid(self, message: str) -> Policy:
        return replace(self, defect=Status(State.PENDING, Reason.INVALID_POLICY, message))

    def without_source(self, message: str) -> Policy:
        return self if self.defect else replace(self.invalid(message), lacks_source=True)

    def __str__(self) -> str:
        return f"{self.kind.name} policy {self.name}"

    @cached_property
    def component(self) -> Component:
        return (self.work or self.kind.for_spec(self.spec))(self)

    @property
    def key(self) -> str:
        return f"{self.kind.name}/{self.name}"

    @property
    def failure_key(self) -> str:
        """The key of its failures. Maintenance and rollouts must not clear or halt each other."""
        return f"{self.key} (maintenance)" if self.component.is_user_tasks else self.key

    @property
    def origin(self) -> str:
        return self.file or "the cluster"

    @cached_property
    def revision(self) -> str:
        """A digest of what decides the bytes on the host. A pause or a new budget does not change it."""
        target = json.dumps([self.failure_key, *map(self.spec.get, self.kind.target_fields)], sort_keys=True)
        return hashlib.sha256(target.encode()).hexdigest()[:REVISION_LENGTH]

    @property
    def stamp(self) -> str:
        """The identity of one rollout. A policy that is applied anew, or whose archive changes, has new canaries."""
        stamp = f"{self.revision}{self.uid[:8]}"
        return f"{stamp}/{self.digest[:8]}" if self.digest else stamp

    @property
    def awaits_digest(self) -> bool:
        """Whether its source or bundle must be downloaded before a host can be compared with it."""
        return self.has_download and bool(self.url) and not (self.sha256 or self.digest)

    @cached_property
    def selector(self) -> Selector | None:
        """The selector of its nodes. None, which selects nothing, if it cannot be read."""
        try:
            return Selector.from_object(self.spec["nodeAffinity" if "nodeAffinity" in self.spec else "nodeSelector"])
        except (ValueError, AttributeError, KeyError):
            return None

    @property
    def version(self) -> str:
        return str(self.spec.get("version", ""))

    @property
    def target(self) -> str:
        """The version as the host will report it."""
        return self.component.target

    @property
    def paused(self) -> bool:
        return bool(self.spec.get("paused"))

    @property
    def image(self) -> str:
        return str(self.spec.get(self.kind.image_block, {}).get("image") or "")

    @property
    def pull_policy(self) -> str:
        return str(self.spec.get(self.kind.image_block, {}).get("imagePullPolicy") or "")

    def upgrade(self, name: str) -> Any:
        """A field of upgradePolicy. In a spec that is not valid, the rules of a rollout count as unset."""
        unusable = self.defect and not self.lacks_source and name in _ROLLOUT_RULES
        if name in self.component.ignored_rules:
            return None
        value = None if unusable else self.spec["upgradePolicy"].get(name)
        return {"nodes": 1, **value} if name == "canary" and value is not None else value  # or {} would pass for none

    def is_subject_of(self, failure: Failure) -> bool:
        """Whether it is this policy that failed. One that was edited, or deleted and applied again, starts afresh."""
        is_same = failure.policy == self.failure_key and failure.revision in (self.revision, self.target)
        return is_same and failure.at >= seconds_of(self.created)

    @property
    def group_label(self) -> str:
        return str(self.upgrade("groupBy") or ("" if self.defect else self.component.default_group_label))

    def max_parallel(self, matched: int) -> int:
        return share(self.upgrade("maxParallel"), matched)

    def canary_count(self, matched: int) -> int:
        canary = self.upgrade("canary")
        return share(canary["nodes"], matched) if canary else 0

    @property
    def soak_seconds(self) -> int:
        return int((self.upgrade("canary") or {}).get("soakSeconds", 0))

    @cached_property
    def canary_selector(self) -> Selector | None:
        """The selector of the nodes that may be canaries. None if any may."""
        selector = (self.upgrade("canary") or {}).get("selector")
        return Selector.from_either(selector) if selector else None

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """The checks of its validation. Empty if it removes the driver, which leaves nothing to prove."""
        is_wanted = self.has_readable_checks and not self.component.removes_driver
        return tuple(map(Check, self.upgrade("validation") or ())) if is_wanted else ()

    @cached_property
    def has_readable_checks(self) -> bool:
        """Whether its validation can be run. A slip elsewhere in the spec must not strand a node in mid-turn."""
        if not self.defect:
            return True
        entries = self.spec["upgradePolicy"].get("validation") or []
        shape = schema.spec_schema(self.kind)["properties"]["upgradePolicy"]["properties"]["validation"]
        return not any(schema.problems(entries, shape, ())) and not any(any(Check(one).problems()) for one in entries)

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        return tuple(map(Window.from_object, self.upgrade("windows") or ()))

    @cached_property
    def health_gates(self) -> tuple[Gate, ...]:
        return tuple(map(Gate, self.upgrade("healthGates") or ()))

    @cached_property
    def drain(self) -> DrainRules | None:
        drain = self.upgrade("drain")
        if not (drain["enable"] or self.component.is_forced):
            return None
        return DrainRules.from_object(drain, only_device_pods=self.component.is_forced)

    @property
    def has_download(self) -> bool:
        return self.component.prepares and bool(self.kind.url_field)

    @property
    def url(self) -> str:
        return schema.text_at(self.spec, self.kind.url_field)

    @property
    def sha256(self) -> str:
        return schema.text_at(self.spec, self.kind.sha256_field)


def includes_repair(policies: Iterable[Policy]) -> bool:
    return any(policy.component.repairs for policy in policies)


def validation_seconds(policies: Iterable[Policy]) -> int:
    """The longest that one pass through their checks may take. A check that they share runs once."""
    return sum({check.id: check.timeout for policy in policies for check in policy.checks}.values())


def share(amount: int | str, total: int) -> int:
    """A count, or a percentage rounded down; at least 1."""
    return max(1, total * int(amount[:-1]) // 100 if isinstance(amount, str) else amount)
