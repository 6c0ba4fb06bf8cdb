"""Whose cordon a node carries, and the patches that set and lift ours."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ....module_utils._codec import FLAG, TEXT, Format, Maybe, Named, NewerFormatError, Struct, UnreadableError
from ..._text import seconds_of, timestamp
from ..components.registry import DRIVER, KINDS
from ..objects.node import FIELD_MANAGER, Node, Patch
from ..policy.component import Kind

RECEIPT = "ttfleet.io/cordon"
DEFAULT_GATES = ("tenstorrent.com/deploy.tt-telemetry",)

Owner = tuple[Kind, str]


@dataclass(frozen=True)
class Receipt:
    """What our cordon changed, stored in the same patch, so that any later run can undo exactly that."""

    owners: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str | None] = field(default_factory=dict)
    manager: str = FIELD_MANAGER
    """Who set `unschedulable`: not us, if the cordon was handed over."""
    by_task: bool = False
    """Set by the module `drain`. It holds no slot, and a rollout must not take it for a leftover of its own."""


_STORED = Format(
    Struct(Receipt, {"owners": Named(TEXT), "labels": Named(Maybe(TEXT)), "manager": TEXT, "by_task": FLAG})
)


def receipt(node: Node) -> Receipt | None:
    """The node's record of our cordon. None also if it cannot be read; see `why_unreadable`."""
    found = _read(node)
    return found if isinstance(found, Receipt) else None


def why_unreadable(node: Node) -> str:
    """Why the node's receipt cannot be read; empty if it can, or has none. No cordon is then set or lifted."""
    found = _read(node)
    if not isinstance(found, UnreadableError):
        return ""
    return str(found) if isinstance(found, NewerFormatError) else f"{found}; `ttfleet rebuild` makes it anew"


def _read(node: Node) -> Receipt | UnreadableError | None:
    if RECEIPT not in node.annotations:
        return None
    try:
        return _STORED.loads(node.annotations[RECEIPT], f"the annotation {RECEIPT}")
    except UnreadableError as error:
        return error


def is_ours(node: Node, owners: Iterable[Owner]) -> bool:
    """True for a cordon that we set, or that was handed to one of `owners` through cordoned-by."""
    held = receipt(node)
    if held and node.cordon_manager not in ("", held.manager):
        return False  # an admin lifted ours and set their own
    signed = _signatures(node)
    return node.unschedulable and bool(signed) and signed <= _names(node, owners)


def is_foreign(node: Node, owners: Iterable[Owner]) -> bool:
    """Whether someone else has cordoned the node."""
    return node.unschedulable and not is_ours(node, owners)


def is_set(node: Node, owners: Iterable[Owner]) -> bool:
    """Whether the node has our cordon, with its receipt."""
    return receipt(node) is not None and is_ours(node, owners)


def since(node: Node) -> float:
    return max(seconds_of(node.annotations.get(kind.key("cordoned-at"))) for kind in KINDS)


def is_left_by_vendor(node: Node) -> bool:
    """Whether the vendor's operator set the cordon. It dates its own, which an admin who hands one over does not."""
    return RECEIPT not in node.annotations and any(kind.key("cordoned-at") in node.annotations for kind in KINDS)


def impose(node: Node, owners: Sequence[Owner], gates: Collection[str], now: float, *, by_task: bool = False) -> Patch:
    """The patch that cordons the node, closes its deploy gates and stores the receipt."""
    held = receipt(node) or _vendors_receipt(node, owners, gates)
    # A gate that is no longer closed has been set by an admin since, and goes back to that.
    closed = {gate: before for gate, before in held.labels.items() if node.labels.get(gate) == "false"}
    new = Receipt(
        owners={kind.name: name for kind, name in owners},
        labels={**{gate: node.labels.get(gate) for gate in (*gates, *held.labels)}, **closed},
        manager=node.cordon_manager if node.unschedulable else FIELD_MANAGER,
        by_task=by_task,
    )
    annotations = _unsigned(KINDS)
    for kind, name in owners:
        annotations |= {kind.key("cordoned-by"): name, kind.key("cordoned-at"): timestamp(now)}
    annotations[RECEIPT] = _STORED.dumps(new)
    return Patch(dict.fromkeys(new.labels, "false"), annotations, unschedulable=True)


def lift(node: Node, owners: Sequence[Owner], gates: Collection[str] = ()) -> Patch:
    """Take away every mark of ours; empty if there is none. Another's cordon and labels stay."""
    if why_unreadable(node):
        return Patch()
    held = receipt(node) or _vendors_receipt(node, owners, gates)
    ours = _signatures(node) & _names(node, owners)
    if held.by_task and not ours:
        return Patch()
    return Patch(
        {gate: before for gate, before in held.labels.items() if node.labels.get(gate) == "false"},
        {**_unsigned(kind for kind in KINDS if kind.name in dict(ours)), RECEIPT: None},
        unschedulable=False if is_ours(node, owners) else None,
    ).against(node)


def mended(node: Node, gates: Collection[str]) -> Patch:
    """A receipt made from the node's other marks, in place of a damaged one. Closed gates are taken for ours."""
    found = _read(node)
    if not isinstance(found, UnreadableError) or isinstance(found, NewerFormatError):
        return Patch()
    closed = dict.fromkeys(gate for gate in gates if node.labels.get(gate) == "false")
    new = Receipt(dict(_signatures(node)), closed, node.cordon_manager or FIELD_MANAGER)
    return Patch(annotations={RECEIPT: _STORED.dumps(new) if new.owners else None})


def _vendors_receipt(node: Node, owners: Sequence[Owner], gates: Collection[str]) -> Receipt:
    """A receipt for a cordon of the vendor's driver controller, which closes the gates and deletes them after."""
    signed = any(kind == DRIVER.name for kind, _ in _signatures(node) & _names(node, owners))
    closed = [gate for gate in gates if node.labels.get(gate) == "false"]
    return Receipt(labels=dict.fromkeys(closed)) if signed and is_left_by_vendor(node) else Receipt()


def _signatures(node: Node) -> set[tuple[str, str]]:
    """The kind and the name of each policy that the node's cordoned-by annotations name."""
    return {(kind.name, name) for kind in KINDS if (name := node.annotations.get(kind.key("cordoned-by")))}


def _names(node: Node, owners: Iterable[Owner]) -> set[tuple[str, str]]:
    """The signatures that count as ours: those of `owners`, and those in a rollout's receipt."""
    held = receipt(node) or Receipt()
    return {(kind.name, name) for kind, name in owners} | set(() if held.by_task else held.owners.items())


def _unsigned(kinds: Iterable[Kind]) -> dict[str, str | None]:
    return {kind.key(name): None for kind in kinds for name in ("cordoned-by", "cordoned-at")}
