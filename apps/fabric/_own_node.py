"""What a rollout wants of the fabric agent: to leave the devices alone, or to look at their links now."""

from __future__ import annotations

import time

from ...plugins.plugin_utils._kube.cache import Cache
from ...plugins.plugin_utils._kube.client import ApiError, Client
from ...plugins.plugin_utils._rules.components.registry import KINDS
from ...plugins.plugin_utils._rules.groups import link_check
from ...plugins.plugin_utils._rules.marks.cordon import RECEIPT
from ...plugins.plugin_utils._text import Json

_CORDONED = {RECEIPT, *(kind.key("cordoned-by") for kind in KINDS)}  # by ttfleet, or by the vendor's operator


class OwnNode:
    def __init__(self, client: Client, name: str) -> None:
        self._client, self._name, self._asked_at = client, name, 0.0
        self._requests = Cache(client, "/api/v1/nodes", _request, self._asked, fieldSelector=f"metadata.name={name}")
        self._requests.start(lambda: None)

    def request(self) -> str:
        """A rollout's request to check the links; empty if none. It lapses, since that run may have died."""
        is_recent = time.monotonic() < self._asked_at + link_check.PATIENCE_SECONDS
        return (self._requests.get(self._name) or "") if is_recent else ""

    def is_in_turn(self) -> bool:
        try:
            node = self._client.call("GET", f"/api/v1/nodes/{self._name}", attempts=1)
        except ApiError:
            return False  # the host's lock still keeps a discovery and an upgrade apart
        is_cordoned = not _CORDONED.isdisjoint(node["metadata"].get("annotations", ()))
        return is_cordoned and not (_request(node) and self.request())

    def _asked(self, *_: object) -> None:
        self._asked_at = time.monotonic()


def _request(node: Json) -> str:
    return str(node["metadata"].get("annotations", {}).get(link_check.REQUEST, ""))
