"""Importing this halves the compiling of the modules' code, which is much of a module's start.

Ansible sends that code as a zip file, and Python compiles each file in one twice: first only to learn its name.
"""

from __future__ import annotations

import os
import sys
from zipimport import zipimporter

_FOLDER = os.path.dirname(__file__)


class _Importer(zipimporter):
    def __init__(self, path: str) -> None:
        if not f"{path}/".startswith(f"{_FOLDER}/"):
            raise ImportError(path)  # Python then asks the next hook
        super().__init__(path)

    def get_filename(self, fullname: str) -> str:
        name = fullname.rpartition(".")[2]
        return os.path.join(
            self.archive, self.prefix, f"{name}/__init__.py" if self.is_package(fullname) else f"{name}.py"
        )


if isinstance(getattr(__spec__, "loader", None), zipimporter):
    sys.path_hooks.insert(0, _Importer)
    sys.path_importer_cache.pop(_FOLDER, None)
