"""A fleet in memory whose chips fall sick, under the real planner, engine, index and condition.

Its one run is the controller, or with `reports=False` a playbook. The checks read the hosts, never the planner.
"""

import random
from collections import Counter
from dataclasses import dataclass, field, replace

from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.known_chips import KnownChips
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.repair_record import RepairRecord
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._engine.fleet_index import FleetIndex
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.groups import readiness
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import Ledger
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import node_status
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.health import Health
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node_report import NodeReport, Reading
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import Evictions
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner import progress as events
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.component import Staging
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.node_health import health_of
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.scheduling import queue_order
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import (
    Fault,
    Peers,
    Progress,
    Run,
    Snapshot,
    as_judged,
)

from . import builders, ports

FIRST, LAST = "0000:01:00.0", "0000:02:00.0"
_RUNGS = ("rescan", "reset", "reloadDriver", "reboot", "powerCycle", "nothing")


@dataclass
class Host:
    pods: list
    driver: str = "2.7.0"
    cure: str = ""
    """The gentlest action that ends its sickness; empty while it is well. One that a rescan cures is off the bus."""
    loses_driver: bool = False
    """A reload leaves it with none, until a reboot."""
    has_driver: bool = True
    has_agent: bool = True
    is_protected: bool = False
    passes: bool = True
    hangs_under: str = ""
    boots: int = 0
    repair: RepairRecord | None = None
    fields: dict = field(default_factory=dict)
    log: list = field(default_factory=list)

    def facts(self):
        facts = builders.facts(self.driver, boot_id=str(self.boots), known=KnownChips((FIRST, LAST), (FIRST, LAST)))
        first, last = facts.devices
        if not self.has_driver:
            unbound = tuple(replace(one, number=None, firmware=None) for one in facts.devices)
            facts = replace(facts, driver=replace(facts.driver, loaded=None), devices=unbound)
        elif self.cure == "rescan":
            facts = replace(facts, devices=(first,))
        elif self.cure:
            facts = replace(facts, devices=(replace(first, firmware=None, blank="all ones"), last), stalled=(FIRST,))
        return replace(facts, repair=self.repair, **self.fields)

    def undergo(self, action):
        self.log.append(action)
        self.has_driver = not (self.loses_driver and action == "reloadDriver")
        self.cure = "" if self.cure and _RUNGS.index(action) >= _RUNGS.index(self.cure) else self.cure


