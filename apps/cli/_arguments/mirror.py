"""The command that prepares an install with no internet."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable

from .common import Commands, add_command, add_connection, add_policy_file

PYTHONS = ("3.10", "3.11", "3.12", "3.13")
ARCH = "x86_64"
KERNEL = re.compile(r"[0-9][\w.+~-]*", re.ASCII)
_ARCHES = {"amd64": "x86_64", "arm64": "aarch64"}


def add(commands: Commands) -> None:
    about = "Collect what an install with no internet needs, in a folder for TTFLEET_MIRROR."
    mirror = add_command(commands, "mirror", "mirror._main:mirror", about, "It fetches only what the folder lacks.")
    mirror.add_argument("dir", metavar="DIR")
    add_policy_file(mirror, "policies to use in place of the cluster's", repeats=True)
    text = "also this official chart, for the playbook install; it needs helm; repeat for both"
    charts = ["jobset", "node-feature-discovery"]
    mirror.add_argument("--chart", action="append", default=[], choices=charts, help=text)
    add_connection(mirror)

    tools = mirror.add_argument_group("the tools' wheels")
    tools.add_argument("--no-tools", action="store_true", help="collect none; the controller needs none")
    version = _like(r"v?([0-9]+\.[0-9]+\.[0-9]+)|", "6.8.0")
    for name in ("tt-smi", "tt-flash"):
        tools.add_argument(f"--{name}", type=version, metavar="VERSION", help="default: bringup's; '' leaves it out")
    text = f"the hosts' Python; repeat for more (default: {PYTHONS[0]} to {PYTHONS[-1]})"
    tools.add_argument("--python", action="append", type=_like(r"(3\.[1-9][0-9])", "3.12"), metavar="3.N", help=text)
    text = f"the hosts' architecture; repeat for more (default: {ARCH})"
    tools.add_argument(
        "--arch", action="append", type=lambda name: _ARCHES.get(name, name), choices=_ARCHES.values(), help=text
    )
    text = "the oldest C library among the hosts (default: 2.34)"
    tools.add_argument("--glibc", type=_like(r"(2\.[1-9][0-9])", "2.34"), default="2.34", metavar="2.N", help=text)

    packages = mirror.add_argument_group("the lists of OS packages")
    kernel, text = _like(f"({KERNEL.pattern})", "6.8.0-45-generic"), "as from uname -r; repeat for more"
    packages.add_argument("--kernel", action="append", default=[], type=kernel, metavar="RELEASE", help=text)
    text = "the gcc that built a kernel, if it is not the distribution's default; repeat for more"
    packages.add_argument("--gcc", action="append", default=[], type=int, metavar="MAJOR", help=text)


def _like(pattern: str, example: str) -> Callable[[str], str]:
    """The type of an argument that must match `pattern`. Its value is the pattern's first group."""

    def check(text: str) -> str:
        if not (found := re.fullmatch(pattern, text)):
            raise argparse.ArgumentTypeError(f"{text!r} must look like {example}")
        return found[1] or ""

    return check
