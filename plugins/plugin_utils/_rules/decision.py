"""What the planner answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from .._text import Json
from .ledger.model import Failure, Ledger, Slot
from .objects.node import Patch
from .objects.pods import Pod
from .policy.model import Policy
from .policy.validation_checks import Check
from .snapshot import Fault, Snapshot
from .work import repair_attempts
from .work.triage import Verdict


class Step(Enum):
    """What is to be done next for a node."""

    IDLE = auto()
    """This run has nothing more to do for the node."""
    WAIT = auto()
    # Work on the host
    OBSERVE = auto()
    PREPARE = auto()
    RUN_HOOKS = auto()
    """The drain hooks alone, because in a group nobody works before everybody has run them."""
    ACTIVATE = auto()
    REBOOT = auto()
    VALIDATE = auto()
    """A check that is a command."""
    ROLL_BACK = auto()
    RESUME = auto()
    TELL_SLURM = auto()
    """The host drains itself in Slurm, returns itself, or cancels its jobs."""
    # Writes to the ledger
    TAKE_SLOT = auto()
    ADOPT = auto()
    BEGIN = auto()
    FAIL = auto()
    CLEAR_FAILURE = auto()
    SAVE = auto()
    SET_PHASE = auto()
    PARK = auto()
    FREE_SLOT = auto()
    # Writes to the cluster
    DRY_RUN = auto()
    """Evictions as a dry run."""
    CORDON = auto()
    EVICT = auto()
    CHECK_LINKS = auto()
    """Ask for the links to be checked."""
    VALIDATE_IN_POD = auto()
    """Start a check that is a pod, or see how far it is. With no check, end the pods of earlier ones."""
    UNCORDON = auto()


@dataclass(frozen=True)
class Decision:
    """The next step for a node, with all that is needed to take it."""

    step: Step
    verdicts: tuple[Verdict, ...] = ()
    """The node's status under each policy; empty to leave it as it is."""
    policies: tuple[Policy, ...] = ()
    """The policies that the step is for."""
    ledger: Ledger | None = None
    patch: Patch | None = None
    evict: tuple[Pod, ...] = ()
    check: Check | None = None
    inputs: Json | None = None
    """What only the planner knows: for ROLL_BACK, the options of the first policy's `rollback_module`; for ACTIVATE,
    further inputs of its role; for REBOOT, its timeout or the command of a power cycle; for TELL_SLURM, the options of
    the module `slurm_node`."""
    foreign: bool = False
    """Another run drives the node and reports on it."""
    soaking: bool = False
    """The step belongs to a check in service, which needs no slot: a canary's soak, or a second look at links."""
    waits_for_group: bool = False
    """Only another member of the node's group can end the wait."""
    reports_pods: bool = False
    """The step tells the node's group how far its drain is, and the group will act on that."""

    @property
    def needs_current_pods(self) -> bool:
        return self.reports_pods or self.step in (Step.ACTIVATE, Step.REBOOT, Step.VALIDATE, Step.ROLL_BACK)


def fail(snapshot: Snapshot, due: Sequence[Policy], fault: Fault, links: tuple[str, ...] = ()) -> Decision:
    """The write that records the fault as a failure of each policy that is to blame."""
    blamed = _blamed(snapshot, due, fault)
    node, at = snapshot.node, max(snapshot.now, snapshot.run.started)
    failures = [
        Failure(
            node.name,
            node.in_cluster,
            policy.failure_key,
            policy.revision,
            at,
            fault.reason or policy.component.failed,
            fault.message,
            group=(snapshot.slot and snapshot.slot.group) or snapshot.group,
            links=links,
        )
        for policy in blamed
    ]
    ledger = snapshot.ledger.with_failures(failures)
    for policy in blamed:
        if policy.component.repairs:
            ledger = repair_attempts.with_failure(snapshot, policy, ledger, fault.message or fault.reason)
    return Decision(Step.FAIL, ledger=ledger)


def _blamed(snapshot: Snapshot, due: Sequence[Policy], fault: Fault) -> Sequence[Policy]:
    """The policies of the kind that the fault names, or else those that were most likely at work."""
    owners, slot = snapshot.claims.owners, snapshot.slot
    if named := [policy for policy in owners if policy.kind.name == fault.kind]:
        return named
    # A repair halts nothing, also where upgrades were to follow it in the same drain.
    if slot and slot.sick and (slot.attempt or not due):
        owners, due = tuple(policy for policy in owners if policy.component.repairs), ()
    served = [policy for policy in owners if slot and policy.key in slot.serves]
    return due or served or [policy for policy in owners if not policy.component.repairs] or owners


def begin(snapshot: Snapshot, slot: Slot, policies: Sequence[Policy]) -> Decision:
    """The write that must come before the host is changed."""
    ledger, old = snapshot.ledger.with_slot(snapshot.node.name, slot), snapshot.slot
    if slot.attempt and not (old and old.attempt):
        ledger = repair_attempts.with_attempt(snapshot, policies[0], slot.attempt, ledger)
    return Decision(Step.BEGIN, policies=tuple(policies), ledger=ledger)


def save_slot(snapshot: Snapshot, slot: Slot) -> Decision:
    return Decision(Step.SAVE, ledger=snapshot.ledger.with_slot(snapshot.node.name, slot))
