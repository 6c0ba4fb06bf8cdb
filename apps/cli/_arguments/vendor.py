"""The sub-commands of the vendor's kubectl plugins."""

from __future__ import annotations

import argparse
import sys
from typing import NoReturn

from ....plugins.plugin_utils._rules.components.registry import DRIVER, FIRMWARE
from .common import Commands, add_cluster, add_command, add_help, add_output, object_name


def add(commands: Commands) -> None:
    for name, kind in (("driver", DRIVER), ("fw", FIRMWARE)):
        about = f"The vendor's `kubectl tt {name}`: {kind.name} policies' status, logs and retries."
        group = add_command(commands, name, "cli._vendor:status", about)
        group.set_defaults(kind=kind, node=None, output="text")
        group.error = _exits_with_one(group)  # type: ignore[method-assign,assignment]
        actions = group.add_subparsers(metavar="COMMAND")
        status = add_command(actions, "status", "cli._vendor:status", "Show each policy (the default).")
        for command in (group, status):
            add_cluster(command)
            add_output(command, default=argparse.SUPPRESS)
        logs = _add_action(actions, "logs", "logs", "Follow the logs of a policy's Jobs.", "policy")
        logs.add_argument("node", nargs="?", type=object_name, metavar="NODE")
        if kind == DRIVER:
            _add_action(actions, "restart", "retry", "Try a policy's failed nodes again.", "policy")
        else:
            _add_action(actions, "retry", "retry", "Try a failed node again.", "policy", "node")
            _add_action(actions, "clear", "clear", "Remove a node's firmware state labels, and its skip label.", "node")
        add_help(group, actions)


def _add_action(actions: Commands, name: str, function: str, about: str, *arguments: str) -> argparse.ArgumentParser:
    action = add_command(actions, name, f"cli._vendor:{function}", about)
    add_cluster(action)
    for argument in arguments:
        action.add_argument(argument, type=object_name, metavar=argument.upper())
    return action


def _exits_with_one(parser: argparse.ArgumentParser) -> object:
    """A `parser.error` that exits 1, as the vendor's plugins do for an unknown sub-command."""

    def error(message: str) -> NoReturn:
        parser.print_usage(sys.stderr)
        parser.exit(1, f"{parser.prog}: error: {message}\n")

    return error
