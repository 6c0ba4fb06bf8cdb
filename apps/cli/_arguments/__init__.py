"""The command line. Each command names the function that runs it, which is imported only then."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from importlib.metadata import version

from . import diagnosis, lab, mirror, overrides, pods, reading
from .common import add_connection, add_namespace


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Keep Tenstorrent drivers and firmware at a policy's versions.")
    parser.add_argument("--version", action="version", version=version("ttfleet"))
    add_connection(parser)
    add_namespace(parser)
    parser.set_defaults(kubeconfig=None, context=None, namespace=None)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for group in (reading, diagnosis, overrides, mirror, lab, pods):
        group.add(commands)
    return parser.parse_args(argv)
