"""All that the planner may know when it decides for one node."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Set
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property

from ...module_utils._host.facts import Facts
from ...module_utils._host.slurm import SlurmNode
from .fleet import matching
from .fleet.group_membership import GroupMembership
from .ledger.model import SILENCE_SECONDS, GroupTurn, Ledger, Rollout, Slot
from .marks.cordon import DEFAULT_GATES, Owner
from .objects import health
from .objects.node import Node
from .objects.pods import DEFAULT_NAMESPACE, Evictions, Pod
from .policy.component import HostOptions
from .policy.health_gates import GateReading
from .policy.model import Policy
from .states import Status


@dataclass(frozen=True)
class Run:
    """The identity and the settings of one playbook run, or of one controller."""

    id: str
    process: str = ""
    started: float = 0
    retry: bool = True
    """Try again the nodes that failed before this run began."""
    maintenance: bool = False
    require_presence: bool = True
    deploy_gates: tuple[str, ...] = DEFAULT_GATES
    namespace: str = DEFAULT_NAMESPACE
    work_timeout: float = 1800
    winding_down: bool = False
    """Finish the nodes whose work has begun, return the others to service, and start nothing."""
    own_node: str = ""
    gate_patience: float = math.inf
    """For how long the run waits at a closed health gate."""
    has_reports: bool = False
    """The run's facts come from the agents, so a host need not be asked again and again."""
    forks: float = math.inf
    by: str = ""
    """Who runs it, for the nodes' histories."""

    @property
    def again(self) -> str:
        """What gives a failed node another try, to end a sentence."""
        return "run again" if self.retry else "run `ttfleet retry`"


@dataclass(frozen=True)
class Fault:
    """A failure that host work reported. With no kind it counts against every policy at work on the node."""

    message: str
    kind: str = ""
    reason: str = ""


@dataclass(frozen=True)
class RunningCheck:
    """A check of a validation that has been started."""

    id: str
    began: float
    boot_id: str
    delay: str = ""
    """What its pod waits for."""


@dataclass(frozen=True)
class Progress:
    """What this run has seen and done on a host. Losing it is safe: it only saves doing things twice."""

    facts: Facts | None = None
    observed_at: float = 0
    observed_in: float | None = None
    """The `since` of the slot under which the facts were read."""
    read_at: float = 0
    """When the host itself was last asked, whether or not it answered."""
    obstacle: Status | None = None
    """Why the host cannot be worked on, such as being unreachable."""
    options: HostOptions = field(default_factory=HostOptions)
    prepared: frozenset[str] = frozenset()
    """The revisions of the policies that the host is prepared for."""
    attempted: frozenset[str] = frozenset()
    """The revisions of the policies whose work has run in this turn."""
    ever_attempted: frozenset[str] = frozenset()
    """The revisions of the policies whose work has run in this run."""
    fault: Fault | None = None
    evictions: Evictions = field(default_factory=Evictions)
    dry_run: Evictions = field(default_factory=Evictions)
    """What the last dry run of the evictions met."""
    owes_hooks: bool = False
    """The playbook runs the drain hooks when it is asked to, and has not yet."""
    hooks_ended: float = 0
    rebooted: bool = False
    resumed: bool = False
    resume_failed: bool = False
    has_waited: bool = False
    """The turn has waited since the host last gave its facts."""
    waited_at: float = 0
    """The turn's last wait before the work began."""
    gave_way: bool = False
    """Another tool has had the node during this turn, so the turn must begin afresh."""
    slurm_silent_since: float = 0
    jobs_cancelled_at: float = 0
    slurm_failed: frozenset[str] = frozenset()
    """The actions that Slurm did not take."""
    check: RunningCheck | None = None
    passed: frozenset[str] = frozenset()
    """The checks that the host has passed since it was last changed."""
    rolled_back: bool = False
    losses: int = 0
    """How many Jobs in a row ended without an answer."""
    unanswered: str = ""
    """The revision that one of those Jobs was activating."""


