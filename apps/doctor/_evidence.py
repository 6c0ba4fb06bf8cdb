"""All that the rules may know. It is plain values, so each rule is a pure function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ...plugins.module_utils._host.facts import Facts
from ...plugins.module_utils._host.programs import Programs
from ...plugins.plugin_utils._rules.drain.plan import Drain
from ...plugins.plugin_utils._rules.fleet.host_identity import InventoryHost
from ...plugins.plugin_utils._rules.ledger.model import Failure, Ledger
from ...plugins.plugin_utils._rules.marks import node_status
from ...plugins.plugin_utils._rules.marks.node_status import Record
from ...plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from ...plugins.plugin_utils._rules.policy.component import Kind, Need
from ...plugins.plugin_utils._rules.policy.model import Policy
from ...plugins.plugin_utils._rules.snapshot import Snapshot
from ...plugins.plugin_utils._rules.states import COMPONENT, PRESENCE_LABEL, Reason, State
from ...plugins.plugin_utils._rules.work.failures import lapsed_failures
from ...plugins.plugin_utils._rules.work.needs import need_of
from ...plugins.plugin_utils._rules.work.triage import UNOBSERVED, Triage, triage
from ...plugins.plugin_utils._text import Json, seconds_of
from ._shell import Shell

SETTLING_SECONDS = 60
"""For how long pods, gates and a new installation may be unwell before that means anything."""
_AGENT_LAG_SECONDS = 15
_PREPARING_SECONDS = 1800
_ATTENDED = (Reason.NONE, Reason.WAITING_FOR_CANARY, Reason.CANARY_SOAKING, Reason.HEALTH_GATE_SETTLING)
_GITOPS_MARKS = {"argocd.argoproj.io/": "Argo CD", "toolkit.fluxcd.io/": "Flux"}


def has_flag(deployment: Json, flag: str) -> bool:
    return flag in deployment["spec"]["template"]["spec"]["containers"][0].get("args", ())


@dataclass(frozen=True)
class Case:
    """One node, as a run would see it that retries nothing."""

    snapshot: Snapshot
    host: InventoryHost | None = None
    programs: Programs | None = None
    volumes: tuple[str, ...] = ()
    """The volumes that are attached, though none of its pods uses them."""

    @property
    def name(self) -> str:
        return self.snapshot.node.name

    @property
    def facts(self) -> Facts | None:
        """What the host or its agent has said, or None. Facts that are guessed from labels name no kernel."""
        facts = self.snapshot.progress.facts
        return facts if facts and facts.kernel else None

    @property
    def has_device(self) -> bool:
        return bool(self.facts and self.facts.devices) or self.snapshot.node.labels.get(PRESENCE_LABEL) == "true"

    @property
    def is_of_concern(self) -> bool:
        return self.has_device or any(policy.component.selects_all_nodes for policy in self.snapshot.claims.owners)

    @cached_property
    def records(self) -> dict[Kind, Record]:
        return node_status.read_all(self.snapshot.node)

    @cached_property
    def work(self) -> Triage:
        return triage(self.snapshot)

    @cached_property
    def behind(self) -> list[Policy]:
        """The policies that it differs from, whether or not they may go ahead."""
        owners = (one for one in self.snapshot.claims.owners if self.has_device or one.component.selects_all_nodes)
        return [one for one in owners if not one.defect and need_of(self.snapshot, one) in (Need.LOAD, Need.DISRUPT)]

    @cached_property
    def lapsed(self) -> list[Failure]:
        return lapsed_failures(self.snapshot)

    @cached_property
    def drain(self) -> Drain:
        return Drain.for_work(self.snapshot, self.behind)

    @property
    def is_in_turn(self) -> bool:
        return self.snapshot.slot is not None and self.snapshot.is_live(self.snapshot.slot)

    @property
    def is_in_flux(self) -> bool:
        """Whether a run may have changed its driver or its chips since they were read."""
        read_at = self.snapshot.progress.observed_at if self.host else self.snapshot.now - _AGENT_LAG_SECONDS
        is_overtaken = any(record.observed_at > read_at for record in self.records.values())
        return self.is_in_turn or is_overtaken or bool(self.facts and self.facts.busy)

    @property
    def is_just_done(self) -> bool:
        """Whether it only seems to be behind, because it was read before its turn ended."""
        said = [(policy, self.records.get(policy.kind)) for policy in self.behind]
        return self.is_in_flux and all(one and one.is_about(policy) and one.state == State.DONE for policy, one in said)

    def owner(self, kind: Kind) -> Policy | None:
        return next((policy for policy in self.snapshot.claims.owners if policy.kind == kind), None)

    def policy_of(self, failure: Failure) -> Policy | None:
        return next((policy for policy in self.snapshot.claims.owners if policy.failure_key == failure.policy), None)


@dataclass(frozen=True)
class Lease:
    namespace: str
    holder: str
    renewed: float
    is_live: bool


@dataclass(frozen=True)
class Objects:
    """What a cluster holds beside its nodes, as the API gives it. Empty where there is no cluster."""

    missing_crds: Sequence[str] = ()
    leases: Sequence[Lease] = ()
    manifests: Mapping[str, Json] = field(default_factory=dict)
    """The policies, by key."""
    reports: Mapping[str, Json] = field(default_factory=dict)
    """The NodeReports, by node."""
    # Ours
    deployments: Sequence[Json] = ()
    agents: Sequence[Json] = ()
    jobs: Sequence[Json] = ()
    own_pods: Sequence[Json] = ()
    # Other people's
    pods: Mapping[str, Json] = field(default_factory=dict)
    """The pods whose owner a fix may have to name, by UID."""
    device_services: Sequence[Json] = ()
    """The pods of DaemonSets that use devices, and are not ready."""
    budgets: Sequence[Json] = ()
    needed_services: Mapping[tuple[str, str], tuple[str, frozenset[str]]] = field(default_factory=dict)
    """For each Service, by namespace and name: what a rollout needs it for, and the UIDs of its ready pods."""
    forbidden: Mapping[str, str] = field(default_factory=dict)
    """The API server's refusal, for each resource that could not be listed."""


