"""The emulated card, driven through QEMU's protocol as a driver would drive it, with no QEMU."""

import socket
import struct
import threading

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._card import firmware, proxy, wormhole
from ansible_collections.ttfleet.tenstorrent.apps.lab._card.pci import Card
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim import flash_layout
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim.asic import Asic
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim.hardware import Hardware
from support.lab import eventually

ONES, BAR0, BAR4 = 0xFFFFFFFF, 0x80000000, 0xA0000000
OLD, NEW = 0x13060000, 0x13080000
BUNDLE, HEARTBEAT = 28, 32
COMMAND, MARKER = 4, 0x40


class Bus:
    """QEMU's end of the socket."""

    def __init__(self, asic):
        self.asic, self.host = asic, asic.host
        self._socket, theirs = socket.socketpair()
        self._card = threading.Thread(target=proxy.serve, args=(Card(asic), theirs))
        self._card.start()
        self._socket.sendall(struct.pack("<I4xQ", 0, 3) + b"map")  # which gets no reply
        self.set_config(0x10, BAR0)
        self.set_config(0x20, BAR4)

    def close(self):
        self._socket.close()
        self._card.join()

    def ask(self, command, body=b""):
        self._socket.sendall(struct.pack("<I4xQ", command, len(body)) + body)
        reply, length, value = struct.unpack("<I4xQQ", self._socket.recv(24, socket.MSG_WAITALL))
        assert (reply, length) == (1, 8)
        return value

    def config(self, offset):
        return self.ask(3, struct.pack("<III", offset, 0, 4))

    def set_config(self, offset, value):
        self.ask(2, struct.pack("<III", offset, value, 4))

    def power_cycle(self):
        self.ask(7)

    def get(self, address):
        return self.ask(5, struct.pack("<QQI4x", address, 0, 4))

    def put(self, address, value):
        self.ask(4, struct.pack("<QQI4x", address, value, 4))

    def tag(self, number):
        table, values = map(self.read, self.pointers)
        entries = (self.read(table + 8 + 4 * index) for index in range(self.read(table + 4)))
        return self.read(values + 4 * next(entry >> 16 for entry in entries if entry & 0xFFFF == number))

    def enqueue(self, *words):
        """In the first queue. Returns the first two words of the response."""
        control = self.read(self.queue_pointer)
        queue, entries = self.read(control) | 0x10000000, self.read(control + 4) & 0xFF
        index = self.read(queue)
        for offset, word in enumerate(words):
            self.write(queue + 32 * (1 + index % entries) + 4 * offset, word)
        self.write(queue, (index + 1) % (2 * entries))
        self.write(self.doorbell, 1 << 16)
        assert words[0] == 0x56 or self.read(queue + 0x14) == (index + 1) % (2 * entries)
        return [self.read(queue + 32 * (1 + entries + index % entries) + offset) for offset in (0, 4)]


class Wormhole(Bus):
    """Reaches the firmware through a window of 16 MiB, as UMD does."""

    pointers, queue_pointer, doorbell = (0x800301D0, 0x800301D4), 0x800301D8, 0x80030100

    def _aim(self, address):
        setting = 10 << 18 | (0x8_0000_0000 + address) >> 24
        self.put(BAR4 + 0x1C00000 + 8 * 166, setting)
        return BAR0 + (176 << 20) + address % (1 << 24)

    def read(self, address):
        return self.get(self._aim(address))

    def write(self, address, value):
        self.put(self._aim(address), value)

    def send(self, code, argument=0):
        for offset, value in ((0x6C, argument), (0x74, 0xAA00 | code), (0x100, 1 << 16)):
            self.put(BAR4 + 0x1F30000 + offset, value)
        assert code == 0x56 or self.get(BAR4 + 0x1F30074) == code
        return self.get(BAR4 + 0x1F3006C)

    def flash(self, version):
        self.send(0x2A, 0x20000)
        self.write(self.send(0x29) + 0x1E0, version)
        self.send(0x2B)

    def reset(self):
        self.send(0x56)


class Blackhole(Bus):
    pointers, queue_pointer, doorbell = (0x80030434, 0x80030430), 0x8003042C, 0x800B0000

    def _aim(self, address):
        self.put(BAR0 + 0x1FC00000 + 12 * 201, address >> 21)
        self.put(BAR0 + 0x1FC00004 + 12 * 201, 8 << 11)
        return BAR0 + (201 << 21) + address % (1 << 21)

    read, write = Wormhole.read, Wormhole.write

    def flash(self, version):
        buffer = 0x10000000 + self.read(0x80030428) % (1 << 24)
        for address, data in flash_layout.blackhole_image(flash_layout.unpack(version)).items():
            for index, (word,) in enumerate(struct.iter_unpack("<I", data)):
                self.write(buffer + 4 * index, word)
            assert self.enqueue(0x1A, address, len(data), buffer)[0] == 0

    def reset(self):
        self.enqueue(0x56)


