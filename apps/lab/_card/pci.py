"""A chip as a PCI function: its configuration space, and the windows through which the host reaches it."""

from __future__ import annotations

from .._sim.asic import Asic
from .blackhole import Blackhole
from .memory import Memory
from .wormhole import Wormhole

_VENDOR, _CLASS = 0x1E52, 0x12000001
_COMMAND, _FIRST_BAR, _SUBSYSTEM, _INTERRUPT_LINE, _INTERRUPT_PIN = 0x04, 0x10, 0x2C, 0x3C, 0x3D
_COMMAND_BITS, _BUS_MASTER = 0x547, 0x4
_RESET_MARKER = 0x40  # a bit of the command that the driver sets, to see a reset clear it
_CONFIG_SIZE = 0x100


class Card:
    """What the host's bus reads and writes. Every value is a little-endian number of `size` bytes."""

    def __init__(self, asic: Asic) -> None:
        self._chip = Blackhole(asic) if asic.is_blackhole else Wormhole(asic)
        self._config, self._writable = Memory(), Memory()
        self._is_let_go = False
        self._config.write_words(0, self._chip.device_id << 16 | _VENDOR, 0, _CLASS)
        self._config.write(_SUBSYSTEM, asic.board_type << 16 | _VENDOR)
        self._config.write(_INTERRUPT_PIN, 1, 1)
        self._writable.write(_COMMAND, _COMMAND_BITS)
        self._writable.write(_INTERRUPT_LINE, 0xFF, 1)
        for bar, size in self._chip.bars.items():
            self._writable.write(_FIRST_BAR + 4 * bar, -size)

    def read_config(self, offset: int, size: int) -> int:
        # A rescan, as a card sees it: the kernel has switched it off, and then asks for its identity.
        if self._is_let_go and (offset, size) == (0, 4):
            self._is_let_go = False
            self._chip.asic.return_to_bus()
            self._chip.start()
        if self._chip.asic.is_off_bus:
            return (1 << 8 * size) - 1
        return self._config.read(offset, size) if offset < _CONFIG_SIZE else 0

    def write_config(self, offset: int, value: int, size: int) -> None:
        if offset == _COMMAND and not value & _BUS_MASTER and self._chip.asic.is_off_bus:
            self._is_let_go = True
        writable = self._writable.read(offset, size)
        self._config.write(offset, self._config.read(offset, size) & ~writable | value & writable, size)
        # A Blackhole is reset through a register beyond a conventional PCI bus. The marker is set just before.
        if self._chip.asic.is_blackhole and self._config.read(_COMMAND) & _RESET_MARKER:
            self._chip.reset()
            self._clear_marker()

    def read(self, address: int, size: int) -> int:
        self._chip.refresh()
        place = self._find(address)
        if place and self._chip.is_hung:
            self._chip.notice_read(*place)
        return self._chip.read(*place, size) if place and not self._chip.is_hung else (1 << 8 * size) - 1

    def write(self, address: int, value: int, size: int) -> None:
        self._chip.refresh()
        starts, place = self._chip.starts, self._find(address)
        if place and not self._chip.is_hung:
            self._chip.write(*place, value, size)
        if self._chip.starts != starts:
            self._clear_marker()

    def power_on(self) -> None:
        self._is_let_go = False
        self._chip.reset(power=True)
        self._config.write(_COMMAND, 0)

    def _clear_marker(self) -> None:
        self._config.write(_COMMAND, self._config.read(_COMMAND) & ~_RESET_MARKER)

    def _find(self, address: int) -> tuple[int, int] | None:
        """The BAR and the offset in it."""
        for bar, size in self._chip.bars.items():
            offset = address - self._config.read(_FIRST_BAR + 4 * bar)
            if 0 <= offset < size:
                return bar, offset
        return None
