"""What a repair would wipe out, saved for whoever has to find the cause."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from .devices import PCI
from .repair_record import EVIDENCE
from .symptoms import Symptom
from .system import Host

_KEPT = 10
_COMMAND_SECONDS, _LINES = 3, 500
_COMMANDS = (("dmesg",), ("lspci", "-vv", "-d", "1e52:"), ("ipmitool", "sel", "list", "last", "50"))
_FILES = (
    *("current_link_width", "current_link_speed", "max_link_width", "max_link_speed"),
    *("aer_dev_correctable", "aer_dev_nonfatal", "aer_dev_fatal"),
)


def save(host: Host, symptoms: Sequence[Symptom]) -> None:
    """Store the evidence for root alone, since a kernel's log may hold anything. Without room, the repair goes on."""
    text = "\n\n".join(["\n".join(map(str, symptoms)), *_sections(host, symptoms)])
    with suppress(OSError):
        for old in host.entries(EVIDENCE)[: 1 - _KEPT]:
            host.remove(f"{EVIDENCE}/{old}")
        host.write(f"{EVIDENCE}/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.txt", text.encode(), mode=0o600)


def _sections(host: Host, symptoms: Sequence[Symptom]) -> Iterator[str]:
    for address in (symptom.address for symptom in symptoms):
        for name, folder in ((address, f"{PCI}/{address}"), (f"the bridge of {address}", f"{PCI}/{address}/..")):
            values = ((file, host.read(f"{folder}/{file}")) for file in _FILES)
            yield "\n".join([f"== {name}", *(f"{file}: {value}" for file, value in values if value is not None)])
    for command in _COMMANDS:
        yield f"== {' '.join(command)}\n{host.run(*command, timeout=_COMMAND_SECONDS).tail(_LINES)}"
