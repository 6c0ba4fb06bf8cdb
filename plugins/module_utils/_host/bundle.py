"""Firmware bundles. A file's name can lie, so the manifest decides."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from .._errors import InputError
from .._versions import same_firmware
from .archives import regular_files

_MAX_MANIFEST = 1 << 20


class ReadbackError(InputError):
    """The bundle is whole, but of another version than the chips must read back."""


@dataclass(frozen=True)
class Bundle:
    version: str
    folders: frozenset[str]


def read_bundle(path: Path, *, expected: str | None = None) -> Bundle:
    """What a bundle holds. Raises InputError unless it is one that chips would read back as `expected`."""
    manifest, folders = None, set()
    for member, stream in regular_files(path):
        if member.name == "./manifest.json":  # tt-flash accepts no other spelling
            manifest = stream.read(_MAX_MANIFEST)
        elif member.name.endswith("/image.bin"):
            folders.add(PurePosixPath(member.name).parent.name)
    if manifest is None:
        raise InputError("the bundle has no ./manifest.json")
    try:
        parts = json.loads(manifest)["bundle_version"]
        version = ".".join(str(int(parts.get(key, 0))) for key in ("fwId", "releaseId", "patch", "debug"))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError("the bundle's manifest has no readable bundle_version") from error
    if expected and not same_firmware(version, expected):
        raise ReadbackError(f"the bundle's manifest says {version}, but the chips must read back {expected}")
    return Bundle(version, frozenset(folders))
