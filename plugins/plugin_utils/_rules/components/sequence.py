"""The order of a node's driver and firmware work, such that its chips never run a pair that does not work together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ....module_utils._compatibility import bridge, conflict, traits
from ....module_utils._host.facts import Facts
from ....module_utils._versions import firmware_order
from ..policy.component import Kind
from ..policy.model import Policy
from ..states import Reason, State, Status
from .registry import DRIVER, FIRMWARE, KINDS

Standing = tuple[Policy, Status | None]
"""A policy with its status on a node. With no status, the policy is due."""


@dataclass(frozen=True)
class _Route:
    """The order that works for a node's driver and firmware, or the kinds that are held because none does."""

    firmware_first: bool = False
    obstacle: str = ""
    """Why no order works."""
    held: tuple[Kind, ...] = ()

    def in_order(self, policies: Sequence[Policy]) -> list[Policy]:
        kinds = (FIRMWARE, *KINDS) if self.firmware_first else KINDS
        return sorted(policies, key=lambda policy: (not policy.component.repairs, kinds.index(policy.kind)))

    def possible(self, policies: Sequence[Policy]) -> list[Policy]:
        return self.in_order([policy for policy in policies if policy.kind not in self.held])


def in_order(facts: Facts | None, policies: Sequence[Policy]) -> list[Policy]:
    """The policies in the order of their work: the driver first, unless the chips need the new firmware for it."""
    return _route(facts, policies).in_order(policies)


def possible(facts: Facts | None, policies: Sequence[Policy]) -> list[Policy]:
    """The policies that some order can carry out, in that order."""
    return _route(facts, policies).possible(policies)


def arranged(facts: Facts | None, standings: Sequence[Standing]) -> list[Standing]:
    """`standings` with the due policies in order, and a status for those that no order can carry out."""
    due = [policy for policy, status in standings if status is None]
    route = _route(facts, due)
    hold = Status(State.PENDING, Reason.INCOMPATIBLE_VERSIONS, route.obstacle)
    rest = [(policy, status or hold) for policy, status in standings if status or policy.kind in route.held]
    return [*((policy, None) for policy in route.possible(due)), *rest]


def _route(facts: Facts | None, policies: Sequence[Policy]) -> _Route:
    policies = [policy for policy in policies if policy.kind in (DRIVER, FIRMWARE)]
    if facts is None or not policies or not all(policy.component.upgrades_devices for policy in policies):
        return _Route()
    targets, running = {policy.kind: policy.target for policy in policies}, facts.firmware
    chips = [device for device in facts.devices if device.address in running]
    names = {name for chip in chips for name in traits(chip.architecture, chip.board, chip.serial)}
    old = [(traits(chip.architecture, chip.board, chip.serial), chip.firmware) for chip in chips]
    old_driver = facts.driver.loaded or targets.get(DRIVER, "")  # a first load comes before any turn
    driver, firmware = targets.get(DRIVER, old_driver), targets.get(FIRMWARE)
    if not driver or (firmware and not firmware_order(firmware)):
        return _Route()
    if firmware and (why := conflict(names, driver, firmware)):
        held = (FIRMWARE,) if driver == old_driver else (DRIVER, FIRMWARE)
        return _Route(obstacle=f"{why}; ask for a driver and a firmware that work together", held=held)
    objections = (conflict(chip, driver, version) for chip, version in old if version and driver != old_driver)
    if not (why := next(filter(None, objections), "")):
        return _Route()
    if not firmware:
        return _Route(obstacle=f"{why}; let a firmware policy go ahead with it, or choose another", held=(DRIVER,))
    if not (why_not := conflict(names, old_driver, firmware)):
        return _Route(firmware_first=True)
    between = bridge(names, [firmware, *(version for _, version in old if version)])
    advice = f"; roll out tt-kmd {between} first, which works with both" if between else ""
    return _Route(obstacle=f"neither can go first, since {why}, and {why_not}{advice}", held=(DRIVER, FIRMWARE))
