"""The settings of a host that keep an installed driver from loading at boot."""

from __future__ import annotations

import re
from contextlib import suppress

from .kmd import MODULE
from .system import Host, ReadError

# Of files with the same name, modprobe reads only the first.
_FOLDERS = tuple(f"{top}/modprobe.d" for top in ("/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"))
_ARGUMENTS = ("module_blacklist", "modprobe.blacklist")


def find(host: Host) -> str:
    """What would keep the next boot from loading the driver, and how to end that. Empty if nothing would."""
    files = {name: f"{folder}/{name}" for folder in reversed(_FOLDERS) for name in host.entries(folder)}
    for path in (path for name, path in sorted(files.items()) if name.endswith(".conf") and host.is_file(path)):
        for words in map(str.split, _text(host, path).replace("\\\n", " ").splitlines()):
            loads_it = re.search(r"\b(modprobe|insmod)\b", " ".join(words[2:]))
            if words[:2] == ["blacklist", MODULE] or (words[:2] == ["install", MODULE] and not loads_it):
                return f"the next boot would not load the driver: remove `{words[0]} {MODULE}` from {path}"
    for name, _, modules in (word.partition("=") for word in (host.read("/proc/cmdline") or "").split()):
        if name in _ARGUMENTS and MODULE in modules.split(","):
            return f"the next boot would not load the driver: take it out of the kernel's argument {name}, and reboot"
    return ""


def _text(host: Host, path: str) -> str:
    with suppress(ReadError):  # a hardened host has files that the agent may not read; a Job can
        return host.read(path) or ""
    return ""