@dataclass(frozen=True)
class Evidence:
    now: float
    cases: Mapping[str, Case]
    policies: Sequence[Policy] = ()
    ledger: Ledger = field(default_factory=Ledger)
    live_slots: frozenset[str] = frozenset()
    objects: Objects = field(default_factory=Objects)
    shell: Shell = field(default_factory=Shell)
    downloads: Mapping[str, str] = field(default_factory=dict)
    """By the key of each policy whose download was tried: the error, if any."""

    @property
    def leader(self) -> Lease | None:
        return next((lease for lease in self.objects.leases if lease.is_live), None)

    @property
    def has_controller(self) -> bool:
        """Whether the cluster's policies are left to one, even if it is down."""
        return bool(self.leader or self.objects.deployments or (self.objects.leases and not self.shell.inventories))

    def carry_on(self, *nodes: str, from_file: bool = False) -> str:
        """The command that gives failed nodes another try, or has someone finish what was begun."""
        if self.has_controller and not (from_file or self.shell.policy_file):
            return self.shell.ttfleet("retry", *nodes)
        return self.shell.rollout(from_file=from_file)

    def start(self) -> str:
        """The command that gets someone to work on the cluster's policies."""
        if self.objects.deployments:
            deployment = self.objects.deployments[0]
            where = (deployment["metadata"]["name"], "-n", deployment["metadata"]["namespace"])
            if has_flag(deployment, "--observe-only"):
                return self.shell.helm_upgrade(*self.release, "observeOnly=false")
            if not deployment["spec"].get("replicas", 1):
                return self.shell.kubectl("scale", "deployment", *where, "--replicas=1")
            return self.shell.kubectl("rollout", "restart", "deployment", *where)
        return self.shell.rollout() if self.shell.inventories else self.shell.ttfleet("controller")

    @property
    def release(self) -> tuple[str, str]:
        """Helm's name for the installation, and its namespace."""
        if self.objects.deployments:
            metadata = self.objects.deployments[0]["metadata"]
            return metadata["labels"].get("app.kubernetes.io/instance", "ttfleet"), metadata["namespace"]
        return "ttfleet", self.leader.namespace if self.leader else DEFAULT_NAMESPACE

    def own_pods(self, *components: str) -> list[Json]:
        return [pod for pod in self.objects.own_pods if pod["metadata"]["labels"][COMPONENT] in components]

    def is_attended(self, policy: Policy) -> bool:
        """Whether a run seems to be at work on it. While a playbook prepares, only its nodes' status shows that."""
        if self.live_slots or (self.leader and not policy.file):
            return True
        # What a controller wrote says nothing once it is gone.
        oldest = max(
            [self.now - _PREPARING_SECONDS - policy.soak_seconds, *(lease.renewed + 3 for lease in self.objects.leases)]
        )
        own = (case.records.get(policy.kind) for case in self.cases.values())
        recent = (record for record in own if record and record.is_about(policy) and record.since_seconds > oldest)
        return any(
            one.state == State.PENDING and one.reason in _ATTENDED and one.status != UNOBSERVED for one in recent
        )

    def on_host(self, case: Case, *words: str) -> str:
        return self.shell.on_host(case.name, case.host, *words)

    def waiting(self, policy: Policy) -> list[Case]:
        """The nodes that differ from it and have yet to begin."""
        behind = (case for case in self.cases.values() if policy in case.behind)
        return [
            case
            for case in behind
            if not (case.snapshot.slot or case.is_just_done or case.name in self.ledger.released)
        ]

    def condition(self, policy: Policy, name: str) -> Json:
        """A condition of the policy's status. Empty if it is about an earlier edit."""
        status = {} if policy.file else self.objects.manifests.get(policy.key, {}).get("status", {})
        found = (condition for condition in status.get("conditions", ()) if condition["type"] == name)
        return next((one for one in found if one.get("observedGeneration") in (None, policy.generation)), {})

    def git_advice(self, policy: Policy) -> str:
        """A sentence on the policy's GitOps tool, if it has one. It ends a finding whose fix edits the policy."""
        metadata = {} if policy.file else self.objects.manifests.get(policy.key, {}).get("metadata", {})
        marks = " ".join([*metadata.get("labels", ()), *metadata.get("annotations", ())])
        tool = next((tool for mark, tool in _GITOPS_MARKS.items() if mark in marks), "")
        return f". {tool} manages the policy and would revert an edit, so make the same change in git" if tool else ""

    def is_new(self, item: Json) -> bool:
        return self.now < seconds_of(item["metadata"].get("creationTimestamp")) + SETTLING_SECONDS
