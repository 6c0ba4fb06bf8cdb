"""The commands that find out what is wrong."""

from __future__ import annotations

from .common import Commands


def add(commands: Commands) -> None:
    pass
