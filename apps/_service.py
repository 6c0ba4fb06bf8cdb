"""What the long-running device services share."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..plugins.module_utils._errors import FleetError, InputError
from ..plugins.module_utils._host.system import STATE, Host
from ._logs import Log


class Service:
    def __init__(self) -> None:
        self.log, self.stopping = Log(), threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: self.stopping.set())

    @property
    def node(self) -> str:
        if not os.environ.get("NODE_NAME"):
            raise InputError("NODE_NAME is not set")
        return os.environ["NODE_NAME"]

    @property
    def host(self) -> Host:
        return Host(os.environ.get("TTFLEET_HOST_ROOT", "/"))

    @property
    def troubles(self) -> str:
        """The troubles that were warned of and are not over, as one text."""
        return "; ".join(filter(None, self.log.troubles.copy().values()))

    def every(self, seconds: float) -> Iterator[None]:
        """Yields at once, and then after each pause of `seconds`, until SIGTERM."""
        while not self.stopping.is_set():
            yield
            self.stopping.wait(seconds)

    def stop_if_state_is_stale(self) -> None:
        """Stop if `clean` has deleted the folder with the host's locks: only a restart mounts the new one."""
        with suppress(PermissionError):
            if is_stale_mount(self.host.path(STATE)):
                self.stopping.set()

    def warn(self, subject: str, trouble: str) -> None:
        """Logs a trouble once, however long it lasts. An empty one says that it is over."""
        self.log.once(subject, "warning", trouble)

    @contextmanager
    def surviving(self, subject: str) -> Iterator[None]:
        try:
            yield
        except (FleetError, OSError) as error:
            self.warn(subject, str(error))
        else:
            self.warn(subject, "")


def is_stale_mount(folder: Path) -> bool:
    """Whether the host has deleted a mounted folder. It then stays empty here, even after it is made again."""
    return folder.exists() and not folder.stat().st_nlink
