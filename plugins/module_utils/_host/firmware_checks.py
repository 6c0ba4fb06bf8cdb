"""What would make a flash fail, found before any drain."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from .._errors import HostError
from .._versions import firmware_order, numbers
from . import kmd, tools
from .bundle import Bundle
from .devices import BUNDLE_FOLDERS, Device, read_devices
from .system import Host

# From which firmware on, for which boards or architecture (None is all): a program and its least version.
_MINIMUMS: tuple[tuple[tuple[int, ...], str | None, str, tuple[int, ...]], ...] = (
    ((0,), None, "tt-flash", (3, 4, 8)),  # takes the bundle as an argument, reads 19.x, and orders 80.x rightly
    ((0,), "galaxy-blackhole-cf", "tt-flash", (4, 1, 0)),
    ((18, 2), "blackhole", "tt-kmd", (1, 33)),
    ((18, 4), "wormhole", "tt-kmd", (1, 33)),
    ((0,), "n300", "tt-smi", (0,)),  # any that runs: nothing else reads the second chip
    ((18, 8), "n300", "tt-smi", (3, 0, 22)),
)


def check_programs(host: Host, *, readback: str, tt_flash: str, driver: str) -> None:
    """`driver` is the version that will be loaded by the time of the flash, if not the present one."""
    traits = {None, *(trait for device in read_devices(host) for trait in (device.board, device.architecture))}
    for since, trait, program, least in _MINIMUMS:
        if trait not in traits or (firmware_order(readback) or ()) < since:
            continue
        if program == "tt-kmd":
            found = numbers(driver or kmd.loaded_version(host) or "")
        else:
            found = tools.version_of(host, tt_flash if program == "tt-flash" else program)
        if found < least:
            has, needs = (".".join(map(str, version)) for version in (found, least))
            raise HostError(
                f"{program} {has} is too old for firmware {readback} on this host: it needs {needs} or later"
            )


def check_boards(host: Host, bundle: Bundle, *, may_reboot: bool) -> None:
    devices = read_devices(host)
    for problem in (*_bundle_problems(devices, bundle), *_reset_problems(host, devices, may_reboot)):
        raise HostError(problem)


def is_galaxy(devices: Sequence[Device]) -> bool:
    return bool(devices) and all((device.board or "").startswith("galaxy") for device in devices)


def _bundle_problems(devices: Sequence[Device], bundle: Bundle) -> Iterator[str]:
    for device in devices:
        folders = BUNDLE_FOLDERS.get(device.board or "", ())
        is_pair = (device.board or "").startswith("p300")  # two chips, each with an image of its own
        if folders and not (all if is_pair else any)(folder in bundle.folders for folder in folders):
            yield f"bundle {bundle.version} has no image for the {device.board} at {device.address}"
    for board, count in Counter(device.board or "" for device in devices).items():
        if board.startswith("p300") and count % 2:
            yield f"one chip of a {board} is missing from the PCI bus, and tt-flash refuses half a board"


def _reset_problems(host: Host, devices: Sequence[Device], may_reboot: bool) -> Iterator[str]:
    if may_reboot:
        return
    if (host.read("/proc/sys/kernel/arch") or os.uname().machine) == "aarch64":
        yield "chips cannot be reset on Arm, so new firmware needs a reboot: set upgradePolicy.allowReboot"
    if is_galaxy(devices) and not host.run("sudo", "-n", "ipmitool", "mc", "info", timeout=60).ok:
        yield "a Galaxy is reset through its BMC, and `sudo ipmitool mc info` fails: install sudo and ipmitool"
