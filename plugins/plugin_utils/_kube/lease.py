"""Leader election on a Lease.

The kubernetes package's own locks a ConfigMap, and cannot say until when its holder may safely act.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import UTC, datetime

from .._text import Json, seconds_of
from .client import Client, tolerating

NAME = "tt-k8s-driver-manager.tenstorrent.com"  # the vendor's, so that the two never lead at once
SECONDS = 15
ACTING_SECONDS = 10  # so a holder stops well before another may begin
PROCESS = "ttfleet.io/process"
ALL_PATH = "/apis/coordination.k8s.io/v1/leases"
BY_NAME = f"metadata.name={NAME}"
_FOLDER = "/apis/coordination.k8s.io/v1/namespaces/{}/leases"


def read(client: Client, namespace: str) -> Json:
    """The Lease in a namespace. Its metadata and its spec are empty if there is none."""
    return {"metadata": {}, "spec": {}, **(client.get(f"{_FOLDER.format(namespace)}/{NAME}") or {})}


def holder_at(stored: Json, now: float) -> str:
    """Who holds a Lease; empty if it is free or has run out."""
    spec = stored.get("spec", {})
    ends = seconds_of(spec.get("renewTime")) + spec.get("leaseDurationSeconds", SECONDS)
    return str(spec.get("holderIdentity", "")) if now < ends else ""


class Lease:
    def __init__(
        self, client: Client, namespace: str, holder: str, process: str, is_dead: Callable[[str], bool]
    ) -> None:
        """`is_dead` tells from a holder's `process` that it has ended, so that its lease need not run out first."""
        self._client, self._holder, self.process, self._is_dead = client, holder, process, is_dead
        self._folder = _FOLDER.format(namespace)
        self._seen, self._seen_at = "", 0.0
        self.valid_until = 0.0
        """Until when the holder may act, on the monotonic clock."""
        self.seized_at = float("-inf")
        """When it was last taken from a holder that may not have noticed."""
        self.leader = ""

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self.valid_until

    def renew(self, *, force: bool = False, seconds: int = SECONDS) -> None:
        """Renew the Lease, or take it if it is free. With `force`, take it in any case."""
        asked = time.monotonic()
        stored = self._read() or {"metadata": {"name": NAME}}
        spec = stored.get("spec", {})
        self.leader = spec.get("holderIdentity", "")
        if self.leader != self._holder:
            self.valid_until = 0
            if not self._is_free(stored):
                if not force:
                    return
                self.seized_at = asked
            spec = {"acquireTime": self._now(), "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        held = {"holderIdentity": self._holder, "leaseDurationSeconds": seconds, "renewTime": self._now()}
        if self._write(stored, {**spec, **held}):
            self.leader, self.valid_until = self._holder, asked + ACTING_SECONDS

    def release(self) -> None:
        if self.leader != self._holder:
            return
        self.valid_until = 0
        stored = self._read()
        if stored and stored["spec"].get("holderIdentity") == self._holder:
            self._write(stored, {**stored["spec"], "holderIdentity": ""})
        self.leader = ""

    def _is_free(self, stored: Json) -> bool:
        spec, metadata = stored.get("spec", {}), stored["metadata"]
        if not self.leader or self._is_dead(metadata.get("annotations", {}).get(PROCESS, "")):
            return True
        if metadata["resourceVersion"] != self._seen:
            self._seen, self._seen_at = metadata["resourceVersion"], time.monotonic()
        silence = max(time.monotonic() - self._seen_at, self._client.now() - seconds_of(spec.get("renewTime")))
        return bool(silence > spec.get("leaseDurationSeconds", SECONDS))

    def _read(self) -> Json | None:
        return self._client.get(f"{self._folder}/{NAME}", attempts=1)

    def _write(self, stored: Json, spec: Json) -> bool:
        metadata = {**stored["metadata"], "annotations": {PROCESS: self.process}}
        method, path = ("PUT", f"{self._folder}/{NAME}") if "resourceVersion" in metadata else ("POST", self._folder)
        with tolerating(409):
            self._client.call(method, path, {"metadata": metadata, "spec": spec}, attempts=1)
            return True
        return False

    def _now(self) -> str:
        return datetime.fromtimestamp(self._client.now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
