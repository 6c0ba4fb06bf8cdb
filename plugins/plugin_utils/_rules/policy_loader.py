"""From the text of a policy file to policies, or to an error that names the file, the field and the cause."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...module_utils import _urls
from ...module_utils._errors import InputError
from .._text import listing
from .components.registry import KINDS
from .policy import schema
from .policy.component import Kind
from .policy.empty_fields import blank_problems
from .policy.model import Policy
from .policy.schema import FieldPath, NoMatch, NotText, Problem, UnknownField
from .policy.spec_checks import NODE_SELECTORS, spec_problems
from .policy.yaml_documents import Document, read_documents
from .selectors import DNS_NAME

_MOST_PROBLEMS = 20
_TOP_FIELDS = ["apiVersion", "kind", "metadata", "spec", "status"]
_METADATA_FIELDS = [
    *("name", "namespace", "labels", "annotations", "uid", "resourceVersion", "generation", "creationTimestamp"),
    *("deletionTimestamp", "deletionGracePeriodSeconds", "finalizers", "ownerReferences", "managedFields"),
    *("generateName", "selfLink"),
]
_KUSTOMIZE = "kustomize.config.k8s.io"
_OWN_GROUP, _OWN_RECORDS = "ttfleet.io", ("NodeReport", "NodeTopology")


def read_policies(content: bytes, name: str) -> list[Policy]:
    return read_policy_set([(name, content)], name)


def read_policy_set(
    files: Iterable[tuple[str, bytes]], origin: str, decrypt: Callable[[str], str] | None = None
) -> list[Policy]:
    """The policies in several files, each given by name and content. Objects of other kinds are passed over."""
    policies: dict[str, Policy] = {}
    errors: list[str] = []
    others: set[str] = set()
    for name, content in files:
        for document in read_documents(content, name, decrypt=decrypt, is_foreign=_is_foreign):
            for base, manifest in _manifests(document.value):
                if _is_foreign(manifest):
                    others.add(manifest["kind"])
                    continue
                found = list(_problems(manifest)) or _add(policies, manifest, name)
                errors += [_explain(problem, base, document, name) for problem in found[: _MOST_PROBLEMS - len(errors)]]
    if errors:
        raise InputError("\n".join(errors))
    if not policies:
        raise InputError(f"{origin}: holds no policy" + (f", only {listing(sorted(others))}" if others else ""))
    return list(policies.values())


def _add(policies: dict[str, Policy], manifest: dict[str, Any], name: str) -> list[Problem]:
    """Add the manifest's policy to `policies`. Returns the problem if its name is taken."""
    policy = Policy.from_manifest(_kind_of(manifest), manifest, file=name)
    first = policies.setdefault(policy.key, policy)
    if first is policy:
        return []
    where = f"; the first is in {first.file}" if first.file != name else ""
    return [Problem(("metadata", "name"), f"a second {policy.kind.resource} named {policy.name}{where}")]


def _is_foreign(manifest: Any) -> bool:
    """Whether it is plainly some other object. One that may be a misspelt policy is not, and so gives an error."""
    if not isinstance(manifest, dict) or not all(isinstance(manifest.get(key), str) for key in ("apiVersion", "kind")):
        return False
    group, kind = manifest["apiVersion"].partition("/")[0], manifest["kind"]
    if group == _OWN_GROUP:
        return kind in _OWN_RECORDS
    if not re.fullmatch(r"[A-Za-z0-9]+", kind) or _is_list(manifest) or group == _KUSTOMIZE:
        return False
    # Many a foreign kind is close to a name as plain as RepairPolicy.
    distinctive = [one.resource.lower() for one in KINDS if one.is_the_vendors()]
    is_near = kind in [one.resource for one in KINDS] or difflib.get_close_matches(
        kind.lower(), distinctive, cutoff=0.8
    )
    groups = [one.api_group() for one in KINDS]
    return not (is_near or difflib.get_close_matches(group.lower(), groups, cutoff=0.9))


def _manifests(value: Any) -> list[tuple[FieldPath, Any]]:
    """The objects in a document, which may be a list of them, each with its path."""
    if isinstance(value, list):
        return [((index,), item) for index, item in enumerate(value)]
    if _is_list(value):
        return [(("items", index), item) for index, item in enumerate(value["items"])]
    return [((), value)]


def _is_list(value: Any) -> bool:
    return isinstance(value, dict) and str(value.get("kind")).endswith("List") and isinstance(value.get("items"), list)


def _kind_of(manifest: dict[str, Any]) -> Kind:
    return next(kind for kind in KINDS if kind.resource == manifest["kind"])


def _problems(manifest: Any) -> Iterator[Problem]:
    if not isinstance(manifest, dict):
        yield Problem((), "expected a policy: a mapping with apiVersion, kind, metadata and spec")
        return
    if str(manifest.get("apiVersion")).startswith(f"{_KUSTOMIZE}/"):  # its patches would be left out in silence
        yield Problem((), "is kustomize's input; give its output, as in kubectl kustomize DIR | ttfleet plan -f -")
        return
    resources = [kind.resource for kind in KINDS]
    if manifest.get("kind") not in resources:
        given = f", not {schema.describe(manifest['kind'])}" if "kind" in manifest else ""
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
    shape = schema.spec_schema(kind)
    in_schema = list(schema.problems(spec, shape, ("spec",)))
    # Each check relies on those before it.
    yield from in_schema or list(blank_problems(spec or {}, shape)) or spec_problems(kind, spec or {})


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
            yield schema.unknown_field(path, str(key), known)


def _explain(problem: Problem, base: FieldPath, document: Document, name: str) -> str:
    """The problem as a line for the user, with the file, the line and the field."""
    line, node = document.locate((*base, *problem.path))
    field = f"{problem.field}: " if problem.path else ""
    return f"{name}:{line}: {field}{_cause(problem, str(node.value)[:80] if isinstance(problem, NotText) else '')}"


def _cause(problem: Problem, spelt: str) -> str:
    """The schema's verdict, or better advice for the mistakes that people really make."""
    match problem, problem.path:
        case NotText(), ("spec", "version") if not spelt.startswith("1."):  # tt-kmd 1.x has two parts
            return f'{spelt} is read as a number; write text with three parts, such as "2.8.0"'
        case NotText(), _:
            return f'must be text, and YAML reads {spelt} as a number or a boolean; write "{spelt}"'
        case UnknownField(), ("spec", selector, str(key)) if selector in NODE_SELECTORS and "DuringScheduling" in key:
            return f"{selector} is a label selector, not a pod's affinity; use matchLabels or matchExpressions"
        case UnknownField(), ("spec", selector, key) if selector in NODE_SELECTORS and type(problem) is UnknownField:
            label = _urls.shown(str(key))
            return f"{selector} is a label selector, not a flat map; put {label} under {selector}.matchLabels"
        case NoMatch(), ("spec", "upgradePolicy", "maxParallel") | ("spec", "maxUnhealthy"):
            return f'{problem.cause}; write a number without quotes, or a percentage such as "10%"'
        case UnknownField(), ("spec", "force"):
            return "unknown field; it has become flasher.forceWrite"
    return problem.cause
