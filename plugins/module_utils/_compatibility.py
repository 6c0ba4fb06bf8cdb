"""Which driver, firmware and tools work together. The planner and the hosts read the same table."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache

from ._versions import firmware_order, numbers

KMD, FIRMWARE, TT_FLASH, TT_SMI = "tt-kmd", "firmware", "tt-flash", "tt-smi"
ANY, GALAXY, GALAXY_REV_C = "", "galaxy", "galaxy-blackhole-rev-c"


@dataclass(frozen=True)
class Minimum:
    program: str
    least: str
    chips: str
    """An architecture, a board, or one of the names above."""
    otherwise: str
    """What an older one does."""
    from_firmware: str = "0.0.0"
    from_driver: str = "0"


MINIMUMS = (
    Minimum(KMD, "1.29", "wormhole", "shows no firmware version"),
    Minimum(KMD, "1.32", "blackhole", "shows no firmware version"),
    Minimum(KMD, "1.33", "wormhole", "does not support that firmware", from_firmware="18.4.0"),
    Minimum(KMD, "1.33", "blackhole", "does not support that firmware", from_firmware="18.2.0"),
    Minimum(FIRMWARE, "18.4.0", "wormhole", "cannot be read through that driver", from_driver="2.2.0"),
    Minimum(TT_FLASH, "3.4.8", ANY, "misreads or misorders bundles"),
    Minimum(TT_FLASH, "3.6.1", GALAXY_REV_C, "gives a rev C Galaxy the image of rev B"),
    Minimum(TT_FLASH, "3.11.0", "blackhole", "rewrites the bootloader and recovery image", from_firmware="19.15.0"),
    Minimum(TT_FLASH, "4.0.0", "galaxy-blackhole", "may fail to unlock the flash", from_firmware="19.15.0"),
    Minimum(TT_FLASH, "4.1.0", GALAXY, "can hang on a Galaxy"),
    Minimum(TT_FLASH, "4.1.0", "galaxy-blackhole-cf", "does not know the Galaxy CF"),
    Minimum(TT_SMI, "0", "n300", "cannot read the second chip"),  # any that runs
    Minimum(TT_SMI, "3.0.22", "n300", "does not support that firmware", from_firmware="18.8.0"),
    Minimum(TT_SMI, "5.0.0", GALAXY, "cannot reset a Galaxy through that driver", from_driver="2.8.0"),
    Minimum(TT_SMI, "6.4.1", GALAXY, "resets a Galaxy in a way that can drop its NVMe drives"),
)


def traits(architecture: str, board: str | None, serial: str | None) -> set[str]:
    """The names by which the table knows a chip."""
    names = {ANY, architecture, board or ANY}
    if (board or "").startswith("galaxy"):
        names.add(GALAXY)
    if board == "galaxy-blackhole" and (revision(serial) or 0) >= 3:
        names.add(GALAXY_REV_C)
    return names


def revision(serial: str | None) -> int | None:
    """A board's revision, from its id."""
    try:
        return int(serial or "", 16) >> 32 & 0xF
    except ValueError:
        return None


def minimums(program: str, chips: Collection[str], driver: str, firmware: Iterable[str | None]) -> list[Minimum]:
    """The program's minimums for chips with these traits, under that driver and with any of those firmwares."""
    newest = max(filter(None, map(firmware_order, firmware)), default=(0, 0, 0, 0))
    return [
        rule
        for rule in MINIMUMS
        if rule.program == program
        and rule.chips in chips
        and newest >= _rank(FIRMWARE, rule.from_firmware)
        and _rank(KMD, driver) >= _rank(KMD, rule.from_driver)
    ]


def shortfall(version: str, rules: Iterable[Minimum], setting: str) -> str:
    """Why `version` of the rules' program will not do for `setting`; empty if it will."""
    unmet = [rule for rule in rules if _rank(rule.program, version) < _rank(rule.program, rule.least)]
    if not unmet:
        return ""
    top, harm = max(unmet, key=lambda rule: numbers(rule.least)), " and ".join(rule.otherwise for rule in unmet)
    return f"{top.program} {version} is too old for {setting}: it needs {top.least} or later, as an older one {harm}"


def conflict(chips: Collection[str], driver: str, firmware: str) -> str:
    """Why that driver and that firmware do not work together on chips with these traits; empty if they do."""
    return _conflict(frozenset(chips), driver, firmware)


@lru_cache(maxsize=256)  # the planner asks for every node, at each decision
def _conflict(chips: frozenset[str], driver: str, firmware: str) -> str:
    old_driver = shortfall(driver, minimums(KMD, chips, driver, [firmware]), f"firmware {firmware}")
    return old_driver or shortfall(firmware, minimums(FIRMWARE, chips, driver, [firmware]), f"tt-kmd {driver}")


def bridge(chips: Collection[str], firmware: Collection[str]) -> str:
    """The oldest driver that works with all of those firmwares; empty if none does."""
    drivers = sorted({rule.least for rule in MINIMUMS if rule.program == KMD}, key=numbers)
    return next((driver for driver in drivers if not any(conflict(chips, driver, one) for one in firmware)), "")


def _rank(program: str, version: str) -> tuple[int, ...]:
    """A sort key in which a release candidate equals its release."""
    return (firmware_order(version) or ()) if program == FIRMWARE else (*numbers(version.partition("-")[0]), 0, 0)[:3]
