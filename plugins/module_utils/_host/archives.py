"""Reading gzipped tars that came from the network: bounded, and never outside their folder."""

from __future__ import annotations

import shutil
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from .._errors import InputError

MAX_BYTES = 512 << 20
MAX_MEMBERS = 20_000


def regular_files(archive: Path) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """Each file with its content. Links and devices are passed over: no build or flash needs them."""
    total = 0
    try:
        with tarfile.open(archive, "r:gz") as tar:
            for count, member in enumerate(tar, 1):
                total += member.size
                if count > MAX_MEMBERS or total > MAX_BYTES:
                    raise InputError(f"the archive holds over {MAX_MEMBERS} files or {MAX_BYTES >> 20} MiB")
                if member.name.startswith("/") or ".." in PurePosixPath(member.name).parts:
                    raise InputError(f"the archive's member {member.name!r} points outside it")
                stream = tar.extractfile(member) if member.isfile() else None
                if stream:
                    yield member, stream
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise InputError(f"it is not a whole gzipped tar ({error})") from error


def unpack(archive: Path, folder: Path) -> None:
    for _ in regular_files(archive):
        pass  # refuse a bad archive before the first file is written
    for member, stream in regular_files(archive):
        target = folder / member.name
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as output:
            shutil.copyfileobj(stream, output)
        target.chmod(0o755 if member.mode & 0o100 else 0o644)
