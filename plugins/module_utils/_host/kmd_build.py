"""The half of a driver upgrade that disturbs nothing: build into the cache, and check all that can be checked."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from .._errors import ArtifactNeededError, HostError
from .._files import locked, sha256_of
from . import kmd
from .archives import unpack
from .devices import read_devices
from .system import Host

UDEV_RULES = "udev-50-tenstorrent.rules"
_BUILD_SECONDS = 1800


def prepare(host: Host, *, version: str, source: Path | None, sha256: str | None, check_mode: bool) -> bool:
    """Returns whether a build was needed."""
    if kmd.is_current(host, version):
        return False
    _check_host(host)
    digest = sha256_of(source) if source else sha256
    if sha256 and digest != sha256.lower():
        raise HostError(f"the source's SHA-256 is {digest}, not {sha256}")
    if _is_cached(host, version, digest):
        return False
    if not source:
        raise ArtifactNeededError(f"tt-kmd {version} is not built for kernel {host.kernel}")
    if not kmd.has_headers(host):
        raise HostError(
            f"kernel {host.kernel} has no headers at {kmd.headers(host)}: install linux-headers-{host.kernel}"
            f" (Debian, Ubuntu) or kernel-devel-{host.kernel} (RHEL, Fedora)"
        )
    if check_mode:
        return True
    with locked(host.path(f"{kmd.CACHE}/build.lock"), timeout=_BUILD_SECONDS):
        if _is_cached(host, version, digest):  # another run built it meanwhile
            return False
        _build(host, version, source)
    return True


def _check_host(host: Host) -> None:
    if not read_devices(host):
        raise HostError("the host has no Tenstorrent PCI device")
    tree = f"/lib/modules/{host.kernel}"
    if not os.access(host.path(tree), os.W_OK):
        raise HostError(f"{tree} is missing or read-only, so the driver cannot be installed")


def _is_cached(host: Host, version: str, digest: str | None) -> bool:
    record = host.load_record(f"{kmd.cache_folder(host, version)}/build.json")
    module = host.path(kmd.cached_module(host, version))
    if not record or not module.is_file() or record["module_sha256"] != sha256_of(module):
        return False
    return not digest or record["source_sha256"] == digest.lower()


def _build(host: Host, version: str, source: Path) -> None:
    work = f"{kmd.CACHE}/build"
    shutil.rmtree(host.path(work), ignore_errors=True)
    try:
        unpack(source, host.path(work))
        tree = _source_tree(host, work)
        # KDIR must be an argument: the Makefile ignores it in the environment.
        command = ("make", "-C", tree, f"-j{os.cpu_count() or 1}", f"KDIR={kmd.headers(host)}", "modules")
        outcome = host.run(*command, timeout=_BUILD_SECONDS)
        if not outcome.ok:
            raise HostError(f"tt-kmd {version} does not build for kernel {host.kernel}:\n{outcome.tail()}")
        built = kmd.describe(host, f"{tree}/{kmd.MODULE}.ko")
        if not built:
            raise HostError(f"the build left no {kmd.MODULE}.ko that modinfo can read")
        if (built.version, built.kernel) != (version, host.kernel):
            raise HostError(
                f"the source builds tt-kmd {built.version} for kernel {built.kernel}, not {version} for {host.kernel}"
            )
        _store(host, version, tree, sha256_of(source))
    finally:
        shutil.rmtree(host.path(work), ignore_errors=True)


def _source_tree(host: Host, work: str) -> str:
    for folder in (work, *(f"{work}/{name}" for name in host.entries(work))):
        if host.path(f"{folder}/Makefile").is_file():
            return folder
    raise HostError("the source archive has no Makefile at its top")


def _store(host: Host, version: str, tree: str, source_sha256: str) -> None:
    folder = kmd.cache_folder(host, version)
    for name in (f"{kmd.MODULE}.ko", UDEV_RULES):
        if host.path(f"{tree}/{name}").is_file():
            host.write(f"{folder}/{name}", host.path(f"{tree}/{name}").read_bytes())
    module_sha256 = sha256_of(host.path(kmd.cached_module(host, version)))
    host.save_record(f"{folder}/build.json", {"source_sha256": source_sha256, "module_sha256": module_sha256})
