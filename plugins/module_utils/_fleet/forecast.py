"""What a run would do: the order of the nodes, their waves, and what blocks them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from .._host.facts import Facts
from .._versions import REMOTE, is_downgrade
from . import admission, budget, canary, order, pace, records
from .decision import Decision, Step
from .disruptions import budget_objections
from .drain import Drain, stubborn_holders
from .history import History
from .pace import Estimate
from .planner import decide
from .policy import Policy
from .snapshot import Contender, Snapshot, Tier
from .triage import Need, current_version, group_has_failed_before, halting_failures, need_of, triage
from .vocabulary import DRIVER, UP_TO_DATE, Json, Kind, Reason, Status, listing

_SHOWN_BY_THE_WAVES = (Reason.ROLLOUT_HALTED, Reason.WAITING_FOR_CANARY, Reason.EVICTION_BLOCKED)


@dataclass(frozen=True)
class Outlook:
    name: str
    wave: int | None
    """None if the node would not be worked on; 0 if it needs no slot."""
    steps: list[str]
    evicts: list[str]
    blocked_by: list[str]
    states: list[str]
    policies: list[str]
    turn: Estimate | None
    """None if it would stay in service."""
    soak_seconds: int
    group: str = ""

    def to_dict(self) -> Json:
        return {
            "name": self.name,
            "wave": self.wave,
            "steps": self.steps,
            "evicts": self.evicts,
            "blockedBy": self.blocked_by,
            "states": self.states,
            "group": self.group or None,
            "seconds": round(self.turn.seconds) if self.turn else 0,
        }


def forecast(snapshots: Iterable[Snapshot], disruption_budgets: Sequence[Json]) -> list[Outlook]:
    """Waves show the order if all nodes took equally long. A real run slides: it never waits for a whole wave."""
    decided = [(snapshot, decide_as_if_prepared(snapshot)) for snapshot in in_order(snapshots, disruption_budgets)]
    waves = _waves([(snapshot, decision) for snapshot, decision in decided if decision.step is not Step.REST])
    recorded = (pair for snapshot, _ in decided for pair in records.read_all(snapshot.node).items())
    measured = pace.measured_turns((kind, History.from_dict(record.history)) for kind, record in recorded)
    outlooks = [
        _outlook(snapshot, decision, waves.get(snapshot.node.name), disruption_budgets, measured)
        for snapshot, decision in decided
        if snapshot.claims.owners or snapshot.claims.conflicts or snapshot.node.name in waves
    ]
    return sorted(outlooks, key=lambda outlook: (outlook.wave is None, outlook.wave))


def estimate(outlooks: Sequence[Outlook]) -> Estimate | None:
    """Each wave takes as long as its slowest node. None if no node would leave service."""
    turns = [(one, one.turn) for one in outlooks if one.turn]
    longest: dict[int | None, float] = {}
    for one, turn in turns:
        longest[one.wave] = max(longest.get(one.wave, 0), turn.seconds)
    soak = max((one.soak_seconds for one in outlooks), default=0)
    return Estimate(sum(longest.values()) + soak, all(turn.measured for _, turn in turns)) if turns else None


def in_order(snapshots: Iterable[Snapshot], disruption_budgets: Sequence[Json]) -> list[Snapshot]:
    return order.arrange(((snapshot, decide_as_if_prepared(snapshot)) for snapshot in snapshots), disruption_budgets)


def decide_as_if_prepared(snapshot: Snapshot) -> Decision:
    revisions = frozenset(policy.revision for policy in snapshot.claims.owners)
    snapshot = replace(snapshot, progress=replace(snapshot.progress, prepared=revisions))
    decision = decide(snapshot)
    if decision.step is Step.FORGET and decision.ledger:
        return decide(replace(snapshot, ledger=decision.ledger))
    return decision


def _waves(going: Sequence[tuple[Snapshot, Decision]]) -> dict[str, int]:
    waves: dict[str, int] = {}
    used: Counter[tuple[str, int]] = Counter()
    last: Counter[tuple[str, Tier]] = Counter()
    units: dict[str, int] = {}
    for snapshot, decision in going:
        name, policies = snapshot.node.name, decision.policies
        only_loads = [need_of(snapshot, one) for one in policies] == [Need.LOAD] and not snapshot.goes_along
        if decision.soaking or (only_loads and not snapshot.slot):
            waves[name] = 0
            continue
        if order.unit(snapshot) in units:
            waves[name] = units[order.unit(snapshot)]
            continue
        wave, tier = 1, snapshot.peers.contenders.get(name, Contender(name)).tier
        if not snapshot.slot:
            earlier = [last[policy.key, lower] for policy in policies for lower in Tier if lower < tier]
            wave += max([0, *earlier, *(waves.get(other, 0) for other in _awaited(snapshot, policies))])
            limits = list(budget.limits(snapshot, policies))
            while any(used[limit.name, wave] > max(0, limit.usable - limit.needed) for limit in limits):
                wave += 1
        selecting = [policy for policy in snapshot.policies if policy.key in snapshot.claims.keys and not policy.defect]
        used.update({(limit.name, wave): limit.needed for limit in budget.limits(snapshot, selecting)})
        for policy in policies:
            last[policy.key, tier] = max(last[policy.key, tier], wave)
        waves[name] = units[order.unit(snapshot)] = wave
    return waves


def _awaited(snapshot: Snapshot, policies: Sequence[Policy]) -> Iterator[str]:
    """The nodes that must have finished first."""
    for policy in policies:
        if not group_has_failed_before(snapshot):
            yield from (failure.node for failure in halting_failures(snapshot, policy))
        if not _is_canary(snapshot):
            yield from (*canary.recorded(snapshot, policy), *snapshot.peers.favourites.get(policy.key, ()))


def _is_canary(snapshot: Snapshot) -> bool:
    return canary.is_unproven(snapshot) or canary.is_favourite(snapshot.peers.favourites, *snapshot.members)


def _outlook(
    snapshot: Snapshot,
    decision: Decision,
    wave: int | None,
    disruption_budgets: Sequence[Json],
    measured: Mapping[Kind, float],
) -> Outlook:
    owners, facts = snapshot.claims.owners, snapshot.progress.facts
    behind = [policy for policy in owners if need_of(snapshot, policy) in (Need.LOAD, Need.DISRUPT)]
    # A blocked node still shows what it would get once the block is lifted.
    policies = [policy for policy in (behind if wave is None else decision.policies) if not policy.defect]
    drain = Drain.for_work(snapshot, policies)
    evict = drain.pods(snapshot).evict
    awaited = list(dict.fromkeys(str(pod) for pod, _ in drain.awaited(snapshot)))
    changing = [policy for policy in policies if policy in behind or not snapshot.goes_along]
    steps = [step for policy in changing for step in _changes(snapshot, policy)]
    steps += ["wait for its group"] * bool(policies and not changing)
    if drain and snapshot.node.in_cluster:
        steps = ["cordon", *[f"wait for {listing(awaited)}"] * bool(awaited), "drain", *steps, "uncordon"]
    elif drain and snapshot.progress.options.has_hooks:
        steps = ["drain hooks", *steps, "resume hooks"]
    elif wave is not None and not steps and not decision.soaking:
        steps = ["return to service"]
    if soaks := wave is not None and (decision.soaking or _is_canary(snapshot)):
        steps += ["soak as a canary"]

    verdicts = decision.verdicts or triage(snapshot).settled
    blockers = [
        f"{status.reason or status.state}: {status.message}"
        for policy, status in verdicts
        if status.state not in UP_TO_DATE
        and not status.routine
        and (wave is None or policy not in decision.policies or status.reason not in _SHOWN_BY_THE_WAVES)
    ]
    objections = budget_objections(drain.without_awaited(snapshot).evict, disruption_budgets)
    blockers += [f"{Reason.EVICTION_BLOCKED}: {text}" for text in objections]
    if facts and facts.kernel and not facts.busy:  # facts guessed from labels name no kernel
        blockers += _foreseen_failures(snapshot, changing, facts)
    return Outlook(
        name=snapshot.node.name,
        wave=wave,
        steps=steps,
        evicts=[str(pod) for pod in evict],
        blocked_by=list(dict.fromkeys(blockers)),
        states=[_state(policy, status) for policy, status in verdicts if status.state in UP_TO_DATE],
        policies=[policy.key for policy in owners],
        turn=_turn(snapshot, policies, measured) if wave and policies else None,
        soak_seconds=max((policy.soak_seconds for policy in owners), default=0) if soaks else 0,
        group=snapshot.group,
    )


def _turn(snapshot: Snapshot, policies: Sequence[Policy], measured: Mapping[Kind, float]) -> Estimate:
    """By this rollout's turns, where the ledger has them, or else by the nodes' histories."""
    if all(snapshot.rollout(policy).turns for policy in policies):
        return Estimate(admission.expected_seconds(snapshot, policies), measured=True)
    return pace.turn([policy.kind for policy in policies], measured)


def _state(policy: Policy, status: Status) -> str:
    return f"{policy.kind.name} {status.state}" + (f": {status.message}" if status.message else "")


def _changes(snapshot: Snapshot, policy: Policy) -> Iterator[str]:
    facts = snapshot.progress.facts
    if policy.maintenance or facts is None:
        yield "your tasks"
        return
    if policy.unmanages:
        yield f"remove driver {facts.driver.loaded or facts.driver.installed}"
        return
    is_driver, driver = policy.kind == DRIVER, facts.driver
    before = current_version(policy, facts) or ("none" if is_driver else "unknown")
    if before != policy.target:
        back = any(is_downgrade(version, policy.target, firmware=not is_driver) for version in before.split(","))
        yield f"{policy.kind.name} {before} -> {policy.target}{' (downgrade)' * back}"
    elif is_driver:
        yield f"{'reload' if need_of(snapshot, policy) is Need.DISRUPT else 'install'} driver {before}"
    else:
        yield f"firmware {before} again, unless every chip reads back"
    if is_driver and driver.dkms:
        yield "take over from DKMS" + (f" (removes package {driver.package})" if driver.package else "")


def _foreseen_failures(snapshot: Snapshot, policies: Sequence[Policy], facts: Facts) -> Iterator[str]:
    """What the facts already say that the prepare half or the holder check would find."""
    # An n300's second chip is unknown until the prepare half asks tt-smi.
    chips = {address: version for address, version in facts.firmware.items() if version or REMOTE not in address}
    for policy in policies:
        if not policy.needs_preparing:
            continue
        if policy.kind == DRIVER and facts.unsupported:
            yield f"{policy.kind.failed}: {facts.unsupported}"
        elif policy.kind == DRIVER and not facts.headers and not snapshot.progress.options.install_packages:
            yield f"{policy.kind.failed}: kernel {facts.kernel} has no headers to build against"
        if policy.kind != DRIVER and facts.bound and (refusal := policy.flash_rules.refusal(chips)):
            yield f"{policy.kind.failed}: {refusal}"
    if holders := stubborn_holders(snapshot, policies, facts):
        yield f"{policies[0].failed}: the devices are in use by {holders}"
