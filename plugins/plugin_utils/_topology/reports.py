"""A NodeTopology: what discovery and the fabric agent say of a node, and what the labeller makes of all of them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...module_utils._codec import NUMBER, TEXT, TEXTS, Codec, Format, Many, Maybe, Struct, UnreadableError
from ...module_utils._fabric.chips import Chip, Link, Topology
from ...module_utils._host.devices import Card as PciCard
from ...module_utils._host.devices import Device
from .._rules.snapshot import Links
from .._text import Json
from .mesh import Fault

API_VERSION = "ttfleet.io/v1alpha1"
RESOURCE = "NodeTopology"
PATH = f"/apis/{API_VERSION}/nodetopologies"
FORMAT = 1
_MOST_CHANNELS = 64
_UNREADABLE = (UnreadableError, TypeError, ValueError)


class _Large(Codec):
    """A number as text, since Kubernetes has none past 2**63."""

    def dump(self, value: Any, whole: Any) -> Any:
        return str(value)

    def load(self, data: Any, whole: Any) -> Any:
        return int(TEXT.load(data, whole))


class _Link(Codec):
    """A list of the chip, its channel, the peer and its channel."""

    def __init__(self, peer: Codec) -> None:
        self._peer = peer

    def dump(self, value: Any, whole: Any) -> Any:
        return [value.chip, value.channel, self._peer.dump(value.peer, whole), value.peer_channel]

    def load(self, data: Any, whole: Any) -> Any:
        chip, channel, peer, peer_channel = data
        return Link(int(chip), int(channel), int(peer), int(peer_channel))


@dataclass(frozen=True)
class Card:
    address: str
    family: str
    board: str


@dataclass(frozen=True)
class CardsPart:
    count: int
    devices: tuple[Card, ...]


@dataclass(frozen=True)
class FabricPart:
    source: str
    problems: tuple[str, ...]
    chips: tuple[Chip, ...]
    links: tuple[Link, ...]
    exits: tuple[Link, ...]
    answers: str = ""
    """The last request to check the links that a discovery has followed."""


@dataclass(frozen=True)
class StatusPart:
    group: str
    faults: tuple[Fault, ...]


_CARD = Struct(Card, {"address": TEXT, "family": TEXT, "board": TEXT})
CARDS = Format(Struct(CardsPart, {"count": NUMBER, "devices": Many(_CARD)}), skips_unknown=True)
_CHIP = Struct(
    Chip,
    {
        "id": NUMBER,
        "arch": TEXT,
        "board": TEXT,
        "local": NUMBER,
        "unique_id": _Large(),
        "board_id": _Large(),
        "memory": NUMBER,
        "tray": NUMBER,
        "location": NUMBER,
        "bus": Maybe(NUMBER),
        "address": TEXT,
        "number": Maybe(NUMBER),
    },
    since={"bus": 1, "number": 1},  # never a null, which the API server would drop
)
FABRIC = Format(
    Struct(
        FabricPart,
        {
            "answers": TEXT,
            "source": TEXT,
            "problems": TEXTS,
            "chips": Many(_CHIP),
            "links": Many(_Link(NUMBER)),
            "exits": Many(_Link(_Large())),
        },
    ),
    skips_unknown=True,
)
_FAULT = Struct(Fault, {"kind": TEXT, "host": TEXT, "peer": TEXT, "message": TEXT})
STATUS = Format(Struct(StatusPart, {"group": TEXT, "faults": Many(_FAULT)}), skips_unknown=True)


@dataclass(frozen=True)
class Report:
    """What a node has reported. A part that is absent, damaged or of a newer format is None."""

    cards: tuple[tuple[str, str], ...] | None = None
    """The family and the board of each PCI function."""
    topology: Topology | None = None

    @classmethod
    def from_object(cls, stored: Json) -> Report:
        spec, cards, topology = stored.get("spec", {}), None, None
        with suppress(*_UNREADABLE):
            cards = tuple((card.family, card.board) for card in CARDS.from_dict(spec.get("cards"), RESOURCE).devices)
        with suppress(*_UNREADABLE):
            topology = _topology(FABRIC.from_dict(spec.get("fabric"), RESOURCE))
        return cls(cards, topology)


def links_of(stored: Json) -> Links | None:
    """The linked channels of each chip. A chip goes by its place, which a reset does not change."""
    topology = Report.from_object(stored).topology
    if topology is None:
        return None
    places = {chip.id: f"{chip.tray}.{chip.location}" for chip in topology.chips}
    ends = [(link.chip, link.channel) for link in (*topology.links, *topology.exits)]
    channels: dict[str, set[int]] = {}
    for chip, channel in (*ends, *((link.peer, link.peer_channel) for link in topology.links)):
        if 0 <= channel < _MOST_CHANNELS:
            channels.setdefault(places[chip], set()).add(channel)
    return Links(channels, str(stored["spec"]["fabric"].get("answers", "")))


def cards_part(devices: Sequence[Device | PciCard]) -> Json:
    cards = tuple(Card(device.address, device.architecture, device.board or "unknown") for device in devices)
    return CARDS.to_dict(CardsPart(len(cards), cards))


def fabric_part(topology: Topology, answers: str = "") -> Json:
    part = FabricPart(topology.source, topology.problems, topology.chips, topology.links, topology.exits, answers)
    return FABRIC.to_dict(part)


def _topology(part: FabricPart) -> Topology:
    ends = {*(link.chip for link in (*part.links, *part.exits)), *(link.peer for link in part.links)}
    if not {chip.id for chip in part.chips} >= ends:
        raise ValueError("a link has no chip")
    return Topology(part.chips, part.links, part.exits, part.source, part.problems)
