"""Where a chip's flash keeps its bundle's version. A Wormhole has a fixed word, a Blackhole a small file system."""

from __future__ import annotations

import struct
from collections.abc import Callable

Reader = Callable[[int, int], bytes]
WORMHOLE_VERSION = 131552
_DESCRIPTOR = struct.Struct("<5I8s")  # a file's address, destination, size and flags, checksum, security flags and name
_DESCRIPTOR_SIZE = _DESCRIPTOR.size + 4  # and its own checksum
_END_OF_TABLE = 1 << 24
_FIRST_FILE, _SECTOR = 0x14000, 0x1000
_VERSION_FIELD = 0x08  # protobuf's key of the first field, a number


def pack(version: str) -> int:
    """19.6.0.0 as the firmware reports it."""
    return int.from_bytes(bytes(map(int, version.split("."))), "big")


def unpack(word: int) -> str:
    return ".".join(map(str, word.to_bytes(4, "big")))


def wormhole_image(version: str) -> dict[int, bytes]:
    """The least that a flash must hold, by address."""
    return {WORMHOLE_VERSION: pack(version).to_bytes(4, "little")}


def wormhole_version(read: Reader) -> str:
    return unpack(int.from_bytes(read(WORMHOLE_VERSION, 4), "little"))


def blackhole_image(version: str) -> dict[int, bytes]:
    """The firmware's settings, which begin with the version, and the board's, which tt-flash must find to keep them."""
    files = {b"cmfwcfg": _padded(bytes([_VERSION_FIELD]) + _varint(pack(version))), b"boardcfg": _padded(b"")}
    image, table = {}, b""
    for number, (name, content) in enumerate(files.items()):
        image[address := _FIRST_FILE + number * _SECTOR] = content
        descriptor = _DESCRIPTOR.pack(address, 0, len(content), _checksum(content), 0, name)
        table += descriptor + _checksum(descriptor).to_bytes(4, "little")
    return {0: table + b"\xff" * _DESCRIPTOR_SIZE, **image}


def blackhole_version(read: Reader) -> str:
    for offset in range(0, _SECTOR, _DESCRIPTOR_SIZE):
        address, _, flags, _, _, name = _DESCRIPTOR.unpack(read(offset, _DESCRIPTOR.size))
        if flags & _END_OF_TABLE:
            break
        if name.rstrip(b"\0") == b"cmfwcfg" and read(address, 1)[0] == _VERSION_FIELD:
            return unpack(_number(read(address + 1, 5)) & 0xFFFFFFFF)
    return unpack(0)


def _padded(message: bytes) -> bytes:
    """The message, padded to whole words. The last byte says how many more were added."""
    return message + bytes(range(4 - len(message) % 4))


def _checksum(data: bytes) -> int:
    return sum(word for (word,) in struct.iter_unpack("<I", data)) & 0xFFFFFFFF


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _number(varint: bytes) -> int:
    return varint[0] & 0x7F | (_number(varint[1:]) << 7 if varint[0] & 0x80 and varint[1:] else 0)
