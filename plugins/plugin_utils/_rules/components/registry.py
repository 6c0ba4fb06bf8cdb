"""The kinds of policy. A new kind of work is added here."""

from __future__ import annotations

from ....module_utils._host.facts import Facts
from ....module_utils._turns import Software
from ..policy.component import Kind
from .driver import Driver
from .firmware import Firmware
from .maintenance import Maintenance
from .repair import Repair

DRIVER: Kind = Driver
FIRMWARE: Kind = Firmware
MAINTENANCE: Kind = Maintenance
REPAIR: Kind = Repair
KINDS: tuple[Kind, ...] = (DRIVER, FIRMWARE, MAINTENANCE, REPAIR)
"""In the order of their work in a turn, except that a repair goes first.

A kernel that a maintenance installs after the swap is given the new driver, by the hook that the swap has left.
"""


def versioned_kinds() -> list[Kind]:
    return [kind for kind in KINDS if kind.version_label]


def software_of(facts: Facts) -> Software:
    """What a host runs of every kind."""
    versions = {kind.name: version for kind in KINDS if (version := kind.current_version(facts))}
    return Software(versions, {kind.name: origin for kind in KINDS if (origin := kind.origin(facts))})


def kind_named(name: str) -> Kind:
    return next(kind for kind in KINDS if kind.name == name)
