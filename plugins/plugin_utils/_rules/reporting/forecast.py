"""What a run would do: the order of the nodes, their waves, and what blocks them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ....module_utils._host.facts import Facts
from ..._text import Json, listing
from ..components import sequence
from ..decision import Decision, Step, fail
from ..drain.disruptions import budget_objections
from ..drain.plan import Drain, stubborn_holders
from ..groups import link_check, readiness
from ..marks import node_status
from ..marks.history import History
from ..planner.state_machine import decide
from ..policy.component import Kind, Need
from ..policy.model import Policy, includes_repair
from ..scheduling import queue_order, start_conditions
from ..snapshot import Fault, Snapshot
from ..states import FAILED, UP_TO_DATE, Reason, State, Status
from ..work.failures import own_failure
from ..work.needs import awaits_validation, need, need_of
from ..work.triage import Verdict, left_alone, triage
from . import time_estimate
from .inventory import known_facts
from .time_estimate import Estimate
from .waves import Waves

_SHOWN_BY_THE_WAVES = (
    Reason.WAITING_FOR_REPAIR,
    Reason.ROLLOUT_HALTED,
    Reason.WAITING_FOR_CANARY,
    Reason.EVICTION_BLOCKED,
)


@dataclass(frozen=True)
class PlanEntry:
    """What a run would do to one node."""

    name: str
    wave: int | None
    """None if the node would not be worked on; 0 if it needs no slot."""
    steps: list[str]
    evicts: list[str]
    blocked_by: list[str]
    states: list[str]
    policies: list[str]
    turn: Estimate | None
    """How long it would be out of service; None if it would stay in service."""
    soak_seconds: int
    group: str = ""
    notes: list[str] = field(default_factory=list)
    """What the waves alone would not tell."""

    def to_dict(self) -> Json:
        return {
            "name": self.name,
            "wave": self.wave,
            "steps": self.steps,
            "evicts": self.evicts,
            "blockedBy": self.blocked_by,
            "notes": self.notes,
            "states": self.states,
            "group": self.group or None,
            "seconds": round(self.turn.seconds) if self.turn else 0,
        }


def forecast(snapshots: Iterable[Snapshot], disruption_budgets: Sequence[Json]) -> list[PlanEntry]:
    """An outlook for each node that a policy selects, in the order of the waves."""
    snapshots = list(snapshots)
    loads = {snapshot.node.name: _loaded_at_once(snapshot) for snapshot in snapshots}
    line = in_order(_after_preparing(snapshots, disruption_budgets), disruption_budgets)
    decided = [(snapshot, _foreseen(snapshot, loads[snapshot.node.name])) for snapshot in line]
    waves = Waves([(snapshot, decision) for snapshot, decision in decided if decision.step is not Step.IDLE])
    recorded = (pair for snapshot, _ in decided for pair in node_status.read_all(snapshot.node).items())
    measured = time_estimate.measured_turns((kind, History.from_dict(record.history)) for kind, record in recorded)
    plan_entries = [
        _plan_entry(snapshot, decision, waves, disruption_budgets, measured)
        for snapshot, decision in decided
        if snapshot.claims.owners or snapshot.claims.conflicts or snapshot.node.name in waves.of
    ]
    return sorted(plan_entries, key=lambda entry: (entry.wave is None, entry.wave))


def estimate(plan_entries: Sequence[PlanEntry]) -> Estimate | None:
    """How long the plan takes, if each wave takes as long as its slowest node. None if no node leaves service."""
    turns = [(entry, entry.turn) for entry in plan_entries if entry.turn]
    longest: dict[int | None, float] = {}
    for one, turn in turns:
        longest[one.wave] = max(longest.get(one.wave, 0), turn.seconds)
    soak = max((entry.soak_seconds for entry in plan_entries), default=0)
    return Estimate(sum(longest.values()) + soak, all(turn.measured for _, turn in turns)) if turns else None


def in_order(snapshots: Iterable[Snapshot], disruption_budgets: Sequence[Json]) -> list[Snapshot]:
    return queue_order.arrange(
        ((snapshot, decide_as_if_prepared(snapshot)) for snapshot in snapshots), disruption_budgets
    )


def decide_as_if_prepared(snapshot: Snapshot) -> Decision:
    revisions = frozenset(policy.revision for policy in snapshot.claims.owners)
    snapshot = replace(snapshot, progress=replace(snapshot.progress, prepared=revisions))
    decision = decide(snapshot)
    for bookkeeping in (Step.CLEAR_FAILURE, Step.SAVE):
        if decision.step is bookkeeping and decision.ledger and not (decision.soaking and bookkeeping is Step.SAVE):
            snapshot = replace(snapshot, ledger=decision.ledger)
            decision = decide(snapshot)
    return decision


def _loaded_at_once(snapshot: Snapshot) -> tuple[Policy, ...]:
    """The driver policy, if preparing the node is all that it takes."""
    loads = tuple(policy for policy in snapshot.claims.owners if need_of(snapshot, policy) is Need.LOAD)
    facts = _known_facts(snapshot)
    if not loads or (facts and _preparing_fault(snapshot, loads[0], facts)):
        return ()
    decision = decide(snapshot)
    return loads if decision.step is Step.PREPARE and loads[0] in decision.policies else ()


def _foreseen(snapshot: Snapshot, loads: tuple[Policy, ...]) -> Decision:
    """The node's decision once it is prepared. What holds back a turn does not hold back `loads`."""
    decision = decide_as_if_prepared(snapshot)
    if decision.step is Step.WAIT and not (decision.policies or decision.soaking or snapshot.slot):  # for quarantine
        decision = replace(decision, step=Step.IDLE)
    if not loads or decision.step is not Step.IDLE:
        return decision
    return Decision(Step.PREPARE, tuple(verdict for verdict in decision.verdicts if verdict[0] not in loads), loads)


