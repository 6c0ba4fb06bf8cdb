"""Whether the programs that an upgrade needs are on a host and run. Too slow to ask with every reading of the facts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from . import kmd, toolchain, tools
from .system import Host


@dataclass(frozen=True)
class Programs:
    """The packages that a host lacks and the tools that do not run, each by name with its trouble."""

    lacking: Mapping[str, str] = field(default_factory=dict)
    """Packages for a build against the running kernel."""
    broken: Mapping[str, str] = field(default_factory=dict)


def examine(host: Host, tt_flash: str) -> Programs:
    lacks = toolchain.find(host, host.kernel).lacks if kmd.has_headers(host, host.kernel) else ()
    troubles = {"tt-smi": tools.why_broken(host, "tt-smi"), "tt-flash": tools.why_broken(host, tt_flash)}
    broken = {name: trouble for name, trouble in troubles.items() if trouble}
    return Programs({package: what for what, packages in lacks for package in packages}, broken)
