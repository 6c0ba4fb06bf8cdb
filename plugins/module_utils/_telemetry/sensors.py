"""What sysfs and hwmon say of one chip."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .._files import opened
from .._host.devices import PCI, Device, blankness
from .._host.holders import PIDS
from .._host.system import Host, ReadError
from .series import Family

_ALL_ONES = (0xFFFF, 0xFFFFFFFF)  # the firmware's way to say that it has no reading
# By unit, and far beyond any board. The driver scales all ones in 32 bits, which gives numbers that look like others.
_RANGES = {"°C": (-100, 250), "V": (0, 20), "A": (0, 3000), "W": (0, 3000), "MHz": (0, 10_000), "rpm": (0, 50_000)}
_NUMBERS = {
    "tt_aiclk": Family("tt_ai_clock_mhz", "The AI clock.", "MHz"),
    "tt_axiclk": Family("ttfleet_axi_clock_mhz", "The AXI clock.", "MHz"),
    "tt_arcclk": Family("ttfleet_arc_clock_mhz", "The ARC clock.", "MHz"),
    "tt_therm_trip_count": Family("tt_thermal_trip_count", "Thermal trips since power-on."),
}
_VERSIONS = {
    "tt_fw_bundle_ver": Family("tt_firmware_bundle_info", "The firmware bundle that the chip runs."),
    "tt_arc_fw_ver": Family("tt_cm_firmware_info", "The chip management firmware."),
    "tt_m3app_fw_ver": Family("tt_dm_app_firmware_info", "The board management firmware."),
    "tt_m3bl_fw_ver": Family("tt_dm_bootloader_firmware_info", "The board management boot loader."),
    "tt_eth_fw_ver": Family("tt_ethernet_firmware_info", "The Ethernet firmware."),
    "tt_ttflash_ver": Family("tt_flash_info", "The tt-flash that wrote the chip."),
}
_HWMON = {
    "temp1_input": (Family("tt_asic_temperature_celsius", "The chip's temperature.", "°C"), 1e3),
    "temp1_max": (Family("tt_thermal_throttle_limit_celsius", "The temperature at which it throttles.", "°C"), 1e3),
    "in0_input": (Family("tt_vcore_v", "The core voltage.", "V"), 1e3),
    "in0_max": (Family("ttfleet_vcore_limit_v", "The highest core voltage.", "V"), 1e3),
    "curr1_input": (Family("tt_tdc_a", "The current drawn.", "A"), 1e3),
    "curr1_max": (Family("ttfleet_tdc_limit_a", "The highest current.", "A"), 1e3),
    "power1_input": (Family("tt_tdp_w", "The power drawn.", "W"), 1e6),
    "power1_max": (Family("tt_tdp_limit_w", "The power limit.", "W"), 1e6),
    "fan1_input": (Family("tt_fan_speed_rpm", "The fan's speed.", "rpm"), 1),
}
_PCIE = Family("ttfleet_pcie_words_total", "Words of 32 bytes through PCIe. The count wraps at 32 bits.")
VOLTAGE, CURRENT, POWER = (_HWMON[f"{name}_input"][0] for name in ("in0", "curr1", "power1"))
AI_CLOCK = _NUMBERS["tt_aiclk"]
_VITAL = (_HWMON["temp1_input"][0], VOLTAGE, CURRENT, POWER, AI_CLOCK, _VERSIONS["tt_fw_bundle_ver"])


def is_possible(family: Family, value: float) -> bool:
    if family is _PCIE:
        return 0 <= value < max(_ALL_ONES)
    lowest, highest = _RANGES.get(family.unit, (0, max(_ALL_ONES)))
    return lowest <= value <= highest and value not in _ALL_ONES


class Sensor(NamedTuple):
    path: str
    family: Family
    labels: dict[str, str]
    per_unit: float | None
    """None for a version."""

    @property
    def is_vital(self) -> bool:
        """Whether working firmware always has this reading. It may lack another, such as that of a fan."""
        return self.family in _VITAL

    def sample(self, text: str) -> tuple[float | None, dict[str, str]]:
        if self.per_unit is None:
            return None if blankness(text) or not text else 1, {"version": text}
        try:
            value = int(text) / self.per_unit
        except ValueError:
            return None, {}
        return value if is_possible(self.family, value) else None, self.labels


@dataclass(frozen=True)
class Files:
    """A chip's paths, found once: under a host root, following their links costs more than reading them."""

    sensors: tuple[Sensor, ...]
    heartbeat: str | None
    serial: str
    pids: str
    folders: tuple[str, ...]

    @classmethod
    def of(cls, host: Host, device: Device) -> Files:
        pci, own = (str(host.path(name)) for name in (f"{PCI}/{device.address}", device.folder))
        pids = str(host.path(f"{PIDS}/{device.number}/pids"))
        heartbeat = f"{own}/tt_heartbeat" if "tt_heartbeat" in _listing(own) else None
        folders = (f"{pci}/tenstorrent", f"{pci}/hwmon", own)
        return cls(tuple(_sensors(pci, own)), heartbeat, f"{own}/tt_serial", pids, folders)

    def listings(self) -> list[list[str]]:
        """The folders' entries, which change when the chip is unbound or renumbered, or its attributes come late."""
        return list(map(_listing, self.folders))


def read(path: str) -> str | None:
    try:
        with opened(path, os.O_RDONLY) as descriptor:
            return os.read(descriptor, 1 << 14).decode(errors="replace").strip()
    except OSError:
        return None


def _sensors(pci: str, own: str) -> Iterator[Sensor]:
    for name in _listing(own):
        if family := _NUMBERS.get(name) or _VERSIONS.get(name):
            yield Sensor(f"{own}/{name}", family, {}, 1 if name in _NUMBERS else None)
    for name in _listing(f"{own}/pcie_perf_counters"):
        yield Sensor(f"{own}/pcie_perf_counters/{name}", _PCIE, {"counter": name}, 1)
    for folder in _listing(f"{pci}/hwmon")[:1]:
        for name in _HWMON.keys() & _listing(f"{pci}/hwmon/{folder}"):
            yield Sensor(f"{pci}/hwmon/{folder}/{name}", _HWMON[name][0], {}, _HWMON[name][1])


def _listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except PermissionError as error:
        raise ReadError(folder, "Permission denied", denied=True) from error
    except OSError:
        return []
