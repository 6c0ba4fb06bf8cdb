"""A playbook's notices. Its workers are short-lived, so they leave them for the heartbeat process to send."""

from __future__ import annotations

import pickle
import time
from contextlib import suppress
from pathlib import Path

from ...module_utils._files import write_atomically
from .._engine.webhook import Receiver, Webhook
from .._rules.reporting.notices import Notice

_PARTING_SECONDS = 3


class Outbox:
    def __init__(self, folder: Path, receiver: Receiver | None) -> None:
        self._folder, self._receiver = folder / "outbox", receiver
        self._end, self.is_closed = self._folder / "end", False
        self._webhook: Webhook | None = None
        self._taken: dict[Path, Notice] = {}

    def post(self, notice: Notice | None) -> None:
        if notice and self._receiver:
            write_atomically(self._folder / str(time.time_ns()), pickle.dumps(notice), durable=False)

    def waiting(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*"))

    def close(self) -> int:
        """Wait briefly for delivery, since a container ends with its playbook. Returns how many notices are left."""
        write_atomically(self._end, b"", durable=False)
        deadline = time.monotonic() + _PARTING_SECONDS
        while (self.waiting() or self._end.exists()) and time.monotonic() < deadline:
            time.sleep(0.05)
        return len(self.waiting())

    # The heartbeat process's side

    def send(self, *more: Notice) -> None:
        with suppress(FileNotFoundError):  # the folder goes with the playbook
            for path in self.waiting():
                if path not in self._taken:
                    self._taken[path] = pickle.loads(path.read_bytes())
                    self._send(self._taken[path])
            self._end.unlink()
            self.is_closed = True
        for notice in more:
            self._send(notice)

    def drain(self, seconds: float) -> None:
        if self._webhook:
            self._webhook.drain(seconds)

    def _send(self, notice: Notice) -> None:
        if self._receiver:
            self._webhook = self._webhook or Webhook(self._receiver, self._ended)
            self._webhook.send(notice)

    def _ended(self, notice: Notice, problem: str) -> None:
        for path in [path for path, taken in self._taken.copy().items() if taken is notice and not problem]:
            path.unlink(missing_ok=True)
