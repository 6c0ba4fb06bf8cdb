"""The file that a report goes to."""

from __future__ import annotations

import os
from pathlib import Path

from ...module_utils._errors import InputError
from ...module_utils._files import write_atomically


def checked(name: str, option: str) -> str:
    """The name, if it is empty or can be written. A slip is thus found before a rollout, not after it."""
    path = Path(name)
    if name and path.is_dir():
        raise InputError(f"{option}: {name} is a folder; name the file to write")
    if name and not (path.parent.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)):
        raise InputError(f"{option}: cannot write {name}: its folder must exist and be writable")
    return name


def write(name: str, text: str) -> None:
    path = Path(name)
    if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout, which must stay what it is
        path.write_text(text, encoding="utf-8")
    else:
        write_atomically(path, text.encode(), durable=False)
