"""Version numbers, their order, and which moves between them tt-flash makes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ._errors import InputError

REMOTE = "/remote"  # after the PCI address of a board, names its chip that is not on the bus
_FIRMWARE = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9}){2,3}")


def driver_release(text: str) -> str:
    """A version as in tt-kmd's tags, and as the loaded module gives it."""
    pattern = r"1\.[0-9]+|[0-9]+\.[0-9]+\.[0-9]+(-[a-z][a-z0-9]*)?"
    return _release(text, pattern, "be a release of tt-kmd, such as 2.8.0, 2.8.0-rc1 or 1.34")


def firmware_release(text: str) -> str:
    """A version as the vendor names a bundle, or as a chip gives it."""
    pattern = r"[0-9]+\.[0-9]+\.[0-9]+(\.[0-9]+|-rc[0-9]+)?"
    return _release(text, pattern, "be a firmware release, such as 19.8.0, 19.8.0-rc1 or 80.17.0.0")


def readback_of(firmware: str) -> str:
    """What a chip reports of a release: 19.6.0.0 of 19.6.0, and 19.6.0.1 of 19.6.0-rc1."""
    dotted = firmware.replace("-rc", ".")
    return dotted if dotted.count(".") > 2 else f"{dotted}.0"


def tool_release(text: str) -> str:
    """A version of tt-smi or tt-flash, as it appears in paths."""
    return _release(text, r"[0-9]+\.[0-9]+\.[0-9]+", "have three parts, such as 2.8.0")


def _release(text: str, pattern: str, demand: str) -> str:
    """The version without a leading v. Raises unless it fits the pattern."""
    match = re.fullmatch(f"v?({pattern})", text)
    if not match:
        raise InputError(f"version {text!r} must {demand}")
    return match.group(1)


def firmware_order(version: str | None) -> tuple[int, ...] | None:
    """A sort key, or None for text that is no version. The old 80.x.y.z ranks as x.y.z.0."""
    if not version or not _FIRMWARE.fullmatch(version):
        return None
    parts = [int(part) for part in version.split(".")]
    if parts[0] == 80:
        parts = parts[1:]
    return (*parts, 0, 0)[:4]


def same_firmware(one: str | None, other: str | None) -> bool:
    order = firmware_order(one)
    return order is not None and order == firmware_order(other)


def numbers(version: str) -> tuple[int, ...]:
    """A sort key for a driver's or a kernel's version."""
    return tuple(map(int, re.findall(r"[0-9]+", version)))


def is_downgrade(running: str, target: str, *, firmware: bool) -> bool:
    if not firmware:
        return _driver_order(running) > _driver_order(target)
    old, new = firmware_order(running) or (), firmware_order(target) or ()
    return old > new and not _is_candidate_for(old, new)


def _driver_order(version: str) -> tuple[tuple[int, ...], bool, tuple[int, ...]]:
    """A sort key in which a suffix, as in 2.8.0-rc1, comes before the release."""
    number, _, suffix = version.partition("-")
    return numbers(number), not suffix, numbers(suffix)


def _is_candidate_for(running: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether `running` is a release candidate of `target`. 19.6.0-rc1 reads back as 19.6.0.1, so sorts above it."""
    return running[:3] == target[:3] and running[3:] > target[3:] == (0,)


@dataclass(frozen=True)
class FlashRules:
    """What a firmware policy allows. `chips` below maps a PCI address to its running version, if readable."""

    readback: str
    force_write: bool = False
    homogenize: bool = False
    continue_on_readback_failure: bool = False
    allow_major_downgrade: bool = False
    bundle_sha256: str = ""
    """The digest of a bundle that is named in place of the release's own."""
    stock: bool = False
    """The release's own bundle is wanted."""
    allow_downgrade: bool = False

    def strays(self, chips: Mapping[str, str | None]) -> dict[str, str | None]:
        return {address: version for address, version in chips.items() if not same_firmware(version, self.readback)}

    def forces(self, chips: Mapping[str, str | None]) -> bool:
        versions = {firmware_order(version) for version in chips.values()}
        return self.force_write or (self.homogenize and None not in versions and len(versions) > 1)

    def would_be_skipped(self, chips: Mapping[str, str | None]) -> bool:
        """Whether tt-flash would see nothing to do for a change that is wanted, unless it is forced."""
        target, strays = firmware_order(self.readback) or (), self.strays(chips)
        return any(
            _is_candidate_for(firmware_order(version) or (), target)
            or (self.allow_downgrade and (firmware_order(version) or ()) > target)
            or (address.endswith(REMOTE) and address[: -len(REMOTE)] not in strays)  # it asks only the local chip
            for address, version in strays.items()
            if version
        )

    def refusal(self, chips: Mapping[str, str | None]) -> str | None:
        """Why these chips cannot be brought to the readback version, known without opening them."""
        if not chips:
            return "the host has no Tenstorrent device to flash"
        target = firmware_order(self.readback)
        if target is None:
            return f"{self.readback!r} is not a firmware version such as 19.8.0.0"
        for address, version in sorted(chips.items()):
            why = self._objection(firmware_order(version), target, self.forces(chips))
            if why:
                return f"{address} runs {version or 'an unreadable version'}, and {self.readback} is wanted: {why}"
        behind = self.strays(chips)
        if behind and not self.force_write and all(key.endswith(REMOTE) and not behind[key] for key in behind):
            return f"only {', '.join(behind)} is in question, which tt-flash would not write without flasher.forceWrite"
        return None

    def _objection(self, running: tuple[int, ...] | None, target: tuple[int, ...], forced: bool) -> str | None:
        if running is None:
            advice = (
                "if its firmware is too old for the driver to show, set flasher.continueOnReadbackFailure, "
                "and flasher.forceWrite if tt-flash cannot read it either or it is two major versions behind"
            )
            return None if self.continue_on_readback_failure else advice
        if running[0] > target[0] and not (forced and self.allow_major_downgrade):
            return "a lower major version needs flasher.forceWrite and flasher.allowMajorDowngrade"
        if running > target and not (forced or self.allow_downgrade or _is_candidate_for(running, target)):
            return "a downgrade needs flasher.allowDowngrade"
        if target[0] - running[0] > 1 and not forced:
            return "go up one major version at a time, or set flasher.forceWrite"
        return None
