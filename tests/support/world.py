"""A fleet in memory, on which several runs of the real planner race each other, an admin and the clock.

A worker first decides and only later acts, so its decision may be stale by then, as a real one's may.
The checks read the world's own state, never the planner's opinion of it.
"""

import random
from collections import Counter
from dataclasses import dataclass, field, replace

from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._fleet import planner
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._fleet.ledger import Ledger
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._fleet.nodes import Patch
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._fleet.planner import Step
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._fleet.snapshot import (
    Fault,
    Peers,
    Progress,
    Run,
    Snapshot,
)

from . import builders
from .builders import GATE, NOW

TARGETS = {"driver": "2.8.0", "firmware": "19.8.0.0"}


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
    drains: Counter = field(default_factory=Counter)

    def facts(self):
        return builders.facts(self.driver, (self.firmware,) * self.chips)


@dataclass
class Worker:
    progress: Progress
    intent: tuple | None = None
    done: bool = False


class World:
    def __init__(self, seed, *, meddling):
        self.random = rng = random.Random(seed)
        self.meddling = meddling
        self.now, self.ledger, self.runs, self.dead = NOW, Ledger(), {}, set()
        self.hosts, self.nodes = {}, {}
        self.limits = {kind: rng.randint(1, 3) for kind in rng.choice([["driver"], ["firmware"], list(TARGETS)] * 2)}
        self.halts = rng.random() < 0.5
        self.policies = {kind: self._policy(kind) for kind in self.limits}
        for name in (f"n{number}" for number in range(rng.randint(1, 6))):
            fate = rng.choice(["fine"] * 8 + ["no-build", "fails", "breaks", "stuck-pod"])
            self.hosts[name] = host = Host(
                driver=rng.choice(["2.7.0", "2.7.0", "2.8.0"]),
                firmware=rng.choice(["19.6.0.0", "19.6.0.0", "19.8.0.0"]),
                fate=fate,
                gate=rng.choice([None, None, "true", "false"]),
                pods=[builders.pod(f"{name}-{number}") for number in range(rng.randint(0, 2))],
            )
            self.nodes[name] = builders.node(
                name, {GATE: host.gate} if host.gate else {}, in_cluster=rng.random() < 0.8
            )
            host.pods = host.pods if self.nodes[name].in_cluster else []

    def _policy(self, kind, **spec):
        upgrade = {"maxParallel": self.limits[kind], "haltOnFailure": self.halts}
        return builders.policy(kind, upgrade=upgrade, drain={"timeoutSeconds": 30}, **spec)

    def play(self):
        """Chaos, and then one undisturbed run."""
        self.start_run()
        for _ in range(self.random.randint(0, 250)):
            chance = self.random.random()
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
        self.start_run()
        for _ in range(20_000):
            if not self.runs:
                return
            self.tick()
        raise AssertionError("promise 10: the last run never ends")

    def start_run(self):
        self.now += 1
        run = Run(f"run-{self.now}", started=self.now)
        self.runs[run] = {name: Worker(Progress(host.facts(), self.now)) for name, host in self.hosts.items()}

    def kill_run(self, run):
        del self.runs[run]
        if self.random.random() < 0.5:  # otherwise it was on another machine, and only its silence tells
            self.dead.add(run.id)

    def meddle(self):
        name, kind = self.random.choice(list(self.nodes)), self.random.choice(list(self.limits))
        action, node = (
            self.random.choice(["cordon", "cordon", "uncordon", "pause", "resume", "delete"]),
            self.nodes[name],
        )
        if action == "cordon" and node.in_cluster and not node.unschedulable:
            self.nodes[name] = builders.patched(node, Patch(unschedulable=True), manager="kubectl")
            self.hosts[name].admin_cordon = True
        elif action == "uncordon":
            self.nodes[name] = builders.patched(node, Patch(unschedulable=False))
            self.hosts[name].admin_cordon = False
        elif action in ("pause", "resume"):
            self.policies[kind] = self._policy(kind, paused=action == "pause")
        elif action == "delete":
            self.policies.pop(kind, None)

    def tick(self):
        self.now += self.random.choice([0.01, 0.1, 1])
        for run in self.runs:
            self.ledger = self.ledger.with_heartbeat(run.id, self.now) if self.random.random() < 0.2 else self.ledger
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
            worker.intent = seen, planner.decide(seen)
        if all(worker.done for worker in workers.values()):
            del self.runs[run]

    def snapshot(self, run, name):
        workers = self.runs.get(run, {})
        unfinished = frozenset(other for other, worker in workers.items() if not worker.done)
        policies = tuple(self.policies[kind] for kind in TARGETS if kind in self.policies)
        matched = {policy.key: frozenset(self.nodes) for policy in policies}
        peers = Peers(matched, (), unfinished, unfinished, frozenset(self.dead))
        progress = workers[name].progress if workers else Progress(self.hosts[name].facts(), self.now)
        return Snapshot(
            self.now, run, policies, self.ledger, self.nodes[name], progress, peers, tuple(self.hosts[name].pods)
        )

    def act(self, run, worker, seen, decision):
        name, step = seen.node.name, decision.step
        host = self.hosts[name]

        def note(**changes):
            worker.progress = replace(worker.progress, **changes)

        if decision.ledger is not None and self.ledger == seen.ledger:
            self.ledger = decision.ledger
            note(
                fault=None if step is Step.FAIL else worker.progress.fault,
                resumed=worker.progress.resumed and step is not Step.RELEASE,
            )
        elif decision.patch and self.nodes[name] == seen.node:
            self.apply_patch(run, name, decision.patch)
        elif step is Step.OBSERVE:
            note(facts=host.facts(), observed_at=self.now, observed_in=seen.slot and seen.slot.since)
        elif step is Step.PREPARE:
            note(prepared=worker.progress.prepared | {policy.revision for policy in decision.policies})
            note(fault=Fault("no build", decision.policies[0].kind.name) if host.fate == "no-build" else None)
        elif step is Step.EVICT:
            self.require_slot(run, name)
            host.pods = host.pods if host.fate == "stuck-pod" else host.pods[1:]
        elif step is Step.ACTIVATE:
            fault = self.activate(run, seen, decision.policies[0])
            note(attempted=worker.progress.attempted | {decision.policies[0].revision}, fault=fault, facts=host.facts())
        elif step is Step.RESUME:
            assert host.chips == 2, "promise 8: services resumed on broken devices"
            host.services_stopped = False
            note(resumed=True)
        worker.done = step is Step.REST

    def require_slot(self, run, name):
        assert self.ledger.slots[name].run == run.id, "promise 2: a run acts on a node that it does not hold"

    def apply_patch(self, run, name, patch):
        self.require_slot(run, name)
        host, before = self.hosts[name], self.nodes[name]
        self.nodes[name] = after = builders.patched(before, patch)
        if after.unschedulable and not before.unschedulable:
            assert host.fate != "no-build", "promise 1: cordoned although it cannot be upgraded"
            assert any(key.endswith("/cordoned-by") for key in patch.annotations), "promise 4: an unsigned cordon"
            host.drains[run.id] += 1
            assert self.meddling or host.drains[run.id] == 1, "promise 3: drained twice by one run"
            behind = any(getattr(host, kind) != TARGETS[kind] for kind in self.limits)
            assert behind, "promise 9: cordoned with nothing to do"
        assert after.unschedulable or not host.admin_cordon, "promise 4: an admin's cordon was lifted"
        assert after.unschedulable or not before.unschedulable or host.chips == 2, "promise 8: a broken node returned"

    def activate(self, run, seen, policy):
        name, kind = seen.node.name, policy.kind.name
        host = self.hosts[name]
        self.require_slot(run, name)
        assert not host.pods, "promise 5: host work under a pod"
        assert seen.node.unschedulable or not seen.node.in_cluster, "promise 5: host work on a schedulable node"
        if kind == "firmware" and "driver" in self.limits and not self.meddling:
            assert host.driver == TARGETS["driver"], "promise 3: firmware before the driver"
        host.services_stopped = True
        if host.fate == "breaks":
            host.chips = 1
        if host.fate in ("fails", "breaks"):
            return Fault("it failed", kind)
        setattr(host, kind, TARGETS[kind])
        return None

    def check_budget(self):
        for kind, limit in self.limits.items():
            key = f"{kind}/fleet"
            serving = sum(key in slot.serves for slot in self.ledger.slots.values())
            assert serving <= limit, f"promise 2: {serving} slots serve {key}, whose limit is {limit}"
        out = [
            name
            for name, host in self.hosts.items()
            if host.services_stopped or (self.nodes[name].unschedulable and not host.admin_cordon)
        ]
        assert set(out) <= set(self.ledger.slots), "promise 2: a node is out of service with no slot"
        assert len(out) <= max(self.limits.values()), "promise 2: too many nodes are out of service"

    def check_end(self):
        for name, host in self.hosts.items():
            node = self.nodes[name]
            if host.chips < 2:
                assert self.ledger.slots[name].parked, "promise 8: a broken node gave up its slot"
                verdicts = planner.decide(self.snapshot(Run("look", started=0), name)).verdicts
                assert not verdicts or any("stays out of service" in status.message for _, status in verdicts)
                continue
            assert name not in self.ledger.slots, "promise 8: a healthy node kept its slot"
            assert node.unschedulable == host.admin_cordon, "promises 4 and 8: a healthy node is not as it was"
            assert node.labels.get(GATE) == host.gate, "promise 4: an admin's label was not put back"
            assert not node.annotations, "promise 4: marks of a cordon were left behind"
            assert not host.services_stopped, "promise 8: services were left stopped"
        if not self.meddling and all(host.fate == "fine" for host in self.hosts.values()):
            for kind in self.limits:
                assert {getattr(host, kind) for host in self.hosts.values()} == {TARGETS[kind]}, "it did not converge"
            assert all(sum(host.drains.values()) <= 1 for host in self.hosts.values()), "promise 3: drained twice"
