"""The webhook's certificate, in a Secret: its own, self-signed and renewed, or one that cert-manager keeps there."""

from __future__ import annotations

import base64
import ipaddress
import ssl
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ...plugins.module_utils._errors import FleetError
from ...plugins.plugin_utils._kube.client import Client
from ...plugins.plugin_utils._text import Json

CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_LIFE, _RENEWED_WITH = timedelta(days=365), timedelta(days=120)
_PEM = serialization.Encoding.PEM


class Certificate:
    def __init__(self, client: Client, configuration: str, namespace: str, secret: str, *, own: bool) -> None:
        self._client, self._own = client, own
        self._configuration = f"{CONFIGURATIONS}/{configuration}"
        self._secret = f"/api/v1/namespaces/{namespace}/secrets/{secret}"
        self._loaded = self._published = b""
        self.context: ssl.SSLContext | None = None

    def refresh(self) -> None:
        """Load the Secret's certificate. A renewed one is served only from the next call, when API servers trust it."""
        secret = self._client.call("GET", self._secret)
        data = {key: base64.b64decode(value) for key, value in (secret.get("data") or {}).items()}
        if self._own:
            data = self._keep(secret, data)
        pair = data.get("tls.crt", b"") + b"\n" + data.get("tls.key", b"")
        if pair != self._loaded and (self.context is None or not self._own or pair == self._published):
            self.context, self._loaded = _context(pair), pair
        self._published = pair

    def _keep(self, secret: Json, data: dict[str, bytes]) -> dict[str, bytes]:
        configuration = self._client.call("GET", self._configuration)
        hosts = sorted(set(_hosts(configuration)))
        if not _is_good(data, hosts):
            certificate, key = issue(hosts, datetime.now(UTC))
            # The last stays trusted: another replica may still serve it.
            data = {"tls.crt": certificate, "tls.key": key, "ca.crt": certificate + _readable(data.get("tls.crt", b""))}
            encoded = {name: base64.b64encode(value).decode() for name, value in data.items()}
            self._client.call("PUT", self._secret, {**secret, "data": encoded})
        bundle = base64.b64encode(data["ca.crt"]).decode()
        if any(hook["clientConfig"].get("caBundle") != bundle for hook in configuration["webhooks"]):
            for hook in configuration["webhooks"]:
                hook["clientConfig"]["caBundle"] = bundle
            self._client.call("PUT", self._configuration, configuration)
        return data


def issue(hosts: list[str], now: datetime) -> tuple[bytes, bytes]:
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "ttfleet")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + _LIFE)
        .add_extension(x509.SubjectAlternativeName([_general_name(host) for host in hosts]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    secret = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(_PEM), secret


def _hosts(configuration: Json) -> Iterator[str]:
    for target in (hook["clientConfig"] for hook in configuration["webhooks"]):
        service = target.get("service")
        yield f"{service['name']}.{service['namespace']}.svc" if service else urlsplit(target["url"]).hostname or ""


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _is_good(data: dict[str, bytes], hosts: list[str]) -> bool:
    try:
        certificate = x509.load_pem_x509_certificate(data["tls.crt"])
        key = serialization.load_pem_private_key(data["tls.key"], None)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (KeyError, ValueError, TypeError, x509.ExtensionNotFound):
        return False
    is_whole = key.public_key() == certificate.public_key() and data["tls.crt"] in data.get("ca.crt", b"")
    is_young = datetime.now(UTC) + _RENEWED_WITH < certificate.not_valid_after_utc
    return is_whole and is_young and all(_general_name(host) in list(names) for host in hosts)


def _readable(certificate: bytes) -> bytes:
    try:
        return x509.load_pem_x509_certificate(certificate).public_bytes(_PEM)
    except ValueError:
        return b""


def _context(pair: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:
        file.write(pair)
        file.flush()
        try:
            context.load_cert_chain(file.name)
        except ssl.SSLError:
            raise FleetError("the webhook's Secret has no usable tls.crt and tls.key yet") from None
    return context
