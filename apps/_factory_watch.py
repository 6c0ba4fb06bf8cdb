"""The factory descriptor as it is now, so that an edit needs no restart."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..plugins.plugin_utils._topology import factory
from ._service import Service


class FactoryWatch:
    def __init__(self, path: Path | None, service: Service, *, cables: bool = True) -> None:
        self._path, self._service, self._keeps_cables = path, service, cables
        self._factory, self._stamp = factory.Factory(), object()

    def current(self) -> factory.Factory:
        """The descriptor. After an edit that leaves nothing readable, it is the last readable one."""
        if self._path and (stamp := factory.stamp(self._path)) != self._stamp:
            self._stamp, loaded = stamp, factory.load(self._path)
            self._service.warn("factory", "; ".join(loaded.problems))
            if loaded.sites:
                self._factory = loaded if self._keeps_cables else replace(loaded, cables=())
        return self._factory
