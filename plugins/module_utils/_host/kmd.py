"""What driver a host has: loaded, on disk for the next boot, and in the build cache."""

from __future__ import annotations

from dataclasses import dataclass

from .devices import bound_addresses
from .system import Host

MODULE = "tenstorrent"
CACHE = "/var/cache/tt-kmd"  # the vendor operator's layout, so either tool can use the other's builds


@dataclass(frozen=True)
class ModuleFile:
    path: str
    version: str
    kernel: str
    depends: tuple[str, ...]


def loaded_version(host: Host) -> str | None:
    return host.read(f"/sys/module/{MODULE}/version")


def describe(host: Host, module: str = MODULE) -> ModuleFile | None:
    """A module file by path, or by default the one that modprobe would load."""
    outcome = host.run("modinfo", "-k", host.kernel, module)
    if not outcome.ok:
        return None
    fields = {key: value.strip() for key, _, value in (line.partition(":") for line in outcome.output.splitlines())}
    return ModuleFile(
        path=fields.get("filename", module),
        version=fields.get("version", ""),
        kernel=fields.get("vermagic", "").partition(" ")[0],
        depends=tuple(filter(None, fields.get("depends", "").split(","))),
    )


def is_current(host: Host, version: str) -> bool:
    if loaded_version(host) != version or not bound_addresses(host):
        return False
    installed = describe(host)
    return installed is not None and installed.version == version


def dkms_signals(host: Host) -> list[str]:
    """The paths that show that DKMS owns the driver."""
    paths = [f"/usr/src/{name}/dkms.conf" for name in host.entries("/usr/src") if name.startswith(f"{MODULE}-")]
    return [path for path in (f"/var/lib/dkms/{MODULE}", *paths) if host.path(path).exists()]


def headers(host: Host) -> str:
    return f"/lib/modules/{host.kernel}/build"


def has_headers(host: Host) -> bool:
    return host.path(f"{headers(host)}/Makefile").is_file()


def cache_folder(host: Host, version: str) -> str:
    return f"{CACHE}/{host.kernel}/{version}"


def cached_module(host: Host, version: str) -> str:
    return f"{cache_folder(host, version)}/{MODULE}.ko"


def cached_versions(host: Host) -> list[str]:
    return [name for name in host.entries(f"{CACHE}/{host.kernel}") if host.path(cached_module(host, name)).is_file()]
