"""Collecting a tool's wheels for hosts that are not like this machine. pip does it, with the user's index and CA."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...plugins.module_utils._errors import FleetError
from ...plugins.module_utils._host.tools import why_no_wheels
from ...plugins.plugin_utils._downloads.mirror_index import WHEELS, entries, wheel_list_name
from ...plugins.plugin_utils._text import Json
from ._folder import Folder

# Also the login in an index's URL.
_NOISE = re.compile(r"WARNING: Retrying .*? broken by |<pip\S* object at \w+>: |ERROR: |(?<=://)[^/@\s]*@")
_OLD_TAGS = {"manylinux2014": 17, "manylinux2010": 12, "manylinux1": 5}  # with the minor version of their glibc


@dataclass(frozen=True)
class Target:
    python: str
    arch: str
    glibc: str

    def __str__(self) -> str:
        return f"Python {self.python} on {self.arch} with glibc {self.glibc}"

    @property
    def pip_options(self) -> list[str]:
        newest = int(self.glibc.partition(".")[2])
        tags = [f"manylinux_2_{minor}" for minor in range(newest, 4, -1)]
        tags += [tag for tag, minor in _OLD_TAGS.items() if minor <= newest]
        platforms = [f"--platform={tag}_{self.arch}" for tag in tags]
        return ["--only-binary=:all:", "--implementation=cp", f"--python-version={self.python}", *platforms]

    @property
    def markers(self) -> dict[str, str]:
        return {
            **dict.fromkeys(("python_full_version", "implementation_version"), f"{self.python}.0"),
            "python_version": self.python,
            "platform_machine": self.arch,
            "implementation_name": "cpython",
            "platform_python_implementation": "CPython",
            "os_name": "posix",
            "platform_system": "Linux",
            "sys_platform": "linux",
        }


def collect(folder: Folder, tool: str, version: str, target: Target) -> tuple[str, str]:
    """Collect a tool's wheels. Returns the name of their list, and what became of it."""
    name, heading = wheel_list_name(tool, version, target.python, target.arch), f"# {tool} {version} for {target}\n"
    listed = folder.read(name)
    is_resolved = listed.startswith(heading)
    try:
        wheels = entries(listed) if is_resolved else _resolve(f"{tool}=={version}", target, folder.scratch)
    except FleetError as error:
        known = why_no_wheels(tool, target.python, target.arch)
        raise FleetError(f"{error}. On such a host, {known}" if known else str(error)) from None
    lacking = [wheel for wheel in wheels if not folder.has(f"{WHEELS}/{wheel}")]
    if lacking:
        _download(folder, lacking, target)
    word = folder.put(name, "".join([heading, *(f"{wheel}\n" for wheel in wheels)]).encode())
    return name, "mended" if is_resolved and lacking else word


def _resolve(root: str, target: Target, scratch: Path) -> list[str]:
    """The file names of the wheels that `root` needs on the target.

    pip reads markers such as python_version<"3.11" for its own Python, so what it passes over is asked for too.
    """
    wanted, report = {root}, scratch / "report.json"
    while True:
        how = ["--dry-run", "--ignore-installed", f"--target={scratch / 'target'}", f"--report={report}"]
        _pip("install", *how, *target.pip_options, "--", *sorted(wanted))
        wheels, unmet = _follow(root, json.loads(report.read_bytes())["install"], target)
        if not unmet:
            return sorted(wheels)
        if unmet <= wanted:
            raise FleetError(f"pip does not provide {', '.join(sorted(unmet))}")
        wanted |= unmet


def _follow(root: str, chosen: Iterable[Json], target: Target) -> tuple[set[str], set[str]]:
    """The wheels that the target needs of those that pip chose, and the requirements that none of them meets."""
    by_name = {canonicalize_name(package["metadata"]["name"]): package for package in chosen}
    wheels, unmet, seen, todo = set(), set(), set(), [Requirement(root)]
    while todo:
        need = todo.pop()
        found = by_name.get(canonicalize_name(need.name))
        if not found or not need.specifier.contains(found["metadata"]["version"], prereleases=True):
            need.marker = None
            unmet.add(str(need))
            continue
        wheel = Path(unquote(urlsplit(found["download_info"]["url"]).path)).name
        wheels.add(wheel)
        for extra in {"", *need.extras}:
            if (wheel, extra) not in seen:
                seen.add((wheel, extra))
                needs = map(Requirement, found["metadata"].get("requires_dist", ()))
                todo += [
                    one for one in needs if not one.marker or one.marker.evaluate({**target.markers, "extra": extra})
                ]
    return wheels, unmet


def _download(folder: Folder, wheels: list[str], target: Target) -> None:
    pins = ["==".join(wheel.split("-")[:2]) for wheel in wheels]
    with tempfile.TemporaryDirectory(dir=folder.scratch) as saved:
        _pip("download", "--no-deps", f"--dest={saved}", *target.pip_options, "--", *pins)
        for wheel in wheels:
            if not Path(saved, wheel).is_file():
                raise FleetError(f"pip's index no longer gives {wheel}; delete the lists that name it, and run again")
            folder.put(f"{WHEELS}/{wheel}", Path(saved, wheel).read_bytes())


def _pip(verb: str, *args: str) -> None:
    command = [sys.executable, "-P", "-m", "pip", verb, "--quiet", "--no-input", "--disable-pip-version-check", *args]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        # With no index in reach, pip's error only says that it found no version.
        causes = [line for line in lines if "Retrying" in line][-1:] + [line for line in lines if "ERROR" in line][:1]
        raise FleetError(f"pip failed: {_NOISE.sub('', '; '.join(causes or lines[-1:]))}")
