"""What became of each host in a run, and the table of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._rules.states import FAILED, UP_TO_DATE, Reason
from .._text import table

# A node that waits for a person's decision is Pending and no error. These wait for a repair.
_ERRORS = (
    Reason.HOST_UNREACHABLE,
    Reason.NODE_NOT_FOUND,
    Reason.INVALID_POLICY,
    Reason.DRIVER_NOT_LOADED,
    Reason.DRIVER_BLACKLISTED,
    Reason.CHIP_UNREADABLE,
    Reason.INCOMPATIBLE_VERSIONS,
    Reason.DRIVER_WOULD_BE_LOST,
    Reason.SLURM_UNREACHABLE,
)
SKIPPED = "Skipped"


@dataclass(frozen=True)
class Result:
    host: str
    before: str
    after: str
    seconds_out: float
    result: str
    reason: str
    message: str

    @property
    def is_error(self) -> bool:
        return self.result in FAILED or self.reason in _ERRORS

    @property
    def is_settled(self) -> bool:
        """Whether no run has anything left to do on it."""
        return self.result in (*UP_TO_DATE, SKIPPED)


def result_table(results: Sequence[Result]) -> str:
    header = ("HOST", "BEFORE (kmd / fw)", "AFTER (kmd / fw)", "SECONDS OUT", "RESULT", "REASON")
    rows = [
        ((one.host, one.before, one.after, f"{one.seconds_out:.1f}", one.result, one.reason), one.message.splitlines())
        for one in results
    ]
    return table(header, rows)