@pytest.fixture
def plug(tmp_path, monkeypatch):
    monkeypatch.setattr(firmware, "_LOOK_SECONDS", 0)
    host, buses = Hardware(tmp_path, "guest"), []
    host.hardware.mkdir(parents=True)

    def plugged(board, version="19.6.0.0"):
        (host.hardware / "board").write_text(board)
        asic = Asic(host, 0)
        if version:
            asic.manufacture(version)
        buses.append({"n150": Wormhole, "p150": Blackhole}[board](asic))
        return buses[-1]

    yield plugged
    for bus in buses:
        bus.close()


@pytest.fixture(params=["n150", "p150"])
def card(request, plug):
    return plug(request.param)


@pytest.mark.parametrize(
    ("board", "identity", "sizes"),
    [("n150", (0x401E1E52, 0x00181E52), [512, 1, 32]), ("p150", (0xB1401E52, 0x00401E52), [512, 1, 0])],
)
def test_it_names_itself_and_sizes_its_windows(plug, board, identity, sizes):
    card = plug(board)
    for offset in (0, 0x10, 0x18, 0x20):
        card.set_config(offset, ONES)
    assert (card.config(0), card.config(0x2C), card.config(8) >> 8) == (*identity, 0x120000)
    assert [-card.config(offset) % (1 << 32) >> 20 for offset in (0x10, 0x18, 0x20)] == sizes


def test_what_is_written_runs_after_a_reset_and_outlives_the_process(card, plug):
    card.flash(NEW)
    assert (card.tag(BUNDLE), card.asic.stored) == (OLD, "19.8.0.0")
    card.reset()
    assert (card.tag(BUNDLE), plug(card.host.board, None).tag(BUNDLE)) == (NEW, NEW)


def test_a_reset_clears_the_drivers_marker(card):
    card.set_config(COMMAND, MARKER | 2)
    card.reset()
    assert card.config(COMMAND) == 2


def test_a_queue_is_answered_past_its_end(card):
    assert [card.enqueue(0xC0)[0] for _ in range(20)] == [0] * 20


def test_the_heartbeat_moves_until_it_is_stopped(card):
    first = card.tag(HEARTBEAT)
    eventually(lambda: card.tag(HEARTBEAT) != first, "a beat")
    card.host.set_fault("no-heartbeat", "")
    last = card.tag(HEARTBEAT)
    threading.Event().wait(0.25)
    assert card.tag(HEARTBEAT) == last


@pytest.mark.parametrize(
    ("fault", "vendor", "afterwards"),
    [("chip-hung", 0x1E52, OLD), ("chip-off-bus", 0xFFFF, OLD), ("chip-dead", 0x1E52, None)],
)
def test_a_chip_that_reads_all_ones(card, fault, vendor, afterwards):
    card.host.set_fault(fault, "")
    assert (card.read(card.pointers[0]), card.config(0) & 0xFFFF) == (ONES, vendor)
    card.power_cycle()
    assert (card.tag(BUNDLE) if card.read(card.pointers[0]) != ONES else None) == afterwards


def test_a_rescan_finds_a_chip_that_has_left_the_bus_only_once_the_kernel_has_let_go_of_it(card):
    card.host.set_fault("chip-off-bus", "")
    assert card.config(0) == ONES
    card.set_config(COMMAND, 0)
    assert card.config(0) & 0xFFFF == 0x1E52
    assert card.tag(BUNDLE) == OLD


@pytest.mark.parametrize(("fault", "is_cured"), [("chip-hung", True), ("chip-dead", False)])
def test_the_watchdog_restarts_a_hung_wormhole_while_a_reset_waits_for_it(plug, monkeypatch, fault, is_cured):
    card, post_code = plug("n150"), BAR4 + 0x1F30060
    card.host.set_fault(fault, "")
    assert {card.get(post_code) for _ in range(20)} == {ONES}  # as by a driver that only looks
    monkeypatch.setattr(wormhole, "_POLL_SECONDS", 0)
    assert ([card.get(post_code) for _ in range(5)][-1] != ONES) == is_cured


def test_firmware_that_only_a_reboot_starts(card):
    card.host.set_fault("needs-reboot", "")
    card.flash(NEW)
    card.reset()
    assert card.tag(BUNDLE) == OLD
    card.power_cycle()
    assert card.tag(BUNDLE) == NEW


def test_a_corrupt_write_starts_no_version(card):
    card.host.set_fault("flash-corrupts", "")
    card.flash(NEW)
    card.reset()
    assert card.tag(BUNDLE) == 0


def test_late_firmware_publishes_no_table_yet(card):
    card.host.set_fault("late-attributes", "3600")
    card.reset()
    assert card.read(card.pointers[0]) == 0
    card.host.set_fault("late-attributes", None)
    assert card.tag(BUNDLE) == OLD


@pytest.mark.parametrize("version", ["18.3.0.0", "80.17.0.0"])
def test_old_firmware_has_only_the_old_block(plug, version):
    card = plug("n150", version)
    assert (card.read(card.pointers[0]), card.read(card.send(0x2C) + 4 * 49)) == (0, flash_layout.pack(version))


def test_the_old_block_is_where_tt_umd_looks_without_asking(plug):
    assert plug("n150").read(0x20078D60 + 4 * 49) == OLD