def as_judged(progress: Progress, node: Node) -> Progress:
    """`progress` with the chips that an admin has accepted as they are, on the Node or in the inventory."""
    written = node.annotations.get(health.ACCEPTED, "").replace(",", " ").split()
    accepted = tuple(address.lower() for address in (*written, *progress.options.accepted_chips))
    if progress.facts is None or progress.facts.accepted == accepted:
        return progress
    return replace(progress, facts=replace(progress.facts, accepted=accepted))


class Priority(IntEnum):
    """A node's rank in the queue. It lets all nodes of a lower value finish first."""

    ORDINARY = 0
    BLOCKED = 1
    OWN = 2
    CONTROL_PLANE = 3
    LAST = 4
    """Its reboot ends the run for good, or takes ttfleet and a part of the control plane at once."""


@dataclass(frozen=True)
class Candidate:
    """A node that is on its way to a slot, or has one."""

    name: str
    keys: frozenset[str] = frozenset()
    priority: Priority = Priority.ORDINARY
    busy: bool = False
    traits: tuple[str, ...] = ()
    group: str = ""
    barred: frozenset[str] = frozenset()
    """The keys of the policies whose canary.selector leaves it out."""
    needs_repair: bool = False


@dataclass(frozen=True)
class CanaryPool:
    """The nodes of a policy that its canary.selector selects."""

    selected: set[str] = field(default_factory=set)
    up_to_date: set[str] = field(default_factory=set)
    """The selected nodes that are known to run the policy's version already."""
    left_alone: set[str] = field(default_factory=set)
    """The selected nodes that the policy will never upgrade, since DKMS or another policy has them."""


@dataclass(frozen=True)
class MemberState:
    """What the other members of a node's group need to know of it. The defaults are for one not yet looked at."""

    due: frozenset[str] = frozenset()
    """The policies that would disturb it now."""
    behind: bool = True
    ready: bool = False
    hindrance: Status | None = None
    """Why waiting will not make it ready."""
    busy: bool = False
    blocked: bool = False


@dataclass(frozen=True)
class Links:
    """A node's Ethernet links, as its fabric agent reports them."""

    channels: Mapping[str, Set[int]]
    """The channels that are up, for each chip."""
    answers: str = ""
    """The request after which they were found."""


@dataclass(frozen=True)
class Peers:
    """The rest of the fleet, as far as one node's turn depends on it."""

    matched: Mapping[str, Set[str]] = field(default_factory=dict)
    """The nodes of each policy."""
    ahead: tuple[str, ...] = ()
    """Nodes of this run that wait for a slot and come first."""
    unfinished: Container[str] = frozenset()
    """Nodes that this run is not done with."""
    attended: Container[str] = frozenset()
    """The unfinished nodes that the run gets to without this node having to give way."""
    dead_runs: frozenset[str] = frozenset()
    nodes: Mapping[str, Node] = field(default_factory=dict)
    """At least the nodes that are down, hold a slot, are ahead or run the control plane, if `budget.needs_nodes`."""
    candidates: Mapping[str, Candidate] = field(default_factory=dict)
    next_canaries: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The nodes that each policy would like for its next canaries."""
    canary_pools: Mapping[str, CanaryPool] = field(default_factory=dict)
    seen: Container[str] = frozenset()
    """At least the hosts outside a cluster that this run knows of. Another slice's are not among them."""
    membership: GroupMembership = field(default_factory=GroupMembership)
    member_states: Mapping[str, MemberState] = field(default_factory=dict)
    """The state of at least each member of this node's group."""
    cabled: GroupMembership = field(default_factory=GroupMembership)
    """The nodes that share a fabric, whichever policy has them."""
    unhealthy: Set[str] = frozenset()
    """The nodes that are known to have a sick chip."""
    taken_out: Mapping[str, str] = field(default_factory=dict)
    """The nodes that another tool has taken out of service, each with words that say which."""
    unread: Container[str] = frozenset()
    """The nodes of which the controller cannot tell yet whether they are due."""


