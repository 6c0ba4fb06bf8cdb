"""The chart that came with this ttfleet, packed as `helm package` would, with no need of Helm."""

from __future__ import annotations

import gzip
import io
import tarfile

import yaml

from ...plugins.plugin_utils._text import Json
from .._own_ansible import COLLECTION

_CHART = COLLECTION / "charts/ttfleet"


def metadata() -> Json:
    return dict(yaml.safe_load((_CHART / "Chart.yaml").read_bytes()))


def package() -> bytes:
    """The chart as a .tgz. The same chart always gives the same checksum."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for path in sorted(path for path in _CHART.rglob("*") if path.is_file()):
            member = tarfile.TarInfo(path.relative_to(_CHART.parent).as_posix())
            member.size = path.stat().st_size
            tar.addfile(member, io.BytesIO(path.read_bytes()))
    return gzip.compress(buffer.getvalue(), mtime=0)
