"""Whether a workload could use the host's devices now."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._errors import HostError
from . import flash_record, hugepages, kmd, tools
from .devices import Device, read_devices, stalled_addresses, wait_for_attributes
from .system import Host


def problems(host: Host, *, hugepages_per_device: int, executables: Sequence[str]) -> Iterator[str]:
    if not read_devices(host):
        yield "there is no Tenstorrent PCI device"
    elif not kmd.loaded_version(host):
        yield "no driver is loaded"
    else:
        wait_for_attributes(host)
        for device in read_devices(host):
            yield from (f"{device.address} {problem}" for problem in _device_problems(host, device))
        yield from (f"{one} has a heartbeat that stands still" for one in stalled_addresses(host, read_devices(host)))
    record = flash_record.load(host, writer_may_live=host.busy)
    if record and record.needs_rewrite:
        yield f"the last flash is {record.state}"
    if missing := hugepages.shortfall(host, hugepages_per_device):
        yield f"{missing} hugepages of 1 GiB are missing; reboot, so that they are taken before memory is fragmented"
    for executable in executables:
        try:
            tools.version_of(host, executable)
        except HostError as error:
            yield str(error)


def _device_problems(host: Host, device: Device) -> Iterator[str]:
    if device.architecture == "grayskull":
        return
    if device.number is None:
        yield "is not bound by the driver; see dmesg"
        return
    if not device.firmware:
        yield "reports no firmware version"
    if not host.exists(f"/dev/tenstorrent/{device.number}"):
        yield "has no device node"