def _after_preparing(snapshots: list[Snapshot], disruption_budgets: Sequence[Json]) -> list[Snapshot]:
    """The snapshots with the failures that preparing is known to bring. Those come first, and halt like any other."""
    ledger = None
    for snapshot in snapshots:
        facts = _known_facts(snapshot)
        faults = {
            one.key: why for one in snapshot.claims.owners if facts and (why := _preparing_fault(snapshot, one, facts))
        }
        if faults and (decision := decide(snapshot)).step is Step.PREPARE:
            first = next((policy for policy in decision.policies if policy.key in faults), None)
            if first:
                so_far = replace(snapshot, ledger=ledger or snapshot.ledger)
                ledger = fail(so_far, [first], Fault(faults[first.key], first.kind.name)).ledger
    if ledger is None:
        return snapshots
    known = dict(snapshots[0].peers.member_states)
    failed = [replace(one, ledger=ledger, peers=replace(one.peers, member_states=known)) for one in snapshots]
    for _ in range(2):
        known |= {one.node.name: readiness.member_state(one, disruption_budgets) for one in failed if one.group}
    return failed


def _known_facts(snapshot: Snapshot) -> Facts | None:
    facts = known_facts(snapshot)
    return facts if facts and not facts.busy else None


def _in_prospect(snapshot: Snapshot, status: Status) -> str:
    """The status's message, with "would fail" for the failures that `_after_preparing` only foresees."""
    is_foreseen = any(failure.at >= snapshot.now and not failure.retried for failure in snapshot.ledger.failures)
    return status.message.replace(" failed on ", " would fail on ") if is_foreseen else status.message


def _unguarded(snapshot: Snapshot, waves: Waves) -> Iterator[str]:
    """A note for each canary that the node does not wait for, since its turn is not under that policy."""
    turn = waves.policies.get(snapshot.node.name, ())
    if any(map(waves.is_canary, snapshot.members)) or any(one.upgrade("canary") for one in turn):
        return
    why = f"its turn is for {' and '.join(map(str, turn))}, which has no canary" if turn else "it needs no turn"
    for other in snapshot.claims.owners:
        if canaries := waves.canaries.get(other.key):
            yield f"does not wait for canary {listing(canaries)} of {other}: {why}"


def _plan_entry(
    snapshot: Snapshot,
    decision: Decision,
    waves: Waves,
    disruption_budgets: Sequence[Json],
    measured: Mapping[Kind, float],
) -> PlanEntry:
    owners, facts, wave = snapshot.claims.owners, _known_facts(snapshot), waves.of.get(snapshot.node.name)
    work = triage(snapshot)
    behind = [policy for policy in owners if need_of(snapshot, policy) in (Need.LOAD, Need.DISRUPT)]
    # A blocked node still shows what it would get once the block is lifted.
    policies = [policy for policy in (behind if wave is None else decision.policies) if not policy.defect]
    changing = [policy for policy in policies if policy in work.due or not (wave and snapshot.drains_with_group)]
    changing = sequence.in_order(snapshot.progress.facts, changing)
    drain = Drain.for_work(snapshot, () if wave == 0 else policies)
    rechecks = decision.soaking and bool(link_check.to_recheck(snapshot))
    soaks = wave is not None and not rechecks and (decision.soaking or waves.is_canary(snapshot.node.name))
    if includes_repair(policies) and _is_only_quarantined(snapshot, wave):
        drain = Drain(())
    steps = _steps(snapshot, policies, changing, drain)
    if wave is not None and not steps and not decision.soaking:
        steps = [*_checks(owners if snapshot.slot and snapshot.slot.unvalidated else ()), "return to service"]
    if rechecks:
        steps.append("check its links again")
    if soaks:
        steps.append("soak as a canary")

    verdicts = decision.verdicts or work.settled
    blockers = _blockers(snapshot, decision, verdicts, wave, drain, changing)
    objections = budget_objections(drain.without_awaited(snapshot).evict, disruption_budgets)
    in_its_turn = [f"{Reason.EVICTION_BLOCKED}: {text}" for text in objections]
    if facts and wave != 0 and (holders := stubborn_holders(snapshot, policies, facts)):
        in_its_turn += [f"{policies[0].component.failed}: the devices are in use by {holders}"]

    notes = list(_unguarded(snapshot, waves)) if policies and wave is not None else []
    if facts and facts.other_cards and not any(status.state is State.DONE for _, status in verdicts):  # which says it
        notes += [left_alone(facts)]
    halting = [str(one) for one in policies if one.upgrade("haltOnFailure") or (soaks and one.upgrade("canary"))]
    if wave and in_its_turn and halting:
        notes += [f"if that lasts, its turn fails, which halts {' and '.join(halting)}"]
    return PlanEntry(
        name=snapshot.node.name,
        wave=wave,
        steps=steps,
        evicts=[str(pod) for pod in drain.pods(snapshot).evict],
        blocked_by=list(dict.fromkeys([*blockers, *in_its_turn])),
        states=[_state(policy, status) for policy, status in verdicts if status.state in UP_TO_DATE],
        policies=[policy.key for policy in owners],
        turn=_turn(snapshot, policies, measured) if wave and policies else None,
        soak_seconds=max((policy.soak_seconds for policy in owners), default=0) if soaks else 0,
        group=snapshot.group,
        notes=notes,
    )


