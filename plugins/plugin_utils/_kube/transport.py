"""The way to an API server: its TLS settings and its proxy, as kubectl chooses them."""

from __future__ import annotations

import ipaddress
import os
import ssl
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from ...module_utils import _urls
from ...module_utils._errors import InputError
from .._text import basic_authorization
from .kubeconfig import Context

try:
    import urllib3
except ImportError:
    urllib3 = None  # type: ignore[assignment]  # bare metal needs none of it

_PROXY_SCHEMES = ("http", "https", "socks5")
_CONNECTIONS = 64


def proxy_for(server: str, context: Context, options: Mapping[str, Any]) -> str:
    """The URL of the server's proxy, or empty. NO_PROXY does not apply to a kubeconfig's own proxy."""
    exempt = options.get("no_proxy", _variable("no_proxy"))
    if "proxy" in options:
        name, proxy = "proxy", "" if _is_exempt(server, exempt) else options["proxy"]
    elif "proxy-url" in context.cluster:
        name, proxy = f"{context.origin}: proxy-url", context.cluster["proxy-url"]
    elif options.get("in_cluster") or _urls.is_loopback(server) or _is_exempt(server, exempt):
        return ""  # a proxy in a pod's environment is for downloads
    else:
        name = f"{urlsplit(server).scheme}_proxy".upper()
        proxy = _variable(name)
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    if proxy and (cause := _urls.address_flaw(proxy.replace("socks5h:", "socks5:", 1), _PROXY_SCHEMES)):
        raise InputError(f"{name}: {cause}")
    return str(proxy)


def pool(context: Context, proxy: str, certificate: str, scratch: str) -> Any:
    """Connections that present `certificate`, which is PEM with its key, or empty."""
    if urllib3 is None:
        raise InputError("a cluster is configured, so the control node needs the Python package kubernetes")
    tls = _trusting(context)
    if certificate:
        _present(tls, certificate, context, scratch)
    settings = {"ssl_context": tls, "cert_reqs": tls.verify_mode, "maxsize": _CONNECTIONS}
    if "tls-server-name" in context.cluster:
        settings["server_hostname"] = context.cluster["tls-server-name"]
    return _through(proxy, context, settings) if proxy else urllib3.PoolManager(**settings)  # type: ignore[arg-type]


def _through(proxy: str, context: Context, settings: dict[str, Any]) -> Any:
    address, login = _urls.split_login(proxy)
    parts = urlsplit(address)
    if parts.scheme.startswith("socks"):
        try:
            with warnings.catch_warnings(action="ignore"):
                from urllib3.contrib.socks import SOCKSProxyManager
        except ImportError:
            raise InputError("a SOCKS proxy needs the Python package PySocks") from None
        return SOCKSProxyManager(f"socks5h://{parts.netloc}", *login or (), **settings)  # the proxy resolves names
    if parts.scheme == "https":
        settings["proxy_ssl_context"] = _trusting(context)
        settings["proxy_ssl_context"].load_default_certs()
    headers = {"Proxy-Authorization": basic_authorization(*login)} if login else {}
    return urllib3.ProxyManager(f"{parts.scheme}://{parts.netloc}", proxy_headers=headers, **settings)


def _trusting(context: Context) -> ssl.SSLContext:
    # Not a default context: from Python 3.13 that refuses an authority with no key usage or key identifier.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the authority may be an intermediate one
    tls.hostname_checks_common_name = False
    if context.cluster.get("insecure-skip-tls-verify") is True:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        warnings.filterwarnings("ignore", "Unverified HTTPS request")  # urllib3 would say so in every task
    elif authority := context.pem(context.cluster, "certificate-authority"):
        try:
            tls.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())
        except (ssl.SSLError, ValueError):
            raise InputError(f"{context.origin}: the certificate authority is not a certificate in PEM") from None
    elif context.cluster.keys() & {"certificate-authority", "certificate-authority-data"}:
        raise InputError(f"{context.origin}: the certificate authority is empty")
    elif context.cluster["server"].startswith("https:"):
        tls.load_default_certs()
    return tls


def _present(tls: ssl.SSLContext, certificate: str, context: Context, scratch: str) -> None:
    with tempfile.NamedTemporaryFile("w", dir=scratch, encoding="utf-8") as file:  # ssl takes a key only from a file
        file.write(certificate)
        file.flush()
        try:
            tls.load_cert_chain(file.name, password="")
        except ssl.SSLError:
            raise InputError(
                f"{context.origin}: the client certificate and key are not a matching pair in PEM"
            ) from None


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name.lower(), "")


def _is_exempt(server: str, no_proxy: str) -> bool:
    parts = urlsplit(server)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    for entry in filter(None, map(str.strip, no_proxy.lower().split(","))):
        name = entry.removesuffix(f":{port}").strip("[]") if entry.count(":") == 1 or "]" in entry else entry
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(name, strict=False):
                return True
        if name in ("*", host) or host.endswith(f".{name.removeprefix('*').removeprefix('.')}"):
            return True
    return False
