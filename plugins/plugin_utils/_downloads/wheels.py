"""The wheels that a host needs, taken from the mirror, checked, and packed as one file to send."""

from __future__ import annotations

import hashlib
import tarfile
from collections.abc import Mapping
from pathlib import Path

from ...module_utils import _urls
from ...module_utils._errors import InputError
from ...module_utils._files import locked
from ...module_utils._host.tools import why_no_wheels
from .artifacts import Mirror
from .mirror_index import WHEELS, entries, wheel_list_name

_SECONDS = 1800


def pack(mirror: Mirror, folder: Path, *, tools: Mapping[str, str], python: str, arch: str) -> Path:
    """An archive of the wheels for `tools`, which maps names to versions. Hosts that are alike share it."""
    lists = {tool: wheel_list_name(tool, version, python, arch) for tool, version in tools.items()}
    if lacking := [tool for tool, name in lists.items() if name not in mirror.index.sums]:
        flags = " ".join(f"--{tool} {tools[tool]}" for tool in lacking)
        known = why_no_wheels("tt-smi" if "tt-smi" in lacking else lacking[0], python, arch)
        caveat = f". But {known}" if known else ""
        raise InputError(
            f"the mirror {_urls.shown(mirror.root)} has no wheels of {' or '.join(lacking)} for this host; "
            f"run `ttfleet mirror` again with {flags} --python {python} --arch {arch}{caveat}"
        )
    path = folder / f"{hashlib.sha256(repr(sorted(lists.values())).encode()).hexdigest()}.tar.gz"
    with locked(path.with_suffix(".lock"), timeout=_SECONDS):
        if not path.exists():
            partial = path.with_suffix(".partial")
            with tarfile.open(partial, "w:gz", compresslevel=0, dereference=True) as tar:  # wheels are compressed
                for tool, name in lists.items():
                    for wheel in entries(mirror.source(name).fetch(None, folder).read_text()):
                        tar.add(mirror.source(f"{WHEELS}/{wheel}").fetch(None, folder), f"{tool}/{wheel}")
            partial.rename(path)
    return path
