"""`ttfleet topology`."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from ...plugins.module_utils._errors import FleetError, InputError
from ...plugins.module_utils._fabric.chips import Topology, placed
from ...plugins.plugin_utils._kube.client import tolerating
from ...plugins.plugin_utils._rules.policy.yaml_documents import MAX_BYTES
from ...plugins.plugin_utils._text import Json, listing, table
from ...plugins.plugin_utils._topology import descriptor, factory, mesh, reports
from ._chips import chip_data, chip_table
from ._connect import connected
from ._output import Colour, paint, show
from ._picture import picture


def topology(args: argparse.Namespace) -> None:
    planned = factory.load(args.factory) if args.factory else factory.Factory()
    if planned.problems:
        raise InputError("; ".join(planned.problems))
    if args.filename:
        hosts = _from_files(args.filename, planned)
        joined = mesh.join(hosts, planned)
    else:
        hosts, statuses = _from_cluster(args)
        joined = mesh.join(hosts, planned)
        if not args.factory:
            joined = _with_the_labellers_plan(joined, statuses)
    if args.output == "svg":
        print(picture(hosts, joined))
    else:
        show(args.output, _as_data(hosts, joined), lambda: _as_text(hosts, joined, wide=args.output == "wide"))


def _from_files(given: list[str], planned: factory.Factory) -> dict[str, Topology]:
    hosts = {}
    for word in given:
        name, _, file = ("", "", word) if Path(word).exists() or "=" not in word else word.partition("=")
        host = name or Path(file).stem
        if host in hosts:
            raise InputError(f"{file}: host {host} is given twice; name each as HOST=FILE")
        try:
            with Path(file).open("rb") as stream:
                found = descriptor.parse(stream.read(MAX_BYTES + 1), file)
        except OSError as error:
            raise InputError(f"{file}: {error.strerror}") from None
        hosts[host] = replace(found, chips=placed(found.chips, planned.motherboards.get(planned.name_of(host), "")))
    return hosts


def _from_cluster(args: argparse.Namespace) -> tuple[dict[str, Topology], dict[str, Json]]:
    hosts, statuses = {}, {}
    with connected(args) as client, tolerating(404):
        for stored in client.items(reports.PATH):
            name, report = stored["metadata"]["name"], reports.Report.from_object(stored)
            if report.topology and report.cards != ():
                hosts[name], statuses[name] = report.topology, stored.get("status", {})
    if not hosts:
        raise FleetError("no node has reported its topology; the chart's fabric agent does that")
    return hosts, statuses


def _with_the_labellers_plan(joined: mesh.Mesh, statuses: Mapping[str, Json]) -> mesh.Mesh:
    """The mesh with the labeller's groups and missing links. Only the labeller has the factory descriptor."""
    if not all(status.get("format") == reports.FORMAT and status.get("group") for status in statuses.values()):
        return joined
    members: dict[str, list[str]] = {}
    for host in sorted(statuses):
        members.setdefault(statuses[host]["group"], []).append(host)
    stored = (mesh.Fault(**fault) for status in statuses.values() for fault in status.get("faults", ()))
    return replace(
        joined,
        faults=(*joined.faults, *(fault for fault in stored if fault.kind == mesh.MISSING)),
        groups={host: group for group in map(tuple, members.values()) for host in group},
    )


def _as_data(hosts: Mapping[str, Topology], joined: mesh.Mesh) -> Json:
    peers = joined.peers()
    return {
        "hosts": [
            {
                "name": host,
                "group": joined.groups[host][0],
                "source": found.source,
                "connectedHosts": sorted(peers[host]),
                "chips": list(map(chip_data, found.chips)),
                "problems": list(found.problems),
            }
            for host, found in sorted(hosts.items())
        ],
        "links": [[end._asdict() for end in cable] for cable in joined.cables],
        "faults": list(map(asdict, joined.faults)),
    }


def _as_text(hosts: Mapping[str, Topology], joined: mesh.Mesh, *, wide: bool) -> str:
    peers, rows = joined.peers(), []
    for host in sorted(hosts, key=lambda host: (joined.groups[host][0], host)):
        found = hosts[host]
        boards = ",".join(sorted({chip.board for chip in found.chips})) or "-"
        counts = (len(found.links), len(found.exits)) if found.knows_links else ("?", "?")
        connected_to = listing(sorted(peers[host])) or "-"
        cells = (host, joined.groups[host][0], boards, len(found.chips), *counts, found.source, connected_to)
        rows.append((tuple(map(str, cells)), [*found.problems, *(chip_table(found).splitlines() if wide else ())]))
    text = table(("HOST", "GROUP", "BOARDS", "CHIPS", "LINKS", "EXITS", "SOURCE", "CONNECTED TO"), rows)
    faults = [f"{paint(fault.kind, Colour.RED)}  {paint(fault.message, None)}" for fault in joined.faults]
    return "\n".join([text, "", *faults]) if faults else text
