"""Who has a device open."""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from .._errors import HostError
from . import processes
from .system import Host, ReadError, wait_until

PIDS = "/proc/driver/tenstorrent"
PROBE = "ttfleet-probe"  # the command of a device service's brief look, which gives way to any upgrade
_POD_IN_CGROUP = re.compile(r"pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})")
_POD_IN_MOUNTS = re.compile(r"/pods/([0-9a-f-]{36})/etc-hosts /etc/hosts ")  # for a kubelet without cgroupsPerQOS
_SERVICE_IN_CGROUP = re.compile(r"/([^/\n]+)\.service\b")
GRACE_SECONDS = 10
_SECONDS_TO_DIE = 10


@dataclass(frozen=True)
class Holder:
    """A process that has a device open. `command` is the program's name alone, because arguments may hold secrets."""

    pid: int
    command: str
    pod_uid: str | None = None
    pod: str | None = None
    service: str = ""
    """Its systemd service, less the suffix, if it is in no pod."""

    def __str__(self) -> str:
        if not self.pid:
            return "a process in another PID namespace"
        pod = self.pod or self.pod_uid
        return f"pid {self.pid} ({self.command})" + (f" in pod {pod}" if pod else "")


def use_count(host: Host) -> int:
    return int(host.read("/sys/module/tenstorrent/refcnt") or 0)


def read_holders(host: Host) -> list[Holder]:
    """The processes whose descriptors or maps show a device now.

    The driver's list names whoever opened one, though that process may have forked and gone, and its pid be another's.
    So the list counts only for a process that cannot be looked into.
    """
    listings = (host.read(f"{PIDS}/{number}/pids") or "" for number in host.entries(PIDS))
    listed = {int(pid) for listing in listings for pid in listing.split()}
    if not listed and not use_count(host):
        return []
    seen = look_into(host, listed)
    return [identify(host, pid) for pid, has in sorted(seen.items()) if has or (has is None and pid in listed)]


def look_into(host: Host, listed: Iterable[int]) -> dict[int, set[int] | None]:
    """The devices of each process that runs or is listed; None for one that may not be looked into."""
    numbers, running = processes.device_numbers(host), map(int, filter(str.isdigit, host.entries("/proc")))
    return {pid: processes.devices_of(host, pid, numbers) if pid else None for pid in {*listed, *running}}


def require_idle(host: Host, *, grace: float = GRACE_SECONDS, kill: bool = False) -> None:
    """Return once nobody holds a device. Processes that were just told to stop get `grace` seconds."""

    def idle() -> bool:
        return not use_count(host) and not read_holders(host)

    if wait_until(idle, grace):
        return
    pids = [holder.pid for holder in read_holders(host) if holder.pid > 1]
    if kill and pids:
        numbers = processes.device_numbers(host)
        for pid in pids:
            processes.kill_if_holder(host, pid, numbers)
        if wait_until(idle, _SECONDS_TO_DIE):
            return
    holders = ", ".join(map(str, read_holders(host))) or f"{use_count(host)} users that the kernel does not name"
    raise HostError(f"the devices are in use by {holders}")


def identify(host: Host, pid: int) -> Holder:
    """The process as a holder, as far as it may be read: a holder with no name is a holder all the same."""
    command, cgroup, match, logs = "unknown", "", None, None
    with suppress(ReadError):
        command = host.read(f"/proc/{pid}/comm") or command
        match = _POD_IN_CGROUP.search(cgroup := host.read(f"/proc/{pid}/cgroup") or "")
        match = match or _POD_IN_MOUNTS.search(host.read(f"/proc/{pid}/mountinfo") or "")
    if not match:
        return Holder(pid, command, service=next(iter(_SERVICE_IN_CGROUP.findall(cgroup)), ""))
    uid = match.group(1).replace("_", "-")
    with suppress(ReadError):  # the kubelet names a pod's log folder namespace_name_uid
        logs = next((name for name in host.entries("/var/log/pods") if name.endswith(f"_{uid}")), None)
    return Holder(pid, command, uid, "/".join(logs.split("_")[:2]) if logs else None)
