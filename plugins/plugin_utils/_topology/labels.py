"""The labels that a node should have for its cards and its place in the fabric. None removes one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from ...module_utils._fabric.chips import Topology, board_named
from .._rules.selectors import label_value

Labels = dict[str, str | None]
PREFIX = "tenstorrent.com/"
GROUP = f"{PREFIX}fabric.group"
_PRODUCTS = {"galaxy-wormhole": "ubb", "galaxy-blackhole": "ubb_blackhole"}


def for_cards(cards: Collection[tuple[str, str]]) -> Labels:
    family, families = _one_or_mixed(family for family, _ in cards)
    product, products = _one_or_mixed(_PRODUCTS.get(name := board_named(board), name) for _, board in cards)
    accelerator = {
        "count": len(cards),
        "family": family,
        "families": families,
        "product": product,
        "products": products,
    }
    labels = {"device.present": "true", **{f"accelerator.{key}": value for key, value in accelerator.items()}}
    return _finished(labels, wanted=bool(cards))


def for_fabric(topology: Topology, group: tuple[str, ...], peers: int, site: Mapping[str, str]) -> Labels:
    labels = {
        "asic.count": len(topology.chips),
        "asic.arch": _one_or_mixed(chip.arch for chip in topology.chips)[0],
        "fabric.group": group[0] if group else "",
        "fabric.group-size": len(group),
        "fabric.connected-hosts": peers,
        "fabric.source": topology.source,
        **{f"datacenter.{key.replace('_', '-')}": site.get(key, "") for key in ("hall", "aisle", "rack", "shelf_u")},
    }
    return _finished(labels, wanted=bool(topology.chips))


def _one_or_mixed(names: Iterable[str]) -> tuple[str, str]:
    kinds = sorted(set(names))
    return ("mixed", ".".join(kinds)) if len(kinds) > 1 else ("".join(kinds), "")


def _finished(labels: Mapping[str, object], *, wanted: bool) -> Labels:
    return {PREFIX + key: label_value(str(value)) if wanted and value != "" else None for key, value in labels.items()}
