"""The command that prepares an install with no internet."""

from __future__ import annotations

from .common import Commands


def add(commands: Commands) -> None:
    pass
