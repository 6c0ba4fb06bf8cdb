"""A NodeTopology: what discovery and the fabric agent say of a node, and what the labeller makes of all of them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

from .._fleet.snapshot import Links
from .._fleet.vocabulary import Json
from .._host.devices import Device
from .chips import Chip, Link, Topology

API_VERSION = "ttfleet.io/v1alpha1"
RESOURCE = "NodeTopology"
PATH = f"/apis/{API_VERSION}/nodetopologies"
FORMAT = 1
_LARGE = ("unique_id", "board_id")  # as text, since Kubernetes has no numbers past 2**63
_MOST_CHANNELS = 64
_UNREADABLE = (KeyError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class Report:
    """A part that is absent, damaged or of a newer format is None."""

    cards: tuple[tuple[str, str], ...] | None = None
    """The family and the board of each PCI function."""
    topology: Topology | None = None

    @classmethod
    def from_object(cls, stored: Json) -> Report:
        spec, cards, topology = stored.get("spec", {}), None, None
        with suppress(*_UNREADABLE):
            if spec["cards"]["format"] == FORMAT:
                cards = tuple((str(one["family"]), str(one["board"])) for one in spec["cards"]["devices"])
        with suppress(*_UNREADABLE):
            if spec["fabric"]["format"] == FORMAT:
                topology = _topology(spec["fabric"])
        return cls(cards, topology)


def links_of(stored: Json) -> Links | None:
    """A chip goes by its place, which a reset does not change."""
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


def cards_part(devices: Sequence[Device]) -> Json:
    cards = [{"address": one.address, "family": one.architecture, "board": one.board or "unknown"} for one in devices]
    return {"format": FORMAT, "count": len(cards), "devices": cards}


def fabric_part(topology: Topology, answers: str = "") -> Json:
    """`answers` is the last request to check the links that a discovery has followed."""
    return {
        "format": FORMAT,
        "answers": answers,
        "source": topology.source,
        "problems": list(topology.problems),
        "chips": [_stored(chip) for chip in topology.chips],
        "links": [list(link) for link in topology.links],
        "exits": [[link.chip, link.channel, str(link.peer), link.peer_channel] for link in topology.exits],
    }


def _stored(chip: Chip) -> Json:
    return {key: str(value) if key in _LARGE else value for key, value in asdict(chip).items() if value is not None}


def _topology(part: Json) -> Topology:
    chips = tuple(
        Chip(
            arch=str(one["arch"]),
            board=str(one["board"]),
            address=str(one["address"]),
            bus=one.get("bus"),
            number=one.get("number"),
            **{key: int(one[key]) for key in ("id", "local", "memory", "tray", "location", *_LARGE)},
        )
        for one in part["chips"]
    )
    links, exits = (tuple(Link(*map(int, link)) for link in part[key]) for key in ("links", "exits"))
    if not {chip.id for chip in chips} >= {*(one.chip for one in (*links, *exits)), *(one.peer for one in links)}:
        raise ValueError("a link has no chip")
    return Topology(chips, links, exits, str(part["source"]), tuple(map(str, part["problems"])))
