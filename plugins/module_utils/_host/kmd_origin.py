"""Which source and certificate are behind an installed module, whose file tells only its version."""

from __future__ import annotations

import hashlib
from dataclasses import replace

from .._files import sha256_of
from . import certificates, kmd
from .kmd_records import INSTALLED, Installed, Origin
from .system import Host


def of_cached(host: Host, kernel: str, version: str) -> Origin:
    record = kmd.build_record(kernel, version)
    build = record.load(host)
    if build is None:
        return Origin(version)
    certificate = build.certificate
    if certificate and build.custom is None:
        certificate = _identity_of_file(host, certificate, record.path)
    return Origin(version, build.source, bool(build.custom), certificate)


def of_installed(host: Host, kernel: str) -> Origin:
    """The origin of the module that would boot with that kernel."""
    boots = kmd.describe(host, kernel=kernel)
    if boots is None or not kmd.is_own_copy(host, boots, kernel):
        return Origin()
    digest, version = sha256_of(host.path(kmd.own_copy(kernel))), boots.version
    build, installed = kmd.build_record(kernel, version).load(host), INSTALLED.load(host)
    cached, noted = of_cached(host, kernel, version), installed.modules.get(digest) if installed else None
    if build and build.module == digest:
        return noted if noted and build.custom is None and noted.source == build.source else cached
    if not installed:
        return Origin(version) if build else _of_last_build(host, version)
    found = noted or installed.hook
    if found.version != version:
        return Origin(version)
    # The cache may have learnt since that a source which was asked for is the release's own.
    return replace(found, custom=cached.custom) if cached.source == found.source else found


def note(host: Host, *, hook: Origin | None = None) -> None:
    """Write down what is installed, before a build takes its place in the cache. `hook` is what that now builds."""
    kernels = [kernel for kernel in host.entries("/lib/modules") if host.is_file(kmd.own_copy(kernel))]
    modules = {sha256_of(host.path(kmd.own_copy(kernel))): of_installed(host, kernel) for kernel in kernels}
    earlier = INSTALLED.load(host)
    if modules or earlier:
        INSTALLED.save(host, Installed(modules, hook or (earlier.hook if earlier else of_installed(host, host.kernel))))


def _of_last_build(host: Host, version: str) -> Origin:
    """The origin of the version's last build. A module with no record is the kernel hook's, from the same source."""
    paths = {kernel: kmd.build_record(kernel, version).path for kernel in host.entries(kmd.CACHE)}
    times = {kernel: host.path(path).stat().st_mtime_ns for kernel, path in paths.items() if host.is_file(path)}
    return of_cached(host, max(times, key=times.__getitem__), version) if times else Origin(version)


def _identity_of_file(host: Host, file_digest: str, record: str) -> str:
    """The identity of a build's certificate. The one on the host is the build's if it matches, or is older."""
    if not host.is_file(certificates.ON_HOST):
        return file_digest
    import ssl  # late: few hosts come here, and every task would pay for it

    kept = host.path(certificates.ON_HOST)
    der = kept.read_bytes()
    matches = hashlib.sha256(ssl.DER_cert_to_PEM_cert(der).encode()).hexdigest() == file_digest
    is_older = kept.stat().st_mtime_ns < host.path(record).stat().st_mtime_ns
    return certificates.identity(der) if matches or is_older else file_digest
