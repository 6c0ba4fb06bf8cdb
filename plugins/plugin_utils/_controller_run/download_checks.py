"""Trying each policy's download before any node does.

A bad one then costs no Job, and the checksum found here makes every node fetch the same bytes. The verdicts are
files, because the controller and its runs share them.
"""

from __future__ import annotations

import json
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ...module_utils import _urls
from ...module_utils._errors import FleetError
from ...module_utils._files import sha256_of, write_atomically
from .._downloads import artifacts
from .._rules.policy.model import Policy

_PATIENCE_SECONDS = 20  # a download that hangs holds up the other policy on its nodes for no longer
_GOOD_SECONDS, _BAD_SECONDS = 600, 30


@dataclass(frozen=True)
class DownloadCheck:
    at: float
    sha256: str = ""
    error: str = ""
    location: str = ""


class DownloadChecks:
    def __init__(self, folder: Path, namespace: str, on_result: Callable[[], None]) -> None:
        self._folder, self._namespace, self._on_result = folder, namespace, on_result
        self._checks: dict[str, DownloadCheck] = {}
        self._asked: dict[str, float] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def judge(self, policies: Sequence[Policy]) -> tuple[Policy, ...]:
        """The policies, with the defect on each whose download is known to fail. That one is tried again."""
        self._load({policy.revision for policy in policies})
        return tuple(map(self._judged, policies))

    def digest(self, policy: Policy) -> str:
        """The download's SHA-256; empty until it is known. Asking starts a download, unless one was tried lately."""
        check = self._checks.get(policy.revision)
        expired = not check or time.monotonic() > check.at + (_BAD_SECONDS if check.error else _GOOD_SECONDS)
        if expired and policy.revision not in self._asked:
            self._asked[policy.revision] = time.monotonic()
            threading.Thread(target=self._try, args=(policy,), daemon=True).start()
        return check.sha256 if check else ""

    def location(self, policy: Policy) -> str:
        """Where the bytes of `digest` were found: a mirror may stand in for the policy's own URL."""
        check = self._checks.get(policy.revision)
        return (check and check.location) or artifacts.location_of(policy)

    def doubt(self, revision: str) -> None:
        """A node could not fetch it."""
        (self._folder / revision).unlink(missing_ok=True)
        self._checks.pop(revision, None)

    def _judged(self, policy: Policy) -> Policy:
        if policy.defect or not policy.has_download:
            return policy
        if policy.spec.get("signing", {}).get("secretRef", {}).get("namespace") not in (None, "", self._namespace):
            return policy.invalid(
                f"spec.signing.secretRef.namespace: a Job can mount only a Secret in {self._namespace}"
            )
        check, asked = self._checks.get(policy.revision), self._asked.get(policy.revision)
        if policy.awaits_digest and check and check.sha256:
            return replace(policy, digest=check.sha256)
        if check and check.error:
            self.digest(policy)
            return policy.without_source(check.error)
        if not check and asked and time.monotonic() > asked + _PATIENCE_SECONDS:
            where = _urls.shown(artifacts.location_of(policy))
            return policy.without_source(f"{where} is still being downloaded; the policy goes ahead if that ends well")
        return policy

    def _load(self, revisions: Collection[str]) -> None:
        self._checks = {}
        for path in self._folder.glob("[0-9a-f]*"):
            if path.name in revisions:
                self._checks[path.name] = DownloadCheck(**json.loads(path.read_bytes()))
            else:
                path.unlink(missing_ok=True)

    def _try(self, policy: Policy) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="download-") as scratch:
                digest = sha256_of(artifacts.fetch_for(policy, Path(scratch)))
                source = artifacts.locate(policy.kind, policy.version, policy.url, Path(scratch))
                found = {"sha256": digest, "location": source.location}
        except (FleetError, OSError, ValueError) as error:
            found = {"error": str(error)}
        check = DownloadCheck(time.monotonic(), **found)
        content = json.dumps(asdict(check)).encode()
        write_atomically(self._folder / policy.revision, content, mode=0o600, durable=False)  # a URL may hold a login
        self._checks[policy.revision] = check
        del self._asked[policy.revision]
        self._on_result()
