"""One entry of a policy's upgradePolicy.validation."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass

from ..._text import Json
from . import host_command
from .named_entry import NamedEntry
from .schema import Problem, unknown_field

_DEFAULT_SECONDS = 600
_MAPS = ("labels", "annotations")
_MOST_BYTES = 64 << 10  # a command travels in a Job's environment


@dataclass(frozen=True)
class Check(NamedEntry):
    @property
    def timeout(self) -> int:
        return int(self.spec.get("timeoutSeconds") or _DEFAULT_SECONDS)

    @property
    def command(self) -> list[str]:
        """The command to run on the host; empty if the check is a pod."""
        return list(self.spec.get("command") or ())

    @property
    def pod_template(self) -> Json:
        return dict(self.spec.get("podTemplate") or {})

    def problems(self) -> Iterator[Problem]:
        """What is wrong with the entry, with paths that begin at it. The API server judges the rest of a pod."""
        command, template = self.spec.get("command"), self.spec.get("podTemplate")
        if not self.name.strip():
            yield Problem(("name",), "must not be empty")
        elif (command is None) == (template is None):
            yield Problem((), "set exactly one of command and podTemplate")
        elif command is None:
            yield from _template_problems(template)
        elif flaw := host_command.flaw(command):
            yield Problem(("command",), flaw)
        try:
            if len(json.dumps(self.spec, sort_keys=True)) > _MOST_BYTES:
                yield Problem((), f"may take at most {_MOST_BYTES >> 10} KiB")
        except TypeError:
            yield Problem(("podTemplate",), "has a key or a value that JSON cannot hold; put it in quotes")


def _template_problems(template: object) -> Iterator[Problem]:
    if not isinstance(template, dict):
        yield Problem(("podTemplate",), "must be a mapping")
        return
    known = ["metadata", "spec"]
    yield from (unknown_field(("podTemplate",), str(key), known) for key in template if key not in known)
    spec, metadata = template.get("spec"), template.get("metadata") or {}
    if not (isinstance(spec, dict) and spec.get("containers")):
        yield Problem(("podTemplate", "spec", "containers"), "is required")
        return
    if not (isinstance(metadata, dict) and all(isinstance(metadata.get(key) or {}, dict) for key in _MAPS)):
        yield Problem(("podTemplate", "metadata"), "must be a mapping, as must its labels and annotations")
    elif metadata.get("namespace"):
        yield Problem(("podTemplate", "metadata", "namespace"), "leave it out: the pod runs in ttfleet's namespace")
    for name in ("containers", "initContainers", "volumes", "tolerations"):
        items = spec.get(name) or []
        if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
            yield Problem(("podTemplate", "spec", name), "must be a list of mappings")
    for name in ("nodeName", "nodeSelector", "affinity"):
        if spec.get(name):
            yield Problem(("podTemplate", "spec", name), "leave it out: the pod runs on the node that is validated")
