"""tt-smi and tt-flash, each in an environment of its own, because they pin different versions of one library."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from .._errors import FleetError, HostError
from .._files import locked
from . import archives, platforms
from .system import NOT_FOUND, Host

FOLDER = "/opt/ttfleet"
BIN = "/usr/local/bin"
NAMES = ("tt-smi", "tt-flash")
_DISPLACED = ".before-ttfleet"
PYTHONS = ("python3", "python3.13", "python3.12", "python3.11", "python3.10")
_USABLE = "import ensurepip, sys; sys.exit(sys.version_info < (3, 10))"
_TARGET = "import platform; print('.'.join(platform.python_version_tuple()[:2]), platform.machine())"
_SECONDS = 1800


def version_of(host: Host, executable: str) -> tuple[int, ...]:
    """By running it, which also shows that it works on this host."""
    outcome = host.run(executable, "--version")
    if outcome.code == NOT_FOUND and "command not found" in outcome.output:
        raise HostError(f"{executable} is not on root's PATH; the playbook bringup installs it")
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", outcome.tail(1))
    if not outcome.ok or not found:
        raise HostError(f"{executable} --version failed: {outcome.tail()}")
    return tuple(map(int, found.groups()))


def is_installed(host: Host, name: str, version: str) -> bool:
    return linked_version(host, name) == version and host.exists(f"{FOLDER}/{name}-{version}/bin/{name}")


def wheel_target(host: Host, *, install_packages: bool) -> list[str]:
    """The version of the Python that the tools would get, and its architecture."""
    return host.check(_python(host, install_packages), "-c", _TARGET).tail(1).split()


def install(
    host: Host, name: str, version: str, *, install_packages: bool, check_mode: bool, wheels: Path | None = None
) -> bool:
    """Returns whether anything changed, or would. `wheels` is a gzipped tar with a folder for each tool."""

    def with_pip(folder: str) -> None:
        host.check(_python(host, install_packages), "-m", "venv", "--clear", folder, timeout=_SECONDS)
        pip, unpacked = [f"{folder}/bin/python", "-m", "pip", "install", "--no-input"], f"{folder}/wheels"
        if wheels:
            archives.unpack(wheels, host.path(unpacked))
            pip += ["--no-index", "--find-links", f"{unpacked}/{name}"]
        host.check(*pip, f"{name}=={version}", timeout=_SECONDS)
        host.remove(unpacked)

    return _install(host, name, version, with_pip, check_mode)


def install_copy(host: Host, name: str, tree: Path, *, check_mode: bool) -> bool:
    """From a self-contained folder called NAME-VERSION, for a host that has no Python."""
    version = tree.name[len(name) + 1 :]
    if not tree.name.startswith(f"{name}-") or not (tree / "bin" / name).exists():
        raise HostError(f"{tree} must be a folder called {name}-VERSION that holds bin/{name}")

    def copy(folder: str) -> None:
        host.remove(folder)
        shutil.copytree(tree, host.path(folder), symlinks=True)

    return _install(host, name, version, copy, check_mode)


def _install(host: Host, name: str, version: str, fill: Callable[[str], None], check_mode: bool) -> bool:
    """The old tool stays in use until the new one has run."""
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
    """Empty unless the program on the PATH is one that ttfleet installed."""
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


def _python(host: Host, install_packages: bool) -> str:
    family = platforms.family(host)
    untried = list(family.python) if family and install_packages else []
    cause = ""
    while True:
        for python in PYTHONS:
            if host.run(python, "-c", _USABLE).ok:
                return python
        if not untried:
            hint = f", such as the package {family.python[0]}" if family else ""
            raise HostError(f"tt-smi and tt-flash need Python 3.10 or later with venv{hint}{cause}")
        try:
            platforms.install(host, [untried.pop(0)])
        except HostError as error:
            cause = f"; {error}"
