"""Sparing a worker the API calls whose answers it, or another worker, has only just had."""

from __future__ import annotations

import math
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ...module_utils._files import write_atomically
from .._engine.pod_list import BURST_SECONDS, PodList
from .._rules.ledger.model import Ledger
from .._rules.objects.node import Node
from .._rules.snapshot import Snapshot
from .._stores import configmap
from .._text import Json

_Value = TypeVar("_Value")


class ReadCache:
    """The ledger, one node and its pods, as last read or written. Steps that follow at once need not read again."""

    def __init__(self) -> None:
        self._answers: dict[str, Json] = {}
        self._listed: PodList | None = None
        self._expires = -math.inf

    def begin(self) -> None:
        """Start a new burst. Call it before the ledger and the node are read."""
        self._answers, self._listed, self._expires = {}, None, time.monotonic() + BURST_SECONDS

    def forget(self) -> None:
        """Make the next step read again, as after a wait or a write that was refused."""
        self._expires = -math.inf

    def learn(self, answer: Json) -> None:
        self._answers[answer.get("kind", "")] = answer

    def latest(self) -> tuple[Ledger, str, Node] | None:
        ledger, node = self._answers.get("ConfigMap"), self._answers.get("Node")
        if not (ledger and node) or time.monotonic() > self._expires:
            return None
        return *configmap.unpack(ledger), Node.from_object(node)

    def with_pods(self, snapshot: Snapshot, add: Callable[[Snapshot], Snapshot]) -> Snapshot:
        """`add` lists the pods, unless this burst has done so for the same purpose."""
        if self._listed and self._listed.serves(snapshot):
            return self._listed.added_to(snapshot)
        snapshot = add(snapshot)
        self._listed = PodList.of(snapshot)
        return snapshot


def shared(path: Path, seconds: float, read: Callable[[], _Value], *, renew: bool = False) -> tuple[float, _Value]:
    """What any worker has read in the last `seconds`, and when on the monotonic clock that expires."""
    with suppress(FileNotFoundError):
        expires, value = pickle.loads(path.read_bytes())
        if time.monotonic() < expires and not renew:
            return expires, value
    fresh = time.monotonic() + seconds, read()
    write_atomically(path, pickle.dumps(fresh), mode=0o600, durable=False)
    return fresh
