"""Who has each device, as far as an exporter with no privileges can tell."""

from __future__ import annotations

from collections.abc import Mapping

from .._host import holders, processes
from .._host.holders import Holder
from .._host.system import Host

_UNKNOWN = Holder(0, "unknown")


class Users:
    """The driver lists who opened a device, even after that process has left it to a child and its pid to another."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._first_seen: dict[int, str] = {}

    def of(self, listed: Mapping[int, set[int]]) -> dict[int, set[Holder]]:
        """The holders by device number, from the pids that the driver lists for each."""
        host, openers = self._host, set[int]().union(*listed.values())
        starts = {pid: processes.started(host, pid) for pid in openers}
        self._first_seen = {pid: self._first_seen.get(pid, start) for pid, start in starts.items()}
        seen = holders.look_into(host, openers) if openers else {}
        # One that may not be looked into counts for as long as it is the process that was first listed.
        trusted = {pid for pid in openers if seen[pid] is None and starts[pid] == self._first_seen[pid]}
        users = {}
        for number, pids in listed.items():
            found = {pid for pid, has in seen.items() if has and number in has} | (pids & trusted)
            has_hidden_heir = found < pids
            users[number] = {holders.identify(host, pid) for pid in found} | ({_UNKNOWN} if has_hidden_heir else set())
        return users
