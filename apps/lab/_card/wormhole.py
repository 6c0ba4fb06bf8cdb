"""The address map and the messages of a Wormhole, as on an n150."""

from __future__ import annotations

import time

from .._sim.asic import AICLK_MHZ
from .._sim.flash_layout import pack
from . import telemetry
from .firmware import FLASH_BUFFER, OLD_BLOCK, QUEUE_CONTROL, QUEUES, RAM, RAM_SIZE, RESET, SECTOR, TAG_TABLE, Firmware
from .memory import Memory

# BAR 0 is windows into the chip's network, and then registers. BAR 4 is its last 32 MiB again.
_WINDOWS = ((156, 20), (10, 21), (20, 24))  # how many, and the bits of their size
_ADDRESS_BITS = 36
_REGISTERS, _BAR4_START, _WINDOW_SETTINGS = 0x1F000000, 0x1E000000, 0x1FC00000
_RAM_IN_BAR, _PERIPHERALS_IN_BAR, _PERIPHERALS_SIZE = 0x1FE80000, 0x1FF00000, 0x100000
_FIRMWARE_ON_NETWORK, _RAM_AGAIN_ON_NETWORK = 0x8_0000_0000, 0x8_2000_0000

# By the firmware's own addresses.
_PERIPHERALS = 0x80000000
_POST_CODE, _ARGUMENT, _MESSAGE = (0x80030060 + 4 * number for number in (0, 3, 5))
_DOORBELL, _DOORBELL_BIT = 0x80030100, 1 << 16
_TELEMETRY_POINTERS, _QUEUE_POINTER = 0x800301D0, 0x800301D8
_FIXED = {0x80070028: 0xC, 0x80070060: 0}  # the flash's controller is idle, and the flash is never busy
_POLLS, _POLL_SECONDS, _WATCHDOG_SECONDS = 5, 0.5, 10
_STARTED, _MESSAGE_MARK = 0xC0DE0001, 0xAA

_VERSION, _OLD_BLOCK, _HARVESTING, _CLOCK = 0xB9, 0x2C, 0x57, 0x34  # messages that only ask
_BUFFER, _LOAD_SECTOR, _STORE_SECTOR = 0x29, 0x2A, 0x2B  # and those for the flash

# In an Ethernet core. No port has a cable.
_ETHERNET_HEARTBEAT, _ETHERNET_SIGNATURE = 0x1C, 0xABCD0000
_ETHERNET = {0x210: telemetry.ETHERNET_VERSION, 0x1104: 2, 0x1440: 11, **dict.fromkeys(range(0x1200, 0x1240, 4), 1)}


