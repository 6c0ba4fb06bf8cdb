"""A fleet in memory, on which several runs of the real planner and engine race each other, an admin and the clock.

A worker first decides and only later acts, so its decision may be stale by then, as a real one's may.
The checks read the world's own state, never the planner's opinion of it.
"""

import random
from collections import Counter
from dataclasses import dataclass, field, replace

from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.fleet.group_membership import GroupMembership
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.groups import link_check, readiness
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger import overrides
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import Ledger
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import protection
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node import Patch
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import Evictions
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner import state_machine
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.progress import (
    Activated,
    Asked,
    CheckPassed,
    Failed,
    HooksOwed,
    HooksRan,
    Observed,
    Prepared,
    Reported,
    Resumed,
    RolledBack,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.health_gates import GateReading
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.scheduling import pacing, queue_order
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import (
    Candidate,
    Fault,
    MemberState,
    Peers,
    Progress,
    Run,
    Snapshot,
)

from . import builders, ports
from .builders import GATE, NOW
from .world_groups import Meshes
from .world_rules import Rules
from .world_validation import Validations

TARGETS = {"driver": "2.8.0", "firmware": "19.8.0.0"}
_MEDDLING = ("cordon", "cordon", "uncordon", "pause", "resume", "delete", "hold", "unhold", "release", "retry", "gate")


@dataclass
class Host:
    driver: str
    firmware: str
    fate: str
    gate: str | None
    pods: list
    chips: int = 2
    admin_cordon: bool = False
    services_stopped: bool = False
    stalled: tuple = ()
    drains: Counter = field(default_factory=Counter)

    @property
    def is_broken(self):
        return self.chips < 2 or (self.fate == "flatlines" and bool(self.stalled))

    def facts(self):
        return builders.facts(self.driver, (self.firmware,) * self.chips, stalled=self.stalled)


@dataclass
class Worker(ports.Worker):
    intent: tuple | None = None
    candidate: Candidate | None = None
    member: MemberState = field(default_factory=MemberState)
    done: bool = False


def play(seed, *, meddling, groups=False, crowded=False):
    world = World(seed, meddling=meddling, groups=groups)
    world.is_crowded = crowded
    world.play()
    world.check_end()
    return world


class World(ports.Ports):
    least_storm = 0
    """Steps of chaos that every schedule has."""
    is_crowded = False
    """Half of the turns that could begin are put off, as by a busy controller."""

    def __init__(self, seed, *, meddling, groups):
        self.random = rng = random.Random(seed)
        self.meddling = meddling
        self.now, self.ledger, self.runs, self.dead = NOW, Ledger(), {}, set()
        self.hosts, self.nodes, self.readings, self.steps = {}, {}, {}, Counter()
        self.given_up = set()
        self.limits = {kind: rng.randint(1, 3) for kind in rng.choice([["driver"], ["firmware"], list(TARGETS)] * 2)}
        self.halts, self.rules = rng.random() < 0.5, Rules(rng, list(self.limits))
        self.meshes = Meshes(self, random.Random(-seed), groups)
        self.validations, self.deleted = Validations(random.Random(f"validation {seed}"), self.limits), False
        self.policies = {kind: self._policy(kind) for kind in self.limits}
        for name in (f"n{number}" for number in range(rng.randint(1, 6))):
            fate = rng.choice(["fine"] * 14 + ["no-build", "fails", "breaks", "stuck-pod", "protected", "flatlines"])
            self.hosts[name] = host = Host(
                driver=rng.choice(["2.7.0", "2.7.0", "2.8.0"]),
                firmware=rng.choice(["19.6.0.0", "19.6.0.0", "19.8.0.0"]),
                fate=fate,
                gate=rng.choice([None, None, "true", "false"]),
                pods=[builders.pod(f"{name}-{number}") for number in range(rng.randint(0, 2))],
            )
            self.validations.place(name, host)
            labels = {"rack": rng.choice("ab"), **({GATE: host.gate} if host.gate else {}), **self.meshes.place(name)}
            self.nodes[name] = builders.node(name, labels, in_cluster=rng.random() < 0.8)
            host.pods = host.pods if self.nodes[name].in_cluster else []

    def _policy(self, kind, **spec):
        upgrade = {"maxParallel": self.limits[kind], "haltOnFailure": self.halts, **self.rules.upgrade_policy(kind)}
        upgrade |= self.meshes.rule | self.validations.upgrade_policy(kind)
        return builders.policy(kind, upgrade=upgrade, drain={"timeoutSeconds": 30, **self.rules.drain(kind)}, **spec)

    def play(self):
        """Chaos, and then one undisturbed run."""
        self.start_run()
        for _ in range(self.random.randint(0, 250) * (3 if self.meshes.rule else 1) + self.least_storm):
            chance = self.random.random() * (3 if self.meshes.rule else 1)  # a group's turn has more steps
            if chance < 0.02 and len(self.runs) < 3:
                self.start_run()
            elif chance < 0.035 and self.runs:
                self.kill_run(self.random.choice(list(self.runs)))
            elif chance < 0.07 and self.meddling:
                self.meddle()
            else:
                self.tick()
        for run in list(self.runs):
            self.kill_run(run)
        self.calm_down()
        self.now = self.rules.next_opening(self.now)
        self.start_run()
        for _ in range(20_000):
            if not self.runs:
                return
            self.tick()
        raise AssertionError("promise 10: the last run never ends")

    def calm_down(self):
        """Undo what would keep the last run from some node."""

    def start_run(self):
        self.now += 1
        own_node = self.random.choice(["", "", *self.hosts])
        run = Run(f"run-{self.now}", started=self.now, own_node=own_node, gate_patience=30)
        self.runs[run] = workers = {name: Worker(self.first_look(name)) for name in self.hosts}
        for name in workers if self.meshes.rule else ():
            workers[name].member = MemberState(
                readiness.member_state(self.snapshot(run, name)).due
            )  # until its first step

    def first_look(self, name):
        return Progress(self.hosts[name].facts(), self.now, owes_hooks=self.meshes.has_hooks(name))

    def kill_run(self, run):
        del self.runs[run]
        if self.random.random() < 0.5:  # otherwise it was on another machine, and only its silence tells
            self.dead.add(run.id)

    def meddle(self):
        name, kind = self.random.choice(list(self.nodes)), self.random.choice(list(self.limits))
        node, slot = self.nodes[name], self.ledger.slots.get(name)
        match self.random.choice(_MEDDLING):
            case "cordon" if node.in_cluster and not node.unschedulable:
                self.nodes[name] = builders.patched(node, Patch(unschedulable=True), manager="kubectl")
                self.hosts[name].admin_cordon = True
            case "uncordon":
                self.nodes[name] = builders.patched(node, Patch(unschedulable=False))
                self.hosts[name].admin_cordon = False
            case "pause" | "resume" as action:
                self.policies[kind] = self._policy(kind, paused=action == "pause")
            case "delete":
                self.policies.pop(kind, None)
                self.deleted = True
            case "hold":
                self.ledger = overrides.paused(self.ledger, [f"{kind}/fleet"], self.now)
            case "unhold":
                self.ledger = overrides.resumed(self.ledger, self.ledger.pauses)
            case "release" if name in self.ledger.named and (not slot or slot.parked):
                self.ledger = overrides.released(self.ledger, name, self.now, in_cluster=node.in_cluster)
                self.given_up.add(name)
            case "retry":
                self.ledger = overrides.retried(self.ledger, [name])
            case "gate":
                self.rules.flip_gate()

    def tick(self):
        self.now += self.random.choice([0.01, 0.1, 1])
        for run in self.runs:
            self.ledger = self.ledger.with_heartbeat(run.id, self.now) if self.random.random() < 0.2 else self.ledger
        for gate in (gate for policy in self.policies.values() for gate in policy.health_gates):
            problem = "" if self.rules.gate_is_open else "it says no"
            self.readings[gate.id] = GateReading.after(self.readings.get(gate.id), gate, problem, self.now)
            self.rules.note_gate_read(self.now)
        if not self.runs:
            return
        run = self.random.choice(list(self.runs))
        workers = self.runs[run]
        name = self.random.choice([name for name, worker in workers.items() if not worker.done])
        worker = workers[name]
        if worker.intent:
            (seen, decision), worker.intent = worker.intent, None
            self.act(run, worker, seen, decision)
            self.check_budget()
        else:
            seen = self.snapshot(run, name)
            decision = state_machine.decide(seen)
            worker.candidate = queue_order.candidate(seen, decision)
            if self.is_crowded and self.random.random() < 0.5:
                decision = pacing.while_crowded(seen, decision)
            worker.intent = seen, decision
            worker.member = readiness.member_state(seen) if seen.group else worker.member
            if decision.step is Step.TAKE_SLOT and not seen.pending_group_turn:
                self.rules.check_admission(self, name, [policy.kind.name for policy in decision.policies])
        if all(worker.done for worker in workers.values()):
            del self.runs[run]

    def snapshot(self, run, name):
        workers = self.runs.get(run, {})
        unfinished = frozenset(other for other, worker in workers.items() if not worker.done)
        candidates = {other: workers[other].candidate for other in sorted(unfinished) if workers[other].candidate}
        policies = tuple(self.policies[kind] for kind in TARGETS if kind in self.policies)
        matched = {policy.key: frozenset(self.nodes) for policy in policies}
        peers = Peers(matched, (), unfinished, unfinished, frozenset(self.dead), dict(self.nodes), candidates)
        if self.meshes.rule:
            peers = replace(
                peers,
                membership=GroupMembership(self.meshes.of.items() if policies else ()),
                member_states=self.meshes.member_states(workers),
            )
        progress = workers[name].progress if workers else Progress(self.hosts[name].facts(), self.now)
        pods = tuple(self.hosts[name].pods)
        seen = Snapshot(self.now, run, policies, self.ledger, self.nodes[name], progress, peers, pods)
        next_canaries = queue_order.next_canaries(seen, candidates.values())
        return replace(
            seen,
            peers=replace(peers, next_canaries=next_canaries),
            gate_readings=dict(self.readings),
            links=self.meshes.links(name),
        )

    def act(self, run, worker, seen, decision):
        self.steps[decision.step] += 1
        self.acting = run, seen, decision
        if self.carry_out(worker, seen, decision):
            worker.note(*self.work(run, seen, decision))
            worker.done = decision.step is Step.IDLE

    def work(self, run, seen, decision):
        """Does the step's work on the host, and yields its events."""
        name, policies = seen.node.name, decision.policies
        host = self.hosts[name]
        match decision.step:
            case Step.OBSERVE:
                since = seen.slot and seen.slot.since
                yield from (Asked(self.now, since), Observed(host.facts(), self.now, since))
            case Step.PREPARE:
                yield Prepared([policy.revision for policy in policies])
                if host.fate == "no-build":
                    yield Failed(Fault("no build", policies[0].kind.name))
            case Step.RUN_HOOKS:
                self.require_slot(run, name)
                host.services_stopped = True
                yield HooksRan(self.now)
            case Step.ACTIVATE:
                if fault := self.activate(run, seen, policies[0]):
                    yield Failed(fault)
                yield from (Activated([policies[0].revision]), Reported(host.facts(), self.now))
            case Step.VALIDATE:
                yield self.advance(seen, decision.check)
            case Step.ROLL_BACK:
                self.require_empty(run, seen)
                self.meshes.check_reset(name)
                host.driver = decision.inputs["version"]
                yield from (RolledBack(), Reported(host.facts(), self.now))
            case Step.RESUME:
                if not (self.deleted or name in self.given_up):
                    self.validations.check_return(name, host)
                assert not host.is_broken or name in self.given_up, "promise 8: resumed on broken devices"
                host.services_stopped = False
                yield Resumed()
            case Step.FREE_SLOT if self.meshes.has_hooks(name):  # as a new round would
                yield HooksOwed()

    def advance(self, seen, check):
        """Runs a check of the validation, whether it is a command or a pod."""
        name = seen.node.name
        self.require_empty(self.acting[0], seen)
        if self.validations.passes(name, self.hosts[name]):
            return CheckPassed(check.id)
        return Failed(Fault("a wrong result", reason="ValidationFailed"))

    def require_empty(self, run, seen):
        self.require_slot(run, seen.node.name)
        assert not self.hosts[seen.node.name].pods, "promise 5: host work under a pod"
        assert seen.node.unschedulable or not seen.node.in_cluster, "promise 5: host work on a schedulable node"

    def dry_run(self, pods, now):
        return Evictions(self._refusals(pods), began=now)

    def evict(self, pods):
        run, seen, _ = self.acting
        host = self.hosts[seen.node.name]
        self.require_slot(run, seen.node.name)
        self.meshes.check_eviction(seen.node.name)
        host.pods = host.pods if host.fate in ("stuck-pod", "protected") else host.pods[1:]
        return self._refusals(pods)

    def _refusals(self, pods):
        return {pod.uid: "a budget" for pod in pods if self.hosts[self.acting[1].node.name].fate == "protected"}

    def require_slot(self, run, name):
        assert self.ledger.slots[name].run == run.id, "promise 2: a run acts on a node that it does not hold"

    def patch_node(self, node, patch):
        if is_written := super().patch_node(node, patch):
            self.check_patch(node, self.nodes[node.name])
        return is_written

    def check_patch(self, before, after):
        (run, _, decision), name = self.acting, before.name
        host = self.hosts[name]
        if decision.patch and decision.step is not Step.CHECK_LINKS:  # lost links are checked again in service
            self.require_slot(run, name)
        if after.unschedulable and not before.unschedulable:
            assert any(key.endswith("/cordoned-by") for key in after.annotations), "promise 4: an unsigned cordon"
            assert name in self.ledger.slots or name in self.given_up, "promise 2: a cordon with no slot"
        if decision.step is Step.CORDON and not before.unschedulable:
            is_behind = any(getattr(host, kind) != TARGETS[kind] for kind in self.limits)
            may_go_along = name in self.meshes.of and (self.meddling or not is_behind)
            assert host.fate != "no-build" or may_go_along, "promise 1: cordoned although it cannot be upgraded"
            host.drains[run.id] += 1
            assert self.meddling or host.drains[run.id] == 1, "promise 3: drained twice by one run"
            members = [self.hosts[one] for one in self.meshes.members(name)]
            behind = any(getattr(one, kind) != TARGETS[kind] for one in members for kind in self.limits)
            is_unvalidated = name in self.ledger.slots and self.ledger.slots[name].unvalidated  # its cordon was lifted
            assert behind or is_unvalidated, "promise 9: cordoned with nothing to do"
        assert after.unschedulable or not host.admin_cordon, "promise 4: an admin's cordon was lifted"
        if before.unschedulable and not after.unschedulable and name not in self.given_up:
            assert not host.is_broken, "promise 8: a broken node returned"
            self.meshes.check_return(name)

    def activate(self, run, seen, policy):
        name, kind = seen.node.name, policy.kind.name
        host = self.hosts[name]
        self.require_empty(run, seen)
        if kind == "firmware" and "driver" in self.limits and not self.meddling:
            assert host.driver == TARGETS["driver"], "promise 3: firmware before the driver"
        self.meshes.check_reset(name)
        host.services_stopped = True
        host.chips -= host.fate == "breaks" and host.chips == 2
        host.stalled = ("0000:01:00.0",) * (host.fate == "flatlines")
        if host.fate in ("fails", "breaks"):
            return Fault("it failed", kind)
        setattr(host, kind, TARGETS[kind])
        self.rules.note_upgrade(name, kind, self.now)
        return None

    def check_budget(self):
        slots = {name: slot for name, slot in self.ledger.slots.items() if name not in self.given_up}
        for kind, limit in self.limits.items():
            key = f"{kind}/fleet"
            serving = len(self.meshes.turns(name for name, slot in slots.items() if key in slot.serves))
            assert serving <= limit, f"promise 2: {serving} slots serve {key}, whose limit is {limit}"
        out = [
            name
            for name, host in self.hosts.items()
            if name not in self.given_up
            and (host.services_stopped or (self.nodes[name].unschedulable and not host.admin_cordon))
        ]
        assert set(out) <= set(slots), "promise 2: a node is out of service with no slot"
        assert len(self.meshes.turns(out)) <= max(self.limits.values()), "promise 2: too many nodes are out of service"

    def check_end(self):
        for name, host in self.hosts.items():
            node = self.nodes[name]
            verdicts = state_machine.decide(self.snapshot(Run("look", started=0), name)).verdicts
            if name in self.given_up:
                continue
            is_parked = name in self.ledger.slots and self.ledger.slots[name].failed_check
            if host.is_broken or (is_parked if self.deleted else name in self.validations.failing):
                assert self.ledger.slots[name].parked, "promise 8: a broken node gave up its slot"
                assert not verdicts or any("stays out of service" in status.message for _, status in verdicts)
                continue
            assert name not in self.ledger.slots, "promise 8: a healthy node kept its slot"
            assert node.unschedulable == host.admin_cordon, "promises 4 and 8: a healthy node is not as it was"
            assert node.labels.get(GATE) == host.gate, "promise 4: an admin's label was not put back"
            left = [
                key for key in node.annotations if "cordon" in key or key in (protection.ANNOTATION, link_check.REQUEST)
            ]
            assert not left, "promise 4: marks of a turn were left behind"
            assert not host.services_stopped, "promise 8: services were left stopped"
            assert all(status.message for _, status in verdicts if status.state == "Pending"), "promise 10: no reason"
        can_finish = self.meshes.can_finish() and self.validations.can_finish(self.nodes.values())
        if not self.meddling and all(host.fate == "fine" for host in self.hosts.values()) and can_finish:
            for kind in self.limits:
                assert {getattr(host, kind) for host in self.hosts.values()} == {TARGETS[kind]}, "it did not converge"
            assert all(sum(host.drains.values()) <= 1 for host in self.hosts.values()), "promise 3: drained twice"
