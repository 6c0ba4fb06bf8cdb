"""The command line. Each command names the function that runs it, which is imported only then."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from . import devices, diagnosis, fleet, lab, mirror, overrides, pods, reading, rollout, vendor
from .common import add_cluster, add_command, add_help
from .overview import TopParser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser, words = build(), list(argv)
    if "--" not in words or not hasattr(parser.parse_known_args(words)[0], "ansible_args"):
        return parser.parse_args(words)
    # argparse would give the first of Ansible's words to an optional argument, such as a node's name.
    args = parser.parse_args(words[: words.index("--")])
    args.ansible_args = [*args.ansible_args, *words[words.index("--") + 1 :]]
    return args


def program_name() -> str:
    return "kubectl tt" if Path(sys.argv[0]).name == "kubectl-tt" else "ttfleet"


def build() -> argparse.ArgumentParser:
    parser = TopParser(
        program_name(), description="Keep Tenstorrent machines at a policy's driver, firmware and health."
    )
    parser.add_argument("--version", action="version", version=version("ttfleet"))
    add_cluster(parser)
    parser.set_defaults(kubeconfig=None, context=None, namespace=None)
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=argparse.ArgumentParser
    )
    parser.commands = commands.choices
    for group in (fleet, rollout, reading, diagnosis, overrides, vendor, mirror, lab, devices, pods):
        group.add(commands)
    about, more = "Print the completion script for a shell.", "kubectl's own completion covers `kubectl tt`."
    completion = add_command(commands, "completion", "cli._completion:script", about, more)
    completion.add_argument("shell", choices=["bash", "zsh"])
    add_help(parser, commands)
    return parser
