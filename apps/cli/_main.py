"""Runs the command, and turns errors into one message and an exit code."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec

from ...plugins.module_utils._errors import FleetError, InputError
from ...plugins.plugin_utils._text import printable
from ._arguments import parse

_OPTIONAL_MODULES = ("cryptography", "grpc", "grpc_health", "grpc_reflection", "tt_umd")


def main(argv: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:
        import_module("._completion", __package__).for_shell()
    args = parse(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a host's words need not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = _run(args)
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


def _run(args: argparse.Namespace) -> int | None:
    module, function = args.run.split(":")
    try:
        for option, needed in getattr(args, "option_needs", {}).items():
            if getattr(args, option) and not find_spec(needed):
                raise ModuleNotFoundError(name=needed)
        # Imported late, so that --help does not wait for Ansible and the Kubernetes client.
        code: int | None = getattr(import_module(f"..{module}", __package__), function)(args)
    except ModuleNotFoundError as error:
        if (missing := (error.name or "").partition(".")[0]) not in _OPTIONAL_MODULES:
            raise
        extra = "lab" if args.command == "lab" else "devices"
        advice = f"it comes with the extra `{extra}`: in ttfleet's source, run pip install '.[{extra}]'"
        raise InputError(f"`{args.command}` needs the module {missing}; {advice}") from None
    return code


def show_help(args: argparse.Namespace) -> None:
    args.topics[args.topic].print_help()
