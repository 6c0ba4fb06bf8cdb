"""A factory system descriptor: where each host stands, and how the hosts were cabled."""

from __future__ import annotations

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import text_format

from ...module_utils._errors import InputError
from . import wire

MAX_BYTES = 16 << 20
_MESSAGE = "tt.scaleout_tools.fsd.proto.FactorySystemDescriptor"


class End(NamedTuple):
    host: str
    tray: int
    location: int
    channel: int

    def __str__(self) -> str:
        return f"{self.host} tray {self.tray} chip {self.location} channel {self.channel}"


@dataclass(frozen=True)
class Factory:
    sites: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each host, its hall, aisle, rack and shelf_u."""
    cables: tuple[tuple[End, End], ...] = ()
    motherboards: Mapping[str, str] = field(default_factory=dict)
    problems: tuple[str, ...] = ()

    def name_of(self, node: str) -> str:
        """The descriptor's name for a node, or empty. Either name may have a domain that the other lacks."""
        if node in self.sites:
            return node
        short = node.partition(".")[0]
        alike = [host for host in self.sites if short == host or node == host.partition(".")[0]]
        return alike[0] if len(alike) == 1 else ""

    def site_of(self, node: str) -> Mapping[str, str]:
        return self.sites.get(self.name_of(node), {})


def parse(content: bytes, name: str) -> Factory:
    if len(content) > MAX_BYTES:
        raise InputError(f"{name}: is larger than the limit of {MAX_BYTES >> 20} MiB")
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if utf16 else "utf-8-sig")
        parsed = text_format.Parse(text, wire.message(_MESSAGE)(), allow_unknown_field=True)
    except UnicodeDecodeError:
        raise InputError(f"{name}: is not UTF-8 text; a factory descriptor is a text-format protobuf") from None
    except text_format.ParseError as error:
        cause = str(error).rpartition("': ")[2]  # without the line itself, which may be the whole file
        raise InputError(f"{name}:{error.GetLine() or 1}: {cause[:200]}") from None
    except RecursionError:
        raise InputError(f"{name}: nests too deeply") from None
    names = [host.hostname.lower() for host in parsed.hosts]
    if not names or not all(names):
        raise InputError(f"{name}: hosts: there must be at least one, and each needs a hostname")

    def end(index: int, given: Any) -> End:
        if given.host_id >= len(names):
            raise InputError(f"{name}: eth_connections.connection[{index}]: there is no host {given.host_id}")
        return End(names[given.host_id], given.tray_id, given.asic_location, given.chan_id)

    hosts = dict(zip(names, parsed.hosts, strict=True))
    sites = {
        key: {"hall": host.hall, "aisle": host.aisle, "rack": str(host.rack), "shelf_u": str(host.shelf_u)}
        for key, host in hosts.items()
    }
    connections = enumerate(parsed.eth_connections.connection)
    cables = tuple((end(index, cable.endpoint_a), end(index, cable.endpoint_b)) for index, cable in connections)
    return Factory(sites, cables, {key: host.motherboard for key, host in hosts.items()})


def load(path: Path) -> Factory:
    """Read a file, or each *.textproto in a folder. One that cannot be read is a problem; the others still count."""
    sites: dict[str, Mapping[str, str]] = {}
    motherboards: dict[str, str] = {}
    cables: list[tuple[End, End]] = []
    files = _files(path)
    problems = [] if files else [f"{path}: holds no *.textproto"]
    for file in files:
        try:
            with file.open("rb") as stream:
                part = parse(stream.read(MAX_BYTES + 1), str(file))
        except (InputError, OSError) as error:
            problems.append(f"{file}: {error.strerror}" if isinstance(error, OSError) else str(error))
            continue
        sites |= part.sites
        motherboards |= part.motherboards
        cables += part.cables
    return Factory(sites, tuple(dict.fromkeys(cables)), motherboards, tuple(problems))


def stamp(path: Path) -> object:
    """A value that changes when `load` would give something else."""
    try:
        return [(file, file.stat().st_mtime_ns, file.stat().st_size) for file in _files(path)]
    except OSError:
        return []


def _files(path: Path) -> list[Path]:
    return sorted(path.glob("*.textproto")) if path.is_dir() else [path]
