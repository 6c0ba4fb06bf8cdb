"""Packs a program for hosts, with its settings, as one file that Python can run."""

from __future__ import annotations

import json
import zipfile
from importlib.util import find_spec
from pathlib import Path

import yaml

from ..module_utils._errors import InputError
from ._text import Json

_COLLECTION = Path(__file__).parents[2]
_PARTS = ("_*.py", "_telemetry/*.py", "_fabric/*.py", "_host/*.py")
_MAIN = """\
import json, pkgutil, sys
if sys.version_info < {python}:
    sys.exit("it is Python " + sys.version.split()[0])
from ttfleet.{module} import main
main(**json.loads(pkgutil.get_data("ttfleet", "settings.json")))
"""


def write_exporter(path: Path, settings: Json) -> None:
    """The telemetry exporter, with prometheus-client."""
    client = find_spec("prometheus_client")
    if not (client and client.origin):
        raise InputError("the control node needs the Python package prometheus-client")
    library = _files("prometheus_client", Path(client.origin).parent, ("*.py", "openmetrics/*.py"))
    _write(path, "_telemetry.standalone", {**settings, "version": _version()}, library, python=(3, 10))


def write_slurm_checks(path: Path, settings: Json) -> None:
    _write(path, "_host.slurm_checks", settings, {}, python=(3, 8))


def _write(path: Path, module: str, settings: Json, library: dict[str, bytes], *, python: tuple[int, int]) -> None:
    """Write the archive, for `python` or later. The same sources and settings give the same bytes."""
    members = {
        "__main__.py": _MAIN.format(module=module, python=python).encode(),
        "ttfleet/__init__.py": b"",
        "ttfleet/settings.json": json.dumps(settings, sort_keys=True).encode(),
        **_files("ttfleet", _COLLECTION / "plugins/module_utils", _PARTS),
        **library,
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in sorted(members.items()):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def _files(package: str, folder: Path, patterns: tuple[str, ...]) -> dict[str, bytes]:
    paths = (path for pattern in patterns for path in folder.glob(pattern))
    return {f"{package}/{path.relative_to(folder)}": path.read_bytes() for path in paths}


def _version() -> str:
    built = _COLLECTION / "MANIFEST.json"  # ansible-galaxy puts it in the place of galaxy.yml
    if built.exists():
        return str(json.loads(built.read_bytes())["collection_info"]["version"])
    return str(yaml.safe_load((_COLLECTION / "galaxy.yml").read_bytes())["version"])
