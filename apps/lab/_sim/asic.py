"""A chip, apart from any bus: its flash, the firmware that runs, its sensors and its faults.

The lab shows it as files in sysfs, and an emulated card as registers. All its state is on disk, so it outlives both.
"""

from __future__ import annotations

from . import flash_layout
from .hardware import Hardware, replace_file

BOARD_TYPES = {"n150": 0x18, "n300": 0x14, "p150": 0x40}
_FLASH_SIZE = 64 << 20  # a Blackhole's; a Wormhole uses the first quarter
_INVERTED = bytes(range(255, -1, -1))  # so that a hole in the file reads as erased flash
AICLK_MHZ, DEGREES, MILLIVOLTS, AMPERES, WATTS = 500, 41, 800, 20, 16  # of an idle chip


class Asic:
    def __init__(self, host: Hardware, number: int) -> None:
        self.host = host
        self.number = number
        self.flash = host.hardware / f"chip{number}.flash"
        self.board_type = BOARD_TYPES[host.board]
        self.board_id = self.board_type << 36 | int.from_bytes(host.name.encode()[-3:], "big") << 8 | number
        self.asic_id = self.board_id ^ 0xA51C << 48

    @property
    def is_blackhole(self) -> bool:
        return self.board_type == BOARD_TYPES["p150"]

    @property
    def stored(self) -> str:
        """The version in the flash, which the next reset starts."""
        version = flash_layout.blackhole_version if self.is_blackhole else flash_layout.wormhole_version
        return version(self.read_flash)

    @property
    def running(self) -> str:
        return self.flash.with_suffix(".running").read_text()

    @property
    def has_only_old_telemetry(self) -> bool:
        """Whether its firmware has no table of tags. Drivers from 2.2.0 on show nothing of such a Wormhole."""
        return self.predates((18, 4))

    @property
    def is_hung(self) -> bool:
        """Whether it reads all ones."""
        return self._has("chip-hung") or self._has("chip-dead")

    @property
    def is_off_bus(self) -> bool:
        return self.host.has_fault("chip-off-bus") and self.number == self.host.chip_count - 1

    @property
    def heartbeat_stands(self) -> bool:
        return self._has("no-heartbeat")

    def predates(self, firmware: tuple[int, int]) -> bool:
        """Whether it runs older firmware than that. 80.17 came before 18.2, and a chip that reads zeros runs none."""
        return (0, 0) < tuple(map(int, self.running.removeprefix("80.").split(".")[:2])) < firmware

    def manufacture(self, firmware: str) -> None:
        self.store(firmware)
        self.start_stored()

    def start_stored(self) -> None:
        self.note_running(self.stored)

    def note_running(self, version: str) -> None:
        replace_file(self.flash.with_suffix(".running"), version)

    def store(self, firmware: str) -> None:
        self.flash.write_bytes(b"")
        image = flash_layout.blackhole_image if self.is_blackhole else flash_layout.wormhole_image
        for address, data in image(firmware).items():
            self._write(address, data)

    def read_flash(self, address: int, size: int) -> bytes:
        with self.flash.open("rb") as flash:
            flash.seek(address)
            return flash.read(size).ljust(size, b"\0").translate(_INVERTED)

    def write_flash(self, address: int, data: bytes) -> None:
        if address + len(data) <= _FLASH_SIZE:
            self._write(address, bytes(len(data)) if self.host.has_fault("flash-corrupts") else data)

    def reset(self, *, power: bool = False) -> None:
        """Start what the flash holds."""
        takes_effect = power or not self.host.has_fault("needs-reboot")
        for fault in filter(self._has, ("chip-hung", "link-narrow")):
            if takes_effect and not self.host.has_fault("needs-power-cycle"):
                self.host.set_fault(fault, None)
        if power:
            self.return_to_bus()
        if takes_effect:
            self.start_stored()

    def return_to_bus(self) -> None:
        if self.is_off_bus:
            self.host.set_fault("chip-off-bus", None)

    def _has(self, fault: str) -> bool:
        """Whether it has a fault of the kind that strikes only the first chip."""
        return not self.number and self.host.has_fault(fault)

    def _write(self, address: int, data: bytes) -> None:
        with self.flash.open("r+b") as flash:
            flash.seek(address)
            flash.write(data.translate(_INVERTED))
