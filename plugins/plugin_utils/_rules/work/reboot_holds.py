"""What keeps work that plans a reboot from beginning. It is found out before the drain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....module_utils._host.kmd import Driver
from ..policy.model import Policy
from ..snapshot import Snapshot
from ..states import Reason, State, Status


def why_not(snapshot: Snapshot, policy: Policy, due: Sequence[Policy]) -> Status | None:
    """The status of a policy that is among `due`, if the host must not be rebooted for it."""
    facts, slot = snapshot.progress.facts, snapshot.slot
    if not (facts and policy.component.plans_reboot):
        return None
    if not policy.drain and (snapshot.node.in_cluster or facts.slurm):
        message = "a reboot with no drain would kill its workloads; set drain.enable to true, or reboot to Never"
        return Status(State.PENDING, Reason.INVALID_POLICY, message)
    if slot and slot.touched:  # the work fails then, which halts the rollout
        return None
    if any(one.component.removes_driver for one in due):
        return None
    if why := _as_it_will_be(snapshot, facts.driver, due).why_lost_at_boot:
        return Status(State.PENDING, Reason.DRIVER_WOULD_BE_LOST, why)
    return None


def _as_it_will_be(snapshot: Snapshot, driver: Driver, due: Sequence[Policy]) -> Driver:
    """The host's driver after the due work, which builds for each kernel whose headers it has or may install."""
    version = next((policy.target for policy in due if policy.component.loads_driver), None)
    if version is None:
        return driver
    can_fetch = snapshot.progress.options.install_packages
    kernels = (replace(one, driver=version) if one.headers or can_fetch else one for one in driver.newer_kernels)
    return replace(driver, loaded=version, installed=version, newer_kernels=tuple(kernels))
