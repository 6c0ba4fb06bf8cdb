"""What a module build needs for one kernel: its headers, make, and the compiler that built the kernel."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from .._errors import HostError
from . import kmd, platforms
from .system import Host

_MAJOR = re.compile(r"\b(\d+)\.\d+\.\d+")


@dataclass(frozen=True)
class Toolchain:
    compiler: str = ""
    """Empty if the kernel names none, which leaves the choice to its Makefile."""
    identity: str = ""
    lacks: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """What is missing, each with the packages that bring it."""

    @property
    def settings(self) -> list[str]:
        """The variables to give make."""
        return [f"CC={self.compiler}"] if self.compiler else []


def setting(host: Host, kernel: str, name: str) -> str:
    match = re.search(rf'(?m)^{name}="?([^"\n]*)', host.read(f"{kmd.headers(kernel)}/.config") or "")
    return match.group(1) if match else ""


def find(host: Host, kernel: str) -> Toolchain:
    family = platforms.family(host) or platforms.FAMILIES[0]
    lacks: list[tuple[str, tuple[str, ...]]] = []
    if not kmd.has_headers(host, kernel):
        lacks.append((f"headers at {kmd.headers(kernel)}", (family.headers.format(kernel=kernel),)))
    tools = _find_compiler(host, kernel, family)
    # Asked as the build will ask: a node's Job runs make where the compiler is, in its image or on the host.
    if not host.run("make", "--version", *tools.settings).ok:
        lacks.append(("make", family.build_tools))
    return replace(tools, lacks=(*lacks, *tools.lacks))


def _find_compiler(host: Host, kernel: str, family: platforms.Family) -> Toolchain:
    named = setting(host, kernel, "CONFIG_CC_VERSION_TEXT")
    version = _MAJOR.search(named)
    if not version:
        return Toolchain()
    compiler, major = "clang" if "clang" in named else "gcc", version.group(1)
    candidates = (named.split()[0], f"{compiler}-{major}", compiler, f"/opt/rh/gcc-toolset-{major}/root/usr/bin/gcc")
    for candidate in (name for name in dict.fromkeys(candidates) if compiler in name):
        outcome = host.run(candidate, "--version")
        found = _MAJOR.search(outcome.output) if outcome.ok else None
        if found and found.group(1) == major:
            return Toolchain(candidate, outcome.output.splitlines()[0])
    package = family.compiler.format(compiler=compiler, major=major)
    return Toolchain(package, lacks=((f"{compiler} {major}, which built it", (package,)),))


def require(host: Host, kernel: str, *, install: bool, check_mode: bool) -> Toolchain:
    tools = find(host, kernel)
    if install and check_mode:
        return tools
    for _ in range(2 if install else 0):  # the headers must be there to name the compiler
        if tools.lacks:
            platforms.install(host, _packages(tools))
            tools = find(host, kernel)
    if tools.lacks:
        needs = " and ".join(what for what, _ in tools.lacks)
        advice = "" if install else ", or set kmd_install_packages"
        raise HostError(f"a build for kernel {kernel} needs {needs}: install {' '.join(_packages(tools))}{advice}")
    return tools


def _packages(tools: Toolchain) -> list[str]:
    return [package for _, packages in tools.lacks for package in packages]
