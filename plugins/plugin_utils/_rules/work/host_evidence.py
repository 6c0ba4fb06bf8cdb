"""What a host's own files say of a failure that the ledger does not know of, as when it and the Node were both lost."""

from __future__ import annotations

from dataclasses import replace

from ..ledger.model import Failure, Ledger, Slot
from ..marks import node_status
from ..policy.component import Need
from ..snapshot import Snapshot
from .failures import own_failure, why_deselected
from .host_health import damage
from .needs import need_of


def added(snapshot: Snapshot, ledger: Ledger) -> Ledger:
    """`ledger` with a parked slot if the host is broken, and with its failures.

    Nothing says whether a person has lifted their halt, so they count as retried: the node goes first and alone.
    """
    node, facts, owners = snapshot.node, snapshot.progress.facts, snapshot.claims.owners
    is_known = node.name in ledger.slots or node.name in ledger.released
    if is_known or not (facts and owners) or snapshot.progress.obstacle or snapshot.run.maintenance:
        return ledger
    is_unmarked, now, trouble = not node_status.last_observed(node), snapshot.now, damage(facts)
    if facts.busy:  # a report may be older than the end of a turn, but not on a Node that has only just registered
        trouble = "a flash is still running" if trouble and is_unmarked and node.in_cluster else ""
    behind = [
        policy
        for policy in owners
        if not (policy.defect or policy.component.repairs) and need_of(snapshot, policy) in (Need.LOAD, Need.DISRUPT)
    ]
    # A node that has its marks would show the failure there, unless a person has let it start afresh.
    failures = [
        Failure(
            node.name,
            node.in_cluster,
            policy.failure_key,
            policy.revision,
            now,
            policy.component.failed,
            message,
            retried=True,
        )
        for policy in (behind if (trouble or is_unmarked) and not facts.busy else ())
        if not (own_failure(snapshot, policy) or why_deselected(snapshot, policy))
        and (message := policy.component.recorded_failure(facts))
    ]
    if trouble:
        serves, keys = tuple(policy.key for policy in behind), tuple(sorted(snapshot.claims.keys))
        slot = Slot.ownerless(now, serves, keys, in_cluster=node.in_cluster)
        drained = any(policy.drain for policy in owners)
        ledger = ledger.with_slot(node.name, replace(slot, touched=True, drained=drained, parked=trouble))
    return ledger.with_failures(failures) if failures else ledger
