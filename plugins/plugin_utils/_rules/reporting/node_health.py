"""What a Node's condition TenstorrentHealthy should say, by its agent's report."""

from __future__ import annotations

from ..ledger.model import Slot
from ..objects.health import TRUE, UNKNOWN, Health
from ..objects.node import Node
from ..objects.node_report import NodeReport
from ..snapshot import Progress, as_judged
from ..states import PRESENCE_LABEL


def health_of(node: Node, report: NodeReport | None, slot: Slot | None, *, is_agent_down: bool) -> Health | None:
    """The condition; None for a node that has never had a device. `is_agent_down` is what its pod says."""
    reading = report and report.latest(node)
    facts = as_judged(Progress(reading.facts), node).facts if reading else None
    has_device = bool(facts and (facts.devices or facts.known.addresses)) or node.labels.get(PRESENCE_LABEL) == "true"
    if not (has_device or node.health):
        return None
    if not node.ready:
        health = Health.unknown("the node is not Ready")
    elif report and report.error:
        health = Health.unknown(f"its agent cannot read the host: {report.error}")
    elif is_agent_down or not (report and report.has_agent and facts):
        health = Health.unknown("no agent reports on it")
    elif facts.busy:
        return node.health
    else:
        health = Health.of(facts)
    # In mid-turn the chips and the host come and go by our own doing. What is left wrong shows once it is parked.
    is_ours = slot is not None and slot.touched and not slot.parked
    return node.health if is_ours and node.health and health.status != TRUE else health


def is_loss_of_sight(before: Health | None, after: Health | None) -> bool:
    """Whether the change is one that an agent's restart would bring, and so is worth waiting a moment for."""
    return after is not None and after.status == UNKNOWN and not (before and before.status == UNKNOWN)
