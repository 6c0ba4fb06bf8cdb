"""The rights that a rollout needs, asked for before it starts, so that it cannot fail with a node half drained."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from .._kube.client import Client
from .._rules.components.registry import KINDS
from .._rules.policy.model import Policy
from .._stores.configmap import NAME, NAMESPACE

MISSING = "missing RBAC rights"
"""Begins the refusal. It is all that tells the cause in the output of a playbook."""


@dataclass(frozen=True)
class Right:
    verb: str
    resource: str
    group: str = ""
    namespace: str = ""
    name: str = ""

    @property
    def is_read(self) -> bool:
        return self.verb in ("get", "list")

    def __str__(self) -> str:
        resource = ".".join(filter(None, (self.resource, self.group)))
        return " ".join(filter(None, (self.verb, resource, self.name, self.namespace and f"in {self.namespace}")))


def basic_rights() -> Iterator[Right]:
    yield from (Right(verb, "nodes") for verb in ("get", "list", "patch"))
    yield from (
        Right("list", "pods"),
        Right("create", "pods/eviction"),
        Right("list", "poddisruptionbudgets", "policy"),
    )
    yield Right("get", "daemonsets", "apps")
    yield from (Right(verb, "configmaps", "", NAMESPACE, NAME) for verb in ("get", "update"))
    yield from (Right("create", "configmaps", "", NAMESPACE), Right("create", "events", "", "default"))
    yield from (Right("list", kind.plural, kind.api_group()) for kind in KINDS if kind.is_the_vendors())


def policy_rights(policies: Sequence[Policy], namespace: str) -> Iterator[Right]:
    if any(policy.served and not check.command for policy in policies for check in policy.checks):
        yield from (Right(verb, "jobs", "batch", namespace) for verb in ("list", "create", "delete"))
    if any(policy.served and policy.component.may_restart for policy in policies):
        yield from (Right("list", "volumeattachments", "storage.k8s.io"), Right("get", "persistentvolumeclaims"))
    if any(policy.served and policy.group_label for policy in policies):
        yield Right("get", "nodetopologies", "ttfleet.io")
    for kind in dict.fromkeys(policy.kind for policy in policies if policy.served and not policy.file):
        yield from (
            Right("get", kind.plural, kind.api_group()),
            Right("update", f"{kind.plural}/status", kind.api_group()),
        )


def missing(client: Client, rights: Iterable[Right]) -> list[Right]:
    return [right for right in rights if not _is_allowed(client, right)]


def _is_allowed(client: Client, right: Right) -> bool:
    resource, _, subresource = right.resource.partition("/")
    attributes = {**vars(right), "resource": resource, "subresource": subresource}
    review = {"spec": {"resourceAttributes": attributes}}
    answer = client.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    return bool(answer.get("status", {}).get("allowed"))
