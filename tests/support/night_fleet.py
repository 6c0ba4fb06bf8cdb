"""A fleet in memory that is patched and rebooted, some of it under Slurm. As with its base, the checks read the hosts."""

import math
from dataclasses import dataclass, field, replace

from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.flash_record import FlashRecord
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.holders import Holder
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.maintenance_record import MaintenanceRecord
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.slurm import (
    SICK_REASON,
    TURN_REASON,
    SlurmJob,
    SlurmNode,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner import progress as events
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.component import Staging
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Fault

from . import sick_fleet


@dataclass
class Host(sick_fleet.Host):
    firmware: str = "19.6.0.0"
    flash_needs_reboot: bool = False
    flash: FlashRecord | None = None
    record: MaintenanceRecord = field(default_factory=MaintenanceRecord)
    asks: bool = False
    asks_for_ever: bool = False
    patch_fails: bool = False
    kubelet_returns: bool = True
    slurm: SlurmNode | None = None
    refuses: str = ""
    """The action that its Slurm does not take."""
    jobs: dict = field(default_factory=dict)
    """When each ends by itself. Outside Slurm they are plain processes."""

    def facts(self):
        facts = super().facts()
        devices = tuple(replace(one, firmware=one.firmware and self.firmware) for one in facts.devices)
        jobs = tuple(
            SlurmJob(str(number), "train", ends if ends < math.inf else 0) for number, ends in self.jobs.items()
        )
        return replace(
            facts,
            devices=devices,
            flash=self.flash,
            holders=(*facts.holders, *(Holder(number, "train") for number in self.jobs)),
            maintenance=self.record,
            reboot_required=self.asks or self.asks_for_ever,
            slurm=self.slurm and replace(self.slurm, jobs=jobs),
        )

    def undergo(self, action):
        super().undergo(action)
        if action == "reboot":
            self.asks, self.firmware = False, self.flash.readback if self.flash else self.firmware


class NightFleet(sick_fleet.SickFleet):
    host_class = Host

    def __init__(self, *policies, bare=(), slurm=(), **options):
        super().__init__(*policies, **{"reports": False, **options})
        self.order, self.returned, self.cancelled = [], [], []
        for name in self.nodes:
            self.nodes[name] = replace(self.nodes[name], in_cluster=name not in bare, boot_id="0")
            self.hosts[name].slurm = SlurmNode(name, ("IDLE",)) if name in slurm else None
            self.hosts[name].pods = [] if name in bare else self.hosts[name].pods
        self.restart()

    def run_again(self, seconds=200):
        """As after an edit to a host, which a playbook sees only when it starts."""
        self.restart()
        return self.wait(seconds)

    def logs(self, name):
        return [entry for entry in self.hosts[name].log if entry != "prepare"]

    def status(self, name, kind="maintenance"):
        return self.said[name, kind]

    def state(self, name, kind="maintenance"):
        return super().state(name, kind)

    def snapshot(self, name):
        seen, host = super().snapshot(name), self.hosts[name]
        host.jobs = {number: ends for number, ends in host.jobs.items() if ends > self.now}
        return replace(seen, peers=replace(seen.peers, taken_out=self._index().taken_out))

    def publish(self, seen, decision):
        self.said = getattr(self, "said", {}) | {(seen.node.name, one.kind.name): it for one, it in decision.verdicts}
        return super().publish(seen, decision)

    def _work(self, seen, decision):
        name, host, step = seen.node.name, self.hosts[seen.node.name], decision.step
        self.order += [name] * (step is Step.TAKE_SLOT and bool(decision.policies))
        if step in (Step.ACTIVATE, Step.REBOOT, Step.VALIDATE):
            self._check(seen)
        if step is Step.TELL_SLURM:
            yield from self._tell_slurm(name, host, **decision.inputs)
        elif step is Step.ACTIVATE:
            failure = self._activate(host, decision)
            yield from (events.Activated([decision.policies[0].revision]), events.Reported(host.facts(), self.now))
            yield from [events.Failed(Fault(failure, decision.policies[0].kind.name))] if failure else ()
        elif step is Step.REBOOT:
            assert not host.pods, f"promise 12: {name} is rebooted under a pod"
            host.boots += 1
            host.undergo("reboot")
            self.down_until[name] = self.now + 10
            if host.kubelet_returns:
                self.nodes[name] = replace(self.nodes[name], boot_id=str(host.boots))
            yield from (events.Rebooted(), events.Reported(host.facts(), self.now))
        elif step is Step.VALIDATE:
            host.log.append("validate")
            yield events.CheckPassed(decision.check.id)
        else:
            yield from super()._work(seen, decision)

    def _check(self, seen):
        assert self.ledger.slots[seen.node.name].run == self.run.id, "promise 2: work with no slot"
        for name in seen.members:
            node, host = self.nodes[name], self.hosts[name]
            assert node.unschedulable or not node.in_cluster, f"promise 5: {name} is schedulable"
            assert not host.slurm or host.slurm.is_closed, f"promise 5: Slurm may start a job on {name}"
            assert not host.jobs, f"promise 5: work under a job on {name}"

    def _tell_slurm(self, name, host, action, now, sickness):
        slurm = host.slurm
        if action == host.refuses:
            yield from (events.SlurmTold(action, now, failed=True), events.Failed(Fault("no", reason="SlurmFailed")))
            return
        if action == "cancel":
            self.cancelled, host.jobs = [*self.cancelled, *host.jobs], {}
        elif action == "quarantine":
            host.slurm = replace(slurm, state=("IDLE", "DRAIN"), reason=SICK_REASON + sickness)
        elif action == "drain" and not slurm.is_anothers:
            host.log += ["drain"] * (not slurm.is_closed)
            reason = slurm.reason or TURN_REASON
            host.slurm = replace(slurm, state=("IDLE", "DRAIN"), reason=reason, drained_at=slurm.drained_at or now)
        elif action == "resume":
            lifts = slurm.is_closed_by_us and not (slurm.is_sick and sickness)
            host.log += ["resume"] * lifts
            undrained = tuple(flag for flag in slurm.state if flag not in ("DRAIN", "DOWN"))
            host.slurm = SlurmNode(name, undrained) if lifts else replace(slurm, drained_at=0)
        yield from (events.Reported(host.facts()), events.SlurmTold(action, now))

    def _activate(self, host, decision):
        policy = decision.policies[0]
        inputs, boot = policy.component.role_inputs(Staging(), decision.policies), str(host.boots)
        inputs |= decision.inputs or {}
        if policy.kind.name == "maintenance":
            return self._maintain(host, inputs, boot)
        if policy.kind.name != "firmware":
            return super()._activate(host, decision)
        if host.flash is None:
            host.log.append("flash")
            host.firmware = host.firmware if host.flash_needs_reboot else policy.target
            host.flash = FlashRecord("unverified", policy.target, policy.revision, (), boot)
        if host.firmware == policy.target:
            host.flash = replace(host.flash, state="verified")
        return "" if host.firmware == policy.target or inputs["allow_reboot"] else "the chips need a reboot"

    def _maintain(self, host, inputs, boot):
        identity, record = inputs["id"], host.record
        if identity in record.done or (not identity and record.owes_reboot("", boot)):
            return ""
        host.log += ["patch"] * bool(inputs["command"])
        if host.patch_fails:
            host.record = replace(record, latest=identity, failure="it exited with code 1")
            return host.record.failure
        host.asks |= inputs["command"] == ["upgrade"]
        reboots = inputs["reboot"] == "Always" or (inputs["reboot"] == "IfRequired" and host.facts().reboot_required)
        host.record = MaintenanceRecord((*record.done, *filter(None, [identity])), identity, boot * reboots)
        return ""
