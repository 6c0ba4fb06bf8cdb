"""Whether a workload could use the host's devices, now and after the next boot."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from . import flash_record, hugepages, kmd, kmd_bans, tools
from .devices import Device, has_only_other_cards, read_devices, stalled_addresses, unreadable, wait_for_attributes
from .system import Host


def problems(host: Host, *, hugepages_per_device: int, executables: Sequence[str]) -> Iterator[str]:
    if has_only_other_cards(host):
        return
    if not read_devices(host):
        yield "there is no Tenstorrent PCI device"
    elif not kmd.loaded_version(host):
        yield "no driver is loaded"
    else:
        wait_for_attributes(host)
        devices = read_devices(host)
        yield from unreadable(devices)
        answering = [device for device in devices if not device.blank]
        for device in answering:
            yield from (f"{device.address} {problem}" for problem in _device_problems(host, device))
        yield from (f"{address} has a heartbeat that stands still" for address in stalled_addresses(host, answering))
        if not kmd.describe(host):
            yield "the next boot would load no driver: none is installed for this kernel"
    if ban := kmd_bans.find(host):
        yield ban
    record = flash_record.load(host, writer_may_live=host.busy)
    if record and record.needs_rewrite:
        yield f"the last flash is {record.state}"
    yield from hugepages.problems(host, hugepages_per_device)
    yield from filter(None, (tools.why_broken(host, executable) for executable in executables))


def _device_problems(host: Host, device: Device) -> Iterator[str]:
    if device.number is None:
        yield "is not bound by the driver; see dmesg"
        return
    if not device.firmware:
        yield "reports no firmware version"
    if not host.exists(f"/dev/tenstorrent/{device.number}"):
        yield "has no device node"
