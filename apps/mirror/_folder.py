"""The mirror's folder while it is filled. A file gets its name only when it is whole, and is listed only then."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ...plugins.module_utils._errors import FleetError, InputError
from ...plugins.module_utils._files import locked, sha256_of, write_atomically
from ...plugins.plugin_utils._downloads import mirror_index
from ...plugins.plugin_utils._downloads.mirror_index import RELEASE_PATTERNS, Index


class Folder:
    def __init__(self, path: Path, say: Callable[[str], None]) -> None:
        self.path, self.say = path, say
        self.scratch = path / ".partial"
        listing = path / mirror_index.NAME
        self.index = Index.loads(listing.read_bytes(), str(listing)) if listing.exists() else Index()

    @classmethod
    @contextmanager
    def open(cls, path: Path, say: Callable[[str], None]) -> Iterator[Folder]:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is not a folder")
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(path / ".lock", timeout=0))
            except TimeoutError:
                raise FleetError(f"another `ttfleet mirror` is filling {path}") from None
            folder = cls(path, say)
            shutil.rmtree(folder.scratch, ignore_errors=True)  # a killed run's
            folder.scratch.mkdir()
            stack.callback(shutil.rmtree, folder.scratch, ignore_errors=True)
            folder._list_strays()
            yield folder

    def has(self, name: str) -> bool:
        """Whether the file is listed, there, and undamaged."""
        path = self.path / name
        return name in self.index.sums and path.is_file() and sha256_of(path) == self.index.sums[name]

    def read(self, name: str) -> str:
        return (self.path / name).read_text() if self.has(name) else ""

    def put(self, name: str, content: bytes) -> str:
        """Store and list a file. Returns what that came to, as a word for the user."""
        if self.has(name) and (self.path / name).read_bytes() == content:
            return "kept"
        word = "replaced" if name in self.index.sums else "added"
        self._place(name, content)
        self._list(name)
        return word

    def damaged(self) -> list[str]:
        return [name for name in self.index.sums if not self.has(name)]

    def _list(self, name: str) -> None:
        self.index.sums[name] = sha256_of(self.path / name)
        self._place(mirror_index.NAME, self.index.dumps())

    def _place(self, name: str, content: bytes) -> None:
        write_atomically(self.scratch / "next", content)
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(self.scratch / "next", self.path / name)

    def _list_strays(self) -> None:
        """List the releases that were put there by hand, which a complete index would otherwise shut out."""
        for pattern in RELEASE_PATTERNS:
            for path in sorted(self.path.glob(pattern)):
                if path.name not in self.index.sums and path.is_file() and path.name.isprintable():
                    self._list(path.name)
                    self.say(f"{'found':9}{path.name}")
