"""Policies that ask each node for a version of its own: what `ttfleet init` and `ttfleet rollback` print."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ....module_utils._errors import InputError
from ..._text import Json, listing
from ..components.registry import versioned_kinds
from ..objects.node import Node
from ..policy.component import Kind, Need
from ..policy.model import Policy
from ..selectors import Selector
from ..snapshot import Snapshot
from ..states import HOSTNAME_LABEL
from ..work.needs import need
from .inventory import has_device, known_facts, why_unknown

DEFAULT_NAME = "fleet"


@dataclass
class Generated:
    manifests: list[Json] = field(default_factory=list)
    notes: dict[str, list[str]] = field(default_factory=dict)
    """What a person should know before applying them, each with the nodes that it is about."""
    taken: Collection[str] = ()
    """The keys of the policies that there are, which a new one must not replace."""

    def note(self, text: str, *nodes: str) -> None:
        names = self.notes.setdefault(text, [])
        names += [name for name in nodes if name not in names]

    def lines(self) -> list[str]:
        return [f"{listing(names, 10)}: {text}" if names else text for text, names in self.notes.items()]


def manifest(kind: Kind, name: str, spec: Json) -> Json:
    return {"apiVersion": kind.api_version, "kind": kind.resource, "metadata": {"name": name}, "spec": spec}


def as_it_runs(snapshots: Sequence[Snapshot], *, is_whole_fleet: bool) -> Generated:
    """Policies under which no node needs a turn. One that no policy can describe is left out, with a note."""
    generated, snapshots = Generated(), [one for one in snapshots if has_device(one)]
    for kind in versioned_kinds():
        specs = {}
        for snapshot in snapshots:
            try:
                specs[snapshot.node.name] = spec_as_it_runs(kind, snapshot)
            except InputError as error:
                generated.note(f"left out of the {kind.name} policies, because {error}", snapshot.node.name)
        nodes = [one.node for one in snapshots]
        add_policies(generated, kind, DEFAULT_NAME, specs, nodes, {} if is_whole_fleet else None)
    return generated


def spec_as_it_runs(kind: Kind, snapshot: Snapshot) -> Json:
    """The fields of a policy that the node meets as it is. Raises InputError if there are none."""
    facts = known_facts(snapshot)
    if facts is None:
        raise InputError(why_unknown(snapshot))
    if facts.busy:
        raise InputError("a flash or a driver swap is running")
    if not (version := kind.current_version(facts)):
        raise InputError(f"it runs no {kind.name} that can be read")
    spec = kind.spec_for(version, kind.origin(facts))
    trial = Policy.from_manifest(kind, manifest(kind, DEFAULT_NAME, {**spec, "nodeAffinity": {}}), file="-")
    if trial.defect:
        raise InputError(f"no policy can ask for {kind.name} {version}")
    if need(trial, snapshot.progress) is Need.DISRUPT:
        steps = trial.component.planned_steps(facts, snapshot.progress.options)
        raise InputError(f"any policy would drain it, to {next(steps)}")
    return spec


def add_policies(
    generated: Generated, kind: Kind, name: str, specs: Mapping[str, Json], nodes: Sequence[Node], selector: Json | None
) -> None:
    """Add a policy for each distinct spec. `specs` has them by node, and `nodes` every node that is known.

    The commonest keeps `name`. It also keeps `selector`, if there is one, and so gets the nodes that join later.
    """
    by_name, alike = {node.name: node for node in nodes}, dict[str, list[Node]]()
    for node, spec in specs.items():
        alike.setdefault(json.dumps(spec, sort_keys=True), []).append(by_name[node])
    for rank, members in enumerate(sorted(alike.values(), key=lambda members: (-len(members), members[0].name))):
        spec = specs[members[0].name]
        own = _narrowed(selector, members, nodes) if selector is not None and not rank else None
        own = _by_hostname(generated, members, nodes) if own is None else own
        if own is not None:
            unique = _unused_name(generated, kind, f"{name[:200]}-{_slug(spec['version'])}") if rank else name
            generated.manifests.append(
                manifest(kind, unique, {"version": spec["version"], "nodeAffinity": own, **spec})
            )
    if len(alike) > 1:
        generated.note(f"the {kind.name} takes {len(alike)} policies, and each has a budget of its own")


def _narrowed(selector: Json, members: Sequence[Node], nodes: Sequence[Node]) -> Json | None:
    """`selector` without the other nodes. None if it cannot be made to select just the members."""
    matches, names = Selector.from_object(selector).matches, {node.name for node in members}
    others = sorted(
        node.labels.get(HOSTNAME_LABEL, "") for node in nodes if node.name not in names and matches(node.labels)
    )
    excluded = set(others)
    if "" in excluded or not all(
        matches(one.labels) and one.labels.get(HOSTNAME_LABEL) not in excluded for one in members
    ):
        return None
    exclusion = {"key": HOSTNAME_LABEL, "operator": "NotIn", "values": others}
    return {**selector, "matchExpressions": [*selector.get("matchExpressions", ()), exclusion]} if others else selector


def _by_hostname(generated: Generated, members: Sequence[Node], nodes: Sequence[Node]) -> Json | None:
    """A selector for just the members. None if none of them can be told from the other nodes."""
    names = {node.name for node in members}
    unusable: Collection[str] = {"", *(node.labels.get(HOSTNAME_LABEL, "") for node in nodes if node.name not in names)}
    if lost := [node.name for node in members if node.labels.get(HOSTNAME_LABEL, "") in unusable]:
        generated.note(f"left out, because it has no label {HOSTNAME_LABEL} of its own", *lost)
    values = sorted({node.labels[HOSTNAME_LABEL] for node in members if node.name not in lost})
    return {"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": values}]} if values else None


def _slug(version: str) -> str:
    return re.sub("[^a-z0-9]+", "-", version.lower())


def _unused_name(generated: Generated, kind: Kind, name: str) -> str:
    taken = {added["metadata"]["name"] for added in generated.manifests if added["kind"] == kind.resource}
    taken |= {key.partition("/")[2] for key in generated.taken if key.startswith(f"{kind.name}/")}
    return next(one for one in (name, *(f"{name}-{n}" for n in range(2, len(taken) + 2))) if one not in taken)
