"""Packs the telemetry exporter with prometheus-client and its settings, as one file that Python can run."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import yaml

from ..module_utils._errors import InputError
from ._text import Json

_COLLECTION = Path(__file__).parents[2]
_PARTS = ("_errors.py", "_files.py", "_http.py", "_versions.py", "_telemetry/*.py", "_fabric/*.py", "_host/*.py")
_MAIN = """\
import json, pkgutil, sys
if sys.version_info < (3, 10):
    sys.exit("it is Python " + sys.version.split()[0])
from ttfleet._telemetry.standalone import main
main(**json.loads(pkgutil.get_data("ttfleet", "settings.json")))
"""


def write(path: Path, settings: Json) -> None:
    """The same sources and settings give the same bytes."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in sorted(_members(settings)):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def _members(settings: Json) -> Iterator[tuple[str, bytes]]:
    client = find_spec("prometheus_client")
    if not (client and client.origin):
        raise InputError("the control node needs the Python package prometheus-client")
    yield "__main__.py", _MAIN.encode()
    yield "ttfleet/__init__.py", b""
    yield "ttfleet/settings.json", json.dumps({**settings, "version": _version()}, sort_keys=True).encode()
    sources = {
        "ttfleet": (_COLLECTION / "plugins/module_utils", _PARTS),
        "prometheus_client": (Path(client.origin).parent, ("*.py", "openmetrics/*.py")),
    }
    for package, (folder, patterns) in sources.items():
        for file in (file for pattern in patterns for file in folder.glob(pattern)):
            yield f"{package}/{file.relative_to(folder)}", file.read_bytes()


def _version() -> str:
    built = _COLLECTION / "MANIFEST.json"  # ansible-galaxy puts it in the place of galaxy.yml
    if built.exists():
        return str(json.loads(built.read_bytes())["collection_info"]["version"])
    return str(yaml.safe_load((_COLLECTION / "galaxy.yml").read_bytes())["version"])
