"""A node as a host of an inventory: its address, what it runs, and its groups.

A node writes its own report and addresses, and AWX stores an inventory as JSON, which forgets what was marked
unsafe. So every value is brought into the alphabet of a label, in which no template can be written.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ..._text import Json
from ..components.registry import DRIVER, FIRMWARE, KINDS
from ..marks import node_status
from ..objects.node import Node
from ..objects.node_report import NodeReport
from ..policy.model import Policy
from ..selectors import label_value
from . import matching

EVERY_HOST = "tenstorrent"
_PRODUCT_LABEL = "tenstorrent.com/accelerator.product"
_UNKNOWN = "unknown"
_ADDRESS = re.compile(r"[A-Za-z0-9:][A-Za-z0-9:._-]*")


def address(node: Json, types: Sequence[str]) -> str | None:
    addresses = node.get("status", {}).get("addresses", ())
    wanted = (entry["address"] for kind in types for entry in addresses if entry["type"] == kind)
    return next(filter(_ADDRESS.fullmatch, wanted), None)


def describe(node: Node, report: NodeReport | None, policies: Sequence[Policy]) -> Json:
    """What the node has and runs, from its report, or else from the labels that the last run left."""
    if reading := report and report.latest(node):
        facts = reading.facts
        boards = [device.board or device.architecture for device in facts.devices]
        driver, firmware = facts.driver.loaded or "none", [*facts.firmware.values()]
    else:
        boards = [node.labels.get(_PRODUCT_LABEL, "")]
        driver, firmware = node_status.labelled_version(node, DRIVER), [node_status.labelled_version(node, FIRMWARE)]
    # A policy from a file is known only by the label that its run has left.
    owners = {kind.name: node.labels[kind.owner_label] for kind in KINDS if kind.owner_label in node.labels}
    owners |= {one.kind.name: one.name for one in matching.claims(policies, node, require_presence=False).owners}
    return {
        "labels": dict(node.labels),
        "ready": node.ready,
        "cordoned": node.unschedulable,
        "boards": _words(boards),
        "driver": _words([driver])[0],
        "firmware": _words(firmware),
        "policies": owners,
    }


def groups(described: Json) -> Iterator[str]:
    names = (
        EVERY_HOST,
        *(f"board_{board}" for board in described["boards"]),
        f"driver_{described['driver']}",
        *(f"firmware_{version}" for version in described["firmware"]),
        *(f"policy_{kind}_{name}" for kind, name in described["policies"].items()),
    )
    return (re.sub(r"\W", "_", name) for name in names)


def _words(values: Iterable[object]) -> list[str]:
    return sorted({label_value(str(value or _UNKNOWN)) for value in values}) or [_UNKNOWN]
