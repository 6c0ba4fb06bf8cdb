"""What `ttfleet reset` asks for, and what has come of it."""

from __future__ import annotations

from collections.abc import Sequence

from ..._text import Json
from ..components.registry import REPAIR
from ..ledger.model import Ledger
from ..policy import schema
from ..scheduling import budget
from ..snapshot import Snapshot
from ..states import BY_HAND
from .generated_policies import manifest

_BORROWED = ("maxUnavailable", "perDomain", "groupBy")


def going_with(snapshot: Snapshot) -> set[str]:
    """The nodes that must be reset along with this one, itself included."""
    cabled, is_told = snapshot.peers.cabled, any(policy.upgrade("groupBy") for policy in snapshot.claims.owners)
    mesh = () if is_told else cabled.members(cabled.group(snapshot.node.name))
    return {*snapshot.members, *(name for name in mesh if name not in snapshot.ledger.released)}


def policy_for(snapshots: Sequence[Snapshot], selector: Json) -> Json:
    """A RepairPolicy for nodes that have none. It takes no action unasked, and borrows the rules of their upgrades."""
    rules: Json = {}
    lenders = ((snapshot, policy) for snapshot in snapshots for policy in snapshot.claims.owners if not policy.defect)
    if first := next(lenders, None):
        snapshot, lender = first
        shared = schema.spec_schema(REPAIR)["properties"]["upgradePolicy"]["properties"]["drain"]["properties"]
        rules = {name: value for name in _BORROWED if (value := lender.upgrade(name))}
        rules["drain"] = {name: value for name, value in lender.upgrade("drain").items() if name in shared}
        rules["maxParallel"] = budget.max_parallel(snapshot, lender)
    name = f"{BY_HAND}{snapshots[0].node.name.lower()}"
    name = "".join(letter if letter.isascii() and letter.isalnum() else "-" for letter in name)[:63].rstrip("-")
    return manifest(REPAIR, name, {"nodeAffinity": selector, "actions": [], "upgradePolicy": rules})


def has_begun(ledger: Ledger, node: str) -> bool:
    repairs = ledger.repairs.get(node)
    return not (repairs and repairs.asked_until)


def has_ended(ledger: Ledger, node: str) -> bool:
    slot = ledger.slots.get(node)
    return has_begun(ledger, node) and (slot is None or bool(slot.parked))


def why_failed(ledger: Ledger, node: str) -> str:
    """What went wrong in a reset that has begun; empty if nothing."""
    slot, repairs = ledger.slots.get(node), ledger.repairs.get(node)
    error = repairs.error if repairs else ""
    if slot and slot.parked:
        return f"{error or slot.parked}; it stays out of service"
    if slot and not error:
        return "its turn has not ended; a controller or the next run finishes it"
    return error
