"""What each policy wants from a node, and what holds it back, before slots and drains come into it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ....module_utils._host.devices import ZEROS, unreadable
from ....module_utils._host.facts import Facts
from ..._text import listing, timestamp
from ..components import sequence
from ..components.sequence import Standing
from ..ledger.model import Failure, Slot, Validation
from ..marks import cordon, node_status
from ..policy.component import Need
from ..policy.model import Policy, includes_repair
from ..snapshot import Snapshot
from ..states import FAILED, PRESENCE_LABEL, Reason, State, Status
from . import pending_validation, reboot_holds, repair_attempts, repair_holds
from .failures import (
    blame_on_group,
    has_failed_before,
    is_retried,
    own_failure,
    why_deselected,
)
from .host_health import NOT_VALIDATED, is_kubelet_away, why_unhealthy
from .needs import hangs_on_digest, need_of
from .pause import why_held_back

Verdict = tuple[Policy, Status]

UNOBSERVED = Status(State.PENDING, message="not part of the last run; run the playbook on its host")
CHECKING = Status(State.PENDING, message="checking the policy's download", routine=True)
RESUME_FAILED = "its resume hook failed"
SLURM_REFUSED = "it could not be returned to Slurm"
NO_DEVICE = Status(State.PENDING, Reason.NO_DEVICE, "it has no Tenstorrent device; narrow the policy's selector")


@dataclass(frozen=True)
class Triage:
    """A node's policies, split into those that are due and the rest."""

    due: tuple[Policy, ...]
    """Policies that have work to do here and may do it, in the order of that work."""
    settled: tuple[Verdict, ...]
    """Every other policy that selects the node."""

    def verdicts(self, status: Status) -> tuple[Verdict, ...]:
        """Every policy's status, with `status` for those that are due."""
        return (*self.settled, *((policy, status) for policy in self.due))

    def with_due(self, due: Sequence[Policy]) -> Triage:
        """This triage with `due` as the due policies, which lose the status that they had."""
        return Triage(tuple(due), tuple((policy, status) for policy, status in self.settled if policy not in due))


def triage(snapshot: Snapshot) -> Triage:
    """Which of the node's policies are due, and the status of each that is not."""
    standings = [(policy, _standing(snapshot, policy)) for policy in snapshot.claims.owners]
    standings = repair_holds.behind_repair(snapshot, _in_one_drain(snapshot, standings))
    if lack := _driverless(snapshot, [policy for policy, status in standings if status is None]):
        standings = [
            (policy, status or (lack if policy.component.needs_driver else None)) for policy, status in standings
        ]
    standings = sequence.arranged(snapshot.progress.facts, standings)
    due = [policy for policy, status in standings if status is None]
    standings = [(policy, status or reboot_holds.why_not(snapshot, policy, due)) for policy, status in standings]
    return Triage(
        due=tuple(policy for policy, status in standings if status is None),
        settled=(*((policy, status) for policy, status in standings if status), *snapshot.claims.conflicts),
    )


def _in_one_drain(snapshot: Snapshot, standings: list[Standing]) -> list[Standing]:
    """`standings` with every upgrade held back while one is failed or halted here, so that none goes alone."""
    upgrades = [(policy, status) for policy, status in standings if not policy.component.repairs]
    for other, status in upgrades:
        if status and status.state in FAILED and own_failure(snapshot, other):  # not just parked: the work may mend it
            message = f"{other} failed on this node; both go ahead in one drain when it is tried again"
            shared = Status(State.PENDING, Reason.OTHER_UPGRADE_FAILED, message)
        elif status and status.reason == Reason.ROLLOUT_HALTED:
            shared = status
        else:
            continue
        return [(policy, own if policy.component.repairs else own or shared) for policy, own in standings]
    return standings


def unprepared(snapshot: Snapshot, policies: Sequence[Policy]) -> list[Policy]:
    prepared = snapshot.progress.prepared
    return [policy for policy in policies if policy.component.prepares and policy.revision not in prepared]


def _driverless(snapshot: Snapshot, due: list[Policy]) -> Status | None:
    """The status of work that needs a driver, if the node will have none."""
    facts = snapshot.progress.facts
    if facts is None or any(policy.component.loads_driver for policy in due):
        return None
    if any(policy.component.removes_driver for policy in due) or (facts.devices and not facts.driver.loaded):
        message = "the chips cannot be read or flashed without a driver; load one, or apply a driver policy"
        return Status(State.PENDING, Reason.DRIVER_NOT_LOADED, message)
    return None


