"""URLs that users give. Any part but the host may be a secret: the login, the path or the query."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Collection, Iterable
from urllib.parse import unquote, urlsplit

WEB = ("http", "https")
HIDDEN = "(not shown, as it may hold a secret)"
_ESCAPE = "in a password, write / ? # [ ] as %2F %3F %23 %5B %5D"
_HOST = re.compile(r"[\w.-]+|[0-9a-f:.]+(%[\w.%-]+)?")
_PUBLIC_FILE = re.compile(r"/((ttkmd|fw_pack)-[0-9.]+\.(tar\.gz|fwbundle)|SHA256SUMS)$")
# A URL, also with its scheme mistyped or left out.
_ADDRESS = re.compile(r"(?s):/|^\s*//|:.*@|^[^/]*@|\?.*=")
_SHORTEST_SECRET = 6  # a shorter one would be found all over ordinary text


def is_web(location: str) -> bool:
    """Whether it is meant as an http or https URL, well formed or not."""
    return bool(re.match(r"(?i)\s*https?:", location))


def flaw(url: str, schemes: Collection[str] = WEB) -> str:
    """Why it is no usable URL, in words that quote nothing of it. Empty if it is one."""
    *others, last = schemes
    wanted = f"must be an {', '.join(others)} or {last} URL"
    try:
        parts = urlsplit(url.strip())
        if parts.scheme not in schemes:
            return wanted
        if _HOST.fullmatch(parts.hostname or "") and parts.port != 0:
            return ""
    except ValueError:
        pass
    return f"{wanted}, and its host or port cannot be read; {_ESCAPE}"


def address_flaw(url: str, schemes: Collection[str] = WEB) -> str:
    """Like `flaw`, and also if what reads as its host may be the start of a login, as in http://me:12/34@host."""
    if cause := flaw(url, schemes):
        return cause
    return f"has an @ after its host; {_ESCAPE}" if "@" in "".join(urlsplit(url.strip())[2:]) else ""


def shown(location: str) -> str:
    """A URL or a path, as a message may name it. Of a URL, only the host and a release's file name stay."""
    if not is_web(location):
        return HIDDEN if may_hold_secret(re.sub("^file:///", "/", location)) else location
    if address_flaw(location):
        return HIDDEN
    parts = urlsplit(location.strip())
    file = _PUBLIC_FILE.search(parts.path)
    folder = parts.path[: file.start()] if file else parts.path
    elided = "/..." if folder.strip("/") else ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{elided}{file[0] if file else ''}"


def may_hold_secret(text: str) -> bool:
    return bool(_ADDRESS.search(text))


def split_login(url: str) -> tuple[str, tuple[str, str] | None]:
    """A well-formed URL without its login, and the user and password if it has them."""
    parts = urlsplit(url.strip())
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    if not (parts.username or parts.password):
        return bare, None
    return bare, (unquote(parts.username or ""), unquote(parts.password or ""))


def secrets_in(url: str) -> list[str]:
    """The parts of a well-formed URL that a server might say back."""
    parts = urlsplit(url.strip())
    private = parts[1:] if address_flaw(url) else parts[2:]
    found = [parts.password or parts.username or "", *re.split(r"[\s/&=@:]", " ".join(private))]
    return [*found, *map(unquote, found)]


def scrubbed(text: str, secrets: Iterable[str] = ()) -> str:
    """Another program's words, without these secrets, and with each URL as `shown` has it."""
    text = re.sub(r"""(?i)https?://[^\s"<>]*[^\s"<>'.,:;)]""", lambda found: shown(found[0]), text)
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "...")
    return text


def is_loopback(url: str) -> bool:
    host = urlsplit(url.strip()).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_in_clear(url: str) -> bool:
    """Whether others on the network can read and change what goes to a well-formed URL."""
    return urlsplit(url.strip()).scheme == "http" and not is_loopback(url)
