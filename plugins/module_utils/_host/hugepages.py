"""The 1 GiB pages that workloads map: some for each device, on its NUMA node, now and at each boot."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from .._errors import HostError
from .devices import PCI, Card, read_cards
from .system import Host

_FOLDER = "/dev/hugepages-1G"
_UNIT = r"dev-hugepages\x2d1G.mount"
_UNIT_FOLDERS = ("/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system")
_UNIT_FILE = f"{_UNIT_FOLDERS[0]}/{_UNIT}"
_COUNTER = "/sys/devices/system/node/node{}/hugepages/hugepages-1048576kB/nr_hugepages"
# Of the vendor's package tenstorrent-tools.
_VENDOR_SERVICE = "tenstorrent-hugepages.service"
_VENDOR_SCRIPT = "/opt/tenstorrent/bin/hugepages-setup.sh"
_VENDOR_TOTAL = "/opt/tenstorrent/bin/hugepages-override.txt"
_VENDOR_PER_DEVICE = 4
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
Where={_FOLDER}
Type=hugetlbfs
Options=pagesize=1G,mode=0777,nosuid,nodev

[Install]
WantedBy=sysinit.target
"""


def configure(host: Host, per_device: int, *, check_mode: bool) -> bool:
    """Returns whether anything changed, or would. It only ever raises a count, and uses the units that the host has."""
    wanted = _wanted(host, read_cards(host), per_device)
    if not wanted:
        return False
    for counter in wanted:
        if host.read(counter) is None:
            raise HostError(f"this kernel or CPU has no 1 GiB pages ({counter}); set hugepages_per_device to 0")
    short = {counter: count for counter, count in wanted.items() if _count(host, counter) < count}
    is_vendors = _has_vendor_service(host)
    at_boot = "".join(f"w {counter} - - - - {max(count, _count(host, counter))}\n" for counter, count in wanted.items())
    files = {} if is_vendors else {_TMPFILES: f"{_MARK}\n{at_boot}"}
    if _UNIT_FILE in own_files(host) or not (_has_unit(host, _UNIT) or _is_in_fstab(host)):
        files[_UNIT_FILE] = _MOUNT
    is_written = all(host.read(name) == text.strip() for name, text in files.items())
    is_mounted, lapses = not _mount_problem(host), list(_boot_problems(host))
    if is_written and is_mounted and not (short or lapses):
        return False
    if check_mode:
        return True
    for name, text in files.items():
        host.write(name, text.encode())
    if not _is_in_fstab(host):
        host.check("systemctl", "enable", "--now", _UNIT)
    elif not is_mounted:
        host.check("systemctl", "start", _UNIT)
    if is_vendors:  # not started: it would lower a count that someone has raised
        host.check("systemctl", "enable", _VENDOR_SERVICE)
    for counter, count in short.items():
        host.path(counter).write_text(str(count))
    return True


def shortfall(host: Host, per_device: int) -> int:
    return _missing(host, _wanted(host, read_cards(host), per_device))


def problems(host: Host, per_device: int) -> Iterator[str]:
    """Why a workload could not map that many pages, now or after the next boot."""
    return _problems(host, _wanted(host, read_cards(host), per_device))


def broken_setup(host: Host, cards: Sequence[Card]) -> Iterator[str]:
    """The problems of the pages that ttfleet or the vendor's package was to provide. It runs no command."""
    if host.exists(_VENDOR_SCRIPT):
        yield from _problems(host, _wanted(host, cards, _VENDOR_PER_DEVICE))
    elif _TMPFILES in own_files(host) and (needed := _wanted(host, cards, 1)):
        counts = dict(re.findall(r"(?m)^w (\S+) - - - - (\d+)$", host.read(_TMPFILES) or ""))
        yield from _problems(host, {counter: int(counts.get(counter, least)) for counter, least in needed.items()})


def own_files(host: Host) -> list[str]:
    return [name for name in (_TMPFILES, _UNIT_FILE) if (host.read(name) or "").startswith(_MARK)]


