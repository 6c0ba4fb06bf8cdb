"""A driver that DKMS owns: seeing it, retiring it, and giving it back. Other modules are never touched."""

from __future__ import annotations

import re
import shutil
from dataclasses import dataclass

from .._codec import TEXTS, Format, Maybe, Struct
from .._errors import HostError
from .._versions import numbers
from . import kmd, platforms, space
from .system import STATE, Host, Record

BACKUP = f"{STATE}/dkms"
_TREE = f"/var/lib/dkms/{kmd.MODULE}"
_PREFIX = f"{kmd.MODULE}-"
_FOLDERS = ("updates/dkms", "updates", "extra", "weak-updates", "kernel/extra")
_SECONDS = 1800


@dataclass(frozen=True)
class Retired:
    package: tuple[str, ...] | None = None
    """Its name and version."""


RECORD = Record(f"{BACKUP}/retired.json", Format(Struct(Retired, {"package": Maybe(TEXTS)})))


def signals(host: Host) -> list[str]:
    """The paths that show that DKMS owns the driver."""
    return [*([_TREE] if host.exists(_TREE) else []), *(f"{tree}/dkms.conf" for tree in _sources(host))]


def package(host: Host) -> tuple[str, str] | None:
    """The name and version of the package that owns the source. None for a tree registered by hand."""
    family = platforms.family(host)
    if family is None:
        return None
    for tree in _sources(host):
        owner = host.run(*family.owner, f"{tree}/dkms.conf")
        if owner.ok:
            name = owner.output.partition(":")[0].strip()
            return name, host.check(*family.version, name).output.strip()
    return None


def check_removable(host: Host) -> None:
    family, owner = platforms.family(host), package(host)
    if family and owner:
        outcome = host.run(family.remove[0], family.rehearse, *family.remove[1:], owner[0])
        if not outcome.ok:
            raise HostError(f"the package {owner[0]} cannot be removed by itself: {outcome.tail()}")


def room(host: Host) -> dict[str, int]:
    """What `retire` writes, for `space.require`."""
    sources = _sources(host)
    return {BACKUP: sum(space.size_of(host, tree) for tree in sources)} if sources else {}


def retire(host: Host) -> list[str]:
    """Keep a way back, and then remove every trace. Returns the kernels that had a copy. The module stays loaded."""
    if not signals(host):
        return []
    family, owner = platforms.family(host), package(host)
    _back_up(host, owner)
    kernels = sorted({path.split("/")[3] for path in copies(host)})
    if family and owner:  # left installed, its next upgrade would register the module again
        platforms.keep_build_packages(host, family)
        host.check(*family.remove, owner[0], timeout=_SECONDS)
    for version in _versions(host):
        host.run("dkms", "remove", f"{kmd.MODULE}/{version}", "--all", timeout=_SECONDS)
    # DKMS cannot remove an entry that has lost its source, and it leaves the source of one that has not.
    for path in copies(host):
        host.remove(path)
    for tree in (_TREE, *_sources(host)):
        host.remove(tree)
    return [kernel for kernel in kernels if kernel in (host.kernel, *kmd.installed_kernels(host))]


def was_retired(host: Host) -> bool:
    return RECORD.load(host) is not None


def retired_rules(host: Host) -> set[str | None]:
    """The udev rules that a retired driver's script may have copied to /etc, where nothing removes them."""
    trees = [] if signals(host) else _backed_up(host)
    return {host.read(f"{BACKUP}/{name}/{kmd.SHIPPED_RULES}") for name in trees}


def reinstate(host: Host) -> None:
    """Reinstall the package if it can still be had, else the saved source. Raises unless DKMS then has a module."""
    record, family = RECORD.load(host) or Retired(), platforms.family(host)
    if family and record.package:
        host.run(*family.install, family.pin.join(record.package), timeout=_SECONDS)
    trees = _backed_up(host)
    if not trees:
        raise HostError(
            "the DKMS entry had lost its source, so there is nothing to go back to: install tenstorrent-dkms"
        )
    name = max(trees, key=numbers)
    if not host.exists(f"/usr/src/{name}/dkms.conf"):
        shutil.copytree(host.path(f"{BACKUP}/{name}"), host.path(f"/usr/src/{name}"), symlinks=True, dirs_exist_ok=True)
    others = [kernel for kernel in kmd.installed_kernels(host) if kmd.is_newer(kernel, than=host.kernel)]
    for kernel in (host.kernel, *(kernel for kernel in others if kmd.has_headers(host, kernel))):
        # Without --force it exits 0 and installs nothing beside a copy that is as new.
        entry = f"{kmd.MODULE}/{name[len(_PREFIX) :]}"
        host.check("dkms", "install", "--force", entry, "-k", kernel, timeout=_SECONDS)
    if not any(path.startswith(f"/lib/modules/{host.kernel}/") for path in copies(host)):
        raise HostError(f"dkms installed no module for kernel {host.kernel}")


def copies(host: Host) -> list[str]:
    """The module's files in the places where DKMS and `make modules_install` put them, for every kernel."""
    folders = [f"/lib/modules/{kernel}/{folder}" for kernel in host.entries("/lib/modules") for folder in _FOLDERS]
    return [f"{folder}/{name}" for folder in folders for name in host.entries(folder) if _is_module(name)]


def _is_module(name: str) -> bool:
    return re.fullmatch(rf"{kmd.MODULE}\.ko(\.(gz|xz|zst))?", name) is not None


def _sources(host: Host) -> list[str]:
    """The driver's source trees. A digit must follow the name: tenstorrent-simple would be another module."""
    trees = (f"/usr/src/{name}" for name in host.entries("/usr/src") if re.match(rf"{_PREFIX}\d", name))
    return [tree for tree in trees if host.exists(f"{tree}/dkms.conf")]


def _backed_up(host: Host) -> list[str]:
    """The names of the source trees in BACKUP."""
    return [name for name in host.entries(BACKUP) if name.startswith(_PREFIX)]


def _versions(host: Host) -> list[str]:
    return [name for name in host.entries(_TREE) if name[0].isdigit()]


def _back_up(host: Host, owner: tuple[str, str] | None) -> None:
    for tree in _sources(host):
        kept = f"{BACKUP}/{tree.rpartition('/')[2]}"
        if not host.exists(kept):  # a second try may find the source half removed
            host.remove(f"{BACKUP}/.new")
            shutil.copytree(host.path(tree), host.path(f"{BACKUP}/.new"), symlinks=True)
            host.path(f"{BACKUP}/.new").rename(host.path(kept))
    earlier = RECORD.load(host) or Retired()
    RECORD.save(host, Retired(owner or earlier.package))
