"""The chips that a host has had, so that one that leaves the bus is missed."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from .._codec import TEXTS, Format, NewerFormatError, Struct, UnreadableError
from .devices import Card, Device, read_cards, read_devices
from .system import STATE, Host, Record


@dataclass(frozen=True)
class KnownChips:
    """The most chips that were there at once. It goes by their number, since another card can shift every address."""

    addresses: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    """Those for which the driver has shown readings. It shows none for very old firmware."""

    @classmethod
    def present(cls, cards: Iterable[Card], devices: Iterable[Device]) -> KnownChips:
        readable = (device.address for device in devices if device.firmware or device.blank)
        return cls(tuple(card.address for card in cards), tuple(readable))

    def updated(self, newer: KnownChips) -> KnownChips:
        addresses = newer.addresses if len(newer.addresses) >= len(self.addresses) else self.addresses
        readable = {*self.readable, *newer.readable}
        return KnownChips(addresses, tuple(address for address in addresses if address in readable))


KNOWN = Struct(KnownChips, {"addresses": TEXTS, "readable": TEXTS})
RECORD = Record(f"{STATE}/chips.json", Format(KNOWN))
_NONE = KnownChips()


def load(host: Host) -> KnownChips:
    """A record that cannot be read says nothing, and stops nothing."""
    with suppress(UnreadableError):
        return RECORD.load(host) or _NONE
    return _NONE


def remember(host: Host, elsewhere: KnownChips = _NONE) -> KnownChips:
    """Bring the host's record up to date, also with what an agent remembers. Returns it."""
    cards = read_cards(host)
    known = load(host).updated(elsewhere).updated(KnownChips.present(cards, read_devices(host, cards)))
    with suppress(NewerFormatError, OSError):  # a full disk must not stop a rollout
        if known != _stored(host):
            RECORD.save(host, known)
    return known


def _stored(host: Host) -> KnownChips | None:
    """None if it is damaged."""
    try:
        return RECORD.load(host) or _NONE
    except NewerFormatError:
        raise
    except UnreadableError:
        return None
