"""The policies that take each node back to what it ran before its last turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ....module_utils._compatibility import conflict, traits
from ....module_utils._errors import InputError
from ....module_utils._turns import Turn
from ..._text import Json, listing, timestamp
from ..components.registry import DRIVER, FIRMWARE, software_of, versioned_kinds
from ..objects.node import Node
from ..policy import schema
from ..policy.component import DKMS, Kind, Need
from ..policy.model import Policy
from ..policy.spec_checks import NODE_SELECTORS
from ..selectors import Selector
from ..snapshot import Snapshot
from ..work.needs import need
from .generated_policies import DEFAULT_NAME, Generated, add_policies, spec_as_it_runs
from .inventory import has_device, known_facts

# The fields that were about the rollout which is undone. The switches are set to false, since `kubectl apply` removes
# only what an apply has set.
_SWITCHES = ("paused", "unmanage", "takeOver", "forceWrite", "allowMajorDowngrade")
_DOWNLOAD_FIELDS = ("source", "bundleURL", "bundleSHA256", "readbackVersion")
_DELAYS = ("windows", "healthGates", "canary")


def way_back(snapshots: Sequence[Snapshot], turns: Mapping[str, Turn], *, is_whole_fleet: bool) -> Generated:
    """The policies that undo `turns`, given by node. A policy's other nodes are held at what they run.

    The policies that there are keep their names and rules, so that applying the result replaces them.
    """
    generated, snapshots = Generated(), [one for one in snapshots if has_device(one) or one.node.name in turns]
    wanted = {
        one.node.name: _wanted(generated, one, turns[one.node.name]) for one in snapshots if one.node.name in turns
    }
    generated.taken = {*(policy.key for snapshot in snapshots[:1] for policy in snapshot.policies)}
    generated.taken |= {key for turn in turns.values() for key in turn.policies}
    for kind in versioned_kinds():
        names = {one.node.name: _policy_name(kind, one, turns.get(one.node.name)) for one in snapshots}
        for name in sorted({names[node] for node, kinds in wanted.items() if kind in kinds}):
            members = [snapshot for snapshot in snapshots if names[snapshot.node.name] == name]
            _turn_back(generated, kind, name, members, wanted, snapshots, is_whole_fleet=is_whole_fleet)
    if generated.manifests and snapshots[0].ledger.pauses:
        generated.note("`ttfleet pause` is in force: apply these first, and then run `ttfleet resume`")
    return generated


def _wanted(generated: Generated, snapshot: Snapshot, turn: Turn) -> dict[Kind, Json | None]:
    """The fields that take the node back, for each kind that the turn was about. None for one that cannot go back."""
    name, facts, wanted = snapshot.node.name, known_facts(snapshot), dict[Kind, Json | None]()
    now = software_of(facts) if facts and not facts.busy else turn.after
    for kind in versioned_kinds():
        (before, origin), running = turn.before.of(kind.name), now.of(kind.name)
        if not (_key_in(kind, turn) or turn.after.of(kind.name) not in ((before, origin), ("", ""))):
            continue
        try:
            wanted[kind] = _spec(kind, before, origin, running, _on_its_way(kind, snapshot, turn))
        except InputError as error:
            wanted[kind] = None
            generated.note(f"its {kind.name} CANNOT BE UNDONE: {error}", name)
            continue
        if origin == DKMS and running[1] != DKMS:
            generated.note(
                "it gets its old driver, but from ttfleet; to give it back to DKMS, see docs/tasks/hosts.md", name
            )
        if running[0] != before:
            ended = f"turn of {timestamp(turn.began)[:10]}" if turn.ended else "turn that is under way"
            generated.note(f"{kind.name} {running[0] or 'unknown'} -> {before}, as before the {ended}", name)
    if snapshot.slot and snapshot.slot.parked and snapshot.slot.failed_check and now == turn.before:
        generated.note("it runs that already, and stays out of service until `ttfleet retry` sees it pass", name)
    if facts and wanted.get(DRIVER):
        firmware = (turn.before if wanted.get(FIRMWARE) else now).of(FIRMWARE.name)[0]
        chips = {trait for one in facts.devices for trait in traits(one.architecture, one.board, one.serial)}
        if firmware and "," not in firmware and (why := conflict(chips, turn.before.of(DRIVER.name)[0], firmware)):
            wanted[DRIVER] = None
            generated.note(f"its driver CANNOT BE UNDONE after all: {why}", name)
    return wanted


def _on_its_way(kind: Kind, snapshot: Snapshot, turn: Turn) -> list[str]:
    """The version that a turn which has yet to end may bring: empty text if that is not known."""
    owner = _owner(kind, snapshot)
    return [owner.target if owner else ""] if turn.ended is None and _key_in(kind, turn) else []


def _spec(kind: Kind, before: str, origin: str, running: tuple[str, str], coming: Sequence[str]) -> Json:
    if not before:
        raise InputError("it ran none that could be read")
    if origin not in ("", DKMS) and running != (before, origin):
        raise InputError(
            f"{before} came from a download with the SHA-256 {origin}; apply the policy that names its URL"
        )
    return kind.spec_for(before, origin) | kind.downgrade_fields(",".join([running[0], *coming]), before)


def _key_in(kind: Kind, turn: Turn) -> str:
    return next((key for key in turn.policies if key.partition("/")[0] == kind.name), "")


def _owner(kind: Kind, snapshot: Snapshot) -> Policy | None:
    return next((policy for policy in snapshot.claims.owners if policy.kind is kind), None)


def _policy_name(kind: Kind, snapshot: Snapshot, turn: Turn | None) -> str:
    """The name of the policy that has the node now, or else of the one that its turn was for; or empty."""
    if owner := _owner(kind, snapshot):
        return owner.name
    return (_key_in(kind, turn).partition("/")[2] or DEFAULT_NAME) if turn else ""


def _turn_back(
    generated: Generated,
    kind: Kind,
    name: str,
    members: Sequence[Snapshot],
    wanted: Mapping[str, Mapping[Kind, Json | None]],
    fleet: Sequence[Snapshot],
    *,
    is_whole_fleet: bool,
) -> None:
    """Add the policies that take the place of one."""
    base = next(filter(None, (_owner(kind, member) for member in members)), None)
    given = schema.without_defaults(base.spec, schema.spec_schema(kind)) if base else {}
    rules = {key: value for key, value in given.items() if key not in NODE_SELECTORS}
    specs = {}
    for snapshot in members:
        node, fields = snapshot.node.name, wanted.get(snapshot.node.name, {}).get(kind)
        if fields is None and base and not base.defect and need(base, snapshot.progress) is Need.NOTHING:
            specs[node] = rules
            continue
        try:
            other_rules = _without_version(rules, unsets=bool(base and not base.file))
            specs[node] = _merged(other_rules, fields or spec_as_it_runs(kind, snapshot))
        except InputError as error:
            generated.note(f"left out of the {kind.name} policies, because {error}", node)
    if not any(wanted.get(node, {}).get(kind) for node in specs) and all(spec == rules for spec in specs.values()):
        return
    selector = next((given[key] for key in NODE_SELECTORS if key in given), None) if is_whole_fleet else None
    nodes, count = [one.node for one in fleet], len(generated.manifests)
    add_policies(generated, kind, name, _with_shared_permissions(specs), nodes, selector)
    if base is None:
        generated.note("these have the default budget and drain; with -f FILE they keep those of your own policies")
        return
    for added in generated.manifests[count:]:
        _drop_idle_canary_selector(generated, base, added, nodes)
    delays = [rule for rule in _DELAYS if base.upgrade(rule)]
    if not base.upgrade("autoUpgrade"):
        delays.append("autoUpgrade: false")
    if delays:
        generated.note(f"{base} keeps its {listing(delays)}, which the way back waits for too")
    if not base.file and (lost := [f"spec.{key}" for key in (*_DOWNLOAD_FIELDS, "nodeSelector") if key in given]):
        generated.note(f"{base} loses {listing(lost)}; if `kubectl apply` leaves that in, remove it by hand")


def _without_version(spec: Json, *, unsets: bool) -> Json:
    """`spec` without what it says of the version. With `unsets`, a switch that was on is turned off by name."""
    kept = {key: value for key, value in spec.items() if key not in ("version", "allowDowngrade", *_DOWNLOAD_FIELDS)}
    kept = {key: value for key, value in kept.items() if key not in _SWITCHES}
    kept |= {key: False for key in _SWITCHES if unsets and spec.get(key)}
    flasher = _without_version(kept.pop("flasher"), unsets=unsets) if "flasher" in kept else {}
    return {**kept, "flasher": flasher} if flasher else kept


def _merged(rules: Json, fields: Json) -> Json:
    blocks = {key: {**rules[key], **value} for key, value in fields.items() if key in rules and isinstance(value, dict)}
    return {**fields, **rules, **blocks}


def _with_shared_permissions(specs: Mapping[str, Json]) -> dict[str, Json]:
    """`specs`, in which a node that is at the version already shares the policy of those that go down to it."""
    going_down = [spec for spec in specs.values() if spec.get("flasher", {}).get("allowDowngrade")]
    permitted = {repr(sorted(_without_downgrade(spec).items())): spec for spec in going_down}
    return {node: permitted.get(repr(sorted(spec.items())), spec) for node, spec in specs.items()}


def _without_downgrade(spec: Json) -> Json:
    flasher = {key: value for key, value in spec["flasher"].items() if key != "allowDowngrade"}
    return {key: value for key, value in {**spec, "flasher": flasher}.items() if value != {}}


def _drop_idle_canary_selector(generated: Generated, base: Policy, manifest: Json, nodes: Sequence[Node]) -> None:
    """Remove a canary.selector that selects none of the manifest's nodes, or it would wait for ever."""
    spec, selector = manifest["spec"], base.canary_selector
    own = Selector.from_object(spec["nodeAffinity"])
    if selector is None or any(own.matches(node.labels) and selector.matches(node.labels) for node in nodes):
        return
    canary = {key: value for key, value in spec["upgradePolicy"]["canary"].items() if key != "selector"}
    spec["upgradePolicy"] = {**spec["upgradePolicy"], "canary": canary}
    name = f"{base.kind.name} policy {manifest['metadata']['name']}"
    generated.note(f"{name} has no canary.selector, which would select none of its nodes")
