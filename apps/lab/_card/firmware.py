"""What the firmware of every chip does: it starts, keeps its telemetry fresh, and answers its message queues."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

from .._sim.asic import Asic
from . import telemetry
from .memory import Memory

# The firmware's RAM, by its own addresses.
RAM, RAM_SIZE = 0x10000000, 0x80000
TAG_TABLE, QUEUE_CONTROL, QUEUES, FLASH_BUFFER = (RAM + number * 0x1000 for number in (1, 2, 3, 6))
OLD_BLOCK = RAM + 0x78D60  # tt-umd does not ask where it is
SECTOR = 0x1000
RESET = 0x56

_QUEUE_COUNT, _ENTRIES, _ENTRY_SIZE = 4, 4, 32
_WRAP = 2 * _ENTRIES  # a queue's counters
# In a queue's header, which is as long as an entry.
_REQUESTS_WRITTEN, _REQUESTS_READ, _RESPONSES_WRITTEN = 0, 0x10, 0x14
_BEATS_A_SECOND = 10
_LOOK_SECONDS = 0.05


class Firmware(ABC):
    """A running chip, as its card's bus sees it."""

    device_id: int
    bars: dict[int, int]
    """The size of each BAR, by its number."""

    def __init__(self, asic: Asic) -> None:
        self.asic = asic
        self.starts = 0
        self.start()

    @abstractmethod
    def read(self, bar: int, offset: int, size: int) -> int: ...

    @abstractmethod
    def write(self, bar: int, offset: int, value: int, size: int) -> None: ...

    @abstractmethod
    def publish(self, values_address: int) -> None:
        """Tell the host where the telemetry is."""

    def notice_read(self, bar: int, offset: int) -> None:
        """Take note of a read that a hung chip answers with all ones."""
        return

    def answer(self, request: Sequence[int]) -> Sequence[int]:
        """The words that answer a message in a queue. No words mean success."""
        return ()

    def start(self) -> None:
        self.memory = Memory()
        """All that the firmware's own processor can address."""
        self._elsewhere = Memory()
        """Registers and cores that only keep what is written to them."""
        self.starts += 1
        self.heartbeat = 1
        self.is_hung = False
        self._started = time.monotonic()
        self._looked = -_LOOK_SECONDS
        self._has_written = False

    def reset(self, *, power: bool = False) -> None:
        self.asic.host.log("reset", chip=self.asic.number)
        self.asic.reset(power=power)
        self.start()

    def refresh(self) -> None:
        """Catch up with the clock and with the faults."""
        now = time.monotonic() - self._started
        if now - self._looked < _LOOK_SECONDS:
            return
        self._looked, self.is_hung = now, self.asic.is_hung or self.asic.is_off_bus
        if not self.asic.heartbeat_stands:
            self.heartbeat = 1 + int(now * _BEATS_A_SECOND)
        if now >= float(self.asic.host.fault("late-attributes") or 0):
            values = telemetry.tags(self.asic, self.heartbeat)
            table = telemetry.table(values)
            self.memory.write_words(TAG_TABLE, *table, *values.values())
            self.publish(TAG_TABLE + 4 * len(table))

    def write_flash(self, address: int, data: bytes) -> None:
        if not self._has_written:
            self._has_written = True
            self.asic.host.log("write-begins", chip=self.asic.number)
        self.asic.write_flash(address, data)

    def offer_queues(self, base: int) -> None:
        self.memory.write_words(QUEUE_CONTROL, base, _QUEUE_COUNT << 8 | _ENTRIES)

    def serve_queues(self) -> None:
        memory = self.memory  # a reset puts another in its place
        for number in range(_QUEUE_COUNT):
            queue = QUEUES + number * (1 + 2 * _ENTRIES) * _ENTRY_SIZE
            while (index := memory.read(queue + _REQUESTS_READ)) != memory.read(queue + _REQUESTS_WRITTEN) % _WRAP:
                request = queue + (1 + index % _ENTRIES) * _ENTRY_SIZE
                response = request + _ENTRIES * _ENTRY_SIZE
                words = self.answer([memory.read(request + offset) for offset in range(0, _ENTRY_SIZE, 4)])
                memory.store(response, bytes(_ENTRY_SIZE))
                memory.write_words(response, *words)
                for pointer in (_REQUESTS_READ, _RESPONSES_WRITTEN):
                    memory.write(queue + pointer, (index + 1) % _WRAP)
