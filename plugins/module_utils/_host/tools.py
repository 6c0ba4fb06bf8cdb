"""tt-smi and tt-flash, each in an environment of its own, because they pin different versions of one library."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from .._errors import FleetError, HostError
from .._files import locked
from .._versions import numbers
from . import archives, platforms
from .system import NOT_FOUND, Host

FOLDER = "/opt/ttfleet"
BIN = "/usr/local/bin"
NAMES = ("tt-smi", "tt-flash")
_DISPLACED = ".before-ttfleet"
PYTHONS = ("python3", "python3.13", "python3.12", "python3.11", "python3.10")
_OLDEST_PYTHON, _NEWEST_FOR_TT_SMI = (3, 10), (3, 13)  # its library tt-umd is published only as wheels
_TARGET = "import ensurepip, platform; print('.'.join(platform.python_version_tuple()[:2]), platform.machine())"
_SECONDS = 1800


@dataclass(frozen=True)
class Python:
    """An interpreter that can make virtual environments."""

    executable: str
    version: str
    arch: str


def version_of(host: Host, executable: str) -> tuple[int, ...]:
    """A tool's version, found by running it, which also shows that it works on this host."""
    outcome = host.run(executable, "--version")
    if outcome.code == NOT_FOUND and "command not found" in outcome.output:
        raise HostError(f"{executable} is not on root's PATH; the playbook bringup installs it")
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", outcome.tail(1))
    if not outcome.ok or not found:
        raise HostError(f"{executable} --version failed: {outcome.tail()}")
    return tuple(map(int, found.groups()))


def why_broken(host: Host, executable: str) -> str:
    """Why a tool does not run on this host; empty if it does."""
    try:
        version_of(host, executable)
    except HostError as error:
        return str(error)
    return ""


def is_installed(host: Host, name: str, version: str) -> bool:
    return linked_version(host, name) == version and host.exists(f"{FOLDER}/{name}-{version}/bin/{name}")


def python_for(host: Host, names: Collection[str], *, install_packages: bool) -> Python:
    """The Python that those tools get. One that is too new is the last resort, since a later tt-smi may suit it."""
    family = platforms.family(host)
    untried = list(family.python) if family and install_packages else []
    cause = ""
    while True:
        too_new = None
        for python in _pythons(host):
            if numbers(python.version) <= _NEWEST_FOR_TT_SMI:
                return python
            too_new = too_new or python
        if too_new and not (untried and "tt-smi" in names):
            return too_new
        if not untried:
            hint = f", such as the package {family.python[0]}" if family else ""
            raise HostError(f"tt-smi and tt-flash need Python 3.10 to 3.13 with venv{hint}{cause}")
        try:
            platforms.install(host, [untried.pop(0)])
        except HostError as error:
            cause = f"; {error}"


def why_no_wheels(name: str, python: str, arch: str) -> str:
    """What the vendor does not publish for such a host, and what to install; empty if nothing is known to lack."""
    causes = []
    if name == "tt-smi" and numbers(python) > _NEWEST_FOR_TT_SMI:
        causes += [f"tt-umd has no wheel for Python {python}: put python3.13 or python3.12, with venv, on root's PATH"]
    if arch != "x86_64":
        causes += [
            f"pyluwen has no wheel for {arch}: install cargo, gcc and protobuf-compiler, so that pip can build it"
        ]
    return "; ".join(causes)


def install(
    host: Host, name: str, version: str, *, install_packages: bool, check_mode: bool, wheels: Path | None = None
) -> bool:
    """Returns whether anything changed, or would. `wheels` is a gzipped tar with a folder for each tool."""

    def with_pip(folder: str) -> None:
        python = python_for(host, [name], install_packages=install_packages)
        host.check(python.executable, "-m", "venv", "--clear", folder, timeout=_SECONDS)
        pip, unpacked = [f"{folder}/bin/python", "-m", "pip", "install", "--no-input"], f"{folder}/wheels"
        if wheels:
            archives.unpack(wheels, host.path(unpacked))
            pip += ["--no-index", "--find-links", f"{unpacked}/{name}"]
        try:
            host.check(*pip, f"{name}=={version}", timeout=_SECONDS)
        except HostError as error:
            cause = why_no_wheels(name, python.version, python.arch)
            raise HostError(f"{cause}. {error}" if cause else str(error)) from None
        host.remove(unpacked)

    return _install(host, name, version, with_pip, check_mode)


def install_copy(host: Host, name: str, tree: Path, *, check_mode: bool) -> bool:
    """Install a tool from a self-contained folder called NAME-VERSION, for a host that has no Python."""
    version = tree.name[len(name) + 1 :]
    if not tree.name.startswith(f"{name}-") or not (tree / "bin" / name).exists():
        raise HostError(f"{tree} must be a folder called {name}-VERSION that holds bin/{name}")

    def copy(folder: str) -> None:
        host.remove(folder)
        shutil.copytree(tree, host.path(folder), symlinks=True)

    return _install(host, name, version, copy, check_mode)


def _install(host: Host, name: str, version: str, fill: Callable[[str], None], check_mode: bool) -> bool:
    """Have `fill` make the tool's folder, and link it. The old tool stays in use until the new one has run."""
    folder = f"{FOLDER}/{name}-{version}"
    if is_installed(host, name, version):
        return False
    if check_mode:
        return True
    with locked(host.path(f"{FOLDER}/lock"), timeout=_SECONDS):
        try:
            fill(folder)
            version_of(host, f"{folder}/bin/{name}")
        except (FleetError, OSError):
            host.remove(folder)
            raise
        with host.device_lock(_SECONDS):  # a running flash still needs the old one's files
            _link(host, name, f"{folder}/bin/{name}")
            for old in host.entries(FOLDER):
                if old.startswith(f"{name}-") and old != f"{name}-{version}":
                    host.remove(f"{FOLDER}/{old}")
    return True


def linked_version(host: Host, name: str) -> str:
    """The version of the tool on the PATH; empty unless ttfleet installed it."""
    found = re.fullmatch(f"{FOLDER}/{name}-(.+)/bin/{name}", _target(host, name))
    return found.group(1) if found else ""


def links(host: Host) -> list[str]:
    return [f"{BIN}/{name}" for name in NAMES if _target(host, name).startswith(f"{FOLDER}/")]


def restore_displaced(host: Host, *, discard: bool) -> None:
    for name in NAMES:
        kept = host.path(BIN) / f".{name}{_DISPLACED}"
        if os.path.lexists(kept) and discard:
            kept.unlink()
        elif os.path.lexists(kept):
            kept.rename(host.path(BIN) / name)


def _target(host: Host, name: str) -> str:
    link = host.path(BIN) / name
    return os.readlink(link) if link.is_symlink() else ""


def _link(host: Host, name: str, target: str) -> None:
    folder = host.path(BIN)
    folder.mkdir(parents=True, exist_ok=True)
    if os.path.lexists(folder / name) and f"{BIN}/{name}" not in links(host):
        (folder / name).rename(folder / f".{name}{_DISPLACED}")
    (folder / f".{name}.new").unlink(missing_ok=True)
    (folder / f".{name}.new").symlink_to(target)
    (folder / f".{name}.new").rename(folder / name)


def _pythons(host: Host) -> Iterator[Python]:
    for executable in PYTHONS:
        outcome = host.run(executable, "-c", _TARGET)
        version, _, arch = outcome.tail(1).partition(" ")
        if outcome.ok and numbers(version) >= _OLDEST_PYTHON:
            yield Python(executable, version, arch)