def may_leave_parking(snapshot: Snapshot, work: Triage, slot: Slot) -> bool:
    """Whether a parked node gets another turn: once for a retry, and else if it is mended or has new work."""
    facts, group_turn = snapshot.progress.facts, snapshot.group_turn
    if (
        facts is None
        or snapshot.progress.obstacle
        or snapshot.node.deleted
        or (group_turn and not group_turn.over)
        or cordon.why_unreadable(snapshot.node)
        or (is_kubelet_away(snapshot.node, slot, facts) and not work.due)
        or (slot.validation is Validation.FAILED and pending_validation.lacking(snapshot, slot))
    ):
        return False
    if not snapshot.node.ready and any(
        failure.reason == Reason.REBOOT_FAILED for failure in snapshot.ledger.failures_of(snapshot.node.name)
    ):
        return False  # its host may well answer, and show the work as done
    if includes_repair(work.due) or (slot.sick and facts.symptoms):
        return not facts.busy and bool(work.due)
    failures = [failure for policy in snapshot.claims.owners if (failure := own_failure(snapshot, policy))]
    if slot.unvalidated and not failures:  # an edit has ended the failure, and only the checks can end the doubt
        failures = list(snapshot.ledger.failures_of(snapshot.node.name))
    if failures and all(failure.retried for failure in failures):
        return True
    if snapshot.run.retry:
        return slot.heartbeat < snapshot.run.started
    return not facts.busy and (
        bool(work.due) or not (why_unhealthy(facts, slot) or slot.parked in (RESUME_FAILED, SLURM_REFUSED))
    )


def _standing(snapshot: Snapshot, policy: Policy) -> Status | None:
    """The node's status under a policy that has nothing to do on it now; None if it has."""
    progress, slot, wanted = snapshot.progress, snapshot.slot, need_of(snapshot, policy)
    if release := snapshot.ledger.released.get(snapshot.node.name):
        message = f"it was given up on at {timestamp(release.at)}; `ttfleet retry {snapshot.node.name}` takes it back"
        return Status(State.PENDING, Reason.RELEASED, message)
    failure, left_out = own_failure(snapshot, policy), "" if slot else why_deselected(snapshot, policy)
    can_work = progress.facts is not None and not progress.obstacle and not left_out
    if failure and not (can_work and is_retried(snapshot, failure)):
        return _after_failure(snapshot, policy, failure, left_out)
    if not slot and (bad_mark := cordon.why_unreadable(snapshot.node)):
        return Status(State.PENDING, Reason.UNREADABLE_MARK, bad_mark)
    if progress.obstacle or progress.facts is None:
        return policy.defect or progress.obstacle or UNOBSERVED
    if policy.component.upgrades_devices and _is_only_here_for_maintenance(snapshot, progress.facts):
        return policy.defect or NO_DEVICE
    if wanted is Need.HOST_MANAGED:
        return Status(State.HOST_MANAGED, Reason.HOST_MANAGED_KMD, policy.component.why_left_alone(progress.facts))
    is_begun = slot is not None and slot.touched and not (slot.parked and policy.component.repairs)
    if not is_begun and (obstacle := policy.component.obstacle(progress.facts)):
        return policy.defect or obstacle
    if wanted is Need.NOTHING:
        unknown = repair_holds.why_unknown(snapshot) if policy.component.repairs and not slot else None
        return unknown or _at_policy(snapshot, policy, progress.facts)
    return _why_not_due(snapshot, policy, wanted, progress.facts)


def _is_only_here_for_maintenance(snapshot: Snapshot, facts: Facts) -> bool:
    """Whether the node has no device, and a policy that is for all nodes keeps the run from passing it over."""
    has_device = facts.devices or facts.other_cards or snapshot.node.labels.get(PRESENCE_LABEL) == "true"
    return not has_device and any(policy.component.selects_all_nodes for policy in snapshot.claims.owners)


def _after_failure(snapshot: Snapshot, policy: Policy, failure: Failure, left_out: str) -> Status:
    """The status of a node whose failure is not tried again now. `left_out` says why it is deselected."""
    slot, said = snapshot.slot, failed(failure, snapshot.slot)
    if policy is snapshot.repair_policy and failure.reason != Reason.VALIDATION_FAILED:
        said = repair_holds.after_failure(snapshot, policy, failure)
        if slot and slot.parked:
            said = replace(said, message=f"{said.message}. The node stays out of service")
    advice = f". It is no longer selected, as {left_out}; `ttfleet retry {failure.node}` forgets the failure"
    return replace(said, message=said.message + advice) if left_out else said


