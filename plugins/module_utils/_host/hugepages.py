"""The 1 GiB pages that workloads map: some for each device, on its NUMA node, now and at each boot."""

from __future__ import annotations

from collections import Counter

from .._errors import HostError
from .devices import PCI, read_devices
from .system import Host

_UNIT = r"dev-hugepages\x2d1G.mount"
_UNIT_FILE = f"/etc/systemd/system/{_UNIT}"
_TMPFILES = "/etc/tmpfiles.d/ttfleet-hugepages.conf"
_MARK = "# Installed by ttfleet."
_MOUNT = f"""\
{_MARK}
[Unit]
Description=1 GiB hugepages for Tenstorrent devices
DefaultDependencies=no
Before=sysinit.target

[Mount]
What=hugetlbfs
Where=/dev/hugepages-1G
Type=hugetlbfs
Options=pagesize=1G,mode=0777,nosuid,nodev

[Install]
WantedBy=sysinit.target
"""


def configure(host: Host, per_device: int, *, check_mode: bool) -> bool:
    """Returns whether anything changed, or would. It only ever raises a count."""
    if not per_device or host.exists("/opt/tenstorrent/bin/hugepages-setup.sh"):
        return False  # the vendor's tenstorrent-tools does this job
    wanted = _wanted(host, per_device)
    for counter in wanted:
        if host.read(counter) is None:
            raise HostError(f"this kernel or CPU has no 1 GiB pages ({counter}); set hugepages_per_device to 0")
    short = {counter: count for counter, count in wanted.items() if _count(host, counter) < count}
    at_boot = "".join(f"w {counter} - - - - {max(count, _count(host, counter))}\n" for counter, count in wanted.items())
    files = {_TMPFILES: f"{_MARK}\n{at_boot}"}
    if not host.exists(_UNIT_FILE) or _UNIT_FILE in own_files(host):
        files[_UNIT_FILE] = _MOUNT
    mounted = " /dev/hugepages-1G " in (host.read("/proc/1/mounts") or "")
    if not short and mounted and all(host.read(name) == text.strip() for name, text in files.items()):
        return False
    if check_mode:
        return True
    for name, text in files.items():
        host.write(name, text.encode())
    host.check("systemctl", "enable", "--now", _UNIT)
    for counter, count in short.items():
        host.path(counter).write_text(str(count))
    return True


def shortfall(host: Host, per_device: int) -> int:
    wanted = _wanted(host, per_device)
    return sum(max(0, count - _count(host, counter)) for counter, count in wanted.items())


def own_files(host: Host) -> list[str]:
    return [name for name in (_TMPFILES, _UNIT_FILE) if (host.read(name) or "").startswith(_MARK)]


def undo(host: Host) -> None:
    """The pages themselves stay until the next boot: other software may be using them."""
    if _UNIT_FILE in own_files(host):
        host.run("systemctl", "disable", "--now", _UNIT)


def _wanted(host: Host, per_device: int) -> dict[str, int]:
    nodes = Counter(max(0, int(host.read(f"{PCI}/{one.address}/numa_node") or 0)) for one in read_devices(host))
    counter = "/sys/devices/system/node/node{}/hugepages/hugepages-1048576kB/nr_hugepages"
    return {counter.format(node): devices * per_device for node, devices in sorted(nodes.items())}


def _count(host: Host, counter: str) -> int:
    return int(host.read(counter) or 0)
