"""What outlives the plugin: which chip each device's name stands for, and the prepared claims."""

from __future__ import annotations

import json
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ...plugins.module_utils._codec import (
    FLAG,
    TEXT,
    TEXTS,
    Format,
    Many,
    Named,
    NewerFormatError,
    Struct,
    UnreadableError,
)
from ...plugins.module_utils._fabric.chips import Chip
from ...plugins.module_utils._files import write_atomically

FILE = "ttfleet-checkpoint.json"  # beside the vendor's checkpoint.json, which stays for the way back


@dataclass(frozen=True)
class Grant:
    device: str
    request: str = ""
    """Empty if the vendor's driver prepared it."""
    admin: bool = False


@dataclass
class Checkpoint:
    addresses: dict[str, str]
    """Each device's PCI address. A name is never given to another, since a claim may have been allocated under it."""
    claims: dict[str, tuple[Grant, ...]]
    released: tuple[str, ...] = ()
    """The devices that have yet to be reset since a claim used them."""

    def name_of(self, chip: Chip) -> str:
        known = next((name for name, address in self.addresses.items() if address == chip.address), None)
        name = known or next(name for number in count(chip.id) if (name := f"tt-{number}") not in self.addresses)
        self.addresses[name] = chip.address
        return name

    def adopt_name(self, name: str, address: str) -> None:
        self.addresses = {other: at for other, at in self.addresses.items() if at != address}
        self.addresses[name] = address

    def dumps(self) -> bytes:
        return json.dumps(_FORMAT.to_dict(self), indent=2, sort_keys=True).encode()

    def save(self, path: Path) -> None:
        if not path.exists() or path.read_bytes() != self.dumps():
            write_atomically(path, self.dumps(), mode=0o600)

    @classmethod
    def load(cls, path: Path) -> Checkpoint | None:
        """The stored checkpoint; None if it is damaged. A newer release's is refused: a rebuild would lose its data."""
        try:
            return _FORMAT.loads(path.read_bytes(), str(path))
        except FileNotFoundError:
            return cls({}, {})
        except NewerFormatError:
            raise
        except UnreadableError:
            return None


_GRANT = Struct(Grant, {"device": TEXT, "request": TEXT, "admin": FLAG})
_KEYS = {"addresses": Named(TEXT), "claims": Named(Many(_GRANT)), "released": TEXTS}
_FORMAT = Format(Struct(Checkpoint, _KEYS, since={"released": 2}), newest=2)
