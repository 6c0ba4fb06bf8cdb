"""A command that a policy runs on a host, for a validation or a maintenance."""

from __future__ import annotations

from collections.abc import Sequence

MARGIN_SECONDS = 180  # the host keeps the command's own timeout, after its waits for the devices


def flaw(command: Sequence[str]) -> str:
    """What is wrong with the command; empty if nothing is."""
    if not (command and command[0].strip()):
        return "must begin with a program"
    if " " in command[0] and len(command) == 1 and not command[0].startswith("/"):
        return "no shell reads it: give each argument as an item of its own"
    return "must hold no NUL character" if any("\0" in word for word in command) else ""
