"""What Slurm, another tool or the start-up taint holds up, and a reboot that would cost the driver."""

from __future__ import annotations

from collections.abc import Iterator

from ....plugins.plugin_utils._rules.planner import startup_taint
from ....plugins.plugin_utils._rules.states import Reason
from .._evidence import SETTLING_SECONDS, Case, Evidence
from .._findings import Code, Finding


def check(fleet: Evidence, case: Case) -> Iterator[Finding]:
    if case.is_in_turn:
        return
    for rule in (_taken, _slurm, _reboot, _startup_taint):
        yield from rule(fleet, case)


def _taken(fleet: Evidence, case: Case) -> Iterator[Finding]:
    snapshot = case.snapshot
    tool = snapshot.taken_by
    held = [str(policy) for policy in snapshot.claims.owners if fleet.waiting(policy) and not policy.component.repairs]
    if tool and held:
        message = (
            f"it is {tool}, and counts toward the budget of {' and '.join(held)}; let that end, or raise the limit"
        )
        yield Finding(case.name, Code.OTHER_MAINTENANCE, message, [fleet.shell.kubectl("describe", "node", case.name)])


def _slurm(fleet: Evidence, case: Case) -> Iterator[Finding]:
    snapshot, slurm = case.snapshot, case.snapshot.slurm
    if slurm is None or snapshot.slot:
        return
    blocker = case.drain.blocker(snapshot)
    if blocker and blocker.reason == Reason.SLURM_UNREACHABLE:
        yield Finding(case.name, Code.SLURM_UNREACHABLE, blocker.message, [fleet.on_host(case, "scontrol", "ping")])
    elif blocker and slurm.is_anothers:  # whoever drained it has a reason, so resuming it is no fix to offer
        look = fleet.on_host(case, "scontrol", "show", "node", slurm.name)
        yield Finding(case.name, Code.EXTERNAL_CORDON, blocker.message, [look])
    elif slurm.is_held and not case.is_in_flux:
        message = "ttfleet drained it in Slurm, and its slot is gone; the next run checks it and returns it"
        yield Finding(case.name, Code.CORDON_LEFT_BEHIND, message, [fleet.shell.rollout()])


def _reboot(fleet: Evidence, case: Case) -> Iterator[Finding]:
    for policy, status in case.work.settled:
        if status.reason == Reason.DRIVER_WOULD_BE_LOST:
            message = f"{policy} does not reboot it, because {status.message}"
            yield Finding(case.name, Code.DRIVER_WOULD_BE_LOST, message, [fleet.on_host(case, "ls", "/lib/modules")])


def _startup_taint(fleet: Evidence, case: Case) -> Iterator[Finding]:
    """A start-up taint that stays. Not while a policy is at work: whatever holds that up is a finding of its own."""
    node = case.snapshot.node
    if (
        not startup_taint.is_set(node)
        or case.behind
        or case.snapshot.slot
        or fleet.now < node.created + SETTLING_SECONDS
    ):
        return
    why = startup_taint.why_kept(case.snapshot)
    if why or not fleet.leader:
        message = f"it takes no work under the taint {startup_taint.KEY}: {why or 'no run has lifted that'}"
        step = fleet.shell.kubectl("describe", "node", case.name) if why else fleet.start()
        yield Finding(case.name, Code.STARTUP_TAINT, message, [step])
