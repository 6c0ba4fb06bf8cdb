"""The command prefix of every lab host. A command that is not here does not exist: nothing reaches the real machine."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from . import holders, kmod
from .kmod import CommandError
from .machine import Machine, replace_file

SERVICE = "tt-workload"


def _kill(machine: Machine, args: Sequence[str]) -> str:
    with machine.lock():
        owners = {str(holder["pid"]): owner for owner, holder in holders.listed(machine).items()}
        for pid in (arg for arg in args if not arg.startswith("-")):
            if pid not in owners:
                raise CommandError(f"kill: ({pid}): No such process")
            holders.end(machine, owners[pid])
    return ""


def _systemctl(machine: Machine, args: Sequence[str]) -> str:
    """Each host has one service, which holds a device while it runs."""
    verb, *units = (arg.removesuffix(".service") for arg in args if not arg.startswith("-"))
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


def _tt_smi(machine: Machine, args: Sequence[str]) -> str:
    if not machine.driver:
        raise CommandError("No Tenstorrent driver detected!")
    if list(args) != ["-r"]:
        raise CommandError("tt-smi: the lab simulates only -r", 2)
    with machine.lock():
        machine.reset_chips()
    return ""


def _tt_flash(machine: Machine, args: Sequence[str]) -> str:
    """Becomes the real tt-flash, with a simulated chip library in front of the real one."""
    shims = Path(__file__).with_name("flasher")
    python = (machine.lab / "sim/flasher-python").read_text()
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(shims), str(machine.lab / "sim/python")]),
        "TTFLEET_LAB_HOST": str(machine.hardware),
    }
    replace_file(machine.hardware / "flasher.pid", str(os.getpid()))
    mapped = [str(machine.path(arg)) if arg.startswith("/") else arg for arg in args]
    os.execve(python, [python, str(shims / "run_tt_flash.py"), *mapped], environment)


_COMMANDS: dict[str, Callable[[Machine, Sequence[str]], str]] = {
    "depmod": kmod.depmod,
    "insmod": kmod.insmod,
    "kill": _kill,
    "make": kmod.make,
    "modinfo": kmod.modinfo,
    "modprobe": kmod.modprobe,
    "rmmod": kmod.rmmod,
    "systemctl": _systemctl,
    "tt-flash": _tt_flash,
    "tt-smi": _tt_smi,
    "udevadm": lambda machine, args: "",
}


def main(lab: str, host: str, command: str, *args: str) -> int:
    machine = Machine(Path(lab), host)
    try:
        if command not in _COMMANDS:
            raise CommandError(f"{command}: command not found", 127)
        if command != "modinfo":
            machine.log(command, args=args, holders=int(machine.read("/sys/module/tenstorrent/refcnt") or 0))
        output = _COMMANDS[command](machine, args)
    except CommandError as error:
        print(error, file=sys.stderr)
        return error.code
    print(output, end="\n" if output else "")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
