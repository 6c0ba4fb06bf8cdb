"""What a person can change in a rollout without touching a policy, so that a GitOps tool has nothing to undo."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from .model import Ledger, Release
from .repairs import Repairs


def paused(ledger: Ledger, policies: Collection[str], now: float) -> Ledger:
    return replace(ledger, pauses={**dict.fromkeys(policies, now), **ledger.pauses})


def resumed(ledger: Ledger, policies: Collection[str]) -> Ledger:
    return replace(ledger, pauses={key: since for key, since in ledger.pauses.items() if key not in policies})


def released(ledger: Ledger, node: str, now: float, *, in_cluster: bool) -> Ledger:
    """`ledger` with the node given up on. Its slot is kept aside, since that says which chips must be back."""
    if node in ledger.released:
        return ledger
    rollouts = {
        key: replace(rollout, canaries={name: it for name, it in rollout.canaries.items() if it.passed or name != node})
        for key, rollout in ledger.rollouts.items()
    }
    given_up = {**ledger.released, node: Release(now, in_cluster, ledger.slots.get(node))}
    return replace(ledger.without_slot(node), rollouts=rollouts, released=given_up)


def retried(ledger: Ledger, nodes: Collection[str]) -> Ledger:
    """`ledger` after `ttfleet retry`: the nodes' failures halt nothing, and a released node gets its slot back."""
    for node in nodes:
        if (release := ledger.released.get(node)) and (slot := release.slot):
            ledger = ledger.with_slot(node, replace(slot, parked=slot.parked or "it was given up on in mid-turn"))
    failures = tuple(replace(one, retried=True) if one.node in nodes else one for one in ledger.failures)
    return replace(forgotten(ledger, nodes), failures=failures)


def reset_asked(ledger: Ledger, nodes: Collection[str], now: float, until: float) -> Ledger:
    """`ledger` with `ttfleet reset` waiting for the nodes' turns. An `until` of zero takes that back."""
    for node in nodes:
        old = ledger.repairs.get(node) or Repairs()
        new = replace(old, asked_until=until, expires=max(old.expires, until), error="" if until else old.error)
        ledger = ledger.with_repairs(node, new, now)
    kept = {name: record for name, record in ledger.repairs.items() if until or record.last or record.asked_until}
    return replace(ledger, repairs=kept)


def forgotten(ledger: Ledger, nodes: Collection[str]) -> Ledger:
    """`ledger` without the nodes' failures and attempts at repair, and with none of them given up on."""
    others = {name: release for name, release in ledger.released.items() if name not in nodes}
    repairs = {name: record for name, record in ledger.repairs.items() if name not in nodes}
    failures = tuple(failure for failure in ledger.failures if failure.node not in nodes)
    return replace(ledger, released=others, repairs=repairs, failures=failures)
