"""A generated fleet, on which the real planner and engine carry out a rollout whose turns all take equally long.

That is the run that a plan describes. What is recorded here comes from the steps taken, never from the plan.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, field, replace

from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.holders import Holder
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.drain import disruptions
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.fleet.group_membership import GroupMembership
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.groups import readiness
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import Ledger
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.disruption_budget import (
    DisruptionBudgets,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import Evictions
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner import state_machine
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.progress import (
    Activated,
    Asked,
    Failed,
    Observed,
    Prepared,
    Reported,
    Resumed,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.forecast import forecast, in_order
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.scheduling import queue_order
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import (
    Fault,
    MemberState,
    Peers,
    Progress,
    Run,
    Snapshot,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import State, Status

from . import builders, ports
from .builders import NOW

_GONE = Status(State.PENDING, message="it has left this run")
_PODS = (
    *[{}] * 8,
    *[{"uses_device": False}] * 6,
    {"has_empty_dir": True},
    {"owner_kind": ""},
    {"uses_device": False, "has_empty_dir": True},
    {"uses_device": False, "asks_to_stay": "karpenter.sh/do-not-disrupt"},
    {"uses_device": False, "owner_kind": "DaemonSet"},
    {"uses_device": False, "finished": True},
)
_RULES = {
    "maxParallel": lambda rng: rng.randint(2, 3),
    "maxUnavailable": lambda rng: rng.randint(1, 3),
    "perDomain": lambda _: {"topologyKey": "rack"},
    "canary": lambda rng: {"nodes": rng.randint(1, 2), "soakSeconds": 5},
    "haltOnFailure": lambda _: False,
}


@dataclass
class Host:
    driver: str | None
    firmware: str
    dkms: tuple
    pods: list = field(default_factory=list)
    holding: set = field(default_factory=set)

    def facts(self):
        holders = tuple(Holder(7, "python3", pod.uid) for pod in self.pods if pod.uid in self.holding)
        return builders.facts(self.driver, (self.firmware,) * 2, self.dkms, holders=holders, headers=True)


@dataclass
class Record:
    """What the rollout did with a node."""

    wave: int | None = None
    steps: list = field(default_factory=list)
    evicted: set = field(default_factory=set)
    end: tuple = ()
    """Its last status under each policy."""

    def reasons(self, state):
        return {status.reason for status in self.end if status.state == state}


class Fleet(ports.Ports):
    def __init__(self, seed):
        rng = random.Random(seed)
        self.now, self.ledger, self.hosts, self.nodes, self.budgets = NOW, Ledger(), {}, {}, []
        grouped = {"groupBy": "mesh"} if rng.random() < 0.2 else {}
        kinds = rng.choice([["driver"], ["firmware"], ["driver", "firmware"], ["driver", "firmware"]])
        self.policies = tuple(self._policy(rng, kind, grouped) for kind in kinds)
        for name in (f"n{number}" for number in range(rng.randint(1, 7))):
            self._add_host(rng, name)
        meshes = ((name, node.labels.get("mesh")) for name, node in self.nodes.items())
        self.membership = GroupMembership((name, f"mesh={mesh}") for name, mesh in meshes if mesh and grouped)
        self.run = Run("me", started=NOW, own_node=rng.choice(["", "", "", *self.hosts]))
        self.workers = {name: ports.Worker(Progress(host.facts(), NOW)) for name, host in self.hosts.items()}
        self.records, self.unfinished = defaultdict(Record), set(self.hosts)
        self.candidates, self.next_canaries, self.member_states, self._wave = {}, {}, {}, 0

    def _policy(self, rng, kind, grouped):
        upgrade = {name: draw(rng) for name, draw in _RULES.items() if rng.random() < 0.35} | grouped
        drain = {name: True for name in ("force", "deleteEmptyDir") if rng.random() < 0.2}
        drain |= {"timeoutSeconds": 20, "enable": rng.random() < 0.93}
        return builders.policy(kind, upgrade=upgrade, drain=drain, paused=rng.random() < 0.05)

    def _add_host(self, rng, name):
        driver, firmware = (
            rng.choice(["2.7.0"] * 10 + ["2.8.0"] * 5 + [None]),
            rng.choice(["19.6.0.0"] * 2 + ["19.8.0.0"]),
        )
        dkms = ("tenstorrent/2.7.0",) * (driver is not None and rng.random() < 0.12)
        firmware = "19.9.0.0" if rng.random() < 0.02 else firmware
        # With no driver the firmware cannot be read, so no plan can tell that it needs no flash.
        self.hosts[name] = host = Host(driver, firmware if driver else "19.6.0.0", dkms)
        labels = {"rack": rng.choice("ab"), **rng.choice([{}, {"mesh": "a"}, {"mesh": "a"}, {"mesh": "b"}])}
        in_cluster = rng.random() < 0.85
        cordoned = in_cluster and rng.random() < 0.07
        self.nodes[name] = builders.node(name, labels, in_cluster=in_cluster, unschedulable=cordoned)
        for number in range(rng.randint(0, 3) * in_cluster):
            host.pods.append(pod := builders.pod(f"{name}-{number}", labels={"on": name}, **rng.choice(_PODS)))
            host.holding |= (
                {pod.uid} if driver and not pod.finished and rng.random() < (0.5 if pod.uses_device else 0.1) else set()
            )
        for number in range(rng.choice([0] * 10 + [1, 1, 2])):
            status = {"disruptionsAllowed": (allowed := rng.randint(0, 1)), "expectedPods": 5}
            self.budgets.append(
                {
                    "metadata": {"namespace": "ml", "name": f"{name}-{number}"},
                    "spec": {"selector": {"matchLabels": {"on": name}}},
                    "status": {**status, "currentHealthy": 5, "desiredHealthy": 5 - allowed},
                }
            )

    def mates_of(self, name):
        return [one for one in self.membership.members(self.membership.group(name)) if one != name]

    def plan(self):
        return {one.name: one for one in forecast(self._survey(), self.budgets)}

    def roll_out(self):
        """In each wave all take a slot who can, then those turns end, then the canaries soak."""
        line = in_order(self._survey(), self.budgets)
        self.candidates, self.next_canaries = dict(line[0].peers.candidates), line[0].peers.next_canaries
        names = [one.node.name for one in line]
        while self.unfinished:
            self._wave += 1
            assert self._wave < 50, "the rollout never ends"
            self._settle(names, lambda seen, decision: not seen.slot and decision.step is not Step.TAKE_SLOT)
            for name in names:
                self._settle([name, *self.mates_of(name)], lambda seen, _: not seen.slot, ticks=False)
            self._settle(names, lambda seen, _: seen.slot)
            self._settle(names, lambda _, decision: decision.soaking)
        return self.records

    def _settle(self, names, may_take, *, ticks=True):
        """Takes steps until none is left but to wait for something other than the clock."""
        for _ in range(500):
            moves = [self._step(name, may_take) for name in names]
            if not any(moves):
                return
            self.now += ticks
        raise AssertionError("a wave never ends")

    def _step(self, name, may_take):
        if name not in self.unfinished:
            return False
        seen = self._snapshot(name)
        decision, before = state_machine.decide(seen), (self.member_states.get(name), self.candidates.pop(name, None))
        # As in a playbook, its place stands until the dry run has answered.
        own = before[1] if decision.step is Step.DRY_RUN else queue_order.candidate(seen, decision)
        self.candidates |= {name: own} if own else {}
        self.member_states[name] = readiness.member_state(seen)
        is_news = before != (self.member_states[name], own)
        if not may_take(seen, decision):
            return is_news
        self._carry_out(name, seen, decision)
        return is_news or decision.step is not Step.WAIT or bool(seen.slot) or decision.soaking

    def _survey(self):
        for _ in range(2):
            self.member_states |= {
                name: readiness.member_state(self._snapshot(name), self.budgets) for name in self.hosts
            }
        return [self._snapshot(name) for name in self.hosts]

    def _snapshot(self, name):
        unfinished = frozenset(self.unfinished)
        candidates = {other: one for other, one in self.candidates.items() if other in unfinished}
        able = {other for other, one in candidates.items() if not one.priority}
        known = {other: self.member_states.get(other, MemberState()) for other in self.hosts}
        peers = Peers(
            matched={policy.key: frozenset(self.nodes) for policy in self.policies},
            unfinished=unfinished,
            attended=unfinished,
            nodes=dict(self.nodes),
            candidates=candidates,
            next_canaries={key: tuple(filter(able.__contains__, chosen)) for key, chosen in self.next_canaries.items()},
            membership=self.membership,
            member_states={
                other: one if other in unfinished else replace(one, hindrance=one.hindrance or _GONE)
                for other, one in known.items()
            },
        )
        pods = disruptions.under(self.hosts[name].pods, DisruptionBudgets(self.budgets))
        return Snapshot(
            self.now, self.run, self.policies, self.ledger, self.nodes[name], self.workers[name].progress, peers, pods
        )

    def _carry_out(self, name, seen, decision):
        record, step = self.records[name], decision.step
        self._acting_on = name
        assert self.carry_out(self.workers[name], seen, decision)
        if decision.patch:
            record.steps += [step.name.lower()]
        if step is Step.TAKE_SLOT:
            record.wave = record.wave or self._wave
        elif step is Step.IDLE:
            record.end = tuple(status for _, status in decision.verdicts)
            self.unfinished.remove(name)
        if decision.soaking and "soak as a canary" not in record.steps:
            record.steps += ["soak as a canary"]
        self.workers[name].note(*self._work(name, seen, decision))

    def _work(self, name, seen, decision):
        """Does the step's work on the host, and yields its events."""
        host, record = self.hosts[name], self.records[name]
        match decision.step:
            case Step.OBSERVE:
                since = seen.slot and seen.slot.since
                yield from (Asked(self.now, since), Observed(host.facts(), self.now, since))
            case Step.PREPARE:
                if not host.driver:  # loading one disturbs nobody, so preparing does it
                    host.driver, record.wave = decision.policies[0].target, 0
                    record.steps += [f"driver none -> {host.driver}"]
                yield from (Prepared([one.revision for one in decision.policies]), Reported(host.facts(), self.now))
                for policy in (one for one in decision.policies if one.kind.name == "firmware"):
                    if refusal := policy.component.rules.refusal(host.facts().firmware):
                        yield Failed(Fault(refusal, "firmware"))
            case Step.ACTIVATE:
                policy = decision.policies[0]
                assert not host.facts().holders, "promise 5: host work under a pod"
                record.steps += [f"{policy.kind.name} {getattr(host, policy.kind.name) or 'none'} -> {policy.target}"]
                setattr(host, policy.kind.name, policy.target)
                yield from (Activated([policy.revision]), Reported(host.facts(), self.now))
            case Step.RESUME:
                yield Resumed()

    def dry_run(self, pods, now):
        return Evictions(disruptions.rationed(pods) | _refusals(pods), began=now)

    def evict(self, pods):
        host, gone = self.hosts[self._acting_on], [pod for pod in pods if pod.uid not in _refusals(pods)]
        self.records[self._acting_on].evicted |= set(map(str, gone))
        host.pods = [pod for pod in host.pods if pod.uid not in {one.uid for one in gone}]
        return _refusals(pods)


def _refusals(pods):
    return {pod.uid: "a budget" for pod in pods if pod.budgets and not pod.budgets[0].allowed}
