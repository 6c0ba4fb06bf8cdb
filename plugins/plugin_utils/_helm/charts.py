"""The charts of the whole stack, where each comes from, and running Helm."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._errors import FleetError, InputError
from .._downloads.artifacts import Mirror

_COLLECTION = Path(__file__).parents[3]


@dataclass(frozen=True)
class Upstream:
    """Another project's official chart."""

    name: str
    version: str
    project: str

    @property
    def file(self) -> str:
        return f"{self.name}-{self.version}.tgz"

    @property
    def image(self) -> str:
        return f"registry.k8s.io/{self.project}/{self.name}:v{self.version}"

    def fetch(self, folder: Path) -> Path:
        if mirror := Mirror.configured(folder):
            try:
                return mirror.source(self.file).fetch(None, folder)
            except InputError as error:
                raise InputError(f"{error} (its option is --chart {self.name})") from None
        url = f"oci://registry.k8s.io/{self.project}/charts/{self.name}"
        helm("pull", url, f"--version={self.version}", f"--destination={folder}")
        return folder / self.file


JOBSET, NFD = Upstream("jobset", "0.12.0", "jobset"), Upstream("node-feature-discovery", "0.18.3", "nfd")
UPSTREAM = {chart.name: chart for chart in (NFD, JOBSET)}


def own_chart() -> Path:
    """The folder of ttfleet's chart. Galaxy's copy of the collection has none."""
    bundled = _COLLECTION / "charts/ttfleet"
    if not bundled.is_dir():
        raise InputError("this copy of the collection has no chart: give one with ttfleet_chart")
    return bundled


def helm(*args: str, stdin: str = "", environment: Mapping[str, str] | None = None) -> str:
    if not (program := shutil.which("helm")):
        raise InputError("helm is not on PATH")
    env = {**os.environ, **(environment or {})}
    done = subprocess.run([program, *args], input=stdin, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise FleetError(f"helm {args[0]} failed: {done.stderr.strip().removeprefix('Error: ')}")
    return done.stdout
