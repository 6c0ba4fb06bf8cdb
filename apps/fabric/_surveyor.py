"""Keeps a host's topology current: from a staged descriptor, else from UMD, else from sysfs alone."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from ...plugins.module_utils._errors import FleetError, InputError
from ...plugins.module_utils._fabric.chips import STAGED, UMD, Topology
from ...plugins.module_utils._fabric.sysfs import read_topology
from ...plugins.module_utils._files import write_atomically
from ...plugins.module_utils._host import holders, kmd
from ...plugins.module_utils._host.devices import read_devices
from ...plugins.module_utils._host.system import Host
from ...plugins.plugin_utils._rules.policy.yaml_documents import MAX_BYTES
from ...plugins.plugin_utils._topology import descriptor
from ..umd._runner import CalledOffError, probe


@dataclass(frozen=True)
class Settings:
    staged: Path | None
    remembered: Path | None
    """Where UMD's last answer outlives the agent, since the devices may be in use when it starts again."""
    rediscover_seconds: float
    while_in_use: bool


@dataclass(frozen=True)
class Survey:
    topology: Topology
    text: str
    """The descriptor behind it, if there is one."""


class Surveyor:
    def __init__(self, host: Host, settings: Settings, must_let_go: Callable[[], bool]) -> None:
        self._host, self._settings, self._must_let_go = host, settings, must_let_go
        self.looking = threading.Lock()
        """Held by whoever calls `look`."""
        self.changed = threading.Condition()
        self.survey: Survey | None = None
        self.version = 0
        self._live: Survey | None = None
        with suppress(FleetError, OSError):
            self._live = _read(settings.remembered, UMD) if settings.remembered else None
        self._failure, self._asked_at = "", 0.0
        self._asked_of: object = None

    def look(self, *, anew: bool = False) -> str:
        """Returns why the links are not from a staged file or from a discovery that was due; empty if they are."""
        described, trouble = None, ""
        try:
            described = _read(self._settings.staged, STAGED) if self._settings.staged else None
        except (InputError, OSError) as error:
            trouble = str(error)
        hindrance = failure = ""
        if not described:
            hindrance = self._discover(anew=anew)
            failure, described = self._failure, self._live
        topology = read_topology(self._host, described.topology if described else None)
        problems = (*filter(None, (trouble, failure)), *topology.problems)
        survey = Survey(replace(topology, problems=problems), described.text if described else "")
        with self.changed:
            if survey != self.survey:
                self.survey, self.version = survey, self.version + 1
                self.changed.notify_all()
        return hindrance

    def _discover(self, *, anew: bool) -> str:
        devices = read_devices(self._host)
        state = kmd.loaded_version(self._host), devices
        is_recent = time.monotonic() < self._asked_at + self._settings.rediscover_seconds
        if not anew and state == self._asked_of and is_recent:
            return self._failure
        if all(device.number is None for device in devices):
            return "no driver is loaded"
        if holders.use_count(self._host) and not self._settings.while_in_use:
            return "the devices are in use"
        if self._host.busy or self._must_let_go():
            return "the host is being upgraded"
        self._asked_of, self._asked_at = state, time.monotonic()
        try:
            found = probe(self._host, self._must_let_go, alone=not self._settings.while_in_use)
            self._live, self._failure = Survey(found.topology, found.text), ""
            if self._settings.remembered:
                write_atomically(self._settings.remembered, found.text.encode())
        except CalledOffError as error:
            self._asked_of = None
            return str(error)
        except (FleetError, OSError) as error:
            self._failure = str(error)
        return self._failure


def _read(path: Path, source: str) -> Survey | None:
    try:
        with path.open("rb") as stream:
            return _parsed(stream.read(MAX_BYTES + 1), str(path), source)
    except FileNotFoundError:
        return None


@lru_cache(maxsize=1)
def _parsed(content: bytes, name: str, source: str) -> Survey:
    topology = descriptor.parse(content, name, source)
    return Survey(topology, content.decode("utf-16" if b"\0" in content else "utf-8-sig"))
