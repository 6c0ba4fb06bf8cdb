"""Joins hosts by their links. A link between two hosts counts only if both report it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ...module_utils._fabric.chips import Topology
from .factory import End, Factory

ONE_SIDED, MISSING = "OneSided", "Missing"
Cable = tuple[End, End]


@dataclass(frozen=True)
class Fault:
    kind: str
    host: str
    peer: str
    """The host at the other end. Empty if no host reports that chip."""
    message: str


@dataclass(frozen=True)
class Mesh:
    cables: tuple[Cable, ...]
    """Only those between two hosts."""
    faults: tuple[Fault, ...]
    groups: Mapping[str, tuple[str, ...]]
    """For each host, all the hosts of its group in order of name."""

    def peers(self) -> dict[str, set[str]]:
        peers: dict[str, set[str]] = {host: set() for host in self.groups}
        for near, far in self.cables:
            peers[near.host].add(far.host)
            peers[far.host].add(near.host)
        return peers


def join(hosts: Mapping[str, Topology], factory: Factory) -> Mesh:
    exits = _exits(hosts)
    owners = {chip.unique_id: host for host, topology in hosts.items() for chip in topology.chips}
    cables, lonely, faults = set(), set(), []
    for (chip, channel, peer, peer_channel), end in exits.items():
        if other := exits.get((peer, peer_channel, chip, channel)):
            cables.add(_cable(end, other))
            continue
        lonely.add(end)
        said = f"which {owners[peer]} does not report" if peer in owners else "which is on no known host"
        message = f"{end} has a link to chip {peer} channel {peer_channel}, {said}"
        faults.append(Fault(ONE_SIDED, end.host, owners.get(peer, ""), message))

    planned = list(_planned(hosts, factory))
    found = cables.union(*(_inner_cables(*host) for host in hosts.items())) if planned else cables
    for near, far in planned:
        is_known = hosts[near.host].knows_links and hosts[far.host].knows_links
        if is_known and (near, far) not in found and lonely.isdisjoint((near, far)):
            faults.append(Fault(MISSING, near.host, far.host, f"{near} should have a link to {far}"))
    # The planned cables count too, so that a link that is down does not split its group.
    between = tuple(sorted(cable for cable in cables if cable[0].host != cable[1].host))
    return Mesh(between, tuple(faults), _groups(hosts, [*between, *planned]))


def _cable(one: End, other: End) -> Cable:
    return min(one, other), max(one, other)


def _exits(hosts: Mapping[str, Topology]) -> dict[tuple[int, int, int, int], End]:
    exits = {}
    for host, topology in sorted(hosts.items()):
        chips = {chip.id: chip for chip in topology.chips}
        for link in topology.exits:
            chip = chips[link.chip]
            key = chip.unique_id, link.channel, link.peer, link.peer_channel
            exits[key] = End(host, chip.tray, chip.location, link.channel)
    return exits


def _inner_cables(host: str, topology: Topology) -> Iterator[Cable]:
    places = {chip.id: (chip.tray, chip.location) for chip in topology.chips}
    for link in topology.links:
        yield _cable(End(host, *places[link.chip], link.channel), End(host, *places[link.peer], link.peer_channel))


def _planned(hosts: Iterable[str], factory: Factory) -> Iterator[Cable]:
    nodes = {factory.name_of(host): host for host in hosts}
    for near, far in factory.cables:
        if near.host in nodes and far.host in nodes:
            yield _cable(near._replace(host=nodes[near.host]), far._replace(host=nodes[far.host]))


def _groups(hosts: Iterable[str], cables: Iterable[Cable]) -> dict[str, tuple[str, ...]]:
    groups = {host: {host} for host in hosts}
    for near, far in cables:
        small, large = sorted((groups[near.host], groups[far.host]), key=len)
        if small is not large:
            large |= small
            groups |= dict.fromkeys(small, large)
    ordered = {id(group): group for group in groups.values()}
    return {host: members for members in map(tuple, map(sorted, ordered.values())) for host in members}
