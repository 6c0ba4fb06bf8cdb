"""Driver sources and firmware bundles, fetched once on the control node so that every host gets the same bytes."""

from __future__ import annotations

import hashlib
import http.client
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from ...module_utils import _urls
from ...module_utils._errors import InputError
from ...module_utils._files import locked, sha256_of, write_atomically
from ...module_utils._host.bundle import ReadbackError
from .. import _web
from .._rules.policy.component import Kind
from .._rules.policy.model import Policy
from . import mirror_index
from .mirror_index import Index, artifact_name

MIRROR_VARIABLE = "TTFLEET_MIRROR"
MAX_BYTES = 256 << 20
_ATTEMPTS = 3
_DOWNLOAD_SECONDS = 600


class ChecksumError(InputError):
    pass


class DamageError(ChecksumError):
    """A file is not what its mirror says."""


class UnverifiedError(InputError):
    """A file would come by plain http, with no checksum to hold it to."""

    def __init__(self, location: str, how: str) -> None:
        risk = "so anyone on the way could replace what is then run as root"
        super().__init__(
            f"{_urls.shown(location)} {how} plain http and has no checksum, {risk}; give its SHA-256, or use https"
        )


class DownloadError(InputError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Mirror:
    root: str
    index: Index

    @classmethod
    def configured(cls, folder: Path) -> Mirror | None:
        root = os.environ.get(MIRROR_VARIABLE, "")
        if not root:
            return None
        _check(root, MIRROR_VARIABLE)
        location = _join(root, mirror_index.NAME)
        try:
            may_exist = _urls.is_web(root) or os.path.exists(local_path(location))
            content = fetch(location, None, folder).read_bytes() if may_exist else b""
        except DownloadError as error:
            if error.status not in (403, 404):  # a bucket that cannot be listed says 403 for what it lacks
                raise
            content = b""
            write_atomically(_cached(location, folder), content, durable=False)
        return cls(root, Index.loads(content, _urls.shown(location)))

    def source(self, name: str) -> Source:
        if self.index.complete and name not in self.index.sums:
            raise InputError(f"the mirror {_urls.shown(self.root)} has no {name}; add it with `ttfleet mirror`")
        return Source(_join(self.root, name), self.index.sums.get(name, ""))

    def release(self, kind: Kind, version: str) -> str:
        """The name under which it holds a release, or would."""
        names = kind.file_names(version)
        return next((name for name in names if name in self.index.sums or is_at_hand(_join(self.root, name))), names[0])

    def copy_of(self, kind: Kind, version: str, url: str) -> str | None:
        """The name under which it lists a user's own URL, which may also point into the mirror itself."""
        own = (name for name in self.index.sums if _join(self.root, name) == url)
        return next((name for name in (artifact_name(kind, version, url), *own) if name in self.index.sums), None)


@dataclass(frozen=True)
class Source:
    location: str
    listed: str = ""
    """The SHA-256 that the mirror gives for it."""
    is_own: bool = False
    """A policy or a role names it, and it is no mirror's copy."""

    def check(self, pinned: str | None) -> None:
        if self.is_own and not pinned and _urls.is_web(self.location) and _urls.is_in_clear(self.location):
            raise UnverifiedError(self.location, "is")

    def fetch(self, pinned: str | None, folder: Path) -> Path:
        self.check(pinned)
        try:
            path = fetch(self.location, self.listed or pinned, folder)
        except ChecksumError as error:
            if not self.listed:
                raise
            raise DamageError(f"{error} as {mirror_index.NAME} says; copy it to the mirror again") from None
        if self.listed:
            _verify(path, pinned, self.location)
        return path


def locate(kind: Kind, version: str, url: str, folder: Path) -> Source:
    """Where to fetch a release. A policy's own `url` gives way to the mirror's copy, unless it is a local file."""
    _check(url, "the URL")
    if is_at_hand(url):
        return Source(url)
    try:
        mirror = Mirror.configured(folder)
    except DownloadError:
        if not url:
            raise
        mirror = None
    if mirror:
        name = mirror.copy_of(kind, version, url) if url else mirror.release(kind, version)
        if name:
            return mirror.source(name)
    return Source(url or default_location(kind, version), is_own=bool(url))


def refusal(policy: Policy, folder: Path) -> str:
    """Why `fetch_for` would not even try; empty if it would. At most a mirror's index is downloaded."""
    if policy.defect or policy.sha256 or not (_urls.is_web(policy.url) and _urls.is_in_clear(policy.url)):
        return ""
    try:
        locate(policy.kind, policy.version, policy.url, folder).check(None)
    except InputError as error:
        return f"spec.{policy.kind.url_field}: {error}"
    return ""


def default_location(kind: Kind, version: str) -> str:
    if mirror := os.environ.get(MIRROR_VARIABLE):
        return _join(mirror, kind.file_names(version)[0])
    return kind.vendor_url(version)


def location_of(policy: Policy) -> str:
    return policy.url or default_location(policy.kind, policy.version)


def fetch(location: str, sha256: str | None, folder: Path) -> Path:
    """A local file with the content at `location`. Downloads are kept in `folder`."""
    if _urls.is_web(location):
        # Kept apart, since only a download with a checksum may have been redirected to plain http.
        path = _cached(f"{location} checked" if sha256 else location, folder)
        with locked(path.with_suffix(".lock"), timeout=_ATTEMPTS * _DOWNLOAD_SECONDS):
            if not path.exists():
                write_atomically(path, _download(location, is_checked=bool(sha256)), durable=False)
    elif not os.path.isfile(path := local_path(location)):
        raise InputError(f"cannot read {_urls.shown(location)}: no such file")
    _verify(path, sha256, location)
    return path


def fetch_for(policy: Policy, folder: Path, source: Source | None = None) -> Path:
    """The policy's source or bundle, checked as far as can be without a host. Errors name the policy's field."""
    field = policy.kind.url_field if policy.url else "version"
    try:
        source = source or locate(policy.kind, policy.version, policy.url, folder)
        path = source.fetch(policy.sha256, folder)
    except InputError as error:
        if type(error) is ChecksumError:  # a DamageError is the mirror's fault, and not the checksum's
            field = policy.kind.sha256_field
        raise InputError(f"spec.{field}: {error}") from None
    try:
        policy.component.check_download(path)
    except InputError as error:
        if isinstance(error, ReadbackError) and policy.spec.get("readbackVersion"):
            field = "readbackVersion"
        raise InputError(f"spec.{field}: {_urls.shown(source.location)}: {error}") from None
    return path


def is_at_hand(location: str) -> bool:
    return not _urls.is_web(location) and os.path.isfile(local_path(location))


def local_path(location: str) -> Path:
    in_url = re.match(r"(?i)file:(?://[^/]*)?([^?#]*)", location)
    return Path(os.path.expanduser(unquote(in_url[1]) if in_url else location)).absolute()


def _check(location: str, name: str) -> None:
    is_url = _urls.is_web(location) or ("://" in location and not location.lower().startswith(("file:", "/")))
    if is_url and (cause := _urls.flaw(location)):
        raise InputError(f"{name} {cause}")


def _verify(path: Path, sha256: str | None, location: str) -> None:
    if sha256 and (actual := sha256_of(path)) != sha256.lower():
        raise ChecksumError(f"wrong checksum: the SHA-256 of {_urls.shown(location)} is {actual}, not {sha256}")


def _cached(url: str, folder: Path) -> Path:
    return folder / hashlib.sha256(url.encode()).hexdigest()


def _join(root: str, name: str) -> str:
    if not re.match(r"(?i)\s*(https?|file):", root):
        return f"{root.rstrip('/')}/{name}"
    folder, mark, query = root.strip().partition("?")
    return f"{folder.rstrip('/')}/{quote(name)}{mark}{query}"


def _download(url: str, *, is_checked: bool) -> bytes:
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            return _read(url, is_checked=is_checked)
        except _web.DowngradeError:
            raise UnverifiedError(url, "redirects to") from None
        except _web.WebError as error:
            failure = DownloadError(f"cannot download {_urls.shown(url)}: {error}", error.status)
            if not error.may_pass or attempt == _ATTEMPTS:
                break
        time.sleep(attempt)
    raise failure


def _read(url: str, *, is_checked: bool) -> bytes:
    content, deadline = bytearray(), time.monotonic() + _DOWNLOAD_SECONDS
    with _web.opened(url, timeout=30, may_downgrade=is_checked) as response:
        while block := response.read1(1 << 20):
            content += block
            if len(content) > MAX_BYTES or time.monotonic() > deadline:
                raise InputError(
                    f"{_urls.shown(url)} is over {MAX_BYTES >> 20} MiB or takes over {_DOWNLOAD_SECONDS} s"
                )
        if response.length:
            raise http.client.IncompleteRead(b"", response.length)
    return bytes(content)
