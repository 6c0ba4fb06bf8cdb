"""The half of a driver upgrade that disturbs nothing: build into the cache, and check all that can be checked."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from .._errors import ArtifactNeededError, HostError
from .._files import locked, sha256_of
from . import dkms, kmd, kmd_bans, kmd_boot, kmd_origin, platforms, signing, space, toolchain
from .archives import unpack
from .devices import has_only_other_cards, other_cards, read_devices
from .facts import is_current
from .kmd_records import BuildRecord
from .system import Host

_BUILD_SECONDS = 1800
_WORK = f"{kmd.CACHE}/build"


@dataclass(frozen=True)
class Build:
    wanted: kmd.Wanted
    source: Path | None = None
    sha256: str | None = None
    key: signing.Key | None = None


def prepare(host: Host, build: Build, *, check_mode: bool, warn: Callable[[str], None]) -> bool:
    """Returns whether anything had to be built."""
    wanted, running = build.wanted, host.kernel
    if has_only_other_cards(host):
        warn(f"no driver is built, since every card is left alone: {', '.join(map(str, other_cards(host)))}")
        return False
    if ban := kmd_bans.find(host):
        raise HostError(ban)
    if is_current(host, replace(wanted, certificate=build.key.fingerprint) if build.key else wanted):
        return False
    if why := platforms.why_unsupported(host):
        raise HostError(why)
    if not read_devices(host):
        raise HostError("the host has no Tenstorrent PCI device")
    dkms.check_removable(host)
    space.require(host, space.FOR_RECORDS, {kmd.CACHE: space.FOR_SETTINGS})
    builder = _Builder(host, build, check_mode)
    changed = builder.ensure(running, install=wanted.install_packages)
    for kernel in kmd.installed_kernels(host):
        newer = kmd.is_newer(kernel, than=running)
        # A take-over removes DKMS's copy, so a kernel that has one must get ours, or say why not.
        loses_copy = bool(dkms.signals(host)) and any(f"/{kernel}/" in path for path in dkms.copies(host))
        may_install = newer and wanted.install_packages
        if kernel == running or not (kmd.has_headers(host, kernel) or loses_copy or may_install):
            continue
        try:
            changed |= builder.ensure(kernel, install=may_install)
        except HostError as error:
            if newer:
                raise
            warn(f"an older kernel gets no new driver: {error}")
    loaded = kmd.loaded_version(host)
    if loaded not in (None, wanted.version) and not kmd.fallback(host, wanted.version):
        warn(f"no file of tt-kmd {loaded} is on disk, so a failed load cannot be rolled back")
    space.require(host, space.FOR_RECORDS, dkms.room(host), kmd_boot.room(host, wanted.version))
    if not check_mode:
        _check_loadable(host, wanted)
    return changed


class _Builder:
    def __init__(self, host: Host, build: Build, check_mode: bool) -> None:
        self._host, self._version, self._check_mode = host, build.wanted.version, check_mode
        self._key = signing.choose(host, build.key)
        named = build.wanted.source_sha256.lower()
        self._custom, expected = bool(named), named or (build.sha256 or "").lower()
        is_kept_apart = bool(expected) and host.is_file(kmd.custom_source(expected))
        kept = kmd.custom_source(expected) if is_kept_apart else kmd.cached_source(self._version)
        self._source = build.source or host.path(kept)
        digest = sha256_of(self._source) if self._source.is_file() else None
        if build.source and expected and digest != expected:
            raise HostError(f"the source's SHA-256 is {digest}, not {expected}")
        if not digest or (expected and digest != expected):
            raise ArtifactNeededError(f"the source of tt-kmd {self._version} is not on the host")
        self._digest = digest

    def ensure(self, kernel: str, *, install: bool) -> bool:
        host = self._host
        tools = toolchain.require(host, kernel, install=install, check_mode=self._check_mode)
        if self._check_mode:
            return not self._is_cached(kernel, tools)
        with locked(host.path(f"{kmd.CACHE}/build.lock"), timeout=_BUILD_SECONDS):
            if self._is_cached(kernel, tools):
                return self._relabel(kernel)
            kmd_origin.note(host)
            host.remove(_WORK)
            try:
                self._store(kernel, self._compile(kernel, tools), tools)
            finally:
                host.remove(_WORK)
        return True

    def _record(self, kernel: str, tools: toolchain.Toolchain) -> BuildRecord:
        """All that affects the result, and the module in the cache. A kernel can be rebuilt under the same release."""
        host, files = self._host, (f"{kmd.headers(kernel)}/{name}" for name in (".config", "Module.symvers"))
        return BuildRecord(
            source=self._digest,
            headers=",".join(sha256_of(host.path(name)) for name in files if host.is_file(name)),
            compiler=tools.identity,
            certificate=self._key.fingerprint if self._key else "",
            module=sha256_of(host.path(kmd.cached_module(kernel, self._version))),
            key=self._key.path if self._key else "",
            custom=self._custom,
        )

    def _is_cached(self, kernel: str, tools: toolchain.Toolchain) -> bool:
        stored = kmd.build_record(kernel, self._version).load(self._host)
        if not stored or not self._host.is_file(kmd.cached_module(kernel, self._version)):
            return False
        certificate = kmd_origin.of_cached(self._host, kernel, self._version).certificate
        fresh = self._record(kernel, tools)
        return replace(stored, certificate=certificate, key=fresh.key, custom=fresh.custom) == fresh

    def _relabel(self, kernel: str) -> bool:
        """Note whether the cached build's archive is now asked for as a custom one. Returns whether that is new."""
        host, record = self._host, kmd.build_record(kernel, self._version)
        stored, origin = record.load(host), kmd_origin.of_cached(host, kernel, self._version)
        if not stored or stored.custom == self._custom:
            return False
        self._keep_source()
        record.save(host, replace(stored, custom=self._custom, certificate=origin.certificate))
        return origin.custom != self._custom

    def _keep_source(self) -> None:
        """Store the source, for the kernel hook and for a run that cannot download it."""
        kept = kmd.custom_source(self._digest) if self._custom else kmd.cached_source(self._version)
        self._host.write(kept, self._source.read_bytes())

    def _compile(self, kernel: str, tools: toolchain.Toolchain) -> str:
        host, version = self._host, self._version
        unpack(self._source, host.path(_WORK))
        folders = (_WORK, *(f"{_WORK}/{name}" for name in host.entries(_WORK)))
        tree = next((folder for folder in folders if host.is_file(f"{folder}/Makefile")), None)
        if not tree:
            raise HostError("the source archive has no Makefile at its top")
        # As arguments: the Makefile ignores them in the environment.
        settings = [f"KDIR={kmd.headers(kernel)}", *tools.settings]
        outcome = host.run("make", "-C", tree, f"-j{os.cpu_count() or 1}", *settings, "modules", timeout=_BUILD_SECONDS)
        if not outcome.ok:
            raise HostError(f"tt-kmd {version} does not build for kernel {kernel}:\n{outcome.tail()}")
        built = kmd.describe(host, f"{tree}/{kmd.MODULE}.ko")
        if not built:
            raise HostError(f"the build left no {kmd.MODULE}.ko that modinfo can read")
        if (built.version, built.kernel) != (version, kernel):
            raise HostError(f"the source builds tt-kmd {built.version} for {built.kernel}, not {version} for {kernel}")
        if self._key:
            signing.sign(host, self._key, kernel, built.path)
        return tree

    def _store(self, kernel: str, tree: str, tools: toolchain.Toolchain) -> None:
        host, folder = self._host, kmd.cache_folder(kernel, self._version)
        self._keep_source()
        way_back = kmd.fallback(host, self._version)
        if way_back and host.path(way_back.path) == host.path(kmd.cached_module(kernel, self._version)):
            host.write(kmd.displaced_module(kernel, self._version), host.path(way_back.path).read_bytes())
        for name in (f"{kmd.MODULE}.ko", kmd.SHIPPED_RULES):
            if host.is_file(f"{tree}/{name}"):
                host.write(f"{folder}/{name}", host.path(f"{tree}/{name}").read_bytes())
        # Last, so that a crash leaves an entry that does not count.
        kmd.build_record(kernel, self._version).save(host, self._record(kernel, tools))


def _check_loadable(host: Host, wanted: kmd.Wanted) -> None:
    module = kmd.describe(host, kmd.cached_module(host.kernel, wanted.version))
    if not module:
        raise HostError(f"modinfo cannot read the cached build of tt-kmd {wanted.version}")
    # The kernel would only log an unknown parameter.
    unknown = sorted({word.partition("=")[0] for word in wanted.parameters or ()} - set(module.parameters))
    if unknown:
        raise HostError(f"tt-kmd {wanted.version} has no parameter {unknown[0]}; it has {', '.join(module.parameters)}")
    # The kernel checks a module's signature and format before it finds the name taken. So while the old
    # driver is in, an insmod that cannot succeed gives the kernel's own verdict on the new one.
    with host.device_lock(_BUILD_SECONDS):
        outcome = host.run("insmod", module.path) if kmd.loaded_version(host) else None
    if outcome and not outcome.ok and "File exists" not in outcome.output:
        raise HostError(f"the kernel would refuse tt-kmd {wanted.version}: {signing.explain(outcome.tail())}")
