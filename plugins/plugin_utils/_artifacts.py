"""Driver sources and firmware bundles, fetched once on the control node so that every host gets the same bytes."""

from __future__ import annotations

import hashlib
import http.client
import os
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit

from ansible.module_utils.urls import open_url

from ..module_utils._errors import InputError
from ..module_utils._files import locked, sha256_of, write_atomically
from ..module_utils._fleet.policy import Policy
from ..module_utils._fleet.vocabulary import DRIVER, Kind
from ..module_utils._host.archives import regular_files
from ..module_utils._host.bundle import read_bundle
from . import _mirror_index
from ._mirror_index import Index, artifact_name, file_name

MIRROR_VARIABLE = "TTFLEET_MIRROR"
MAX_BYTES = 256 << 20
_ATTEMPTS = 3
_DOWNLOAD_SECONDS = 600


class ChecksumError(InputError):
    pass


class DamageError(ChecksumError):
    """A file is not what its mirror says."""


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
        location = _join(root, _mirror_index.NAME)
        try:
            may_exist = is_remote(root) or local_path(location).exists()
            content = fetch(location, None, folder).read_bytes() if may_exist else b""
        except DownloadError as error:
            if error.status not in (403, 404):  # a bucket that cannot be listed says 403 for what it lacks
                raise
            content = b""
            write_atomically(_cached(location, folder), content, durable=False)
        return cls(root, Index.loads(content, redacted(location)))

    def source(self, name: str) -> Source:
        if self.index.complete and name not in self.index.sums:
            raise InputError(f"the mirror {redacted(self.root)} has no {name}; add it with `ttfleet mirror`")
        return Source(_join(self.root, name), self.index.sums.get(name, ""))


@dataclass(frozen=True)
class Source:
    location: str
    listed: str = ""
    """The SHA-256 that the mirror gives for it."""

    def fetch(self, pinned: str | None, folder: Path) -> Path:
        try:
            path = fetch(self.location, self.listed, folder)
        except ChecksumError as error:
            raise DamageError(f"{error} as {_mirror_index.NAME} says; copy it to the mirror again") from None
        return fetch(self.location, pinned, folder) if pinned else path


def locate(kind: Kind, version: str, url: str, folder: Path) -> Source:
    """A policy's own `url` gives way to the mirror only if that holds a copy of it, and it is no file at hand."""
    if is_at_hand(url):
        return Source(url)
    name = artifact_name(kind, version, url)
    try:
        mirror = Mirror.configured(folder)
    except DownloadError:
        if not url:
            raise
        mirror = None
    if mirror and (not url or name in mirror.index.sums):
        return mirror.source(name)
    return Source(url or default_location(kind, version))


def default_location(kind: Kind, version: str) -> str:
    if mirror := os.environ.get(MIRROR_VARIABLE):
        return _join(mirror, file_name(kind, version))
    folder = "tt-kmd/archive/refs/tags" if kind == DRIVER else f"tt-system-firmware/releases/download/v{version}"
    return f"https://github.com/tenstorrent/{folder}/{file_name(kind, version)}"


def location_of(policy: Policy) -> str:
    return policy.url or default_location(policy.kind, policy.version)


def redacted(location: str) -> str:
    """A URL may carry a password, or a token in its query."""
    parts = urlsplit(location)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}" if parts.netloc else location


def fetch(location: str, sha256: str | None, folder: Path) -> Path:
    """A local file with the content at `location`. Downloads are kept in `folder`."""
    if is_remote(location):
        path = _cached(location, folder)
        with locked(path.with_suffix(".lock"), timeout=_ATTEMPTS * _DOWNLOAD_SECONDS):
            if not path.exists():
                write_atomically(path, _download(location), durable=False)
    elif not (path := local_path(location)).is_file():
        raise InputError(f"cannot read {location}: no such file")
    if sha256 and (actual := sha256_of(path)) != sha256.lower():
        raise ChecksumError(f"wrong checksum: the SHA-256 of {redacted(location)} is {actual}, not {sha256}")
    return path


def fetch_for(policy: Policy, folder: Path, source: Source | None = None) -> Path:
    """The policy's source or bundle, checked as far as can be without a host. Errors name the policy's field."""
    is_driver = policy.kind == DRIVER
    url_field, sha_field = ("source.url", "source.sha256") if is_driver else ("bundleURL", "bundleSHA256")
    field = url_field if policy.url else "version"
    try:
        source = source or locate(policy.kind, policy.version, policy.url, folder)
        path = source.fetch(policy.sha256, folder)
    except InputError as error:
        raise InputError(f"spec.{sha_field if type(error) is ChecksumError else field}: {error}") from None
    try:
        if not is_driver:
            read_bundle(path, expected=policy.target)
        elif not [member for member, _ in regular_files(path) if Path(member.name).name == "Makefile"]:
            raise InputError("it holds no Makefile")
    except InputError as error:
        field = "readbackVersion" if policy.spec.get("readbackVersion") and "read back" in str(error) else field
        raise InputError(f"spec.{field}: {redacted(source.location)}: {error}") from None
    return path


def is_at_hand(location: str) -> bool:
    return not is_remote(location) and local_path(location).is_file()


def is_remote(location: str) -> bool:
    return urlsplit(location).scheme in ("http", "https")


def local_path(location: str) -> Path:
    parts = urlsplit(location)
    return Path(unquote(parts.path) if parts.scheme == "file" else location).expanduser().absolute()


def _cached(url: str, folder: Path) -> Path:
    return folder / hashlib.sha256(url.encode()).hexdigest()


def _join(root: str, name: str) -> str:
    return f"{root.rstrip('/')}/{quote(name) if urlsplit(root).scheme else name}"


def _download(url: str) -> bytes:
    for attempt in range(1, _ATTEMPTS + 1):
        status = 0
        try:
            return _read(url)
        except HTTPError as error:
            status = error.code
            cause, final = f"HTTP {status} {error.reason}", status < 500 and status != 429
        except (OSError, http.client.IncompleteRead) as error:
            cause, final = str(getattr(error, "reason", error)), False
        except (http.client.HTTPException, ValueError) as error:  # their text may quote the whole URL
            cause, final = type(error).__name__, True
        if final or attempt == _ATTEMPTS:
            break
        time.sleep(attempt)
    raise DownloadError(f"cannot download {redacted(url)}: {cause}", status)


def _read(url: str) -> bytes:
    content, deadline = bytearray(), time.monotonic() + _DOWNLOAD_SECONDS
    credentials = {"force_basic_auth": True, "unredirected_headers": ["Authorization"]}
    with open_url(url, timeout=30, decompress=False, http_agent="ttfleet", **credentials) as response:
        while block := response.read1(1 << 20):
            content += block
            if len(content) > MAX_BYTES or time.monotonic() > deadline:
                raise InputError(f"{redacted(url)} is over {MAX_BYTES >> 20} MiB or takes over {_DOWNLOAD_SECONDS} s")
        if response.length:
            raise http.client.IncompleteRead(b"", response.length)
    return bytes(content)