@dataclass(frozen=True)
class Snapshot:
    now: float
    run: Run
    policies: tuple[Policy, ...]
    ledger: Ledger
    node: Node
    progress: Progress
    peers: Peers = field(default_factory=Peers)
    pods: tuple[Pod, ...] | None = ()
    """The node's pods; None if they could not be read."""
    pods_are_current: bool = True
    volumes: tuple[str, ...] = ()
    """Volumes still attached, though no pod here uses them. Looked for only where a reboot may follow."""
    gate_readings: Mapping[str, GateReading] = field(default_factory=dict)
    links: Links | None = None

    @cached_property
    def claims(self) -> matching.Claims:
        return matching.claims(self.policies, self.node, self.ledger, require_presence=self.run.require_presence)

    @property
    def repair_policy(self) -> Policy | None:
        return next((policy for policy in self.claims.owners if policy.component.repairs and not policy.defect), None)

    @property
    def cordon_owners(self) -> list[Owner]:
        return [(policy.kind, policy.name) for policy in self.claims.owners]

    @property
    def taken_by(self) -> str:
        """Which other tool has the node, by its marks or by a NodeMaintenance. Empty if none has."""
        return self.node.taken_by or self.peers.taken_out.get(self.node.name, "")

    @property
    def slurm(self) -> SlurmNode | None:
        return self.progress.facts.slurm if self.progress.facts else None

    @property
    def slot(self) -> Slot | None:
        return self.ledger.slots.get(self.node.name)

    @cached_property
    def members(self) -> tuple[str, ...]:
        """The nodes that take their turn with this one, itself included."""
        name, membership, released = self.node.name, self.peers.membership, self.ledger.released
        group = membership.group(name)
        if not group or name in released:
            return (name,)
        return tuple(sorted(member for member in membership.members(group) if member not in released))

    @property
    def group(self) -> str:
        """The name of the node's group; empty if it goes alone."""
        return self.peers.membership.group(self.node.name) if len(self.members) > 1 else ""

    @property
    def member_states(self) -> dict[str, MemberState]:
        """The state of each other member of the node's group."""
        return {
            name: self.peers.member_states.get(name) or MemberState() for name in self.members if name != self.node.name
        }

    @property
    def group_turn(self) -> GroupTurn | None:
        """The turn that the node has joined."""
        group_turn = self.ledger.group_turns.get(self.slot.group) if self.slot else None
        return group_turn if group_turn and self.node.name in group_turn.joined else None

    @property
    def pending_group_turn(self) -> GroupTurn | None:
        """The turn that waits for the node to join."""
        group_turn = self.ledger.group_turns.get(self.group)
        return group_turn if group_turn and self.node.name in group_turn.awaited else None

    @property
    def drains_with_group(self) -> bool:
        """Whether its group disturbs the node, whatever it needs itself."""
        if self.slot and not self.slot.parked:
            return bool(self.slot.group)
        return bool(self.group) and (
            self.pending_group_turn is not None or any(member.due for member in self.member_states.values())
        )

    def rollout(self, policy: Policy) -> Rollout:
        return self.ledger.rollout(policy.failure_key, policy.stamp)

    def matched(self, policy: Policy) -> Set[str]:
        """The names of the policy's nodes."""
        return self.peers.matched.get(policy.key, frozenset())

    @property
    def owns_slot(self) -> bool:
        """Whether this run drives the node."""
        return self.slot is not None and self.slot.is_driven_by(self.run.id)

    def is_live(self, slot: Slot) -> bool:
        """Whether some run is still driving the slot's node."""
        if slot.parked or slot.run in self.peers.dead_runs:
            return False
        return slot.run == self.run.id or self.now - slot.heartbeat < SILENCE_SECONDS
