"""What a policy allows a drain to do."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..._text import Json
from ..selectors import Selector

_DEFAULT_DRAIN_SECONDS = 600


@dataclass(frozen=True)
class DrainRules:
    """A policy's upgradePolicy.drain. `others` selects the pods with no device that must go too; None, none."""

    force: bool = False
    delete_empty_dir: bool = False
    timeout: int = _DEFAULT_DRAIN_SECONDS
    others: Selector | None = None
    spares_none: bool = False
    """For a reboot, which would kill any pod that is left."""
    awaited: Selector | None = None
    patience: float = math.inf
    """For how long the `awaited` pods may finish first."""

    @classmethod
    def from_object(cls, drain: Json, *, only_device_pods: bool) -> DrainRules:
        """From upgradePolicy.drain, with its defaults filled in."""
        second_pass, wait = drain.get("fullNode") and not only_device_pods, drain.get("waitForCompletion", {})
        return cls(
            force=drain.get("force", False),
            delete_empty_dir=drain.get("deleteEmptyDir", False),
            timeout=drain["timeoutSeconds"] if drain["timeoutSeconds"] > 0 else _DEFAULT_DRAIN_SECONDS,
            others=Selector.from_text(drain.get("podSelectorLabel", "")) if second_pass else None,
            awaited=Selector.from_either(wait["podSelector"]) if wait else None,
            patience=wait.get("timeoutSeconds") or math.inf,
        )
