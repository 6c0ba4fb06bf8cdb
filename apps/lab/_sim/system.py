"""Simulated systemd, apt and Python environments: as much of each as ttfleet calls."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from . import holders, kmod, slurm
from .kmod import CommandError
from .machine import COMPILER, Machine, numbers

SERVICE = "tt-workload"
REBOOT_REQUIRED = "/run/reboot-required"
_EXPORTER_RUNS = "/run/ttfleet-telemetry"
_HUGEPAGES = r"dev-hugepages\x2d1G.mount"
_VENDOR_PAGES = "tenstorrent-hugepages.service"
_WANTED = "/etc/systemd/system/sysinit.target.wants"
_MOUNTED = "hugetlbfs /dev/hugepages-1G hugetlbfs rw,nosuid,nodev,relatime,mode=777,pagesize=1024M 0 0"
PAGES = "/sys/devices/system/node/node0/hugepages/hugepages-1048576kB/nr_hugepages"
VENDOR_HUGEPAGE_FILES = (
    "/opt/tenstorrent/bin/hugepages-setup.sh",
    *(f"/lib/systemd/system/{unit}" for unit in (_HUGEPAGES, _VENDOR_PAGES)),
)


def boot(machine: Machine) -> None:
    with suppress(CommandError):  # udev loads what depmod knows, if anything
        if machine.chips and "blacklist tenstorrent" not in kmod.modprobe(machine, ["-c"]).splitlines():
            kmod.modprobe(machine, ["tenstorrent"])
    _provide_hugepages(machine)
    # Last, because a new one ends the host's containers, and this may be running in one.
    machine.write("/proc/sys/kernel/random/boot_id", "-".join(os.urandom(size).hex() for size in (4, 2, 2, 2, 6)))


def _provide_hugepages(machine: Machine) -> None:
    """Set up hugepages as a boot does: only what is enabled."""
    machine.write("/proc/1/mounts", _MOUNTED if machine.read(f"{_WANTED}/{_HUGEPAGES}") is not None else "")
    machine.write(PAGES, str(4 * len(machine.chips) if machine.read(f"{_WANTED}/{_VENDOR_PAGES}") is not None else 0))
    for path in machine.path("/etc/tmpfiles.d").glob("*.conf"):
        for words in (line.split() for line in path.read_text().splitlines() if line.startswith("w ")):
            machine.write(words[1], words[-1])


def restart(machine: Machine) -> None:
    """Reboot into the newest kernel, as a boot loader would."""
    slurm.stop(machine)
    with machine.lock():
        holders.end_all(machine)
        machine.unload_driver()
        machine.reset_chips(power=True)
    for name in (REBOOT_REQUIRED, f"/var{REBOOT_REQUIRED}"):
        machine.remove(name)
    kernels = [path.parent.name for path in machine.path("/lib/modules").glob("*/modules.order")]
    machine.write("/proc/sys/kernel/osrelease", max(kernels, key=numbers, default=machine.kernel))
    if machine.has_fault("reboot-hangs"):
        machine.set_fault("unreachable", "")
    slurm.start(machine, rebooted=True)
    boot(machine)


def systemctl(machine: Machine, args: Sequence[str]) -> str:
    """Simulated systemctl. Each host has one service, which holds a device while it runs."""
    verb, *units = (arg.removesuffix(".service") for arg in args if not arg.startswith("-"))
    if verb == "reboot":
        if not machine.has_fault("reboot-ignored"):
            machine.log("reboot", holders=machine.use_count)
            restart(machine)
        return ""
    if units == [_HUGEPAGES]:
        machine.write("/proc/1/mounts", _MOUNTED if verb in ("enable", "start") else "")
    if units in ([_HUGEPAGES], [_VENDOR_PAGES.removesuffix(".service")]):
        link = f"{_WANTED}/{_HUGEPAGES if units == [_HUGEPAGES] else _VENDOR_PAGES}"
        if verb == "enable":
            machine.write(link, "")
        elif verb == "disable":
            machine.remove(link)
        return ""
    if verb == "daemon-reload" or units == ["ttfleet-telemetry"]:
        return _exporter(machine, verb)
    with machine.lock():
        holders.refresh(machine)
        if verb == "show":
            active = units == [SERVICE] and SERVICE in holders.listed(machine)
            loaded = "loaded" if units == [SERVICE] else "not-found"
            return f"LoadState={loaded}\nActiveState={'active' if active else 'inactive'}"
        if units != [SERVICE] or verb not in ("start", "stop"):
            raise CommandError(f"Failed to {verb} {' '.join(units)}: Unit not found.", 5)
        if verb == "start":
            holders.hold(machine, SERVICE, SERVICE)
        else:
            holders.end(machine, SERVICE)
    return ""


def ipmitool(machine: Machine, args: Sequence[str]) -> str:
    if list(args) != ["chassis", "power", "cycle"]:
        raise CommandError("ipmitool: the lab simulates only `chassis power cycle`")
    machine.set_fault("needs-power-cycle", None)
    restart(machine)
    return "Chassis Power Control: Cycle"


def _exporter(machine: Machine, verb: str) -> str:
    """systemctl for the telemetry exporter, which is marked as running but never started."""
    if verb == "restart":
        machine.write(_EXPORTER_RUNS, "")
    elif verb == "disable":
        machine.remove(_EXPORTER_RUNS)
    elif verb.startswith("is-") and machine.read(_EXPORTER_RUNS) is None:
        raise CommandError("inactive", 3)
    return ""


def apt_get(machine: Machine, args: Sequence[str]) -> str:
    """Simulated apt-get. An upgrade asks for a reboot. A kernel's package does not, as on a plain Debian."""
    machine.dawdle("slow-patch")
    if any(word.endswith("upgrade") for word in args):
        if machine.has_fault("patch-fails"):
            raise CommandError("E: Sub-process /usr/bin/dpkg returned an error code (1)", 100)
        machine.write(REBOOT_REQUIRED, "*** System restart required ***")
    for package in args[args.index("install") + 1 :] if "install" in args else ():
        if package == COMPILER:
            machine.set_fault("no-compiler", None)
        elif package.startswith("linux-headers-"):
            kernel = package.removeprefix("linux-headers-")
            kmod.add_headers(machine, kernel)
            kmod.run_kernel_hook(machine, kernel)
        elif package.startswith("linux-image-"):
            kernel = package.removeprefix("linux-image-")
            machine.write(f"/lib/modules/{kernel}/modules.order", "")
            kmod.run_kernel_hook(machine, kernel)
        elif not package.startswith("-"):
            raise CommandError(f"E: Unable to locate package {package}", 100)
    return ""


def python(machine: Machine, args: Sequence[str]) -> str:
    """Simulated venv and pip. An environment is empty files, and what is in it runs as the lab's program of that name.

    The vendor publishes no tt-umd for Python 3.14, and only the source of pyluwen for Arm.
    """
    version, arch = "3.14" if machine.has_fault("new-python") else "3.12", machine.read("/proc/sys/kernel/arch")
    if "-c" in args:  # ttfleet asks only what it is
        return f"{version} {arch}"
    if "pip" in args and arch != "x86_64":
        raise CommandError("Failed to build pyluwen")
    if "pip" in args and version == "3.14" and args[-1].startswith("tt-smi"):
        raise CommandError("ERROR: No matching distribution found for tt-umd")
    if "venv" in args:
        machine.write(f"{args[-1]}/bin/python", "")
    elif "pip" in args:
        machine.write(f"{args[0].rpartition('/')[0]}/{args[-1].partition('==')[0]}", "")
    return ""
