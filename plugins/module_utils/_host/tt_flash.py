"""tt-flash's command line, and what its output says happened.

Its exit code is no guide: before 3.9.0 it is 0 after a refusal or a failed write, and FLASH SUCCESS also
follows a run that wrote nothing.
"""

from __future__ import annotations

from enum import Enum

_REFUSALS = ("Detected major version downgrade", "Bundle fwId", "Could not find flash data", "very old set of fw",
             "Hit error", "not compatible with this board", "Unsupported manifest version")  # fmt: skip


class Effect(Enum):
    NOTHING = "nothing"
    """No write began, or each one that did was left whole."""
    AWAITS_RESET = "awaits-reset"
    """The flash holds the new firmware, and the chips still run the old."""
    WRITTEN = "written"
    DAMAGED = "damaged"
    """A write failed or broke off. A reset or power cut now may leave the board unable to start."""


def command(executable: str, bundle: str, *, force: bool, allow_major_downgrade: bool) -> list[str]:
    options = ["--force"] * force + ["--allow-major-downgrades"] * allow_major_downgrade
    return [executable, "--no-color", "--no-tty", "flash", bundle, *options]


def effect(output: str, code: int) -> Effect:
    errors = _errors(output)
    if "Second verification failed" in output:
        return Effect.DAMAGED
    if "Stage: RESET" in output:  # reached only after every write has been verified
        failed = errors or code or "Config space reset not completed" in output
        return Effect.AWAITS_RESET if failed else Effect.WRITTEN
    if code < 0:  # killed, so the output may be cut anywhere
        return Effect.DAMAGED
    if "Stage: FLASH" not in output:
        return Effect.NOTHING
    if errors and all(map(is_refusal, errors)):
        return Effect.NOTHING
    if errors or code or "FLASH SUCCESS" not in output:
        return Effect.DAMAGED
    if "Firmware verification... SUCCESS" in output or "the SPI is up to date" in output:
        return Effect.AWAITS_RESET
    return Effect.NOTHING


def is_refusal(line: str) -> bool:
    return any(refusal in line for refusal in _REFUSALS)


def complaint(output: str) -> str:
    """The line that best says why a run did not do its job."""
    telling = ("Second verification failed", "No devices available", "Opening of", "does not need to be updated")
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    found = _errors(output) or [line for line in lines if any(text in line for text in telling)] or lines[-1:]
    return found[0] if found else "it printed nothing"


def _errors(output: str) -> list[str]:
    return [line.strip() for line in output.splitlines() if line.strip().startswith("Error:")]
