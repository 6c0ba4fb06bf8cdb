"""What holds up a whole rollout: slots that do not come free, halts, pauses, budgets, gates and windows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ....plugins.module_utils._host import flash_record
from ....plugins.plugin_utils._rules.groups.readiness import cut_off
from ....plugins.plugin_utils._rules.ledger.model import EVERY_POLICY, SILENCE_SECONDS, Slot
from ....plugins.plugin_utils._rules.marks import cordon
from ....plugins.plugin_utils._rules.policy.health_gates import Gate
from ....plugins.plugin_utils._rules.policy.model import Policy
from ....plugins.plugin_utils._rules.scheduling import budget, canary, start_conditions
from ....plugins.plugin_utils._rules.selectors import Selector
from ....plugins.plugin_utils._rules.states import FABRIC_GROUP_LABEL, Reason
from ....plugins.plugin_utils._rules.work.failures import halting_failures
from ....plugins.plugin_utils._text import listing, timestamp
from .._evidence import SETTLING_SECONDS, Case, Evidence
from .._findings import NO_NODE, Code, Finding
from .._shell import asked, command

_OF_ONE_MEMBER = (Reason.EXTERNAL_CORDON, Reason.POD_NOT_EVICTABLE, Reason.HOST_UNREACHABLE, Reason.NO_DEVICE)


def check(fleet: Evidence) -> Iterator[Finding]:
    for name, slot in fleet.ledger.slots.items():
        yield from _slot(fleet, name, slot)
    for name, release in fleet.ledger.released.items():
        message = f"it was given up on at {timestamp(release.at)}, so no run touches it; take it back once it is mended"
        yield Finding(name, Code.NODE_RELEASED, message, [fleet.shell.ttfleet("retry", name)])
    for case in fleet.cases.values():
        yield from _leftover(fleet, case)
        if why := cordon.why_unreadable(case.snapshot.node):
            yield Finding(case.name, Code.UNREADABLE_MARK, why, [fleet.shell.ttfleet("rebuild")])
    for policy in fleet.policies:
        if policy.served and (waiting := fleet.waiting(policy)):
            for rule in (_holds, _halt, _canaries, _unavailable, _unhealthy, _groups, _cables, _gates, _windows):
                yield from rule(fleet, policy, waiting)


def _slot(fleet: Evidence, name: str, slot: Slot) -> Iterator[Finding]:
    in_cluster = {policy.key for policy in fleet.policies if not policy.file}
    from_file = not slot.in_cluster or in_cluster.isdisjoint(slot.serves or slot.counts_for)
    if slot.parked:
        has_failed = any(failure.node == name for failure in fleet.ledger.failures)
        keeps_slot = "" if slot.is_quarantine else ", and keeps its slot,"
        message = f"it stays out of service{keeps_slot} because {slot.parked}"
        advice = f"mend it and try again, or give up on it with `{fleet.shell.ttfleet('release', name)}`"
        again = fleet.carry_on(name, from_file=from_file) if has_failed else fleet.shell.rollout(from_file=from_file)
        yield Finding(name, Code.NODE_PARKED, f"{message}; {advice}", [again])
    elif name not in fleet.live_slots:
        message = f"run {slot.run} took it out of service, and has been silent since {timestamp(slot.heartbeat)}"
        if slot.maintenance:
            again = command("ansible-playbook", asked("PLAYBOOK", "the maintenance playbook that was cut off"))
        else:
            again = fleet.shell.rollout(from_file=True) if from_file else fleet.start()
        yield Finding(name, Code.RUN_DIED, f"{message}; the next run finishes its turn", [again])
    elif fleet.now > slot.deadline:
        case = fleet.cases.get(name)
        message = f"run {slot.run} was to return it by {timestamp(slot.deadline)}; never cut a flash short"
        look = fleet.shell.on_host(name, case.host if case else None, "tail", flash_record.LOG)
        advice = f"see whether one runs, and `{fleet.shell.ttfleet('release', name)}` lets the others go on"
        yield Finding(name, Code.SLOT_OVERDUE, f"{message}, but {advice}", [look])


def _leftover(fleet: Evidence, case: Case) -> Iterator[Finding]:
    node = case.snapshot.node
    if case.snapshot.slot or case.name in fleet.ledger.released or not cordon.is_set(node, ()):
        return
    held = cordon.receipt(node)
    # A cordon may be newer than the slots as they were read.
    if held and not held.by_task and fleet.now > cordon.since(node) + SILENCE_SECONDS:
        message = f"ttfleet cordoned it at {timestamp(cordon.since(node))}, and its slot is gone"
        from_file = all(policy.file for policy in case.snapshot.claims.owners)
        again = fleet.shell.rollout(from_file=True) if from_file else fleet.start()
        yield Finding(case.name, Code.CORDON_LEFT_BEHIND, f"{message}; the next run checks it and returns it", [again])


def _holds(fleet: Evidence, policy: Policy, waiting: Sequence[Case]) -> Iterator[Finding]:
    shell, behind = fleet.shell, f"{listing([case.name for case in waiting])} must wait"
    if not policy.upgrade("autoUpgrade"):
        message = f"{policy} has upgradePolicy.autoUpgrade false, so {behind}{fleet.git_advice(policy)}"
        fix = shell.edit(policy, {"upgradePolicy": {"autoUpgrade": True}})
        yield Finding(NO_NODE, Code.AUTO_UPGRADE_DISABLED, message, [fix])
    if policy.paused and not policy.component.is_forced:
        message = f"{policy} has spec.paused true, so {behind}{fleet.git_advice(policy)}"
        yield Finding(NO_NODE, Code.PAUSED, message, [shell.edit(policy, {"paused": False})])
    for key in (key for key in (EVERY_POLICY, policy.name, policy.key) if key in fleet.ledger.pauses):
        message = f"`ttfleet pause` has held {policy} since {timestamp(fleet.ledger.pauses[key])}, so {behind}"
        fix = shell.ttfleet("resume") if key == EVERY_POLICY else shell.ttfleet("resume", key)
        yield Finding(NO_NODE, Code.PAUSED, message, [fix])


def _halt(fleet: Evidence, policy: Policy, waiting: Sequence[Case]) -> Iterator[Finding]:
    failed = {failure.node for failure in fleet.ledger.failures}
    held = [case for case in waiting if case.name not in failed]
    if not held:
        return
    snapshot = held[0].snapshot
    failures = [
        one for one in halting_failures(snapshot, policy) if not one.retried and one.node not in fleet.live_slots
    ]
    # One that has been mended by hand halts nothing once a run has seen that.
    culprits = [one.node for one in failures if one.node not in fleet.cases or one not in fleet.cases[one.node].lapsed]
    if culprits:
        message = f"{policy} failed on {listing(culprits)}, so {listing([case.name for case in held])} must wait"
        advice = "mend that and try again, or give up on a node with `ttfleet release`"
        again = fleet.carry_on(*culprits, from_file=bool(policy.file))
        yield Finding(culprits[0], Code.ROLLOUT_HALTED, f"{message}; {advice}", [again])


def _canaries(fleet: Evidence, policy: Policy, waiting: Sequence[Case]) -> Iterator[Finding]:
    snapshot = waiting[0].snapshot
    lack = canary.blocker(snapshot, policy)
    if not lack:
        return
    is_lost = lack.status.reason == Reason.CANARY_NOT_WATCHED
    if is_lost and not (fleet.is_attended(policy) or halting_failures(snapshot, policy)):
        again = fleet.shell.rollout() if policy.file else fleet.start()
        yield Finding(NO_NODE, Code.CANARY_NOT_WATCHED, f"{policy}: {lack.status.message}", [again])
    if lack.status.reason == Reason.NO_CANARY:
        yield Finding(NO_NODE, Code.NO_CANARY, lack.status.message, [fleet.shell.edit(policy)])


def _unavailable(fleet: Evidence, policy: Policy, waiting: Sequence[Case]) -> Iterator[Finding]:
    up = [case.snapshot for case in waiting if not case.snapshot.node.is_down]
    if not up:
        return
    widest = max(up, key=lambda snapshot: len(snapshot.members))
    limit = budget.max_unavailable(widest, policy)
    if limit and limit.usable < limit.needed:
        down = listing([f"{name} ({why})" for name, why in sorted(limit.out.items()) if why])
        code, cause = Code.TOO_MANY_UNAVAILABLE, f"used up by {down}; bring them back, or"
        if limit.needed > limit.most:
            code, cause = Code.GROUP_TOO_LARGE, f"and group {widest.group} has {limit.needed} nodes;"
        raised = limit.most - limit.usable + limit.needed
        message = f"{limit.name} is {limit.most}, {cause} raise it to {raised}{fleet.git_advice(policy)}"
        fix = fleet.shell.edit(policy, {"upgradePolicy": {"maxUnavailable": raised}})
        yield Finding(NO_NODE, code, message, [fix])


def _unhealthy(fleet: Evidence, policy: Policy, waiting: Sequence[Case]) -> Iterator[Finding]:
    said = (status for case in waiting for one, status in case.work.settled if one.key == policy.key)
    if status := next((status for status in said if status.reason == Reason.TOO_MANY_UNHEALTHY), None):
        message = f"{policy} has stopped: {status.message.partition('; ')[2]}"
        yield Finding(NO_NODE, Code.TOO_MANY_UNHEALTHY, message, [fleet.shell.ttfleet("inventory")])


def _groups(fleet: Evidence, policy: Policy, waiting: Sequence[Case]) -> Iterator[Finding]:
    member_states = {
        name: (case.snapshot.group, member) for case in waiting for name, member in case.snapshot.member_states.items()
    }
    for name, (group, member) in member_states.items():
        if member.hindrance and member.hindrance.reason in _OF_ONE_MEMBER:
            message = f"group {group} waits for it ({member.hindrance}); mend that, or let the group go without it"
            yield Finding(name, Code.GROUP_BLOCKED, message, [fleet.shell.ttfleet("release", name)])


def _cables(fleet: Evidence, policy: Policy, waiting: Sequence[Case]) -> Iterator[Finding]:
    for case in waiting:
        if blocked := cut_off(case.snapshot, [policy]):
            rule = None if policy.upgrade("groupBy") else {"upgradePolicy": {"groupBy": FABRIC_GROUP_LABEL}}
            message = blocked.message + fleet.git_advice(policy)
            yield Finding(case.name, Code.CABLED_TO_OTHERS, message, [fleet.shell.edit(policy, rule)])


def _gates(fleet: Evidence, policy: Policy, waiting: Sequence[Case]) -> Iterator[Finding]:
    snapshot, held = waiting[0].snapshot, budget.slots_counted_against(waiting[0].snapshot, policy)
    # Our own turn may be what closes a gate, and what it disturbed takes a while to mend.
    if not fleet.live_slots.isdisjoint(held) or fleet.now < snapshot.rollout(policy).returned_at + SETTLING_SECONDS:
        return
    for gate in policy.health_gates:
        reading, name = snapshot.gate_readings.get(gate.id), f"health gate {gate.name} of {policy}"
        said = fleet.condition(policy, "Stalled").get("message", "") if fleet.leader else ""
        if reading and reading.problem:
            message = f"{name} is closed, so no node begins: {reading.problem}"
        elif f"{name} keeps closing" in said:
            message = said[said.index(name) :]
        else:
            continue
        if held:
            message += f". That may be because {listing(sorted(held))} is still out of service, so see to that first"
        yield Finding(NO_NODE, Code.HEALTH_GATE_CLOSED, message, [_look_at(fleet, gate)])


def _look_at(fleet: Evidence, gate: Gate) -> str:
    """The command that shows what a gate watches. That is not ours to mend, and opening it by force is no fix."""
    target = gate.spec.get("object")
    if not target:
        return command("promtool", "query", "instant", asked("PROMETHEUS", "its URL"), gate.spec["prometheus"]["query"])
    group = target["apiVersion"].rpartition("/")[0]
    which = [target["name"]] if target.get("name") else ["-l", Selector.from_either(target["selector"]).as_text()]
    if target.get("namespace"):
        which += ["-n", target["namespace"]]
    elif not target.get("name"):
        which.append("--all-namespaces")
    return fleet.shell.kubectl("describe", ".".join(filter(None, (target["kind"].lower(), group))), *which)


def _windows(fleet: Evidence, policy: Policy, waiting: Sequence[Case]) -> Iterator[Finding]:
    lack = start_conditions.outside_window(waiting[0].snapshot, waiting[0].behind) if policy.windows else None
    if lack and lack.status.reason == Reason.NO_WINDOW_FITS:
        message = lack.status.message + fleet.git_advice(policy)
        yield Finding(waiting[0].name, Code.NO_WINDOW_FITS, message, [fleet.shell.edit(policy)])
