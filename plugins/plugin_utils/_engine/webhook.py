"""Posts notices from a thread of its own, so that a dead receiver delays nothing. The URL is a secret."""

from __future__ import annotations

import json
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ...module_utils import _urls
from ...module_utils._errors import InputError
from .. import _web
from .._rules.reporting.notices import Notice

FORMATS = ("auto", "json", "slack")
_PAUSES = (1, 5, 20)
_TIMEOUT_SECONDS = 10
_MOST_WAITING = 1000


@dataclass(frozen=True)
class Receiver:
    url: str = field(repr=False)
    is_slack: bool

    @classmethod
    def at(cls, url: str, form: str, setting: str) -> Receiver | None:
        """`setting` is what the user calls the URL."""
        if not (url := url.strip()):
            return None
        if _urls.flaw(url) or not (url.isascii() and url.isprintable() and " " not in url):
            raise InputError(f"{setting}: must be an http or https URL")
        if form not in FORMATS:
            raise InputError(f"the format that goes with {setting} must be one of {', '.join(FORMATS)}")
        return cls(url, form == "slack" or (form == "auto" and urlsplit(url).hostname == "hooks.slack.com"))


class Webhook:
    def __init__(self, receiver: Receiver, on_end: Callable[[Notice, str], None]) -> None:
        """`on_end` gets each notice, with why it was given up; empty if it was delivered."""
        self._receiver, self._on_end = receiver, on_end
        self._waiting: queue.Queue[tuple[Notice, float]] = queue.Queue(_MOST_WAITING)
        threading.Thread(target=self._deliver, daemon=True).start()

    def send(self, notice: Notice) -> None:
        try:
            self._waiting.put_nowait((notice, time.time()))
        except queue.Full:
            self._on_end(notice, f"{_MOST_WAITING} others are waiting")

    def drain(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._waiting.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.05)

    def _deliver(self) -> None:
        while True:
            notice, at = self._waiting.get()
            body = json.dumps(notice.as_slack() if self._receiver.is_slack else notice.as_json(at))
            for pause in (*_PAUSES, None):
                problem, may_pass = self._post(body)
                if pause is None or not may_pass:
                    break
                time.sleep(pause)
            self._on_end(notice, problem)
            self._waiting.task_done()

    def _post(self, body: str) -> tuple[str, bool]:
        """What went wrong, in words that cannot hold the URL, and whether to try again."""
        try:
            with _web.opened(self._receiver.url, post=body, timeout=_TIMEOUT_SECONDS):
                return "", False
        except _web.WebError as error:
            return f"HTTP {error.status}" if error.status else str(error), error.may_pass
