"""The signs of a sick chip, from sysfs alone."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from .._codec import TEXT, Struct
from . import resets
from .devices import ALL_ONES, PCI, Card, Device
from .known_chips import KnownChips
from .system import Host

# They are the reasons of the Node's condition, the gravest first.
MISSING, HUNG, NO_FIRMWARE = "ChipMissing", "ChipHung", "FirmwareNotRunning"
NO_HEARTBEAT, UNBOUND, SILENT, DEGRADED = "HeartbeatStopped", "ChipUnbound", "ChipSilent", "LinkDegraded"
SIGNS = (MISSING, HUNG, NO_FIRMWARE, NO_HEARTBEAT, UNBOUND, SILENT, DEGRADED)
ACCEPTABLE = (MISSING, SILENT, DEGRADED)
"""Those that an admin may have meant: a card was taken out, its firmware is very old, or its slot has few lanes."""
_WIDTHS_OF_A_DEAD_LINK = (0, 63)


@dataclass(frozen=True)
class Symptom:
    address: str
    sign: str
    detail: str

    def __str__(self) -> str:
        return f"chip {self.address} {self.detail}"


SYMPTOM = Struct(Symptom, {"address": TEXT, "sign": TEXT, "detail": TEXT})


def find(
    devices: Sequence[Device],
    others: Iterable[Card],
    *,
    known: KnownChips,
    stalled: Collection[str],
    links: Iterable[Symptom],
    accepted: Collection[str],
    has_driver: bool,
) -> tuple[Symptom, ...]:
    """The gravest symptom of each chip, the gravest first."""
    present = {*(device.address for device in devices), *(card.address for card in others)}
    count = f"the host has {len(present)} of {len(known.addresses)}"
    missing = [one for one in known.addresses if one not in present and len(present) < len(known.addresses)]
    found = [Symptom(address, MISSING, f"is gone from the bus ({count})") for address in missing]
    if has_driver:
        found += [*(one for device in devices for one in of_device(device, known, stalled)), *links]
    found = [one for one in found if not (one.sign in ACCEPTABLE and one.address in accepted)]
    gravest: dict[str, Symptom] = {}
    for symptom in sorted(found, key=lambda one: (SIGNS.index(one.sign) if one.sign in SIGNS else 0, one.address)):
        gravest.setdefault(symptom.address, symptom)
    return tuple(gravest.values())


def of_device(device: Device, known: KnownChips, stalled: Collection[str]) -> Iterator[Symptom]:
    address = device.address
    if device.number is None:
        yield Symptom(address, UNBOUND, "has no driver bound")
    elif device.blank:
        yield Symptom(address, HUNG if device.blank == ALL_ONES else NO_FIRMWARE, f"answers with {device.blank}")
    elif address in stalled:
        yield Symptom(address, NO_HEARTBEAT, "has a heartbeat that stands still")
    elif not device.firmware and address in known.readable:  # as a hung chip does, once the driver has been reloaded
        yield Symptom(address, SILENT, "shows no readings any more")


def read_links(host: Host, devices: Iterable[Device]) -> tuple[Symptom, ...]:
    """The PCIe links that are down, or below what both of their ends can do."""
    if resets.must_keep_off(host):
        return ()
    flaws = ((device.address, _link_flaw(host, device)) for device in devices)
    return tuple(Symptom(address, DEGRADED, flaw) for address, flaw in flaws if flaw)


def _link_flaw(host: Host, device: Device) -> str:
    folder = f"{PCI}/{device.address}"

    def most(quantity: str) -> float:
        """Zero if the bridge does not say. A Galaxy's chips are wired with far fewer lanes than they have."""
        return min(_number(host.read(f"{end}/max_link_{quantity}")) for end in (folder, f"{folder}/.."))

    if (text := host.read(f"{folder}/current_link_width")) is None:
        return ""
    width, widest = _number(text), most("width")
    if widest and width in _WIDTHS_OF_A_DEAD_LINK:
        return "has a PCIe link that is down"
    if width < widest:
        return f"has a PCIe link of x{width:g}, where x{widest:g} is possible"
    # As in the vendor's own check, a Wormhole's speed is not judged.
    speed = _number(host.read(f"{folder}/current_link_speed")) if device.architecture == "blackhole" else 0
    if speed and speed < (fastest := most("speed")):
        return f"has a PCIe link of {speed:g} GT/s, where {fastest:g} GT/s is possible"
    return ""


def _number(text: str | None) -> float:
    """Of `16` or `32.0 GT/s PCIe`. Zero for `Unknown`, and for the 255 of a function that is no end of a link."""
    match = re.match(r"[0-9]+(\.[0-9]+)?", text or "")
    return float(match.group()) if match and match.group() != "255" else 0
