"""Running a policy's validation command on the host."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .._errors import HostError
from . import user_command
from .system import STATE, Host

LOG = f"{STATE}/validation.log"
_FAILED = "ValidationFailed"


def require_programs(host: Host, names: Iterable[str]) -> None:
    """Raise unless the host has each program. For before the drain: a slip in a name must cost no upgrade."""
    for name in names:
        if not user_command.exists(host, name):
            raise HostError(f"the host has no program {name}, which a validation runs", reason=_FAILED)


def run(host: Host, command: Sequence[str], timeout: float) -> None:
    """Raise unless the command exits with 0 in time."""
    if problem := user_command.under_lock(host, lambda: user_command.watch(host, command, timeout, LOG)):
        raise HostError(problem, reason=_FAILED)
