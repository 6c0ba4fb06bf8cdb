"""Parses the command line and turns errors into one message and an exit code."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from ...plugins.module_utils._errors import FleetError, InputError
from ...plugins.module_utils._versions import release
from ..lab._sim.faults import FAULTS

_MOST_HOSTS = 9999


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        # Imported late, so that --help does not wait for Ansible and the Kubernetes client.
        if args.command == "plan":
            from ._plan import plan as run
        elif args.command == "inspect":
            from ._inspect import inspect as run
        else:
            from ._lab import lab as run
        run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (FleetError, OSError) as error:
        print(f"ttfleet: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Keep Tenstorrent drivers and firmware at a policy's versions.")
    parser.add_argument("--version", action="version", version=version("ttfleet"))
    commands = parser.add_subparsers(dest="command", required=True)

    about = "Show what a rollout would do. Changes and downloads nothing."
    plan = commands.add_parser("plan", help=about, description=about)
    plan.add_argument("-f", "--filename", metavar="FILE", help="a policy file (default: the cluster's policies)")
    plan.add_argument("-o", "--output", choices=["text", "json"], default="text")
    plan.add_argument("--kubeconfig", metavar="FILE")
    plan.add_argument("--context", metavar="NAME")
    plan.add_argument("--no-cluster", action="store_true", help="ignore any kubeconfig")
    hosts = plan.add_mutually_exclusive_group()
    hosts.add_argument("-i", "--inventory", action="append", help="the hosts to read (default: Ansible's own)")
    hosts.add_argument("--from-labels", action="store_true", help="read no host; trust the nodes' version labels")
    plan.add_argument("-l", "--limit", metavar="PATTERN", help="only these inventory hosts")
    plan.add_argument("ansible_args", nargs="*", metavar="-- ARG", help="for ansible-playbook, as in -- -u admin -K")

    about = "Say what a tt-smi snapshot or a firmware bundle holds."
    inspect = commands.add_parser("inspect", help=about, description=about)
    inspect.add_argument("file", metavar="FILE", help="- reads a snapshot from standard input")
    inspect.add_argument("-o", "--output", choices=["text", "json"], default="text")

    about = "Rehearse on a real control plane and simulated hosts."
    lab = commands.add_parser("lab", help=about, description=about).add_subparsers(dest="action", required=True)
    up = lab.add_parser("up", help="start a lab")
    fault = lab.add_parser(
        "fault",
        help="break a host, or mend it",
        epilog="faults:\n" + "\n".join(f"  {name:25}{effect}" for name, effect in FAULTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    reboot = lab.add_parser("reboot", help="power-cycle a host")
    for action in (up, fault, reboot, lab.add_parser("down", help="stop a lab, keeping its files")):
        action.add_argument("dir", metavar="DIR")
    for action in (fault, reboot):
        action.add_argument("host", metavar="HOST")
    fault.add_argument("kind", metavar="KIND")
    fault.add_argument("--clear", action="store_true")
    up.add_argument("--nodes", type=_count, default=4, help="cluster nodes with devices (default: 4)")
    up.add_argument("--plain-nodes", type=_count, default=0, help="cluster nodes with none")
    up.add_argument("--bare-hosts", type=_count, default=0, help="hosts with devices, outside the cluster")
    up.add_argument("--kmd", type=_release, default="2.7.0", help="the driver they start with (default: 2.7.0)")
    up.add_argument("--firmware", type=_release, default="19.6.0", help="and the firmware (default: 19.6.0)")
    up.add_argument("--board", choices=["n150", "n300"], default="n150", help="two in each host (default: n150)")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) > _MOST_HOSTS:
        raise argparse.ArgumentTypeError(f"must be a number from 0 to {_MOST_HOSTS}")
    return int(text)


def _release(text: str) -> str:
    try:
        return release(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
