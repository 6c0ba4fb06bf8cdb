"""Requests to a URL that a user gave: downloads, health gates and the webhook. No error quotes the URL.

Ansible's open_url would not do. It cannot judge a redirect, and it installs its opener for the whole process, so that
one thread's request can go out under another's authority.
"""

from __future__ import annotations

import http.client
import netrc
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib import request
from urllib.error import URLError
from urllib.parse import quote, urljoin, urlsplit

from ansible.module_utils.urls import make_context

from ..module_utils import _urls
from ..module_utils._errors import FleetError
from ._text import basic_authorization

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_MOST_ERROR_BYTES = 1 << 16


class WebError(FleetError):
    """A request that failed. `status` is 0 if no server refused; with `may_pass`, another try could succeed."""

    def __init__(self, cause: str, *, status: int = 0, body: bytes = b"", may_pass: bool = False) -> None:
        super().__init__(cause)
        self.status, self.body, self.may_pass = status, body, may_pass


class DowngradeError(WebError):
    """A redirect leads from a protected connection to plain http."""


@contextmanager
def opened(
    url: str,
    *,
    timeout: float,
    post: str | None = None,
    token: str = "",
    authority: str = "",
    may_downgrade: bool = False,
) -> Iterator[http.client.HTTPResponse]:
    """The answer to a GET, or to a POST of the JSON in `post`. What goes wrong while it is read is a WebError too.

    `authority` is PEM that is trusted in place of the system's. Only a GET follows redirects, and the token or the
    URL's login goes only to the scheme, host and port that the user named.
    """
    if cause := _urls.flaw(url):
        raise WebError(f"it {cause}")
    first, login = _urls.split_login(url)
    authorization = ""
    if token:
        authorization = f"Bearer {token}"
    elif login := login or _netrc_login(first):
        authorization = basic_authorization(*login)
    try:
        url = first
        for _ in range(_MOST_REDIRECTS + 1):
            is_own = urlsplit(url)[:2] == urlsplit(first)[:2]
            with _send(url, post, authorization if is_own else "", authority, timeout) as response:
                if response.status < 300:
                    yield response
                    return
                if post is not None or response.status not in _REDIRECTS or "Location" not in response.headers:
                    raise _refusal(response)
                url = _followed(url, response.headers["Location"], may_downgrade=may_downgrade)
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise WebError(_cause(error), may_pass=isinstance(error, OSError | http.client.IncompleteRead)) from None
    raise WebError(f"it redirects more than {_MOST_REDIRECTS} times")


def _send(url: str, post: str | None, authorization: str, authority: str, timeout: float) -> http.client.HTTPResponse:
    parts, opener = urlsplit(url), request.OpenerDirector()
    opener.add_handler(request.ProxyHandler(_proxies(url)))
    opener.add_handler(request.UnknownHandler())
    opener.add_handler(request.HTTPHandler())
    if parts.scheme == "https" or request.getproxies().get("http", "").startswith("https:"):
        opener.add_handler(request.HTTPSHandler(context=_trusting(authority)))
    headers = {"User-Agent": "ttfleet"}
    if authorization:
        headers["Authorization"] = authorization
    if post:
        headers["Content-Type"] = "application/json"
    path, query = (quote(part, safe="%/:=&?~+!$,;'@()*[]|") for part in (parts.path, parts.query))
    quoted = parts._replace(path=path, query=query, fragment="").geturl()
    asked = request.Request(quoted, None if post is None else post.encode(), headers)
    response: http.client.HTTPResponse = opener.open(asked, timeout=timeout)
    return response


def _proxies(url: str) -> dict[str, str]:
    """The URL's proxy, by scheme. A request to loopback is trusted, so it must never leave this machine."""
    scheme = urlsplit(url).scheme
    if not (proxy := request.getproxies().get(scheme)):
        return {}
    if _urls.is_loopback(url):
        full = proxy if "://" in proxy else f"http://{proxy}"
        return {} if _urls.flaw(full) or not _urls.is_loopback(full) else {scheme: proxy}
    return {scheme: proxy}


def _trusting(authority: str) -> ssl.SSLContext:
    # Not Python's default context, which from 3.13 refuses many a cluster's own authority.
    context: ssl.SSLContext = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if authority else make_context()
    if authority:
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            context.load_verify_locations(cadata=authority)
        except (ssl.SSLError, TypeError):
            raise WebError("its authority is not a certificate in PEM") from None
    return context


def _followed(url: str, location: str, *, may_downgrade: bool) -> str:
    target = urljoin(url, quote(location, safe="%/:=&?~#+!$,;'@()*[]|", encoding="latin-1"))
    if _urls.flaw(target):
        raise WebError("it redirects to what is no http or https URL")
    if _urls.is_in_clear(target) and not (_urls.is_in_clear(url) or may_downgrade):
        raise DowngradeError("it redirects to plain http")
    return _urls.split_login(target)[0]


def _netrc_login(url: str) -> tuple[str, str] | None:
    with suppress(OSError, netrc.NetrcParseError, ValueError):
        if found := netrc.netrc(os.environ.get("NETRC")).authenticators(urlsplit(url).hostname or ""):
            return found[0], found[2] or ""
    return None


def _refusal(response: http.client.HTTPResponse) -> WebError:
    """The error for a refusal, in the standard words: the server's own reason phrase may repeat the request."""
    status, body = response.status, b""
    with suppress(OSError, http.client.HTTPException):
        body = response.read(_MOST_ERROR_BYTES)
    cause = f"HTTP {status} {http.client.responses.get(status, '')}".strip()
    return WebError(cause, status=status, body=body, may_pass=status >= 500 or status in (408, 429))


def _cause(error: BaseException) -> str:
    reason = error.reason if isinstance(error, URLError) else error
    if isinstance(reason, OSError):
        return reason.strerror or str(reason) or type(reason).__name__
    if isinstance(reason, http.client.InvalidURL | str):  # the URL itself has been checked
        return "the proxy in http_proxy or https_proxy is no usable http URL"
    return type(reason).__name__  # its text may quote the URL or the proxy
