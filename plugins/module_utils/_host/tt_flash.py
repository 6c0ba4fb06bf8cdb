"""tt-flash's command line, and what its output says happened.

Its exit code is no guide: before 3.9.0 it is 0 after a refusal or a failed write, and FLASH SUCCESS also
follows a run that wrote nothing. From 3.6.0 each chip has a worker, and an error in one is all that is printed.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from enum import Enum

# Errors that come before a write: of the bundle as a whole, which is before any chip's,
_OF_THE_BUNDLE = ("Could not find manifest", "Unsupported manifest version", "does not meet the requirements")
# of a board's make or its image, which chips that are alike all meet,
_OF_THE_MAKE = ("Did not recognize board type", "Chip type not supported", "Couldn't find boardcfg",
                "Could not find flash", "Could not find param", "Invalid mask format", "Invalid tag",
                "splits a writeable region", "compat-variables.json", "board variable value",
                "will not allow a flash until")  # fmt: skip
# and of what tt-flash found on one chip.
_OF_ONE_CHIP = ("Detected major version downgrade", "Bundle fwId", "very old set of fw", "Hit error",
                "not compatible with this board")  # fmt: skip
_COPY_FAILURES = ("Failed to initiate left to right copy", "Failed to disable the m3 autoreset")
_CHIP_IS_NAMED = re.compile(r"Verifying \w+\[\d+\] can be flashed")
_WRITE_BEGINS, _WRITE_IS_WHOLE = "FLASH Step 2", "Firmware verification... SUCCESS"
_SIGNALLED = 128  # and the signal's number, from a shell between us and tt-flash


class Effect(Enum):
    NOTHING = "nothing"
    """No write began."""
    AWAITS_RESET = "awaits-reset"
    """The flash holds the new firmware, and the chips still run the old."""
    AWAITS_COPY = "awaits-copy"
    """The same, but an n300's second chip was left out. It takes a reset, and then a forced write."""
    WRITTEN = "written"
    UNSEEN = "unseen"
    """One chip was refused, which hides whether the writes to the others ended well."""
    DAMAGED = "damaged"
    """A write failed or broke off. A reset or power cut now may leave the board unable to start."""


def command(executable: str, bundle: str, *, force: bool, allow_major_downgrade: bool, reset: bool) -> list[str]:
    words = [executable, "--no-color", "--no-tty", "flash", bundle]
    if force:
        words.append("--force")
    if allow_major_downgrade:
        words.append("--allow-major-downgrades")
    if not reset:
        words.append("--no-reset")
    return words


def forced(words: Sequence[str]) -> list[str]:
    return list(words) if "--force" in words else [*words, "--force"]


def effect(output: str, code: int, makes: Sequence[Hashable]) -> Effect:
    """What a run did to the flash. `makes` has an entry for each chip on the bus, equal for chips that are alike."""
    flashing = output.partition("Stage: FLASH")[2]
    errors = _errors(flashing)
    if "Second verification failed" in output:
        return Effect.DAMAGED
    if _mentions(output, _COPY_FAILURES) and "FLASH FAILED" in output and not errors:
        return Effect.AWAITS_COPY
    if "Stage: RESET" in output:  # reached only after every write has been verified
        failed = errors or code or "Config space reset not completed" in output or "--no-reset" in output
        return Effect.AWAITS_RESET if failed else Effect.WRITTEN
    if not 0 <= code <= _SIGNALLED:  # killed, so the output may be cut anywhere
        return Effect.DAMAGED
    if "Stage: FLASH" not in output:
        return Effect.NOTHING
    if errors:
        return _after_error(flashing, errors, makes)
    if code or "FLASH SUCCESS" not in output:
        return Effect.DAMAGED
    return Effect.AWAITS_RESET if _mentions(output, (_WRITE_IS_WHOLE, "the SPI is")) else Effect.NOTHING


def _after_error(flashing: str, errors: list[str], makes: Sequence[Hashable]) -> Effect:
    def all_are(*kinds: str) -> bool:
        return all(_mentions(line, kinds) for line in errors)

    if _WRITE_BEGINS in flashing:
        return Effect.DAMAGED
    # Before 3.6.0, it names the chips as it checks them, and checks all before it writes one.
    if _CHIP_IS_NAMED.search(flashing) or all_are(*_OF_THE_BUNDLE):
        return Effect.NOTHING
    if not all_are(*_OF_THE_MAKE, *_OF_ONE_CHIP):
        return Effect.DAMAGED
    return Effect.NOTHING if len(set(makes) if all_are(*_OF_THE_MAKE) else makes) <= 1 else Effect.UNSEEN


def found_current(output: str) -> bool:
    """Whether it saw every chip run the bundle's version."""
    pairs = re.findall(r"ROM version is: (\(.*?\))\. tt-flash version is: (\(.*?\))", output)
    return bool(pairs) and all(running == bundled for running, bundled in pairs)


def passed_over(output: str, chips: int) -> bool:
    """Whether a forced run is seen to have left out some of that many chips, as it does half a p300."""
    return "Skipping flash" in output or 0 < len(_CHIP_IS_NAMED.findall(output)) < chips


def complaint(output: str) -> str:
    """The line that best says why a run did not do its job."""
    telling = ("Second verification failed", "No devices available", "Opening of", "does not need to be updated")
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    told = [line for line in lines if _mentions(line, (*telling, *_COPY_FAILURES))]
    return next(iter(_errors(output) or told or lines[-1:]), "it printed nothing")


def _mentions(text: str, phrases: Sequence[str]) -> bool:
    return any(phrase.lower() in text.lower() for phrase in phrases)


def _errors(output: str) -> list[str]:
    return [line.strip() for line in output.splitlines() if line.strip().startswith("Error:")]
