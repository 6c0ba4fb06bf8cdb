"""The CDI specs that put a device in a container. Their names are the vendor's, so ours replace its own."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import yaml

from ...plugins.module_utils._files import write_atomically
from ...plugins.module_utils._host.system import Host
from ...plugins.plugin_utils._text import Json
from ._checkpoint import Grant
from ._slices import DRIVER

_KIND = f"k8s.{DRIVER}/tenstorrent"
_PREFIX = f"{_KIND.replace('/', '-')}_"
_COMMON = "common"
_HUGEPAGES = ("/dev/hugepages", "/dev/hugepages-1G")


def ids(uid: str, grant: Grant) -> list[str]:
    return [f"{_KIND}={_COMMON}", f"{_KIND}={uid}-{grant.device}"]


class Specs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write_common(self, host: Host, node: str) -> None:
        there = (path for path in _HUGEPAGES if host.path(path).is_dir())  # a missing one would stop the container
        edits = {
            "env": [f"KUBERNETES_NODE_NAME={node}", f"DRA_RESOURCE_DRIVER_NAME={DRIVER}"],
            "mounts": [{"hostPath": path, "containerPath": path, "options": ["rbind", "rw"]} for path in there],
        }
        self._write(_COMMON, [{"name": _COMMON, "containerEdits": edits}])

    def write_claim(self, uid: str, grants: Iterable[Grant], paths: Mapping[str, str]) -> None:
        """Write a claim's spec, less any device with no path now: its container then fails, and gets no other chip."""
        once_each = {grant.device: grant for grant in grants if grant.device in paths}
        self._write(uid, [_device(uid, grant, paths[name]) for name, grant in once_each.items()])

    def remove(self, uid: str) -> None:
        self._write(uid, [])

    def found(self) -> Iterator[tuple[str, Grant, str]]:
        """Each claim's UID, device and device node, whoever wrote them."""
        for file in sorted(self._folder.glob(f"{_PREFIX}*")):
            uid = file.stem.removeprefix(_PREFIX)
            if uid == _COMMON:
                continue
            with suppress(OSError, ValueError, yaml.YAMLError, LookupError, TypeError, AttributeError):
                for device in yaml.safe_load(file.read_bytes())["devices"]:
                    edits, name = device["containerEdits"], device["name"].removeprefix(f"{uid}-")
                    admin = "DRA_ADMIN_ACCESS=true" in edits.get("env", ())
                    yield uid, Grant(name, admin=admin), edits["deviceNodes"][0]["path"]

    def _write(self, name: str, devices: list[Json]) -> None:
        path = self._folder / f"{_PREFIX}{name}.yaml"
        content = json.dumps({"cdiVersion": "0.5.0", "kind": _KIND, "devices": devices}, indent=2).encode()
        if not devices:
            path.unlink(missing_ok=True)
        elif not path.exists() or path.read_bytes() != content:
            write_atomically(path, content, durable=False)
        path.with_suffix(".json").unlink(missing_ok=True)  # two specs of one device would void both


def _device(uid: str, grant: Grant, path: str) -> Json:
    key = re.sub(r"\W", "_", grant.device).upper()
    edits = {
        "env": [f"TENSTORRENT_DEVICE_{key}_RESOURCE_CLAIM={uid}", f"DRA_ADMIN_ACCESS={str(grant.admin).lower()}"],
        "deviceNodes": [{"path": path, "type": "c", "permissions": "rw"}],
    }
    return {"name": f"{uid}-{grant.device}", "containerEdits": edits}
