"""What the ledger keeps of a node's repairs, so that its attempts and its cooldown outlive every run."""

from __future__ import annotations

from dataclasses import dataclass

from ....module_utils._codec import FLAG, NUMBER, TEXT, Many, Struct


@dataclass(frozen=True)
class Attempt:
    """One pass through a repair's actions, in a node's slot."""

    id: str
    """The name by which the host's own record knows it."""
    number: int = 0
    """Its number within the policy's window. Zero for one that is not counted: by hand, or along with a group."""
    by_hand: bool = False
    cycled_from: str = ""
    """The boot ID before the power cycle. It is stored first, so that no later run orders a second one."""
    power_domain: str = ""
    """Until the host is back from that, no other in this failure domain has its power cycled."""


@dataclass(frozen=True)
class Repairs:
    """One node's recent attempts at repair."""

    revision: str = ""
    """The policy's revision. An edit of what a repair does starts the count afresh."""
    attempts: tuple[float, ...] = ()
    last: float = 0
    """When the last attempt began or ended."""
    expires: float = 0
    """When the record stops saying anything."""
    asked_until: float = 0
    """`ttfleet reset` waits until then for its turn to begin."""
    error: str = ""
    """Why the last attempt failed. A failure lapses at once on a healthy node, and `ttfleet reset` must still tell."""


ATTEMPT = Struct(Attempt, {"id": TEXT, "number": NUMBER, "by_hand": FLAG, "cycled_from": TEXT, "power_domain": TEXT})
REPAIRS = Struct(
    Repairs,
    {
        **dict.fromkeys(("revision", "error"), TEXT),
        **dict.fromkeys(("last", "expires", "asked_until"), NUMBER),
        "attempts": Many(NUMBER),
    },
)
