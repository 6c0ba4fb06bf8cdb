"""What emptying a node would take, and what stands in the way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....module_utils._host.facts import Facts
from ....module_utils._host.holders import PROBE, Holder
from ....module_utils._host.slurm import SlurmJob
from ..._text import listing
from ..marks import cordon
from ..objects.pods import Evacuation, Pod
from ..policy.component import Need
from ..policy.drain_rules import DrainRules
from ..policy.model import Policy
from ..selectors import Selector
from ..snapshot import Snapshot
from ..states import Reason, State, Status
from ..work import repair_attempts
from ..work.needs import need_of
from ..work.triage import triage
from .disruptions import within_budgets
from .pod_filter import evacuation


@dataclass(frozen=True)
class Drain:
    """The drain that some policies ask for. False if none does: the work disturbs nobody, or their drain is off."""

    policies: tuple[Policy, ...]
    reboot: bool = False

    def __bool__(self) -> bool:
        return bool(self.policies)

    @classmethod
    def for_work(cls, snapshot: Snapshot, policies: Sequence[Policy]) -> Drain:
        return cls(tuple(policy for policy in policies if policy.drain and _disrupts(snapshot, policy)))

    @classmethod
    def for_reboot(cls, policies: Sequence[Policy]) -> Drain:
        return cls(tuple(policy for policy in policies if policy.drain), reboot=True)

    @property
    def timeout(self) -> int:
        return min(rule.timeout for rule in self.rules)

    @property
    def rules(self) -> list[DrainRules]:
        return [policy.drain for policy in self.policies if policy.drain]

    def pods(self, snapshot: Snapshot) -> Evacuation:
        """The pods that must leave the node."""
        rules = self.rules
        if self.reboot or any(policy.component.plans_reboot for policy in self.policies):
            rules = [replace(rule, others=Selector(), spares_none=True) for rule in rules]
        cordoned_at, run = cordon.since(snapshot.node) if is_cordoned(snapshot) else 0, snapshot.run
        pods = _with_holders(snapshot)
        return within_budgets(
            evacuation(pods, rules, gates=run.deploy_gates, namespace=run.namespace, cordoned_at=cordoned_at)
        )

    def awaited(self, snapshot: Snapshot) -> list[tuple[Pod, float]]:
        """The pods that may finish first, each with for how long."""
        rules = [rule for rule in self.rules if rule.waits and not self.reboot]
        foreign = (pod for pod in (_with_holders(snapshot) if rules else ()) if pod.namespace != snapshot.run.namespace)
        running = [pod for pod in foreign if not (pod.finished or pod.owner_kind in ("DaemonSet", "Node"))]
        return [(pod, rule.patience) for rule in rules for pod in running if rule.awaits(pod)]

    def awaited_on_host(self, snapshot: Snapshot) -> list[tuple[SlurmJob | Holder, float]]:
        """The Slurm jobs that may finish first, each with for how long.

        On a host outside a cluster that has no job, the processes that hold a device.
        """
        facts, slot = snapshot.progress.facts, snapshot.slot
        if not (self and facts):
            return []
        if facts.slurm and facts.slurm.is_occupied:
            jobs = facts.slurm.jobs or (SlurmJob("that squeue does not list"),)
            return [(job, max(rule.patience for rule in self.rules)) for job in jobs]
        limits = [rule.patience for rule in self.rules if rule.waits]
        if not limits or snapshot.node.in_cluster or (slot and slot.touched):
            return []
        # A service would never end by itself.
        staying = (holder for holder in facts.holders if holder.service not in snapshot.progress.options.services)
        return [(holder, max(limits)) for holder in staying if holder.command != PROBE]

    def without_awaited(self, snapshot: Snapshot) -> Evacuation:
        """What there will be to evict, if the awaited pods finish."""
        awaited = {pod.uid for pod, _ in self.awaited(snapshot)}
        return self.pods(replace(snapshot, pods=tuple(pod for pod in snapshot.pods or () if pod.uid not in awaited)))

    def blocker(self, snapshot: Snapshot) -> Status | None:
        """Why the drain should not even begin; None if it may."""
        if not self:
            return None
        if snapshot.pods is None:
            return Status(State.PENDING, Reason.TRANSIENT_API_ERROR, "its pods cannot be listed; trying again")
        if taken := self.taken_by_another(snapshot):
            return taken
        if cordon.is_foreign(snapshot.node, snapshot.cordon_owners) and not self._is_only_for_reset(snapshot):
            handover = f"{self.policies[0].kind.key('cordoned-by')}={self.policies[0].name}"
            message = f"someone else cordoned the node; uncordon it, or hand it over with the annotation {handover}"
            return Status(State.PENDING, Reason.EXTERNAL_CORDON, message)
        if refusals := self.without_awaited(snapshot).refusals:
            return Status(State.PENDING, Reason.POD_NOT_EVICTABLE, f"waiting for {refusals}")
        return None

    def taken_by_another(self, snapshot: Snapshot) -> Status | None:
        """The part of `blocker` that also holds under our own cordon."""
        return _taken_by_another(snapshot) if self and not self._is_only_for_reset(snapshot) else None

    def _is_only_for_reset(self, snapshot: Snapshot) -> bool:
        """Whether it serves `ttfleet reset` and no upgrade. It then works under a person's cordon, and keeps it."""
        return all(policy.component.repairs for policy in self.policies) and repair_attempts.is_asked(snapshot)


