"""The archive that must-gather writes: private, bounded, and with nothing in it that has not been redacted."""

from __future__ import annotations

import io
import json
import os
import tarfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._text import Json
from ._redaction import Redactor

FORMAT = 1
MOST_LIST_BYTES = 32 << 20
_FOLDER = "ttfleet-must-gather"


@contextmanager
def private_file(path: Path) -> Iterator[BinaryIO]:
    """A new file for its owner alone. It never replaces another, and is deleted unless it is written to its end."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; name another file with --output") from None
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
    except BaseException:
        path.unlink(missing_ok=True)
        raise


class Archive:
    """The parts, held in memory until the end: a later part can show that a word in an earlier one is a secret."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._parts: dict[str, Any] = {}
        self.problems: dict[str, str] = {}

    def add(self, name: str, data: Json) -> None:
        self._parts[name] = self._redactor.data(data)

    def add_text(self, name: str, text: str) -> None:
        self._parts[name] = self._redactor.text(text)

    def add_list(self, name: str, items: Iterable[Json]) -> None:
        """Add objects up to the size limit. What was read before an error is kept."""
        kept: list[Json] = []
        size = 0
        for item in items:
            size += len(json.dumps(redacted := self._redactor.data(item)))
            if size > MOST_LIST_BYTES:
                self.problems[name] = f"cut off after {len(kept)} objects, at the limit of {MOST_LIST_BYTES >> 20} MiB"
                break
            kept.append(redacted)
            self._parts[name] = {"items": kept}
        self._parts[name] = {"items": kept}

    def write(self, stream: BinaryIO, about: Json) -> None:
        problems = [{"part": name, "problem": problem} for name, problem in self.problems.items()]
        self.add("summary.json", {"format": FORMAT, **about, "problems": problems})
        with tarfile.open("", "w:gz", stream, compresslevel=6) as archive:
            for name, part in sorted(self._parts.items()):
                clean = self._redactor.again(part)
                text = clean if isinstance(clean, str) else json.dumps(clean, indent=1) + "\n"
                content = text.encode(errors="replace")
                member = tarfile.TarInfo(f"{_FOLDER}/{name}")
                member.size, member.mode, member.mtime = len(content), 0o600, int(time.time())
                archive.addfile(member, io.BytesIO(content))
