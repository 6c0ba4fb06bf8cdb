"""Stands in for tt-flash's chip library. Its workers are separate processes, so all state is in files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ansible_collections.ttfleet.tenstorrent.apps.lab._sim.asic import Asic
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim.machine import Machine

_HARDWARE = Path(os.environ["TTFLEET_LAB_HOST"])
MACHINE = Machine(_HARDWARE.parents[1], _HARDWARE.name)
_VERSION_MESSAGE, _COPY_MESSAGE = 0xB9, 0x50


class Telemetry:
    """Firmware versions. tt-flash resets a board by itself only from board firmware 5.5 on."""

    m3_app_fw_version = 0x05040000 if MACHINE.has_fault("needs-reboot") else 0x050C0000
    arc0_fw_version = arc1_fw_version = 0x02200000


class PciChip:
    def __init__(self, pci_interface: int = 0) -> None:
        self._chip = MACHINE.chips[pci_interface]
        self._skips = MACHINE.has_fault("flash-skips")
        self._is_refused = MACHINE.has_fault("flash-refused") and pci_interface == len(MACHINE.chips) - 1
        self._flash = Asic(MACHINE, pci_interface)
        if self._skips:  # even a forced write goes nowhere
            self._flash.flash = self._chip.flash.with_suffix(".void")
            self._flash.flash.touch()

    def as_wh(self) -> PciChip:
        return self

    force_upgrade = as_wh

    def as_bh(self) -> None:
        return None

    def have_comms(self) -> bool:
        return True

    def pci_interface_id(self) -> int:
        return self._chip.number

    def board_id(self) -> int:
        return self._chip.board_id

    def pci_board_type(self) -> int:
        return self._chip.board_type

    def get_telemetry(self) -> Telemetry:
        return Telemetry()

    def arc_msg(self, message: int, arg0: int = 0, **_: Any) -> tuple[int, int]:
        if message == _COPY_MESSAGE and MACHINE.has_fault("copy-fails"):
            raise RuntimeError("Timeout waiting for an answer")
        if message == _VERSION_MESSAGE and self._is_refused:
            raise RuntimeError("the chip does not answer")
        if message == _COPY_MESSAGE and not MACHINE.has_fault("remote-stale"):
            self._chip.remote_flash.write_text(self._chip.stored)
        if message != _VERSION_MESSAGE or arg0 == 0:
            return Telemetry.arc0_fw_version, 0
        parts = [int(part) for part in (self._chip.running if arg0 == 1 else self._chip.stored).split(".")]
        if self._skips:
            parts[1] = 255  # newer than any bundle
        return int.from_bytes(bytes(parts), "big"), 0

    def spi_write(self, address: int, data: bytes) -> None:
        MACHINE.log("write-begins", chip=self._chip.number, holders=MACHINE.use_count)
        self._flash.write_flash(address, bytes(data))
        # After the bytes: a write that is cut short here already claims the new version, as a real one can.
        MACHINE.dawdle("slow-flash")
        MACHINE.log("write-ends", chip=self._chip.number)

    def spi_read(self, address: int, buffer: bytearray) -> None:
        buffer[:] = self._flash.read_flash(address, len(buffer))


def detect_chips(*_: Any, **__: Any) -> list[PciChip]:
    if MACHINE.has_fault("flash-fails"):
        raise RuntimeError("Chip initialization failed")
    return [PciChip(chip.number) for chip in MACHINE.live_chips] if MACHINE.driver else []


def _needs_hardware(*_: Any) -> None:
    raise RuntimeError("the lab has no Galaxy")


detect_chips_fallible = detect_chips_for_flash = detect_chips
pci_scan = run_wh_ubb_ipmi_reset = run_ubb_wait_for_driver_load = _needs_hardware
