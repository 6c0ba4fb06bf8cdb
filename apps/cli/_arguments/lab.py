"""`ttfleet lab`."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from ....plugins.module_utils._errors import InputError
from ....plugins.module_utils._versions import driver_release, firmware_release, numbers
from ...lab._sim.faults import FAULTS
from .common import Commands, add_command

_MOST_HOSTS = 9999


def add(commands: Commands) -> None:
    about = "Rehearse on a real control plane and simulated hosts."
    lab = add_command(commands, "lab", "cli._lab:lab", about).add_subparsers(dest="action", required=True)
    up = lab.add_parser("up", help="start a lab")
    guest = lab.add_parser("guest", help="start a lab that is one real Debian under QEMU, with emulated cards")
    fault = lab.add_parser(
        "fault",
        help="break a host, or mend it",
        epilog="faults:\n" + "\n".join(f"  {name:25}{effect}" for name, effect in FAULTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    reboot = lab.add_parser("reboot", help="power-cycle a host")
    for action in (up, guest, fault, reboot, lab.add_parser("down", help="stop a lab, keeping its files")):
        action.add_argument("dir", metavar="DIR")
    for action in (fault, reboot):
        action.add_argument("host", metavar="HOST")
    fault.add_argument("kind", metavar="KIND")
    fault.add_argument("--clear", action="store_true")
    up.add_argument("--nodes", type=_count, default=4, help="cluster nodes with devices (default: 4)")
    up.add_argument("--plain-nodes", type=_count, default=0, help="cluster nodes with none")
    up.add_argument("--bare-hosts", type=_count, help="hosts with devices, outside the cluster (with --slurm, 2)")
    up.add_argument("--slurm", action="store_true", help="make the bare hosts nodes of a real Slurm")
    up.add_argument("--slurm-hosts", default="", metavar="HOST,...", help="the nodes of Slurm, if not the bare hosts")
    up.add_argument("--kmd", type=_kmd, default="2.7.0", help="the driver they start with (default: 2.7.0)")
    up.add_argument("--firmware", type=_firmware, default="19.6.0", help="and the firmware (default: 19.6.0)")
    up.add_argument("--board", choices=["n150", "n300"], default="n150", help="two in each host (default: n150)")
    up.add_argument("--instant", action="store_true", help="apply a Job's effect without Ansible, for large fleets")
    guest.add_argument("--board", choices=["n150", "p150"], default="n150", help="of its cards (default: n150)")
    guest.add_argument("--cards", type=int, choices=[1, 2, 3], default=2, help="how many (default: 2)")
    guest.add_argument("--firmware", type=_firmware, default="19.6.0", help="what they start with (default: 19.6.0)")
    guest.add_argument("--debian", choices=["12", "13"], default="12", help="its release (default: 12)")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) > _MOST_HOSTS:
        raise argparse.ArgumentTypeError(f"must be a number from 0 to {_MOST_HOSTS}")
    return int(text)


def _as_argument(release: Callable[[str], str]) -> Callable[[str], str]:
    def check(text: str) -> str:
        try:
            return release(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return check


def _chip_firmware(text: str) -> str:
    if max(numbers(release := firmware_release(text))) > 255:
        raise InputError("each part must be at most 255")
    return release


_kmd, _firmware = _as_argument(driver_release), _as_argument(_chip_firmware)
