"""The ledger in a cluster: one ConfigMap, in a namespace that every cluster has, so that every run finds it."""

from __future__ import annotations

from .._kube.client import Client
from .._rules.ledger.model import Ledger
from .._rules.marks import ledger_copy
from .._rules.objects.node import Node
from .._text import Json

NAMESPACE = "kube-system"
NAME = "ttfleet-slots"
FOLDER = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
_KEY = "ledger.json"


def unpack(stored: Json) -> tuple[Ledger, str]:
    return Ledger.loads(_text(stored), f"ConfigMap {NAMESPACE}/{NAME}"), stored["metadata"]["resourceVersion"]


def _text(stored: Json) -> str:
    return str(stored.get("data", {}).get(_KEY, ""))


class ClusterLedgerStore:
    def __init__(self, client: Client) -> None:
        self._client = client

    def now(self) -> float:
        return self._client.now()

    def stored(self) -> Json | None:
        return self._client.get(f"{FOLDER}/{NAME}")

    def read(self) -> tuple[Ledger, str]:
        """The ledger and its version. A missing one may have been deleted, so it is rebuilt from the nodes."""
        stored = self.stored()
        return unpack(stored) if stored else (self.rebuilt(), "")

    def read_text(self) -> tuple[str, str]:
        stored = self.stored()
        return (_text(stored), stored["metadata"]["resourceVersion"]) if stored else ("", "")

    def rebuilt(self) -> Ledger:
        return ledger_copy.rebuilt(map(Node.from_object, self._client.items("/api/v1/nodes")), self.now())

    def swap(self, ledger: Ledger, version: str) -> bool:
        body = {"metadata": {"name": NAME, "resourceVersion": version}, "data": {_KEY: ledger.dumps()}}
        if version:
            return self._client.call_unless((404, 409), "PUT", f"{FOLDER}/{NAME}", body) is not None
        return self._client.call_unless((409,), "POST", FOLDER, body) is not None
