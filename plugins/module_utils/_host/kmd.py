"""What driver a host has: loaded, on disk for the next boot, and in the build cache."""

from __future__ import annotations

import re
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from .._errors import InputError
from .._versions import numbers
from .kmd_records import BUILD, BuildRecord
from .system import NOT_FOUND, Host, ReadError, Record

MODULE = "tenstorrent"
CACHE = "/var/cache/tt-kmd"  # the vendor operator's layout, so either tool can use the other's builds
FOLDER = "ttfleet"  # under /lib/modules/<kernel>
SHIPPED_RULES = "udev-50-tenstorrent.rules"  # in the source, and beside each build
OPTIONS_FILE = "/etc/modprobe.d/ttfleet.conf"


@dataclass(frozen=True)
class ModuleFile:
    path: str
    version: str
    kernel: str
    depends: tuple[str, ...]
    parameters: tuple[str, ...]


@dataclass(frozen=True)
class Kernel:
    """A kernel that is installed and newer than the running one, so probably the next to boot."""

    release: str
    headers: bool
    driver: str | None
    other_source: bool = False
    """Its module is known to come from another archive than the running kernel's."""


@dataclass(frozen=True)
class Wanted:
    """The driver that is asked for. With `parameters` None, they stay. Where no source or signer is named, any does."""

    version: str
    parameters: tuple[str, ...] | None = None
    install_packages: bool = False
    signed: bool = False
    source_sha256: str = ""
    certificate: str = ""
    """As `certificates.identity` gives it."""
    stock: bool = False
    """Not a build that is known to be from a custom source."""

    def accepts(self, source_sha256: str, *, custom: bool) -> bool:
        if self.source_sha256:
            return source_sha256 == self.source_sha256.lower()
        return not (self.stock and custom)


@dataclass(frozen=True)
class Driver:
    loaded: str | None = None
    installed: str | None = None
    ours: bool = False
    """What boots is ttfleet's latest build, and its installation ran to the end."""
    signed: bool = False
    unbound: tuple[str, ...] = ()
    """Devices that the driver before an unfinished swap had bound, and this one has not."""
    parameters: tuple[str, ...] = ()
    cached: tuple[str, ...] = ()
    use_count: int = 0
    newer_kernels: tuple[Kernel, ...] = ()
    dkms: tuple[str, ...] = ()
    package: str | None = None
    own_copy: bool = False
    """A module of ttfleet's is installed for the running kernel, whether or not it is the latest."""
    loaded_source: str = ""
    """The SHA-256 of the archive that the module in the kernel was built from. Empty if that is not known."""
    installed_source: str = ""
    custom_source: bool = False
    """The loaded or the installed module is known to come from an archive that was named in place of the release's."""
    certificate: str = ""
    """The identity of the one that signed the installed module."""
    failed_version: str = ""
    """The version of the last swap, if that failed."""
    ban: str = ""
    """The setting that would keep the next boot from loading it, with the cure."""

    @property
    def is_managed(self) -> bool:
        """Whether it is ttfleet's, or the vendor's operator's, which loads from the cache and installs nothing."""
        return not self.dkms and (self.own_copy or (self.installed is None and self.loaded in self.cached))

    @property
    def next_kernel(self) -> Kernel | None:
        """The kernel that a boot loader would choose, if that is not the one that runs."""
        return max(self.newer_kernels, key=lambda kernel: numbers(kernel.release), default=None)

    @property
    def why_lost_at_boot(self) -> str:
        """Why the host would come up from a reboot without its driver, with the cure. Empty if it would not."""
        kernel = self.next_kernel
        if not self.loaded:
            return ""
        if self.ban:
            return self.ban
        if not self.installed:
            return f"tt-kmd {self.loaded} is loaded, but not installed for the next boot; apply a driver policy"
        if kernel is None or kernel.driver == self.installed:
            return ""
        cure = "let a driver policy or DKMS build it" if kernel.headers else "install that kernel's headers"
        return f"kernel {kernel.release} would boot without tt-kmd {self.installed}; {cure}"

    def needs_unload(self, wanted: Wanted) -> bool:
        differs = self.loaded != wanted.version or wanted.parameters not in (None, self.parameters)
        other_source = not wanted.accepts(self.loaded_source, custom=self.custom_source)
        return self.loaded is not None and (differs or other_source or bool(self.unbound))

    def is_in_place(self, wanted: Wanted) -> bool:
        """Whether it is loaded, ours, and ready for each kernel that may boot next and that it can be built for."""
        ahead = [kernel for kernel in self.newer_kernels if kernel.headers or wanted.install_packages]
        return (
            {self.loaded, self.installed, *(kernel.driver for kernel in ahead)} == {wanted.version}
            and not any(kernel.other_source for kernel in ahead)
            and self.ours
            and wanted.accepts(self.installed_source, custom=self.custom_source)
            and (self.signed or not wanted.signed)
            and wanted.certificate in ("", self.certificate)
            and not (self.needs_unload(wanted) or self.dkms)
        )


def parameter_words(parameters: Mapping[str, object] | None) -> tuple[str, ...] | None:
    if parameters is None:
        return None
    words = [f"{name}={int(value) if isinstance(value, bool) else value}" for name, value in parameters.items()]
    for word in words:
        if not re.fullmatch(r"\w+=[-\w.,:/]+", word):
            raise InputError(f"the module parameter {word!r} must be a name and a plain value")
    return tuple(sorted(words))