def _blockers(
    snapshot: Snapshot,
    decision: Decision,
    verdicts: Sequence[Verdict],
    wave: int | None,
    drain: Drain,
    changing: Sequence[Policy],
) -> list[str]:
    """What keeps the node's turn from beginning, beyond its place in the waves."""
    holds = [
        status
        for policy, status in verdicts
        if status.state not in UP_TO_DATE
        and not status.routine
        and not (decision.step is Step.ADOPT and status.state in FAILED and not own_failure(snapshot, policy))
        and (wave is None or policy not in decision.policies or status.reason not in _SHOWN_BY_THE_WAVES)
    ]
    if wave is None and not snapshot.slot and (blocker := drain.blocker(snapshot)):  # behind a pause or a halt, too
        holds.append(blocker)
    blockers = [f"{status.reason or status.state}: {_in_prospect(snapshot, status)}" for status in holds]
    facts = _known_facts(snapshot)
    for policy in changing:
        why = _preparing_fault(snapshot, policy, facts) if facts else ""
        if why and not any(why in text for text in blockers):
            blockers.append(f"{policy.component.failed}: {why}")
    return blockers


def _is_only_quarantined(snapshot: Snapshot, wave: int | None) -> bool:
    policy = snapshot.repair_policy
    return wave is None and policy is not None and not policy.spec["actions"]


def _steps(snapshot: Snapshot, policies: Sequence[Policy], changing: Sequence[Policy], drain: Drain) -> list[str]:
    early = [policy for policy in changing if need_of(snapshot, policy) is Need.LOAD]
    steps = [*dict.fromkeys(step for policy in changing if policy not in early for step in _changes(snapshot, policy))]
    if policies and not steps and snapshot.group and (drain or not early):
        steps.append("wait for its group")
    if len(early) < len(policies):
        steps += _checks(policies)
    if drain and snapshot.node.in_cluster:
        steps = ["drain", *steps]
    elif drain and snapshot.progress.options.has_hooks:
        steps = ["drain hooks", *steps, "resume hooks"]
    awaited = list(dict.fromkeys(str(one) for one, _ in (*drain.awaited_on_host(snapshot), *drain.awaited(snapshot))))
    if awaited:
        steps = [f"wait for {listing(awaited, 8)}", *steps]
    if drain and snapshot.slurm:
        steps = ["drain in Slurm", *steps, "resume in Slurm"]
    if drain and snapshot.node.in_cluster:
        steps = ["cordon", *steps, "uncordon"]
    return [*(step for policy in early for step in _changes(snapshot, policy)), *steps]


def _checks(policies: Sequence[Policy]) -> list[str]:
    return [f"validate {name}" for name in dict.fromkeys(check.name for policy in policies for check in policy.checks)]


def _turn(snapshot: Snapshot, policies: Sequence[Policy], measured: Mapping[Kind, float]) -> Estimate:
    """How long the turn should take: by this rollout's turns in the ledger, or else by the nodes' histories."""
    if all(snapshot.rollout(policy).turns for policy in policies):
        return Estimate(start_conditions.expected_seconds(snapshot, policies), measured=True)
    return time_estimate.turn([policy.kind for policy in policies], measured)


def _state(policy: Policy, status: Status) -> str:
    return f"{policy.kind.name} {status.state}" + (f": {status.message}" if status.message else "")


def _changes(snapshot: Snapshot, policy: Policy) -> Iterable[str]:
    facts = snapshot.progress.facts
    if need(policy, snapshot.progress) is Need.NOTHING and awaits_validation(snapshot, policy):
        return []
    return policy.component.planned_steps(facts, snapshot.progress.options) if facts else ["your tasks"]


def _preparing_fault(snapshot: Snapshot, policy: Policy, facts: Facts) -> str:
    return "" if policy.defect else policy.component.foreseen_failure(facts, snapshot.progress.options)
