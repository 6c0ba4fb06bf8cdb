"""What a mirror holds and under which names: its SHA256SUMS, which sha256sum can check too."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ...module_utils._errors import InputError
from .._rules.policy.component import Kind

NAME = "SHA256SUMS"
WHEELS = "wheels"
RELEASE_PATTERNS = ("ttkmd-[0-9]*.tar.gz", "fw_pack-[0-9]*.fwbundle")
_HEADER, _FORMAT = "# ttfleet mirror, format ", "1"
_LINE = re.compile(r"([0-9a-fA-F]{64}) [ *]?(?:\./)?(.+)")


@dataclass
class Index:
    sums: dict[str, str] = field(default_factory=dict)
    complete: bool = False
    """Whether it lists every file, as `ttfleet mirror` does. A mirror filled by hand may list some, or none."""

    @classmethod
    def loads(cls, content: bytes, name: str) -> Index:
        lines = content.decode("utf-8-sig", errors="replace").splitlines()
        index = cls(complete=bool(lines) and lines[0].startswith(_HEADER))
        if index.complete and lines[0] != _HEADER + _FORMAT:
            raise InputError(f"{name} is not in format {_FORMAT}; a newer ttfleet may have written it")
        for number, line in enumerate(lines, start=1):
            if found := _LINE.fullmatch(line):
                index.sums[found[2]] = found[1].lower()
            elif line.strip() and not line.startswith("#"):
                raise InputError(f"{name}:{number}: expected a SHA-256 and a file's name, as sha256sum prints them")
        return index

    def dumps(self) -> bytes:
        lines = [_HEADER + _FORMAT, *(f"{digest}  {name}" for name, digest in sorted(self.sums.items()))]
        return "".join(f"{line}\n" for line in lines).encode()

    def has_tool(self, tool: str) -> bool:
        return any(name.startswith(f"{WHEELS}/{tool}-") and name.endswith(".txt") for name in self.sums)


def artifact_name(kind: Kind, version: str, url: str) -> str:
    """A download's name in the mirror.

    A policy's own URL may give other bytes than the release, so its file is kept apart. No login is in the name.
    """
    if not url:
        return kind.file_names(version)[0]
    try:
        parts = urlsplit(url)
        anonymous = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    except ValueError:  # whose text would quote the login
        raise InputError("the URL cannot be read") from None
    return f"by-url/{hashlib.sha256(anonymous.encode()).hexdigest()[:16]}/{kind.file_names(version)[-1]}"


def wheel_list_name(tool: str, version: str, python: str, arch: str) -> str:
    """The name of the file that lists the wheels of one tool for one kind of host."""
    return f"{WHEELS}/{tool}-{version}-python{python}-{arch}.txt"


def entries(text: str) -> list[str]:
    """The lines of one of the mirror's lists, without blanks and comments."""
    return [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]
