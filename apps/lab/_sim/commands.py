"""The command prefix of every lab host. A command that is not here does not exist: nothing reaches the real machine."""

from __future__ import annotations

import json
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from . import holders, kmod, modinfo, slurm, system
from .hardware import replace_file
from .kmod import CommandError
from .machine import COMPILER, Machine

TT_SMI = "6.8.0"


def _kill(machine: Machine, args: Sequence[str]) -> str:
    with machine.lock():
        owners = {str(holder["pid"]): owner for owner, holder in holders.listed(machine).items()}
        for pid in (arg for arg in args if not arg.startswith("-")):
            if pid not in owners:
                raise CommandError(f"kill: ({pid}): No such process")
            holders.end(machine, owners[pid])
    return ""


def _tt_smi(machine: Machine, args: Sequence[str]) -> str:
    if "--version" in args:
        return TT_SMI
    if not machine.driver:
        raise CommandError("No Tenstorrent driver detected!")
    if {"--use_luwen", "--no_reinit"}.isdisjoint(args) and any(chip.predates((18, 3)) for chip in machine.live_chips):
        raise CommandError("Error in detecting devices: UMD needs firmware 18.3 or later")
    if "-s" in args:
        snapshot = json.dumps({"device_info": list(_chips(machine))}, indent=2)
        return f"UMD | info | Starting topology discovery\n{snapshot}"
    if [arg for arg in args if arg not in ("--no_reinit", "--use_luwen")] not in (["-r"], ["-glx_reset"]):
        raise CommandError("tt-smi: the lab simulates only -s, -r and -glx_reset", 2)
    while machine.has_fault("reset-hangs"):
        time.sleep(0.5)
    with machine.lock():
        machine.reset_chips()
    machine.set_fault("copy-fails", None)
    if "--no_reinit" not in args:
        machine.dawdle("slow-links")
    return ""


def _chips(machine: Machine) -> Iterator[dict[str, dict[str, str]]]:
    for chip in machine.live_chips:
        sides = [("L", chip.address, chip.running), ("R", "N/A", chip.remote_flash.with_suffix(".running").read_text())]
        for side, address, firmware in sides[: 2 if machine.board == "n300" else 1]:
            board = {"bus_id": address, "board_type": f"{machine.board} {side}", "board_id": f"{chip.board_id:x}"}
            yield {"board_info": board, "firmwares": {"fw_bundle_version": firmware}}


def _tt_flash(machine: Machine, args: Sequence[str]) -> str:
    """Becomes the real tt-flash, with a simulated chip library in front of the real one."""
    shims = Path(__file__).with_name("flasher")
    python = (machine.lab / "sim/flasher-python").read_text()
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(shims), str(machine.lab / "sim/python")]),
        "TTFLEET_LAB_HOST": str(machine.hardware),
    }
    if "flash" in args:
        replace_file(machine.hardware / "flasher.pid", str(os.getpid()))
    mapped = [str(machine.path(arg)) if arg.startswith("/") else arg for arg in args]
    os.execve(python, [python, str(shims / "run_tt_flash.py"), *mapped], environment)


def software(machine: Machine) -> str:
    """The driver and the firmware that run, as the fault burn-in-fails holds them."""
    return " ".join([machine.driver or "none", *sorted({chip.running for chip in machine.live_chips})])


def _burn_in(machine: Machine, args: Sequence[str]) -> str:
    while machine.has_fault("burn-in-hangs"):
        time.sleep(0.2)
    if machine.fault("burn-in-fails") not in (None, software(machine)):
        raise CommandError("burn-in: chip 0 gave a wrong result")
    machine.log("burn-in-passes", software=software(machine))
    return "burn-in: every chip passed"


def _false(machine: Machine, args: Sequence[str]) -> str:
    raise CommandError("")


def _shell(machine: Machine, args: Sequence[str]) -> str:
    """A shell that only finds a command, runs one a line, and tells the kernel to rescan or to let a chip go."""
    if len(args) == 2 and args[0] == "-ec":
        for words in filter(None, map(shlex.split, args[1].splitlines())):
            code, output = (0, "") if words[0] == "export" else dispatch(machine, *words)
            if code:
                raise CommandError(output, code)
        return ""
    if len(args) == 4 and args[1].startswith("echo 1 >"):
        with machine.lock():
            if args[3] == "/sys/bus/pci/rescan":
                machine.rescan()
            for chip in machine.chips:
                if args[3].endswith(f"/{chip.address}/remove"):
                    chip.unplug()
        return ""
    if len(args) != 4 or not args[1].startswith("command -v") or args[3].rpartition("/")[2] not in _COMMANDS:
        raise CommandError("")
    return args[3]


_COMMANDS: dict[str, Callable[[Machine, Sequence[str]], str]] = {
    "burn-in": _burn_in,
    "sh": _shell,
    "env": slurm.run_client,
    "slurm-job": slurm.job,
    "true": lambda machine, args: "",
    "false": _false,
    "sync": lambda machine, args: "",
    "ipmitool": system.ipmitool,
    "depmod": kmod.depmod,
    "insmod": kmod.insmod,
    "kill": _kill,
    "make": kmod.make,
    "modprobe": kmod.modprobe,
    "rmmod": kmod.rmmod,
    "systemctl": system.systemctl,
    "apt-get": system.apt_get,
    "dpkg": lambda machine, args: "",
    "python3": system.python,
    "python": system.python,
    "sign-file": kmod.sign_file,
    "gcc": kmod.compiler("gcc"),
    COMPILER: kmod.compiler(COMPILER),
    "tt-flash": _tt_flash,
    "tt-smi": _tt_smi,
    "udevadm": lambda machine, args: "",
}


def dispatch(machine: Machine, command: str, *args: str) -> tuple[int, str]:
    """The exit code and the output."""
    path, command = command, command.rpartition("/")[2]
    if command == "modinfo":
        return modinfo.run(str(machine.root), *args)
    try:
        if command not in _COMMANDS or (path.startswith("/opt/") and not machine.path(path).exists()):
            raise CommandError(f"{command}: command not found", 127)
        if command == "python":
            args = (path, *args)
        if "--version" not in args and command != "env":
            machine.log(command, args=args, holders=machine.use_count)
        return 0, _COMMANDS[command](machine, args)
    except CommandError as error:
        return error.code, str(error)


def main(lab: str, host: str, *command: str) -> int:
    code, output = dispatch(Machine(Path(lab), host), *command)
    print(output, end="\n" if output else "", file=sys.stderr if code else sys.stdout)
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
