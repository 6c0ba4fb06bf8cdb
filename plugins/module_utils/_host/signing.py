"""Signing a module for a kernel that demands it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .._errors import HostError
from .._files import write_atomically
from . import certificates, kmd, toolchain
from .system import Host

_DKMS_KEYS = (
    ("/var/lib/shim-signed/mok/MOK.priv", "/var/lib/shim-signed/mok/MOK.der"),
    ("/var/lib/dkms/mok.key", "/var/lib/dkms/mok.pub"),
)
_ENROL = f"run `mokutil --import {certificates.ON_HOST}`, reboot, and confirm the key in the MOK manager on the console"


@dataclass(frozen=True)
class Key:
    certificate: bytes
    path: str = ""
    """Where the private key is on the host. If it is not, `secret` holds it."""
    secret: bytes = b""

    @property
    def fingerprint(self) -> str:
        return certificates.identity(self.certificate)

    def __repr__(self) -> str:
        return "Key(...)"


def is_enforced(host: Host) -> bool:
    lockdown = host.read("/sys/kernel/security/lockdown") or "[none]"
    return host.read("/sys/module/module/parameters/sig_enforce") == "Y" or "[none]" not in lockdown


def key_on_host(host: Host, key: str, certificate: str) -> Key:
    for path in (key, certificate):
        if not host.is_file(path):
            raise HostError(f"the signing key or certificate {path} is not on the host")
    return Key(host.path(certificate).read_bytes(), path=key)


def choose(host: Host, given: Key | None) -> Key | None:
    """The key to sign with: the given one, or if the kernel demands a signature, the one that DKMS signs with."""
    if given or not is_enforced(host):
        return given
    for key, certificate in _DKMS_KEYS:
        if host.is_file(key):
            return key_on_host(host, key, certificate)
    raise HostError(
        "the kernel loads only signed modules, and there is no key: give one in signing.secretRef or"
        " ttfleet_signing_key, and enrol its certificate with `mokutil --import` and a reboot"
    )


def sign(host: Host, key: Key, kernel: str, module: str) -> None:
    host.write(certificates.ON_HOST, certificates.as_der(key.certificate))
    digest = toolchain.setting(host, kernel, "CONFIG_MODULE_SIG_HASH") or "sha256"
    with _private_key(host, key) as path:
        host.check(f"{kmd.headers(kernel)}/scripts/sign-file", digest, path, certificates.ON_HOST, module)


def explain(refusal: str) -> str:
    """insmod's message, with the way out if it is about the signature."""
    return f"{refusal}. The signing key is not enrolled: {_ENROL}" if "Key was rejected" in refusal else refusal


@contextmanager
def _private_key(host: Host, key: Key) -> Iterator[str]:
    """The private key's path. A key that was sent along exists only in memory, and only for the moment."""
    if key.path:
        yield key.path
        return
    folder = f"/run/ttfleet-signing-{os.getpid()}"
    try:
        write_atomically(host.path(f"{folder}/key"), key.secret, mode=0o600, durable=False)
        yield f"{folder}/key"
    finally:
        host.remove(folder)
