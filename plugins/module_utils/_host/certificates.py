"""A signing certificate's identity, which hosts and the control node work out alike."""

from __future__ import annotations

import base64
import hashlib
import re

from .._errors import InputError
from .system import STATE

ON_HOST = f"{STATE}/signing.der"  # the one that signed last
_BEGIN = b"-----BEGIN CERTIFICATE-----"
_PEM = re.compile(_BEGIN + rb"([^-]+)-----END CERTIFICATE-----")


def identity(certificate: bytes) -> str:
    """The SHA-256 of its DER form, as `openssl x509 -fingerprint -sha256` gives it, from PEM or DER."""
    return hashlib.sha256(as_der(certificate)).hexdigest()


def as_der(certificate: bytes) -> bytes:
    """The certificate in DER form; of a chain, the first."""
    if _BEGIN not in certificate:
        return certificate
    found = _PEM.search(certificate)
    try:
        der = base64.b64decode(b"".join(found.group(1).split()), validate=True) if found else b""
    except ValueError:
        der = b""
    if not der:
        raise InputError("the signing certificate is neither PEM nor DER")
    return der