def undo(host: Host) -> None:
    """Disable ttfleet's mount. The pages stay until the next boot: other software may be using them."""
    if _UNIT_FILE in own_files(host):
        host.run("systemctl", "disable", "--now", _UNIT)


def _wanted(host: Host, cards: Sequence[Card], per_device: int) -> dict[str, int]:
    """The pages needed, by each NUMA node's counter. A chip behind an IOMMU that translates can use ordinary memory."""
    total = host.read(_VENDOR_TOTAL) or ""
    if total.isdecimal() and cards:  # as the vendor's service shares it out
        per_device = min(per_device, int(total) // len(cards))
    folders = (f"{PCI}/{card.address}" for card in cards if per_device and not card.reason)
    direct = (folder for folder in folders if not (host.read(f"{folder}/iommu_group/type") or "").startswith("DMA"))
    nodes = Counter(max(0, int(host.read(f"{folder}/numa_node") or 0)) for folder in direct)
    return {_COUNTER.format(node): devices * per_device for node, devices in sorted(nodes.items())}


def _problems(host: Host, wanted: Mapping[str, int]) -> Iterator[str]:
    if not wanted:
        return
    if missing := _missing(host, wanted):
        yield f"{missing} hugepages of 1 GiB are missing; a reboot takes them before memory is fragmented"
    if problem := _mount_problem(host):
        yield problem
    yield from _boot_problems(host)


def _mount_problem(host: Host) -> str:
    mounts = [line.split()[2:4] for line in (host.read("/proc/1/mounts") or "").splitlines() if f" {_FOLDER} " in line]
    if not mounts:
        return f"{_FOLDER} is not mounted"
    kind, options = mounts[-1]
    is_right = kind == "hugetlbfs" and "rw" in options.split(",") and not re.search(r"pagesize=(?!1024M|1G)", options)
    return "" if is_right else f"{_FOLDER} is not a writable hugetlbfs with pages of 1 GiB; unmount it"


def _boot_problems(host: Host) -> Iterator[str]:
    if not (_is_enabled(host, _UNIT) or _is_in_fstab(host)):
        yield f"the next boot would not mount {_FOLDER}"
    by_vendor = _has_vendor_service(host) and _is_enabled(host, _VENDOR_SERVICE)
    by_kernel = re.search(r"hugepagesz=1G\S* (.* )?hugepages=", host.read("/proc/cmdline") or "")
    if not (by_vendor or by_kernel or _TMPFILES in own_files(host)):
        yield "the next boot would reserve no hugepages of 1 GiB"


def _has_vendor_service(host: Host) -> bool:
    return host.exists(_VENDOR_SCRIPT) and _has_unit(host, _VENDOR_SERVICE)


def _has_unit(host: Host, unit: str) -> bool:
    return any(unit in host.entries(folder) for folder in _UNIT_FOLDERS)


def _is_enabled(host: Host, unit: str) -> bool:
    """Whether the unit starts at boot. One that is masked, or whose file is gone, does not, whatever wants it."""
    files = [f"{folder}/{unit}" for folder in _UNIT_FOLDERS if unit in host.entries(folder)]
    groups = (f"{folder}/{name}" for folder in _UNIT_FOLDERS for name in host.entries(folder))
    wanting = (group for group in groups if group.endswith((".target.wants", ".target.requires")))
    return bool(files) and host.is_file(files[0]) and any(unit in host.entries(group) for group in wanting)


def _is_in_fstab(host: Host) -> bool:
    return bool(re.search(rf"(?m)^[^#\s]+\s+{_FOLDER}\s+hugetlbfs\s+(?!\S*noauto)", host.read("/etc/fstab") or ""))


def _missing(host: Host, wanted: Mapping[str, int]) -> int:
    return sum(max(0, count - _count(host, counter)) for counter, count in wanted.items())


def _count(host: Host, counter: str) -> int:
    return int(host.read(counter) or 0)
