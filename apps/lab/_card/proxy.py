"""Serves a card to QEMU's `x-pci-proxy-dev`, over a socket. Run with a lab's folder, a host's name and that socket."""

from __future__ import annotations

import socket
import struct
import sys
from contextlib import suppress
from pathlib import Path

from .._sim.asic import Asic
from .._sim.hardware import Hardware
from .pci import Card

_HEADER = struct.Struct("<I4xQ")  # the command, and the length of its body
_CONFIG = struct.Struct("<III")  # offset, value, size
_BAR = struct.Struct("<QQI")  # address, value, size
_REPLY, _CONFIG_WRITE, _CONFIG_READ, _BAR_WRITE, _BAR_READ, _RESET = 1, 2, 3, 4, 5, 7


def serve(card: Card, connection: socket.socket) -> None:
    """Answer QEMU's commands until it ends."""
    with suppress(ConnectionError):
        while len(header := connection.recv(_HEADER.size, socket.MSG_WAITALL)) == _HEADER.size:
            command, length = _HEADER.unpack(header)
            value = _do(card, command, connection.recv(length, socket.MSG_WAITALL) if length else b"")
            if value is not None:
                connection.sendall(_HEADER.pack(_REPLY, 8) + value.to_bytes(8, "little"))


def _do(card: Card, command: int, body: bytes) -> int | None:
    """The reply. The guest's memory map and the interrupts get none, and the card uses neither."""
    if command == _BAR_READ:
        address, _, size = _BAR.unpack_from(body)
        return card.read(address, size)
    if command == _CONFIG_READ:
        offset, _, size = _CONFIG.unpack_from(body)
        return card.read_config(offset, size)
    if command == _BAR_WRITE:
        card.write(*_BAR.unpack_from(body))
    elif command == _CONFIG_WRITE:
        card.write_config(*_CONFIG.unpack_from(body))
    elif command == _RESET:
        card.power_on()
    else:
        return None
    return 0


def main(lab: str, host: str, number: str, descriptor: str) -> None:
    with socket.socket(fileno=int(descriptor)) as connection:
        serve(Card(Asic(Hardware(Path(lab), host), int(number))), connection)


if __name__ == "__main__":
    main(*sys.argv[1:])
