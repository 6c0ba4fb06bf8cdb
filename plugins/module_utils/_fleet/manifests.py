"""From the text of a policy file to policies, or to an error that names the file, the field and the cause."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from .._errors import InputError
from . import schema
from .documents import Document, read_documents
from .policy import Policy
from .schema import FieldPath, NotText, Problem, UnknownField
from .selectors import DNS_NAME
from .spec_checks import spec_problems
from .vocabulary import KINDS, Kind

_MOST_PROBLEMS = 20
_TOP_FIELDS = ["apiVersion", "kind", "metadata", "spec", "status"]
_METADATA_FIELDS = [
    *("name", "namespace", "labels", "annotations", "uid", "resourceVersion", "generation", "creationTimestamp"),
    *("deletionTimestamp", "deletionGracePeriodSeconds", "finalizers", "ownerReferences", "managedFields"),
    *("generateName", "selfLink"),
]
_SELECTORS = ("nodeAffinity", "nodeSelector")


def read_policies(content: bytes, name: str) -> list[Policy]:
    policies: dict[str, Policy] = {}
    errors: list[str] = []
    for document in read_documents(content, name):
        for base, manifest in _manifests(document.value):
            found = list(_problems(manifest))
            if not found:
                policy = Policy.from_manifest(_kind_of(manifest), manifest, file=name)
                if policies.setdefault(policy.key, policy) is not policy:
                    found = [Problem(("metadata", "name"), f"a second {policy.kind.resource} named {policy.name}")]
            errors += [_explain(problem, base, document, name) for problem in found[: _MOST_PROBLEMS - len(errors)]]
    if errors:
        raise InputError("\n".join(errors))
    if not policies:
        raise InputError(f"{name}: holds no policy")
    return list(policies.values())


def _manifests(value: Any) -> list[tuple[FieldPath, Any]]:
    if isinstance(value, list):
        return [((index,), item) for index, item in enumerate(value)]
    if isinstance(value, dict) and str(value.get("kind")).endswith("List") and isinstance(value.get("items"), list):
        return [(("items", index), item) for index, item in enumerate(value["items"])]
    return [((), value)]


def _kind_of(manifest: dict[str, Any]) -> Kind:
    return next(kind for kind in KINDS if kind.resource == manifest["kind"])


def _problems(manifest: Any) -> Iterator[Problem]:
    if not isinstance(manifest, dict):
        yield Problem((), "expected a policy: a mapping with apiVersion, kind, metadata and spec")
        return
    resources = [kind.resource for kind in KINDS]
    if manifest.get("kind") not in resources:
        given = f", not {manifest['kind']!r:.80}" if "kind" in manifest else ""
        yield Problem(("kind",), f"must be {' or '.join(resources)}{given}")
        return
    kind = _kind_of(manifest)
    if manifest.get("apiVersion") != kind.api_version:
        yield Problem(("apiVersion",), f"must be {kind.api_version}")
    yield from _unknown(manifest, _TOP_FIELDS, ())
    yield from _metadata_problems(manifest.get("metadata"))
    spec = manifest.get("spec")
    if isinstance(spec, dict) and isinstance(spec.get("version"), str):
        spec["version"] = re.sub(r"^v(?=[0-9])", "", spec["version"])
    in_schema = list(schema.problems(spec, schema.spec_schema(kind), ("spec",)))
    yield from in_schema or spec_problems(kind, spec or {})


def _metadata_problems(metadata: Any) -> Iterator[Problem]:
    if not isinstance(metadata, dict) or metadata.get("name") is None:
        yield Problem(("metadata", "name"), "is required")
        return
    yield from _unknown(metadata, _METADATA_FIELDS, ("metadata",))
    yield from schema.problems(metadata["name"], {"type": "string"}, ("metadata", "name"))
    if isinstance(metadata["name"], str) and not re.fullmatch(DNS_NAME, metadata["name"]):
        yield Problem(("metadata", "name"), "must be at most 253 lower-case letters, digits, dashes and dots")


def _unknown(mapping: dict[Any, Any], known: list[str], path: FieldPath) -> Iterator[Problem]:
    for key in mapping:
        if key not in known:
            yield Problem((*path, str(key)), schema.unknown_field(str(key), known))


def _explain(problem: Problem, base: FieldPath, document: Document, name: str) -> str:
    line, node = document.locate((*base, *problem.path))
    field = f"{problem.field}: " if problem.path else ""
    return f"{name}:{line}: {field}{_cause(problem, str(node.value)[:80] if isinstance(problem, NotText) else '')}"


def _cause(problem: Problem, spelt: str) -> str:
    """The schema's verdict, or better advice for the mistakes that people really make."""
    match problem, problem.path:
        case NotText(), ("spec", "version"):
            return f'{spelt} is read as a number; write text with three parts, such as "2.8.0"'
        case NotText(), _:
            return f'must be text, and YAML reads {spelt} as a number or a boolean; write "{spelt}"'
        case UnknownField(), ("spec", selector, str(key)) if selector in _SELECTORS and "DuringScheduling" in key:
            return f"{selector} is a label selector, not a pod's affinity; use matchLabels or matchExpressions"
        case UnknownField(), ("spec", selector, key) if selector in _SELECTORS and "did you mean" not in problem.cause:
            return f"{selector} is a label selector, not a flat map; put {key} under {selector}.matchLabels"
        case _, ("spec", "upgradePolicy", "maxParallel") if "does not match" in problem.cause:
            return f'{problem.cause}; write a number without quotes, or a percentage such as "10%"'
        case UnknownField(), ("spec", "force"):
            return "unknown field; it has become flasher.forceWrite"
    return problem.cause
