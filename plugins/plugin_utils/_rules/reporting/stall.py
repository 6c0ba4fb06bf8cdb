"""Whether a rollout is going nowhere without a person, told from its nodes' entries in the status."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..._text import Json, listing, seconds_of
from ..policy.model import Policy
from ..states import FAILED, IN_PROGRESS, UP_TO_DATE, Reason

LASTING_SECONDS = 30  # a refused eviction, a closed gate or an outage often ends by itself sooner
PREPARING_AT_ONCE = 32  # Jobs of one policy, to spare the mirror and the registry
_STUCK_ON_THE_WAY = (
    *(Reason.EVICTION_BLOCKED, Reason.VOLUMES_ATTACHED, Reason.FLASHER_IMAGE_PULL_FAILED, Reason.JOB_NOT_STARTED),
    Reason.SLURM_UNREACHABLE,
)
_ENDS_BY_ITSELF = (Reason.CANARY_SOAKING, Reason.HEALTH_GATE_SETTLING, Reason.CHECKING_LINKS)
_NEEDS_A_PERSON = (
    *(Reason.ROLLOUT_HALTED, Reason.UNREADABLE_MARK, Reason.CABLED_TO_OTHERS, Reason.GROUP_TOO_LARGE),
    *(Reason.GROUP_MEMBER_FAILED, Reason.NO_WINDOW_FITS, Reason.NODE_CONFLICT, Reason.NO_CANARY),
    Reason.TOO_MANY_UNHEALTHY,
)
_MEANT = (
    *(Reason.PAUSED, Reason.AUTO_UPGRADE_DISABLED, Reason.OUTSIDE_WINDOW, Reason.WAITING_FOR_CANARY),
    Reason.WAITING_FOR_REPAIR,
)
LEFT_OUT = (Reason.RELEASED, Reason.NO_DEVICE)
# What holds up a whole rollout comes before what holds up one node.
_FIRST = (
    *(Reason.ROLLOUT_HALTED, Reason.SLOTS_STUCK, Reason.TOO_MANY_UNAVAILABLE, Reason.HEALTH_GATE_CLOSED),
    Reason.TOO_MANY_UNHEALTHY,
)


@dataclass(frozen=True)
class Stall:
    is_stalled: bool
    reason: str
    message: str
    lasts_from: float = 0
    """When it stops being a hitch that may pass by itself."""


def of_policy(policy: Policy, nodes: Sequence[Json]) -> Stall:
    """Whether the policy's rollout is stalled, and on what."""
    if policy.defect:
        return Stall(True, policy.defect.reason, policy.defect.message)
    behind = [node for node in nodes if node["state"] not in UP_TO_DATE]
    reasons = {node.get("reason", "") for node in behind}
    in_turn = [node for node in behind if node["state"] in IN_PROGRESS]
    in_turn = [node for node in in_turn if node.get("reason") != Reason.WAITING_FOR_GROUP] or in_turn
    overdue = [Reason.WAITING_FOR_COMPLETION] if Reason.SLOTS_STUCK in reasons else []
    stuck = [node for node in in_turn if node.get("reason") in (*_STUCK_ON_THE_WAY, *overdue)]
    blocked = [node for node in behind if node["state"] not in IN_PROGRESS and _blocks(node)]
    if not reasons.isdisjoint((Reason.OUTSIDE_WINDOW, Reason.PAUSED)):  # others will move without those few
        blocked = [node for node in blocked if node["state"] in FAILED or node.get("reason") in _FIRST]
    # A node with no reason prepares or waits for its slot, which is progress unless it does so behind a stuck one.
    queueing = any(not (node.get("reason") or _blocks(node)) for node in behind)
    is_jammed = sum(node.get("reason") == Reason.JOB_NOT_STARTED for node in behind) >= PREPARING_AT_ONCE
    queue_moves = queueing and not (stuck or is_jammed) and Reason.BUILDER_IMAGE_PULL_FAILED not in reasons
    if len(in_turn) > len(stuck) or queue_moves or not reasons.isdisjoint(_ENDS_BY_ITSELF):
        return Stall(False, "Moving", "")
    if stuck or blocked:
        return _about(stuck or blocked, is_stalled=True)
    waiting = [node for node in behind if node.get("reason") in _MEANT] or behind
    return _about(waiting, is_stalled=False) if waiting else Stall(False, "Idle", "")


def _blocks(node: Json) -> bool:
    return node["state"] in FAILED or node.get("reason", "") not in ("", *_MEANT, *LEFT_OUT)


def _about(nodes: Sequence[Json], *, is_stalled: bool) -> Stall:
    """The stall that the worst of these nodes stands for."""
    worst = min(nodes, key=lambda node: (node.get("reason") not in _FIRST, node["state"] not in FAILED))
    alike = [node for node in nodes if node.get("reason") == worst.get("reason")]
    message = ": ".join(filter(None, (listing([node["name"] for node in alike]), worst.get("message"))))
    since = min(seconds_of(node.get("lastTransitionTime")) for node in alike)
    is_final = worst["state"] in FAILED or worst.get("reason") in _NEEDS_A_PERSON
    return Stall(is_stalled, worst.get("reason") or worst["state"], message, 0 if is_final else since + LASTING_SECONDS)
