"""The signs of a sick chip, from sysfs alone."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from .._codec import TEXT, Struct
from . import pcie_links
from .devices import ALL_ONES, Card, Device
from .known_chips import KnownChips

# They are the reasons of the Node's condition, the gravest first.
MISSING, LINK_DOWN, HUNG, NO_FIRMWARE = "ChipMissing", "LinkDown", "ChipHung", "FirmwareNotRunning"
NO_HEARTBEAT, UNBOUND, SILENT, DEGRADED = "HeartbeatStopped", "ChipUnbound", "ChipSilent", "LinkDegraded"
SIGNS = (MISSING, LINK_DOWN, HUNG, NO_FIRMWARE, NO_HEARTBEAT, UNBOUND, SILENT, DEGRADED)


@dataclass(frozen=True)
class Symptom:
    address: str
    sign: str
    detail: str

    def __str__(self) -> str:
        return f"chip {self.address} {self.detail}"

    @property
    def acceptance(self) -> str:
        """What an admin writes who has meant it, as by taking a card out. Empty for a sign that nobody can mean."""
        if self.sign == MISSING:
            return self.address
        return f"{self.address}={self.sign}" if self.sign in (SILENT, DEGRADED) else ""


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
    accepted = {address.lower() for address in accepted}
    # By their number, since taking a card out can shift the others' addresses.
    expected = [address for address in known.addresses if address not in accepted or address in present]
    missing = [address for address in expected if address not in present and len(present) < len(expected)]
    found = [Symptom(address, MISSING, f"is gone from the bus ({count})") for address in missing]
    if has_driver:
        found += [symptom for device in devices if (symptom := of_device(device, known, stalled))]
        found += [link for link in links if link.sign != DEGRADED or link.address in known.full_links]
    found = [symptom for symptom in found if not (symptom.acceptance and symptom.acceptance.lower() in accepted)]
    gravest: dict[str, Symptom] = {}
    for symptom in sorted(found, key=lambda one: (SIGNS.index(one.sign) if one.sign in SIGNS else 0, one.address)):
        gravest.setdefault(symptom.address, symptom)
    return tuple(gravest.values())


def of_device(device: Device, known: KnownChips, stalled: Collection[str]) -> Symptom | None:
    address = device.address
    if device.number is None:
        return Symptom(address, UNBOUND, "has no driver bound")
    if device.blank:
        return Symptom(address, HUNG if device.blank == ALL_ONES else NO_FIRMWARE, f"answers with {device.blank}")
    if address in stalled:
        return Symptom(address, NO_HEARTBEAT, "has a heartbeat that stands still")
    if not device.firmware and address in known.readable:  # as a hung chip does, once the driver has been reloaded
        return Symptom(address, SILENT, "shows no readings any more")
    return None


def of_links(flaws: Mapping[str, str]) -> tuple[Symptom, ...]:
    return tuple(
        Symptom(address, LINK_DOWN if flaw == pcie_links.DOWN else DEGRADED, flaw)
        for address, flaw in flaws.items()
        if flaw
    )
