"""What several commands share."""

from __future__ import annotations

import argparse
import math
import re
from contextlib import suppress
from typing import Any, TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_command(
    commands: Commands, name: str, run: str, about: str, more: str = "", **options: Any
) -> argparse.ArgumentParser:
    """`run` is `module:function`, with the module relative to the `apps` package."""
    command = commands.add_parser(name, help=about, description=f"{about} {more}".strip(), **options)
    command.set_defaults(run=run)
    return command


# These also go before the command's name, and a default here would overwrite what was given there.


def add_connection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE", default=argparse.SUPPRESS, help="default: as for kubectl")
    parser.add_argument("--context", metavar="NAME", default=argparse.SUPPRESS, help="default: the current one")


def add_namespace(parser: argparse.ArgumentParser) -> None:
    text = "the controller's (default: TT_OPERATOR_NAMESPACE, or else where its Lease is)"
    parser.add_argument("-n", "--namespace", type=_namespace, metavar="NAME", default=argparse.SUPPRESS, help=text)


def add_output(parser: argparse.ArgumentParser, *, wide: bool = False) -> None:
    """For `_output.show`."""
    parser.add_argument("-o", "--output", choices=["text", *["wide"] * wide, "json", "yaml"], default="text")


def add_fleet(parser: argparse.ArgumentParser) -> None:
    """The policies, the cluster and the hosts, for `_survey.opened`."""
    parser.add_argument("-f", "--filename", metavar="FILE", help="a policy file (default: the cluster's policies)")
    add_connection(parser)
    parser.add_argument("--no-cluster", action="store_true", help="ignore any kubeconfig")
    hosts = parser.add_mutually_exclusive_group()
    hosts.add_argument("-i", "--inventory", action="append", help="the hosts to read (default: Ansible's own)")
    hosts.add_argument("--from-labels", action="store_true", help="read no host; trust the agents, or else the labels")
    parser.add_argument("-l", "--limit", metavar="PATTERN", help="only these inventory hosts")
    parser.add_argument("ansible_args", nargs="*", metavar="-- ARG", help="for ansible-playbook, as in -- -u admin -K")


def seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError("must be a number of seconds")


def _namespace(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not the name of a namespace")
    return text
