"""Simulated make and kmod. Messages and exit codes follow the real tools'."""

from __future__ import annotations

import re
from collections.abc import Sequence

from . import holders
from .machine import KERNEL, Machine

TREE = f"/lib/modules/{KERNEL}"


class CommandError(Exception):
    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


def module_file(version: str) -> str:
    return f"name=tenstorrent\0version={version}\0depends=\0vermagic={KERNEL} SMP preempt mod_unload modversions \0"


def make(machine: Machine, args: Sequence[str]) -> str:
    source = args[args.index("-C") + 1]
    headers = next((arg.removeprefix("KDIR=") for arg in args if arg.startswith("KDIR=")), f"{TREE}/build")
    if not machine.path(f"{headers}/Makefile").exists():
        raise CommandError(f"make[1]: *** {headers}: No such file or directory.  Stop.", 2)
    machine.dawdle("slow-build")
    version = re.search(r'PACKAGE_VERSION="?([^"\s]+)', machine.read(f"{source}/dkms.conf") or "")
    if not version or machine.fault("build-fails") is not None:
        error = f"{source}/module.c:41:9: error: implicit declaration of function 'pci_enable_pcie_error_reporting'"
        raise CommandError(f"  CC [M]  {source}/module.o\n{error}\nmake: *** [Makefile:7: modules] Error 2", 2)
    machine.write(f"{source}/tenstorrent.ko", module_file(version.group(1)))
    return f"  LD [M]  {source}/tenstorrent.ko"


def modinfo(machine: Machine, args: Sequence[str]) -> str:
    path = args[-1] if "/" in args[-1] else _indexed(machine)
    fields = _fields(machine, path)
    if not fields:
        raise CommandError(f"modinfo: ERROR: Module {args[-1]} not found.")
    return "\n".join(f"{key + ':':16}{value}" for key, value in {"filename": path, **fields}.items())


def insmod(machine: Machine, args: Sequence[str]) -> str:
    failure = f"insmod: ERROR: could not insert module {args[0]}"
    version = _fields(machine, args[0]).get("version")
    if not version:
        raise CommandError(f"insmod: ERROR: could not load module {args[0]}: No such file or directory")
    if machine.fault("load-ignored") is not None:
        return ""
    machine.dawdle("slow-load")
    with machine.lock():
        if machine.driver:
            raise CommandError(f"{failure}: File exists")
        if machine.fault("load-fails") not in (None, version):
            raise CommandError(f"{failure}: Input/output error")
        machine.load_driver(version)
    return ""


def rmmod(machine: Machine, args: Sequence[str]) -> str:
    if list(args) != ["tenstorrent"]:
        raise CommandError("rmmod: the lab unloads only tenstorrent, and never by force")
    with machine.lock():
        holders.refresh(machine)
        if not machine.driver:
            raise CommandError("rmmod: ERROR: Module tenstorrent is not currently loaded")
        if machine.read("/sys/module/tenstorrent/refcnt") != "0":
            raise CommandError("rmmod: ERROR: Module tenstorrent is in use")
        if machine.fault("load-ignored") is None:
            machine.unload_driver()
    return ""


def modprobe(machine: Machine, args: Sequence[str]) -> str:
    if args[0] in ("-c", "--showconfig"):
        return "\n".join(path.read_text() for path in sorted(machine.path("/etc/modprobe.d").glob("*.conf")))
    if args[-1] != "tenstorrent" or not _indexed(machine):
        raise CommandError(f"modprobe: FATAL: Module {args[-1]} not found in directory {TREE}")
    if args[0] == "-r":
        return rmmod(machine, args[1:])
    return "" if machine.driver else insmod(machine, [_indexed(machine)])


def depmod(machine: Machine, args: Sequence[str]) -> str:
    configuration = "\n".join(path.read_text() for path in machine.path("/etc/depmod.d").glob("*.conf"))
    preferred = (*re.findall(r"(?m)^override tenstorrent \S+ (\S+)", configuration), "updates")
    tree = machine.path(TREE)
    copies = [path.relative_to(tree) for path in sorted(tree.rglob("tenstorrent.ko"))]
    copies.sort(key=lambda path: preferred.index(path.parts[0]) if path.parts[0] in preferred else len(preferred))
    machine.write(f"{TREE}/modules.dep", f"{copies[0]}:" if copies else "")
    return ""


def _indexed(machine: Machine) -> str:
    entry = (machine.read(f"{TREE}/modules.dep") or "").partition(":")[0]
    return f"{TREE}/{entry}" if entry else ""


def _fields(machine: Machine, path: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+)=([^\0]*)\0", machine.read(path) or ""))