class Wormhole(Firmware):
    device_id = 0x401E
    bars = {0: 512 << 20, 2: 1 << 20, 4: 32 << 20}  # noqa: RUF012

    def start(self) -> None:
        super().start()
        self._sector = self._ethernet_beats = 0
        self._polls: list[float] = []
        self.memory.write(_POST_CODE, _STARTED)
        self.memory.write(_QUEUE_POINTER, QUEUE_CONTROL)
        self.offer_queues(QUEUES - RAM)

    def publish(self, values_address: int) -> None:
        for number, word in telemetry.old_block(self.asic, self.heartbeat).items():
            self.memory.write(OLD_BLOCK + 4 * number, word)
        if not self.asic.has_only_old_telemetry:
            self.memory.write_words(_TELEMETRY_POINTERS, TAG_TABLE, values_address)

    def read(self, bar: int, offset: int, size: int) -> int:
        memory, address = self._route(bar, offset)
        if memory is self.memory:
            return _FIXED[address] if address in _FIXED else memory.read(address, size)
        core, in_core = divmod(address, 1 << _ADDRESS_BITS)
        if _is_ethernet(core) and in_core == _ETHERNET_HEARTBEAT:
            self._ethernet_beats += 1
            return _ETHERNET_SIGNATURE | self._ethernet_beats & 0xFFFF
        return _ETHERNET[in_core] if _is_ethernet(core) and in_core in _ETHERNET else memory.read(address, size)

    def notice_read(self, bar: int, offset: int) -> None:
        """The board's watchdog restarts a hung chip while a reset waits for it, polling the post code each second.

        The reset of the link, which would start that, needs a bridge, and an emulated card has none.
        """
        now = time.monotonic()
        if self._route(bar, offset) == (self.memory, _POST_CODE) and now > max(self._polls, default=0) + _POLL_SECONDS:
            self._polls = [*(at for at in self._polls if at > now - _WATCHDOG_SECONDS), now]
            if len(self._polls) >= _POLLS and not self.asic.is_off_bus:
                self.reset()
                self.refresh()

    def write(self, bar: int, offset: int, value: int, size: int) -> None:
        memory, address = self._route(bar, offset)
        if memory is not self.memory or address != _DOORBELL:
            memory.write(address, value, size)
        elif value & _DOORBELL_BIT:
            self.serve_queues()
            self._serve_message()

    def _route(self, bar: int, offset: int) -> tuple[Memory, int]:
        if bar == 2:
            return self._elsewhere, offset
        offset += _BAR4_START if bar == 4 else 0
        if 0 <= offset - _RAM_IN_BAR < RAM_SIZE:
            return self.memory, offset - _RAM_IN_BAR + RAM
        if 0 <= offset - _PERIPHERALS_IN_BAR < _PERIPHERALS_SIZE:
            return self.memory, offset - _PERIPHERALS_IN_BAR + _PERIPHERALS
        if offset >= _REGISTERS:
            return self._elsewhere, offset
        core, address = self._through_window(offset)
        if 0 <= address - _RAM_AGAIN_ON_NETWORK < RAM_SIZE:
            return self.memory, address - _RAM_AGAIN_ON_NETWORK + RAM
        if address >= _FIRMWARE_ON_NETWORK + RAM:
            return self.memory, address - _FIRMWARE_ON_NETWORK
        return self._elsewhere, core << _ADDRESS_BITS | address

    def _through_window(self, offset: int) -> tuple[int, int]:
        """The core and the address in it. A core is its x and y, of 6 bits each, and a bit that no register has."""
        first = 0
        for count, bits in _WINDOWS:
            if offset < count << bits:
                break
            first, offset = first + count, offset - (count << bits)
        setting = self._elsewhere.read(_WINDOW_SETTINGS + 8 * (first + (offset >> bits)), 8)
        core, address = divmod(setting << bits | offset % (1 << bits), 1 << _ADDRESS_BITS)
        return core & 0xFFF | 0x1000, address

    def _serve_message(self) -> None:
        mark, code = divmod(self.memory.read(_MESSAGE), 0x100)
        if mark == _MESSAGE_MARK and code == RESET:
            self.reset()
        elif mark == _MESSAGE_MARK:
            self.memory.write(_ARGUMENT, self._do(code, self.memory.read(_ARGUMENT)))
            self.memory.write(_MESSAGE, code)

    def _do(self, code: int, argument: int) -> int:
        """The message's result. Any other message is acknowledged."""
        if code == _VERSION:
            return {1: pack(self.asic.running), 2: pack(self.asic.stored)}.get(argument, telemetry.ARC_VERSION)
        if code == _LOAD_SECTOR:
            self._sector = argument
            self.memory.store(FLASH_BUFFER, self.asic.read_flash(argument, SECTOR))
        elif code == _STORE_SECTOR:
            self.write_flash(self._sector, self.memory.load(FLASH_BUFFER, SECTOR))
        return {_OLD_BLOCK: OLD_BLOCK, _BUFFER: FLASH_BUFFER, _HARVESTING: 1, _CLOCK: AICLK_MHZ}.get(code, 0)


def _is_ethernet(core: int) -> bool:
    x, y = core & 0x3F, core >> 6 & 0x3F
    return (y in (0, 6) and x not in (0, 5)) or y in (16, 17)  # the latter when coordinates are translated
