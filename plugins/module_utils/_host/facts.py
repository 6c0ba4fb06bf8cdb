"""Everything that a rollout needs to know about a host, read without opening a device."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from . import flash_record, kmd, services
from .devices import Device, firmware_by_address, read_devices
from .flash_record import FlashRecord
from .holders import Holder, read_holders, use_count
from .system import Host

_KUBELET_PODS = "/var/lib/kubelet/pods"


@dataclass(frozen=True)
class Driver:
    loaded: str | None = None
    installed: str | None = None
    cached: tuple[str, ...] = ()
    use_count: int = 0
    dkms: tuple[str, ...] = ()


@dataclass(frozen=True)
class Facts:
    hostname: str = ""
    kernel: str = ""
    headers: bool = True
    boot_id: str = ""
    kubelet: bool = False
    busy: bool = False
    driver: Driver = Driver()
    devices: tuple[Device, ...] = ()
    holders: tuple[Holder, ...] = ()
    flash: FlashRecord | None = None
    stopped_services: tuple[str, ...] = ()

    @property
    def bound(self) -> frozenset[str]:
        return frozenset(device.address for device in self.devices if device.number is not None)

    @property
    def firmware(self) -> dict[str, str | None]:
        return firmware_by_address(self.devices)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Facts:
        return cls(
            **{
                **_frozen(data),
                "driver": Driver(**_frozen(data["driver"])),
                "devices": tuple(Device(**device) for device in data["devices"]),
                "holders": tuple(Holder(**holder) for holder in data["holders"]),
                "flash": FlashRecord(**_frozen(data["flash"])) if data["flash"] else None,
            }
        )


def gather(host: Host) -> Facts:
    was_busy = host.busy
    flash = flash_record.load(host, writer_may_live=True)
    installed = kmd.describe(host)
    driver = Driver(
        loaded=kmd.loaded_version(host),
        installed=installed.version if installed else None,
        cached=tuple(kmd.cached_versions(host)),
        use_count=use_count(host),
        dkms=tuple(kmd.dkms_signals(host)),
    )
    devices = tuple(read_devices(host))
    busy = was_busy or host.busy  # asked on both sides, so that a half-seen swap or flash is never taken as settled
    return Facts(
        hostname=host.read("/proc/sys/kernel/hostname") or "",
        kernel=host.kernel,
        headers=kmd.has_headers(host),
        boot_id=host.read("/proc/sys/kernel/random/boot_id") or "",
        kubelet=host.path(_KUBELET_PODS).is_dir(),
        busy=busy,
        driver=driver,
        devices=devices,
        holders=tuple(read_holders(host)),
        flash=flash if busy else flash_record.load(host, writer_may_live=False),
        stopped_services=tuple(services.stopped(host)),
    )


def _frozen(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}
