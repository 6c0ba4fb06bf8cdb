"""Runs the command, and turns errors into one message and an exit code."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from ...plugins.module_utils._errors import FleetError, InputError
from ...plugins.module_utils._text import printable
from ._arguments import parse


def main(argv: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:
        import_module("._completion", __package__).for_shell()
    args = parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a host's words need not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    module, function = args.run.split(":")
    try:
        # Imported late, so that --help does not wait for Ansible and the Kubernetes client.
        code = getattr(import_module(f"..{module}", __package__), function)(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (FleetError, OSError) as error:
        print(printable(f"ttfleet: {error}"), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return int(code or 0)


def show_help(args: argparse.Namespace) -> None:
    args.topics[args.topic].print_help()
