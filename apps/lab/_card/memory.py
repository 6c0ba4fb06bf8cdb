"""Memory that reads zero until it is written."""

from __future__ import annotations

from collections import defaultdict

_PAGE = 0x1000


class Memory:
    """Sparse memory. `load` and `store` move bytes; `read` and `write`, a little-endian number of `size` bytes."""

    def __init__(self) -> None:
        self._pages: defaultdict[int, bytearray] = defaultdict(lambda: bytearray(_PAGE))

    def load(self, address: int, size: int) -> bytes:
        page, start = divmod(address, _PAGE)
        data = bytes(self._pages[page][start : start + size])
        return data if len(data) == size else data + self.load(address + len(data), size - len(data))

    def store(self, address: int, data: bytes) -> None:
        while data:
            page, start = divmod(address, _PAGE)
            part, data = data[: _PAGE - start], data[_PAGE - start :]
            self._pages[page][start : start + len(part)] = part
            address += len(part)

    def read(self, address: int, size: int = 4) -> int:
        return int.from_bytes(self.load(address, size), "little")

    def write(self, address: int, value: int, size: int = 4) -> None:
        self.store(address, (value & (1 << 8 * size) - 1).to_bytes(size, "little"))

    def write_words(self, address: int, *words: int) -> None:
        for index, word in enumerate(words):
            self.write(address + 4 * index, word)
