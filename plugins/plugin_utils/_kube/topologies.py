"""Writing a part of a node's NodeTopology, whenever that changes."""

from __future__ import annotations

import time

from .._text import Json
from .._topology import reports
from .client import Client

_RECHECK_SECONDS = 300  # that nobody has deleted it


class TopologyPart:
    def __init__(self, client: Client, node: str, key: str) -> None:
        self._client, self._node, self._key = client, node, key
        self._path = f"{reports.PATH}/{node}"
        self._stored: Json | None = None
        self._recheck_at = 0.0

    def stored(self) -> Json | None:
        if time.monotonic() >= self._recheck_at:
            self._stored = (self._client.get(self._path) or {}).get("spec", {}).get(self._key)
            self._recheck_at = time.monotonic() + _RECHECK_SECONDS
        return self._stored

    def send(self, part: Json) -> bool:
        """Write the part if it differs from the stored one, and return whether it did."""
        if part == self.stored():
            return False
        body = {"spec": {self._key: part}}
        head = {"apiVersion": reports.API_VERSION, "kind": reports.RESOURCE, "metadata": {"name": self._node}}
        if not (
            self._client.call_unless((404,), "PATCH", self._path, body)
            or self._client.call_unless((409,), "POST", reports.PATH, {**head, **body})
        ):
            self._client.call("PATCH", self._path, body)  # the other writer has just made it
        self._stored = part
        return True
