"""The kinds of policy. A new kind of work is added here."""

from __future__ import annotations

from ..policy.component import Kind
from .driver import Driver
from .firmware import Firmware

DRIVER: Kind = Driver
FIRMWARE: Kind = Firmware
KINDS: tuple[Kind, ...] = (DRIVER, FIRMWARE)
"""In the order of their work in a turn."""


def kind_named(name: str) -> Kind:
    return next(kind for kind in KINDS if kind.name == name)
