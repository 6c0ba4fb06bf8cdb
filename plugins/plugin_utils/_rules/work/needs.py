"""What a host lacks under a policy."""

from __future__ import annotations

from dataclasses import replace
from enum import Enum, auto

from ....module_utils._host import flash_record
from ....module_utils._host.facts import Facts
from ....module_utils._host.kmd import Wanted
from ..policy.model import Policy
from ..snapshot import HostOptions, Snapshot
from ..states import DRIVER


class Need(Enum):
    NOTHING = auto()
    HOST_MANAGED = auto()
    LOAD = auto()
    """Load or install a driver without unloading one, which disturbs nobody."""
    DISRUPT = auto()


def need(policy: Policy, facts: Facts, options: HostOptions) -> Need:
    if facts.has_only_other_cards and not policy.unmanages:
        return Need.NOTHING
    if policy.kind != DRIVER:
        due = flash_record.is_due(facts.firmware, facts.flash, facts.bundle, policy.flash_rules, policy.revision)
        return Need.DISRUPT if due else Need.NOTHING
    if facts.driver.dkms and (policy.unmanages or not policy.spec.get("takeOver")):
        return Need.HOST_MANAGED
    if policy.unmanages:
        return Need.DISRUPT if facts.driver.is_managed else Need.NOTHING
    wanted = Wanted(
        policy.version, options.parameters, options.install_packages, options.signed or bool(policy.spec.get("signing"))
    )
    if facts.kernel:  # facts that are guessed from labels know only the version
        source, certificate = policy.sha256 or policy.digest, policy.certificate or options.certificate
        wanted = replace(wanted, source_sha256=source, certificate=certificate, stock=not (policy.url or source))
    if facts.driver.needs_unload(wanted):
        return Need.DISRUPT
    return Need.NOTHING if facts.driver.is_in_place(wanted) and facts.bound else Need.LOAD


def need_of(snapshot: Snapshot, policy: Policy) -> Need | None:
    """None if the host has not been seen."""
    progress = snapshot.progress
    if progress.facts is None:
        return None
    if policy.maintenance:
        return Need.NOTHING if policy.revision in progress.attempted else Need.DISRUPT
    return need(policy, progress.facts, progress.options)


def hangs_on_digest(policy: Policy, facts: Facts | None) -> bool:
    """Whether a host at the version may yet prove wrong. Chips that ttfleet never wrote have only their version."""
    return policy.awaits_digest and (policy.kind == DRIVER or (facts is not None and facts.bundle is not None))


def current_version(policy: Policy, facts: Facts | None) -> str:
    """For firmware, every version that the chips run."""
    if facts is None:
        return ""
    if policy.kind == DRIVER:
        return facts.driver.loaded or ""
    return ",".join(sorted(set(filter(None, facts.firmware.values()))))