class SickFleet(ports.Ports):
    host_class = Host

    def __init__(self, *policies, size=5, labels=lambda number: {}, reports=True, seed=0):
        self.policies, self.reports, self.random = policies, reports, random.Random(seed)
        self.now, self.ledger, self.dead, self.run = builders.NOW, Ledger(), set(), None
        names = [f"n{number}" for number in range(1, size + 1)]
        self.hosts = {name: self.host_class([builders.pod(name)]) for name in names}
        self.nodes = {name: builders.node(name, labels(number)) for number, name in enumerate(names)}
        self.drains, self.steps, self.most_out, self.power_cycles = Counter(), Counter(), 0, []
        self._indexed = None, None
        self.restart()

    def restart(self):
        """Kill the run, and start another."""
        self.dead |= {self.run.id} if self.run else set()
        self.now += 1
        self.run = Run(f"run-{self.now}", started=self.now, retry=not self.reports, has_reports=self.reports)
        self.workers = {name: ports.Worker(Progress(host.facts(), self.now)) for name, host in self.hosts.items()}
        self.members, self.candidates, self.down_until = {}, {}, {}

    def wait(self, seconds, pace=1):
        """Each node takes up to one step in each round."""
        for _ in range(int(seconds / pace)):
            self.now += pace
            self.ledger = self.ledger.with_heartbeat(self.run.id, self.now)
            self._write_conditions()
            for name in self.random.sample(list(self.nodes), len(self.nodes)):
                self._step(name)
                turns = {one.group or at for at, one in self.ledger.taken.items() if one.serves and not one.parked}
                self.most_out = max(self.most_out, len(turns))
        return self

    def settle(self, seconds=0):
        """Let a long time pass quickly, with time for the turns that come due."""
        return self.wait(seconds, 20).wait(60)

    def status(self, name, kind="repair"):
        return node_status.read(self.nodes[name], builders.kind_named(kind)).status

    def state(self, name, kind="repair"):
        return f"{self.status(name, kind).state}/{self.status(name, kind).reason}"

    @property
    def cordoned(self):
        return [name for name, node in self.nodes.items() if node.unschedulable]

    def snapshot(self, name):
        index = self._index()
        if not self.reports:
            index.unhealthy = {one for one, host in self.hosts.items() if host.cure}
        worker, slot = self.workers[name], self.ledger.slots.get(name)
        if self.reports and not (slot and slot.run == self.run.id and not slot.parked):
            worker.note(events.Reported(self.hosts[name].facts(), self.now))
        waiting = tuple(one for one, it in self.candidates.items() if it and it.needs_repair and one != name)
        own = self.candidates.get(name)
        peers = Peers(
            ahead=() if own and own.needs_repair else waiting,
            unfinished=self.nodes,
            attended={one for one in self.nodes if not (one in self.ledger.slots and self.ledger.slots[one].parked)},
            nodes=self.nodes,
            candidates={one: it for one, it in self.candidates.items() if it},
            member_states=self.members,
        )
        peers = replace(index.added_to(peers, self.ledger), dead_runs=frozenset(self.dead))
        run, node = replace(self.run, started=self.now) if self.reports else self.run, self.nodes[name]
        progress, pods = as_judged(worker.progress, node), tuple(self.hosts[name].pods)
        return Snapshot(self.now, run, self.policies, self.ledger, node, progress, peers, pods)

    def _index(self):
        basis = self.policies, list(self.nodes.values()), list(self.ledger.slots), self.ledger.failures
        if self._indexed[0] != basis:
            self._indexed = basis, FleetIndex(self.policies)
            for name, node in self.nodes.items():
                self._indexed[1].put(name, node, self.ledger)
        return self._indexed[1]

    def _write_conditions(self):
        for name, node in self.nodes.items() if self.reports else ():
            host = self.hosts[name]
            report = NodeReport(Reading(host.facts(), self.now), generation=1, has_agent=host.has_agent)
            health = health_of(node, report, self.ledger.slots.get(name), is_agent_down=False)
            if health != node.health:
                condition = health.to_condition(node.health, self.now)
                self.nodes[name] = replace(node, health=Health.from_conditions([condition]))

    def _step(self, name):
        if self.now < self.down_until.get(name, 0):
            return
        seen, worker = self.snapshot(name), self.workers[name]
        decision = decide(seen)
        self.candidates[name] = queue_order.candidate(seen, decision)
        self.members |= {name: readiness.member_state(seen)} if seen.group else {}
        self.acting = seen
        if self.carry_out(worker, seen, decision):
            self.steps[decision.step] += 1
            self.drains[name] += decision.step is Step.CORDON
            worker.note(*self._work(seen, decision))
            if decision.step is Step.UNCORDON:
                self.hosts[name].pods = [builders.pod(name)]

    def swap(self, ledger, version):
        return super().swap(Ledger.loads(ledger.dumps(), "the ledger"), version)

    def dry_run(self, pods, now):
        return Evictions(self._refusals(pods), began=now)

    def evict(self, pods):
        host = self.hosts[self.acting.node.name]
        host.pods = host.pods if host.is_protected else []
        return self._refusals(pods)

    def _refusals(self, pods):
        return {pod.uid: "a budget" for pod in pods if self.hosts[self.acting.node.name].is_protected}

    def _work(self, seen, decision):
        name, host = seen.node.name, self.hosts[seen.node.name]
        if decision.step in (Step.ACTIVATE, Step.REBOOT, Step.VALIDATE):
            assert self.ledger.slots[name].run == self.run.id, "promise 2: work with no slot"
            for member in seen.members if decision.step is not Step.VALIDATE else [name]:
                assert self.nodes[member].unschedulable, f"promise 5: work on {name} while {member} is in service"
                assert not self.hosts[member].pods, f"promise 5: work on {name} under a pod on {member}"
        match decision.step:
            case Step.OBSERVE:
                since = seen.slot and seen.slot.since
                yield from (events.Asked(self.now, since), events.Observed(host.facts(), self.now, since))
            case Step.PREPARE:
                host.log.append("prepare")
                yield events.Prepared([policy.revision for policy in decision.policies])
            case Step.ACTIVATE:
                self._activate(host, decision)
                yield from (events.Activated([decision.policies[0].revision]), events.Reported(host.facts(), self.now))
            case Step.REBOOT:
                host.boots += 1
                host.undergo("powerCycle" if decision.inputs else "reboot")
                self.down_until[name] = self.now + 20
                self.power_cycles += [(self.now, name)] * bool(decision.inputs)
                yield from (events.Rebooted(), events.Reported(host.facts(), self.now))
            case Step.VALIDATE:
                host.log.append("validate")
                yield (
                    events.CheckPassed(decision.check.id)
                    if host.passes
                    else events.Failed(Fault("no", reason="ValidationFailed"))
                )
            case Step.RESUME:
                yield events.Resumed()

    def _activate(self, host, decision):
        policy = decision.policies[0]
        if policy.kind.name == "driver":
            host.log.append("upgrade")
            host.driver = policy.version
            host.cure = "reset" if host.hangs_under == policy.version else host.cure
            return
        inputs = policy.component.role_inputs(Staging(), decision.policies) | decision.inputs
        tried = list(host.repair.tried) if host.repair and host.repair.attempt == inputs["attempt"] else []
        for action in inputs["actions"]:
            if action not in tried and (host.cure or (action == "reset" and inputs["always_reset"])):
                tried.append(action)
                host.undergo(action)
        host.repair = RepairRecord(inputs["attempt"], tuple(tried), finished_in=str(host.boots))