def _taken_by_another(snapshot: Snapshot) -> Status | None:
    """The status of a node that another tool has taken out, or someone in Slurm; or of which Slurm cannot say."""
    slurm = snapshot.slurm
    if tool := snapshot.taken_by:
        return Status(State.PENDING, Reason.OTHER_MAINTENANCE, f"it is {tool}; it goes ahead once that has ended")
    if slurm and slurm.error and not slurm.is_held:
        message = f"it cannot be drained in Slurm: {slurm.error}; it goes ahead once Slurm answers"
        return Status(State.PENDING, Reason.SLURM_UNREACHABLE, message)
    if slurm and slurm.is_anothers:
        said = "+".join(slurm.state) + (f" ({slurm.reason})" if slurm.reason else "")
        advice = f"it goes ahead after `scontrol update NodeName={slurm.name} State=RESUME`"
        return Status(State.PENDING, Reason.EXTERNAL_CORDON, f"someone else has it as {said} in Slurm; {advice}")
    return None


def _with_holders(snapshot: Snapshot) -> list[Pod]:
    """The node's pods, marked where the host sees them hold a device. A privileged pod's spec need not say so."""
    facts = snapshot.progress.facts
    holding = {holder.pod_uid for holder in (facts.holders if facts else ()) if holder.command != PROBE}
    return [replace(pod, uses_device=True) if pod.uid in holding else pod for pod in snapshot.pods or ()]


def _disrupts(snapshot: Snapshot, policy: Policy) -> bool:
    return need_of(snapshot, policy) is Need.DISRUPT or snapshot.drains_with_group


def is_cordoned(snapshot: Snapshot) -> bool:
    """Whether the node has our cordon."""
    return cordon.is_set(snapshot.node, snapshot.cordon_owners)


def needs_pods(snapshot: Snapshot) -> bool:
    """Whether the planner may look at the node's pods, so that idle nodes cost no list."""
    slot, may_reboot = snapshot.slot, any(policy.component.may_restart for policy in snapshot.claims.owners)
    may_drain_again = slot is not None and (may_reboot or bool(slot.unvalidated))
    return snapshot.node.in_cluster and (may_drain_again or snapshot.drains_with_group or bool(triage(snapshot).due))


def needs_volumes(snapshot: Snapshot) -> bool:
    """Whether the planner may look at the node's attached volumes, as it does before a reboot."""
    is_at_work = snapshot.owns_slot and snapshot.slot is not None and snapshot.slot.touched
    return is_at_work and any(policy.component.may_restart for policy in snapshot.claims.owners)


def stubborn_holders(snapshot: Snapshot, policies: Sequence[Policy], facts: Facts) -> str:
    """The names of the holders that nothing in the turn would remove, so that evicting pods would be in vain."""
    drain = Drain.for_work(snapshot, policies)
    disrupting = [policy for policy in policies if _disrupts(snapshot, policy)]
    if not disrupting or any(policy.component.works_beside_holders for policy in disrupting):
        return ""
    if snapshot.progress.options.has_hooks and drain and not snapshot.progress.hooks_ended:
        return ""
    waited = snapshot.now - snapshot.slot.since if snapshot.slot else 0
    is_awaited = any(isinstance(one, SlurmJob) or waited < limit for one, limit in drain.awaited_on_host(snapshot))
    if is_awaited or (drain and facts.slurm and facts.slurm.is_held):  # a job's last process may linger for a moment
        return ""
    going = {pod.uid for pod in (*drain.pods(snapshot).pods, *(pod for pod, _ in drain.awaited(snapshot)))}
    names = {pod.uid: str(pod) for pod in snapshot.pods or ()}
    staying = (
        holder for holder in facts.holders if holder.pid and holder.pod_uid not in going and holder.command != PROBE
    )
    return listing([str(replace(holder, pod=names.get(holder.pod_uid or "", holder.pod))) for holder in staying])