def loaded_version(host: Host) -> str | None:
    return host.read(f"/sys/module/{MODULE}/version")


def own_parameters(host: Host) -> tuple[str, ...]:
    """The module parameters that ttfleet has set. Their file is written only once the module has loaded with them."""
    return tuple((host.read(OPTIONS_FILE) or "").split()[2:])


def describe(host: Host, module: str = MODULE, kernel: str = "") -> ModuleFile | None:
    """A module file by path, or by default the one that modprobe would load."""
    kernel = kernel or host.kernel
    index = host.stamp(f"/lib/modules/{kernel}/modules.dep") if module == MODULE else None
    known, stamps = _described.setdefault(host, {}).get((module, kernel), (None, None))
    if known and stamps == (index, host.stamp(known.path)):
        return known
    found = _modinfo(host, module, kernel)
    if found:
        _described[host][module, kernel] = found, (index, host.stamp(found.path))
    return found


# A swap asks about the same few files many times, with the node out of service.
_described: MutableMapping[Host, dict[tuple[str, str], tuple[ModuleFile, object]]] = WeakKeyDictionary()


def _modinfo(host: Host, module: str, kernel: str) -> ModuleFile | None:
    outcome = host.run("modinfo", "-k", kernel, module)
    if outcome.code == NOT_FOUND and module == MODULE:
        return _indexed(host, kernel)
    if not outcome.ok and "Permission denied" in outcome.output:
        raise ReadError(f"the module {module}", outcome.tail(1), denied=True)
    if not outcome.ok:
        return None
    lines = [(key, value.strip()) for key, _, value in (line.partition(":") for line in outcome.output.splitlines())]
    fields = dict(lines)
    return ModuleFile(
        path=fields.get("filename", module),
        version=fields.get("version", ""),
        kernel=fields.get("vermagic", "").partition(" ")[0],
        depends=tuple(filter(None, fields.get("depends", "").split(","))),
        parameters=tuple(value.partition(":")[0] for key, value in lines if key == "parm"),
    )


def _indexed(host: Host, kernel: str) -> ModuleFile | None:
    """The module that depmod's index names, for one who cannot run modinfo, such as the agent.

    It finds no version in a compressed module.
    """
    entry = re.search(rf"(?m)^(\S*/{MODULE}\.ko[.a-z]*):", host.read(f"/lib/modules/{kernel}/modules.dep") or "")
    path = f"/lib/modules/{kernel}/{entry.group(1)}" if entry else ""
    if not path or not host.is_file(path):
        return None
    version = re.search(rb"(?<![\w ])version=([0-9][-\w.+]*)\0", host.path(path).read_bytes())
    return ModuleFile(path, version.group(1).decode() if version else "", kernel, (), ())


def fallback(host: Host, new_version: str) -> ModuleFile | None:
    """What to go back to: the loaded version, or if its file is gone, the other one that would boot."""
    loaded, boots = loaded_version(host), describe(host)
    if not loaded:
        return None
    if boots and boots.version == loaded:
        return boots
    displaced = displaced_module(host.kernel, loaded)
    cached = describe(host, displaced if host.is_file(displaced) else cached_module(host.kernel, loaded))
    if cached and cached.version == loaded:
        return cached
    return boots if boots and boots.version != new_version else None


def installed_version(host: Host, kernel: str) -> str | None:
    module = describe(host, kernel=kernel)
    return module.version if module else None


def installed_kernels(host: Host) -> list[str]:
    """The releases of the installed kernels. A removed one can leave its folder behind, but not modules.order."""
    return [name for name in host.entries("/lib/modules") if host.exists(f"/lib/modules/{name}/modules.order")]


def is_newer(kernel: str, than: str) -> bool:
    return numbers(kernel) > numbers(than)


def headers(kernel: str) -> str:
    return f"/lib/modules/{kernel}/build"


def has_headers(host: Host, kernel: str) -> bool:
    return host.is_file(f"{headers(kernel)}/Makefile")


def cache_folder(kernel: str, version: str) -> str:
    return f"{CACHE}/{kernel}/{version}"


def cached_module(kernel: str, version: str) -> str:
    return f"{cache_folder(kernel, version)}/{MODULE}.ko"


def build_record(kernel: str, version: str) -> Record[BuildRecord]:
    """The record of a cached build. A cache entry that is not ttfleet's has none."""
    return Record(f"{cache_folder(kernel, version)}/build.json", BUILD)


def is_own_copy(host: Host, module: ModuleFile, kernel: str) -> bool:
    return host.path(module.path).resolve() == host.path(own_copy(kernel)).resolve()


def own_copy(kernel: str) -> str:
    return f"/lib/modules/{kernel}/{FOLDER}/{MODULE}.ko"


def cached_source(version: str) -> str:
    return f"{CACHE}/sources/{version}.tar.gz"


def custom_source(sha256: str) -> str:
    """Where a custom source is kept: apart from the release's archive, so that neither is taken for the other."""
    return f"{CACHE}/sources/{sha256}.tar.gz"


def displaced_module(kernel: str, version: str) -> str:
    """A cached module that was loaded, and had no other copy, when a build took its place."""
    return f"{cache_folder(kernel, version)}/displaced/{MODULE}.ko"


def cached_versions(host: Host) -> list[str]:
    kernel = host.kernel
    return [name for name in host.entries(f"{CACHE}/{kernel}") if host.is_file(cached_module(kernel, name))]
