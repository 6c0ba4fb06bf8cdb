"""Simulated make and kmod. Messages and exit codes follow the real tools'."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from . import holders
from .hardware import replace_file
from .machine import COMPILER, KERNEL, Machine
from .modinfo import fields_of, indexed

TREE = f"/lib/modules/{KERNEL}"


class CommandError(Exception):
    def __init__(self, message: str, code: int = 1) -> None:
        super().__init__(message)
        self.code = code


def module_file(version: str, kernel: str = KERNEL, srcversion: str = "") -> str:
    fields = {"name": "tenstorrent", "version": version, "depends": "", "vermagic": f"{kernel} SMP preempt mod_unload"}
    if srcversion:
        fields["srcversion"] = srcversion
    return "".join(f"{key}={value}\0" for key, value in {**fields, "parm": "power_policy:int"}.items())


def compiler(name: str) -> Callable[[Machine, Sequence[str]], str]:
    def run(machine: Machine, args: Sequence[str]) -> str:
        if name == COMPILER and machine.has_fault("no-compiler"):
            raise CommandError(f"{name}: command not found", 127)
        return f"{name} (Ubuntu) {'13.3.0' if name == COMPILER else '12.3.0'}"

    return run


def make(machine: Machine, args: Sequence[str]) -> str:
    if "--version" in args:
        return "GNU Make 4.3"
    source, settings = args[args.index("-C") + 1], dict(arg.split("=", 1) for arg in args if "=" in arg)
    headers = settings.get("KDIR", f"/lib/modules/{machine.kernel}/build")
    kbuild = machine.read(f"{headers}/Makefile")
    if kbuild is None:
        raise CommandError(f"make[1]: *** {headers}: No such file or directory.  Stop.", 2)
    if settings.get("CC", COMPILER) != COMPILER or machine.has_fault("no-compiler"):
        raise CommandError("gcc: error: unrecognized command-line option '-fstrict-flex-arrays=3'", 2)
    machine.dawdle("slow-build")
    version = re.search(r'PACKAGE_VERSION="?([^"\s]+)', machine.read(f"{source}/dkms.conf") or "")
    if not version or machine.has_fault("build-fails") or "$(error" in kbuild:
        error = f"{source}/module.c:41:9: error: implicit declaration of function 'pci_enable_pcie_error_reporting'"
        raise CommandError(f"  CC [M]  {source}/module.o\n{error}\nmake: *** [Makefile:7: modules] Error 2", 2)
    srcversion = _srcversion(machine, source)
    machine.write(f"{source}/tenstorrent.ko", module_file(version.group(1), headers.split("/")[3], srcversion))
    return f"  LD [M]  {source}/tenstorrent.ko"


def _srcversion(machine: Machine, source: str) -> str:
    """A digest of the sources, so that other sources give another module, as in a real build."""
    from hashlib import sha256  # late: each simulated command is a new Python

    files = sorted(path for path in machine.path(source).rglob("*") if path.is_file() and path.suffix != ".ko")
    return sha256(b"".join(path.name.encode() + path.read_bytes() for path in files)).hexdigest()[:23].upper()


def sign_file(machine: Machine, args: Sequence[str]) -> str:
    """Sign a module. A certificate is enrolled if the host's /sys/firmware/efi/mok holds the same bytes."""
    _, key, certificate, module = args
    if not machine.read(key):
        raise CommandError(f"sign-file: {key}: No such file or directory")
    machine.write(module, f"{machine.read(module)}signer={machine.path(certificate).read_bytes().strip().hex()}\0")
    return ""


