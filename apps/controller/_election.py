"""Keeps the Lease on a thread of its own, so that no slow look can lose it."""

from __future__ import annotations

import os
import re
import socket
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress

from ...plugins.plugin_utils import _processes
from ...plugins.plugin_utils._kube.client import ApiError, Client
from ...plugins.plugin_utils._kube.lease import PROCESS, SECONDS, Lease, holder_at, read
from .._logs import Log

_PERIOD_SECONDS = 2
_OUR_HOLDER = re.compile(r".*_[0-9a-f]{8}")  # the vendor's controller ends its name with a whole UUID


def is_led_by_ttfleet(client: Client, namespace: str) -> bool:
    """Whether one of our controllers has the Lease, or died with it. A hook that only keeps others out is none."""
    stored = read(client, namespace)
    is_ours = _OUR_HOLDER.fullmatch(stored["spec"].get("holderIdentity", ""))
    return bool(is_ours and stored["metadata"].get("annotations", {}).get(PROCESS))


class Election:
    def __init__(self, client: Client, namespace: str, log: Log, on_change: Callable[[], None]) -> None:
        holder = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self.lease = Lease(client, namespace, holder, _processes.identity(os.getpid()), _processes.is_known_dead)
        self._client, self._namespace, self._log, self._on_change = client, namespace, log, on_change
        self._wanted = self._force = self._closed = False
        self._lock, self._bell = threading.Lock(), threading.Event()
        self.trouble = ""
        """Why the Lease cannot be read or written."""
        threading.Thread(target=self._campaign, name="lease", daemon=True).start()

    def want(self, wanted: bool, *, force: bool = False) -> None:
        if wanted != self._wanted:
            self._wanted, self._force = wanted, force
            self._bell.set()

    def is_vacant(self) -> bool:
        """Whether no leader can be seen. It asks the API server, since one that does not campaign has no other news."""
        try:
            return not holder_at(read(self._client, self._namespace), self._client.now())
        except ApiError as error:
            return not error.is_transient

    def close(self, *, block_for: int = 0) -> None:
        """Hand the Lease on at once, or keep every other controller out for some seconds more."""
        with self._lock, suppress(ApiError):
            if self._closed:
                return
            self._closed = True
            if block_for:
                self.lease.process = ""
                self.lease.renew(seconds=max(SECONDS, block_for))
            else:
                self.lease.release()

    def _campaign(self) -> None:
        while not self._closed:
            with self._lock:
                if not self._closed:
                    self._round()
            self._bell.wait(_PERIOD_SECONDS)
            self._bell.clear()

    def _round(self) -> None:
        lease, before = self.lease, (self.lease.is_held, self.lease.leader)
        try:
            if self._wanted:
                lease.renew(force=self._force)
            else:
                lease.release()
            self.trouble = ""
        except ApiError as error:
            advice = "; does OPERATOR_NAMESPACE exist?" if error.status == 404 else ""
            self.trouble = f"cannot keep the Lease: {error}{advice}"
        self._log.once("lease", "error", self.trouble)
        if before != (lease.is_held, lease.leader):
            self._log("info", "leading" if lease.is_held else "standing by", leader=lease.leader)
            self._on_change()
