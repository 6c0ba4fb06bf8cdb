"""The chips that a host has had, so that one that leaves the bus is missed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from .._codec import TEXTS, Format, NewerFormatError, Struct, UnreadableError
from . import pcie_links
from .devices import Device, read_devices
from .system import STATE, Host, Record


@dataclass(frozen=True)
class KnownChips:
    """The most chips that were there at once. It goes by their number, since another card can shift every address."""

    addresses: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    """Those for which the driver has shown readings. It shows none for very old firmware."""
    full_links: tuple[str, ...] = ()
    """Those whose PCIe link has been all that its ends allow. A slot may be wired with fewer lanes than it claims."""

    @classmethod
    def present(cls, devices: Sequence[Device], link_flaws: Mapping[str, str]) -> KnownChips:
        readable = (device.address for device in devices if device.firmware or device.blank)
        full_links = (address for address, flaw in link_flaws.items() if not flaw)
        return cls(tuple(device.address for device in devices), tuple(readable), tuple(full_links))

    def updated(self, newer: KnownChips) -> KnownChips:
        addresses = newer.addresses if len(newer.addresses) >= len(self.addresses) else self.addresses
        return KnownChips(
            addresses,
            tuple(address for address in addresses if address in self.readable or address in newer.readable),
            tuple(address for address in addresses if address in self.full_links or address in newer.full_links),
        )


KNOWN = Struct(KnownChips, dict.fromkeys(("addresses", "readable", "full_links"), TEXTS))
RECORD = Record(f"{STATE}/chips.json", Format(KNOWN))
_NONE = KnownChips()


def load(host: Host) -> KnownChips:
    """The host's record. One that cannot be read counts as empty, and stops nothing."""
    with suppress(UnreadableError):
        return RECORD.load(host) or _NONE
    return _NONE


def remember(host: Host, elsewhere: KnownChips = _NONE) -> KnownChips:
    """Bring the host's record up to date, also with what an agent remembers. Returns it."""
    devices = read_devices(host)
    known = load(host).updated(elsewhere).updated(KnownChips.present(devices, pcie_links.flaws(host, devices)))
    with suppress(NewerFormatError, OSError):  # a full disk must not stop a rollout
        if known != _stored(host):
            RECORD.save(host, known)
    return known


def _stored(host: Host) -> KnownChips | None:
    """The record as it is on disk; None if it is damaged."""
    try:
        return RECORD.load(host) or _NONE
    except NewerFormatError:
        raise
    except UnreadableError:
        return None
