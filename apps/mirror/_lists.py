"""What the mirror cannot hold, and so only names: container images and the distributions' packages."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ...plugins.module_utils._host.platforms import FAMILIES, Family
from ...plugins.plugin_utils._rules.policy.model import Policy

ANY_KERNEL = "$(uname -r)"
_OWN_IMAGES = ("ttfleet", "ttfleet-node")


def images(policies: Iterable[Policy], tag: str) -> set[str]:
    return {*(f"{name}:{tag}" for name in _OWN_IMAGES), *(policy.image for policy in policies if policy.image)}


def packages(kernels: Iterable[str], gcc_majors: Iterable[int]) -> dict[str, set[str]]:
    """The packages, by the name of their list. Each family of distributions gets the headers of its own kernels."""
    lists = {}
    for family in FAMILIES:
        own = [kernel for kernel in kernels if _family_of(kernel) is family] or [ANY_KERNEL]
        lists[f"packages-{family.ids[0]}.txt"] = {
            *family.build_tools,
            family.python[0],
            *(family.headers.format(kernel=kernel) for kernel in own),
            *(family.compiler.format(compiler="gcc", major=major) for major in gcc_majors),
        }
    return lists


def merged(old: Iterable[str], new: Iterable[str]) -> bytes:
    """The file with both lists. It only grows, as the mirror does, but a named kernel replaces the stand-in."""
    names = {*old, *new}
    starts = {name.removesuffix(ANY_KERNEL) for name in names if name.endswith(ANY_KERNEL)}
    for start in starts:
        if sum(name.startswith(start) for name in names) > 1:
            names.remove(start + ANY_KERNEL)
    return "".join(f"{name}\n" for name in sorted(names)).encode()


def _family_of(kernel: str) -> Family:
    wanted = "rhel" if re.search(r"\.(el|fc)[0-9]", kernel) else "debian"
    return next(family for family in FAMILIES if wanted in family.ids)
