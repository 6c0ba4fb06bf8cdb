"""What would make a flash fail, found before any drain."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from .._compatibility import GALAXY_REV_C, TT_FLASH, TT_SMI, conflict, minimums, shortfall, traits
from .._errors import HostError
from . import kmd, tools
from .bundle import Bundle
from .devices import BUNDLE_FOLDERS, Device, other_cards, read_devices
from .system import Host


def check_programs(host: Host, *, readback: str, tt_flash: str, driver: str) -> None:
    """Raise if the driver or a tool is too old. `driver` is what will be loaded by the flash, if not what is now."""
    devices, driver = read_devices(host), driver or kmd.loaded_version(host) or ""
    chips = {name for device in devices for name in traits(device.architecture, device.board, device.serial)}
    if why := conflict(chips, driver, readback):
        raise HostError(why)
    firmware = [readback, *(device.firmware for device in devices)]  # the tools meet the old firmware too
    for program, executable in ((TT_FLASH, tt_flash), (TT_SMI, TT_SMI)):
        if rules := minimums(program, chips, driver, firmware):
            version = ".".join(map(str, tools.version_of(host, executable)))
            if why := shortfall(version, rules, f"firmware {readback} on this host"):
                raise HostError(why)


def check_boards(host: Host, bundle: Bundle, *, may_reboot: bool) -> None:
    devices = read_devices(host)
    if problems := [*_bundle_problems(devices, bundle), *_reset_problems(host, devices, may_reboot)]:
        raise HostError(problems[0])


def is_galaxy(devices: Sequence[Device]) -> bool:
    return bool(devices) and all((device.board or "").startswith("galaxy") for device in devices)


def _bundle_problems(devices: Sequence[Device], bundle: Bundle) -> Iterator[str]:
    for device in devices:
        folders = BUNDLE_FOLDERS.get(device.board or "", ())
        if device.board == "galaxy-blackhole" and device.serial:
            rev_b, rev_c = folders
            folders = (rev_c if GALAXY_REV_C in traits(device.architecture, device.board, device.serial) else rev_b,)
        is_pair = (device.board or "").startswith("p300")  # two chips, each with an image of its own
        if folders and not (all if is_pair else any)(folder in bundle.folders for folder in folders):
            yield f"bundle {bundle.version} has no image for the {device.board} at {device.address}"
    for board, count in Counter(device.board or "" for device in devices).items():
        if board.startswith("p300") and count % 2:
            yield f"one chip of a {board} is missing from the PCI bus, and tt-flash refuses half a board"


def _reset_problems(host: Host, devices: Sequence[Device], may_reboot: bool) -> Iterator[str]:
    if is_galaxy(devices) and (others := [card for card in other_cards(host) if "galaxy" in (card.board or "")]):
        yield f"a Galaxy is reset as a whole, which would also reset {others[0]}"
    if may_reboot:
        return
    if (host.read("/proc/sys/kernel/arch") or os.uname().machine) == "aarch64":
        yield "chips cannot be reset on Arm, so new firmware needs a reboot: set upgradePolicy.allowReboot"
    if is_galaxy(devices) and not host.run("sudo", "-n", "ipmitool", "mc", "info", timeout=60).ok:
        yield "a Galaxy is reset through its BMC, and `sudo ipmitool mc info` fails: install sudo and ipmitool"
