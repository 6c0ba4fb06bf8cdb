"""What outlives the plugin: which chip each device's name stands for, and the prepared claims."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path

from ...plugins.module_utils._errors import InputError
from ...plugins.module_utils._fabric.chips import Chip
from ...plugins.module_utils._files import write_atomically

FILE = "ttfleet-checkpoint.json"  # beside the vendor's checkpoint.json, which stays for the way back
_FORMAT = 1


@dataclass(frozen=True)
class Grant:
    device: str
    request: str = ""
    """Empty if the vendor's driver prepared it."""
    admin: bool = False


@dataclass
class Checkpoint:
    addresses: dict[str, str] = field(default_factory=dict)
    """By name. A name is never given to another PCI address, since a claim may have been allocated under it."""
    claims: dict[str, list[Grant]] = field(default_factory=dict)

    def name_of(self, chip: Chip) -> str:
        known = next((name for name, address in self.addresses.items() if address == chip.address), None)
        name = known or next(name for number in count(chip.id) if (name := f"tt-{number}") not in self.addresses)
        self.addresses[name] = chip.address
        return name

    def adopt_name(self, name: str, address: str) -> None:
        self.addresses = {**{key: one for key, one in self.addresses.items() if one != address}, name: address}

    def dumps(self) -> bytes:
        return json.dumps({"format": _FORMAT, **asdict(self)}, indent=2, sort_keys=True).encode()

    def save(self, path: Path) -> None:
        if not path.exists() or path.read_bytes() != self.dumps():
            write_atomically(path, self.dumps(), mode=0o600)

    @classmethod
    def load(cls, path: Path) -> Checkpoint | None:
        """None if it is damaged."""
        try:
            data = json.loads(path.read_bytes())
            if data["format"] != _FORMAT:
                raise InputError(f"{path} is in format {data['format']}; a newer ttfleet has written it")
            claims = {uid: [Grant(**one) for one in grants] for uid, grants in data["claims"].items()}
            return cls(dict(data["addresses"]), claims)
        except FileNotFoundError:
            return cls()
        except (ValueError, KeyError, TypeError, AttributeError):
            return None
