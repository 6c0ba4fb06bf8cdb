"""The annotation in which a node keeps its last turns."""

from __future__ import annotations

from ....module_utils import _turns
from ....module_utils._turns import Turn
from ..objects.node import Node, Patch

ANNOTATION = "ttfleet.io/history"


def with_turn(node: Node, turn: Turn) -> Patch:
    """The patch that adds the turn to the node's history. Empty if it is on record already."""
    return Patch(annotations={ANNOTATION: _turns.added(node.annotations.get(ANNOTATION), turn)}).against(node)
