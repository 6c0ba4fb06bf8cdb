"""The mesh as SVG: a ring of hosts for each fabric group, and for a host that stands alone, a ring of its chips."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape

from ...plugins.module_utils._fabric.chips import Topology
from ...plugins.plugin_utils._text import printable
from ...plugins.plugin_utils._topology.mesh import Mesh

_WIDTH, _MARGIN, _TITLE = 1200, 70, 30
_STYLE = (
    "text{font:12px sans-serif;text-anchor:middle;fill:#222;stroke:#fff;stroke-width:3;paint-order:stroke}"
    ".title{font-weight:bold;font-size:14px}line{stroke:#58a;stroke-width:2}circle{fill:#def;stroke:#58a}"
    "line.bad{stroke:#c22;stroke-dasharray:6 4;stroke-width:3}circle.bad{fill:#fdd;stroke:#c22}"
)


@dataclass(frozen=True)
class _Ring:
    title: str
    names: list[str]
    links: Counter[frozenset[str]]
    faults: Counter[frozenset[str]]

    @property
    def radius(self) -> float:
        return max(110, 9 * len(self.names)) if len(self.names) > 1 else 0

    @property
    def size(self) -> float:
        return 2 * (max(self.radius, 80) + _MARGIN)


def picture(hosts: Mapping[str, Topology], mesh: Mesh) -> str:
    parts, x, y, row, width = [], 0.0, 0.0, 0.0, 0.0
    for ring in _rings(hosts, mesh):
        if x and x + ring.size > _WIDTH:
            x, y, row = 0, y + row, 0
        parts += [f'<g transform="translate({x + ring.size / 2:.0f} {y + ring.size / 2:.0f})">', *_draw(ring), "</g>"]
        x, row = x + ring.size, max(row, ring.size)
        width = max(width, x)
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{y + row:.0f}">'
    return "\n".join(
        [head, f"<style>{_STYLE}</style>", '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>"]
    )


def _rings(hosts: Mapping[str, Topology], mesh: Mesh) -> Iterator[_Ring]:
    links: dict[str, Counter[frozenset[str]]] = {group[0]: Counter() for group in mesh.groups.values()}
    faults: dict[str, Counter[frozenset[str]]] = {name: Counter() for name in links}
    for near, far in mesh.cables:
        links[mesh.groups[near.host][0]][frozenset({near.host, far.host})] += 1
    for fault in mesh.faults:
        group = mesh.groups[fault.host]
        faults[group[0]][frozenset({fault.host, fault.peer}.intersection(group))] += 1
    for first in sorted(links):
        group, wrong = mesh.groups[first], faults[first].total()
        title = f"{first}: {len(group)} hosts" if len(group) > 1 else f"{first}: chips as tray.location"
        if wrong:
            title += f", links wrong: {wrong}"
        if len(group) > 1:
            yield _Ring(title, list(group), links[first], faults[first])
            continue
        chips = sorted(hosts[first].chips, key=lambda chip: (chip.tray, chip.location))
        names = {chip.id: f"{chip.tray}.{chip.location}" for chip in chips}
        inner = Counter(frozenset({names[link.chip], names[link.peer]}) for link in hosts[first].links)
        yield _Ring(title, list(names.values()), inner, Counter())


def _draw(ring: _Ring) -> Iterator[str]:
    angles = {name: 2 * math.pi * index / len(ring.names) for index, name in enumerate(ring.names)}
    at = {name: (ring.radius * math.sin(angle), -ring.radius * math.cos(angle)) for name, angle in angles.items()}
    yield _text(0, _TITLE - ring.size / 2, ring.title, "title")
    for pair in sorted((pair for pair in ring.links + ring.faults if len(pair) == 2), key=sorted):
        (x1, y1), (x2, y2) = (at[name] for name in sorted(pair))
        links, wrong = ring.links[pair], ring.faults[pair]
        yield f'<line x1="{x1:.0f}" y1="{y1:.0f}" x2="{x2:.0f}" y2="{y2:.0f}" class="{"bad" if wrong else ""}"/>'
        if wrong or len(ring.names) <= 8:
            yield _text(0.6 * x1 + 0.4 * x2, 0.6 * y1 + 0.4 * y2, f"{links}, {wrong} wrong" if wrong else str(links))
    troubled = frozenset().union(*ring.faults)
    for name, (x, y) in at.items():
        yield f'<circle cx="{x:.0f}" cy="{y:.0f}" r="18" class="{"bad" if name in troubled else ""}"/>'
        yield _text(x, y, name)


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 4:.0f}" class="{style}">{escape(printable(text))}</text>'
