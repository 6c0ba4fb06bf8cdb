"""What a policy allows a drain to do."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..._text import Json
from ..objects.pods import Pod
from ..selectors import Selector

_DEFAULT_DRAIN_SECONDS = 600


@dataclass(frozen=True)
class DrainRules:
    """A policy's upgradePolicy.drain. `others` selects the pods with no device that must go too, if any."""

    force: bool = False
    delete_empty_dir: bool = False
    timeout: int = _DEFAULT_DRAIN_SECONDS
    others: Selector | None = None
    spares_none: bool = False
    """A protected pod blocks the drain even if it uses no device, as before a reboot, which would kill it."""
    waits: bool = False
    """Whether it has waitForCompletion. Slurm's jobs are waited for in any case."""
    awaited: Selector | None = None
    """The pods that may then finish first; None for those that use a device."""
    patience: float = math.inf
    """For how long those pods, and any job or process, may take to finish."""
    cancels_jobs: bool = False

    @classmethod
    def from_object(cls, drain: Json, *, only_device_pods: bool) -> DrainRules:
        """From upgradePolicy.drain, with its defaults filled in."""
        second_pass, wait = drain.get("fullNode") and not only_device_pods, drain.get("waitForCompletion", {})
        return cls(
            force=drain.get("force", False),
            delete_empty_dir=drain.get("deleteEmptyDir", False),
            timeout=drain["timeoutSeconds"] if drain["timeoutSeconds"] > 0 else _DEFAULT_DRAIN_SECONDS,
            others=Selector.from_text(drain.get("podSelectorLabel", "")) if second_pass else None,
            waits="waitForCompletion" in drain,
            awaited=Selector.from_either(wait["podSelector"]) if "podSelector" in wait else None,
            patience=wait.get("timeoutSeconds") or math.inf,
            cancels_jobs=wait.get("cancelSlurmJobs", False),
        )

    def awaits(self, pod: Pod) -> bool:
        return self.waits and (self.awaited.matches(pod.labels) if self.awaited else pod.uses_device)
