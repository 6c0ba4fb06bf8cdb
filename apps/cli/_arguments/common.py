"""What several commands share."""

from __future__ import annotations

import argparse
import math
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


def add_connection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE")
    parser.add_argument("--context", metavar="NAME")


def seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError("must be a number of seconds")