def _why_not_due(snapshot: Snapshot, policy: Policy, wanted: Need | None, facts: Facts) -> Status | None:
    """What holds back the work that the host needs; None if nothing does."""
    slot, component = snapshot.slot, policy.component
    is_ready = policy.revision in snapshot.progress.prepared or component.is_forced
    is_ready = is_ready or (component.repairs and slot is not None and not slot.parked)
    under_way = slot is not None and policy.key in slot.serves and is_ready
    if policy.defect and not (under_way and policy.lacks_source):
        return policy.defect
    if wanted is Need.DISRUPT and (refusal := _pods_on_bare_host(snapshot)):
        return refusal
    flash = None if facts.busy else facts.flash
    if flash and flash.needs_rewrite and wanted is Need.DISRUPT and not component.writes_flash:
        message = "its last flash did not end well; run the firmware policy first, which writes it again"
        return Status(State.PENDING, Reason.OTHER_UPGRADE_FAILED, message)
    if snapshot.run.winding_down and not (under_way and slot and slot.touched):
        return Status(State.PENDING, message="the controller has stopped; the node goes ahead once one runs again")
    if component.repairs:
        has_work = policy.spec["actions"] or (slot and slot.touched) or repair_attempts.is_asked(snapshot)
        return None if under_way and has_work else _why_no_repair(snapshot, policy, facts)
    blank = _blank_chips(snapshot, policy, facts) if wanted is Need.DISRUPT else None
    return blank if under_way else why_held_back(snapshot, policy) or blank


def _why_no_repair(snapshot: Snapshot, policy: Policy, facts: Facts) -> Status | None:
    """What keeps a repair from beginning; None if nothing does."""
    if snapshot.slot and not snapshot.slot.parked and snapshot.slot.serves:
        return Status(State.PENDING, Reason.WAITING_FOR_REPAIR, "it is looked at again once its turn has ended")
    if repair_attempts.is_asked(snapshot):
        return None
    if held := repair_holds.why_left_in_service(snapshot, policy, facts):
        return held
    is_retry = own_failure(snapshot, policy) and policy.spec["actions"]
    if not is_retry and (quarantined := repair_holds.why_quarantined(snapshot, policy, facts)):
        return quarantined
    return why_held_back(snapshot, policy)


def _pods_on_bare_host(snapshot: Snapshot) -> Status | None:
    """The status of a host whose turn would end in a validation that it cannot run. It holds all work of that turn."""
    if snapshot.node.in_cluster or (snapshot.slot and snapshot.slot.touched):
        return None
    for policy in snapshot.claims.owners:
        pods = [check.name for check in policy.checks if not check.command]
        if pods and need_of(snapshot, policy) is Need.DISRUPT:
            why = f"validation {listing(pods)} of {policy} is a pod, which a host outside a cluster cannot run"
            return Status(State.PENDING, Reason.INVALID_POLICY, f"{why}; give such hosts a policy with a command")
    return None


def _at_policy(snapshot: Snapshot, policy: Policy, facts: Facts) -> Status:
    """The status of a node that meets the policy: Done, unless that is still in doubt."""
    slot = snapshot.slot
    if hangs_on_digest(policy, facts) and not node_status.was_compared(snapshot.node, policy):
        return policy.defect or CHECKING
    is_concerned = slot is not None and (slot.sick if policy.component.repairs else bool(slot.bound) or not slot.sick)
    is_unexplained = slot is not None and slot.parked and is_concerned and not has_failed_before(snapshot)
    if slot and is_unexplained and (trouble := why_unhealthy(facts, slot)):
        reason = Reason.VALIDATION_FAILED if trouble == NOT_VALIDATED else policy.component.failed
        return Status(State.FAILED, reason, f"the node stays out of service because {trouble}")
    is_skipped = policy.component.upgrades_devices and facts.has_only_other_cards
    done = Status(State.DONE, Reason.NO_DEVICE) if is_skipped else policy.component.status_at_rest(facts)
    remarks = (done.message, listing(unreadable(facts.devices)), left_alone(facts), blame_on_group(snapshot, policy))
    return replace(done, message="; ".join(filter(None, remarks)))


def left_alone(facts: Facts) -> str:
    """A remark that names the cards that are not ttfleet's. Empty if there is none."""
    return f"left alone: {listing(facts.other_cards)}" if facts.other_cards else ""


def _blank_chips(snapshot: Snapshot, policy: Policy, facts: Facts) -> Status | None:
    """The status of a node whose chips could not be read back. A turn that is under way, or mends a flash, goes on."""
    is_mending = facts.flash is not None and bool(facts.flash.owed_chips)
    if not policy.component.upgrades_devices or is_mending or (snapshot.slot and snapshot.slot.touched):
        return None
    writes_blind = any(one.component.works_blind for one in snapshot.claims.owners if not one.defect)
    blank = unreadable(device for device in facts.devices if not (device.blank == ZEROS and writes_blind))
    message = f"{listing(blank)}; reset it with `ttfleet reset {snapshot.node.name}`, or reboot the host"
    return Status(State.PENDING, Reason.CHIP_UNREADABLE, message) if blank else None


def failed(failure: Failure, slot: Slot | None) -> Status:
    """The status that reports a failure."""
    parked = f". The node stays out of service because {slot.parked}" if slot and slot.parked else ""
    state = State.UNLOAD_FAILED if failure.reason == Reason.UNLOAD_FAILED else State.FAILED
    message = f"{failure.message}{parked}".removeprefix(". ")
    return Status(state, failure.reason, f"in group {failure.group}: {message}" if failure.group else message)