def insmod(machine: Machine, args: Sequence[str]) -> str:
    failure, fields = f"insmod: ERROR: could not insert module {args[0]}", fields_of(str(machine.root), args[0])
    if not fields:
        raise CommandError(f"insmod: ERROR: could not load module {args[0]}: No such file or directory")
    enrolled = (machine.read("/sys/firmware/efi/mok") or "none").encode().hex()
    if machine.read("/sys/module/module/parameters/sig_enforce") == "Y" and fields.get("signer") != enrolled:
        raise CommandError(f"{failure}: Key was rejected by service")
    if fields["vermagic"].split()[0] != machine.kernel:
        raise CommandError(f"{failure}: Invalid module format")
    if machine.has_fault("load-ignored"):
        return ""
    if not machine.driver:
        machine.dawdle("slow-load")
    with machine.lock():
        if machine.driver:
            raise CommandError(f"{failure}: File exists")
        if any(re.fullmatch(r"power_policy=.*\D.*", arg) for arg in args[1:]):
            raise CommandError(f"{failure}: Invalid parameters")
        if machine.fault("load-fails") not in (None, fields["version"]):
            raise CommandError(f"{failure}: Input/output error")
        machine.load_driver(fields["version"])
        machine.write("/sys/module/tenstorrent/srcversion", fields.get("srcversion", ""))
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
        if not machine.has_fault("load-ignored"):
            machine.unload_driver()
    return ""


def modprobe(machine: Machine, args: Sequence[str]) -> str:
    if args[0] in ("-c", "--showconfig"):
        return "\n".join(path.read_text() for path in sorted(machine.path("/etc/modprobe.d").glob("*.conf")))
    path = indexed(str(machine.root), machine.kernel)
    if args[-1] != "tenstorrent" or not path:
        where = "." if args[0] == "-r" else f" in directory /lib/modules/{machine.kernel}"
        raise CommandError(f"modprobe: FATAL: Module {args[-1]} not found{where}")
    if args[0] == "-r":
        return rmmod(machine, args[1:])
    return "" if machine.driver else insmod(machine, [path])


def depmod(machine: Machine, args: Sequence[str]) -> str:
    configuration = "\n".join(path.read_text() for path in machine.path("/etc/depmod.d").glob("*.conf"))
    preferred = (*re.findall(r"(?m)^override tenstorrent \S+ (\S+)", configuration), "updates")
    tree = machine.path(f"/lib/modules/{args[1] if len(args) > 1 else machine.kernel}")
    copies = [path.relative_to(tree) for path in sorted(tree.rglob("tenstorrent.ko"))]
    copies.sort(key=lambda path: preferred.index(path.parts[0]) if path.parts[0] in preferred else len(preferred))
    replace_file(tree / "modules.dep", f"{copies[0]}:" if copies else "")
    return ""


def run_kernel_hook(machine: Machine, kernel: str) -> None:
    """What ttfleet's hook does for a kernel that has its headers, on a host that has been given the hook."""
    own = fields_of(str(machine.root), f"/lib/modules/{machine.kernel}/ttfleet/tenstorrent.ko")
    is_whole = all(
        machine.read(f"/lib/modules/{kernel}/{name}") is not None for name in ("modules.order", "build/Makefile")
    )
    if own and is_whole and kernel != machine.kernel and any(machine.path("/etc/kernel/postinst.d").glob("*ttfleet*")):
        machine.write(
            f"/lib/modules/{kernel}/ttfleet/tenstorrent.ko",
            module_file(own["version"], kernel, own.get("srcversion", "")),
        )
        depmod(machine, ["-a", kernel])


def add_kernel(machine: Machine, kernel: str) -> None:
    machine.write(f"/lib/modules/{kernel}/modules.order", "")
    add_headers(machine, kernel)


def add_headers(machine: Machine, kernel: str) -> None:
    headers = f"/usr/src/linux-headers-{kernel}"
    machine.write(f"{headers}/Makefile", "# the kernel's build system")
    machine.write(f"{headers}/.config", f'CONFIG_CC_VERSION_TEXT="x86_64-linux-gnu-{COMPILER} (Ubuntu) 13.3.0"')
    machine.link(f"/lib/modules/{kernel}/build", headers)
