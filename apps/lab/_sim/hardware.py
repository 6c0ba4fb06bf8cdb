"""What a host's hardware remembers, as files in one folder: its boards, its faults and what has happened to it."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path


class Hardware:
    def __init__(self, lab: Path, name: str) -> None:
        self.lab = lab
        self.name = name
        self.hardware = lab / "sim" / name

    @property
    def board(self) -> str:
        return (self.hardware / "board").read_text()

    @property
    def chip_count(self) -> int:
        return len(list(self.hardware.glob("chip*.flash")))

    def fault(self, name: str) -> str | None:
        """A fault's value, which may be empty, or None if it is not set."""
        try:
            return (self.hardware / "faults" / name).read_text()
        except FileNotFoundError:
            return None

    def has_fault(self, name: str) -> bool:
        return self.fault(name) is not None

    def set_fault(self, name: str, value: str | None) -> None:
        if value is None:
            (self.hardware / "faults" / name).unlink(missing_ok=True)
        else:
            replace_file(self.hardware / "faults" / name, value)

    def dawdle(self, fault: str) -> None:
        time.sleep(float(self.fault(fault) or 0))

    def log(self, event: str, **details: object) -> None:
        """Record what happened to the host, for tests and for the curious."""
        with (self.hardware / "events.jsonl").open("a") as stream:
            stream.write(json.dumps({"time": time.time(), "event": event, **details}) + "\n")


def replace_file(path: Path, text: str) -> None:
    """Write a file so that, as with sysfs, a reader never sees half a value."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    temporary.write_text(text)
    temporary.replace(path)
