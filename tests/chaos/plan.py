"""What one episode is made of."""

from dataclasses import dataclass, field

from .auditor.api import KINDS
from .stage import NAMES

START, CLOCK, WRITING, VALIDATING = "start", "clock", "writing", "validating"
PATCHING, REBOOTING = "patching", "rebooting"
"""Cues that are no write to the API: before anything runs, at a time, and as the host begins that work."""


@dataclass(frozen=True)
class Fault:
    kind: str
    cue: str
    """One of the above, or a step."""
    side: str = "after"
    skip: float = 0
    """So many of the cue's writes go by first. For the clock, seconds."""
    node: str = ""
    """By default the one that the cue is about."""
    policy: str = "firmware"
    seconds: float = 3
    """How long it lasts, if it ends by itself."""

    def __str__(self):
        when = {
            START: "at the start",
            CLOCK: f"at {self.skip} s",
            WRITING: "in mid-write",
            VALIDATING: "in a validation",
            PATCHING: "in a patch",
            REBOOTING: "in a reboot",
        }
        return f"{self.kind} {when.get(self.cue) or f'{self.side} {self.cue}'}"


@dataclass(frozen=True)
class Plan:
    faults: tuple = ()
    size: int = 2
    controllers: int = 1
    playbooks: int = 0
    real_jobs: bool = False
    rules: dict = field(default_factory=lambda: {kind: {} for kind in KINDS})
    """Each policy's upgradePolicy."""
    repair: dict = field(default_factory=dict)
    """The spec of a RepairPolicy, if there is one."""
    maintenance: dict = field(default_factory=dict)
    """Likewise of a MaintenancePolicy, less its id."""
    forks: int = 5
    checks_idle: bool = False
    """Ends with a new controller or playbook, which must write nothing."""

    @property
    def nodes(self):
        return NAMES[: self.size]

    @property
    def drains(self):
        return self.rules["driver"].get("drain", {}).get("enable", True)

    def __str__(self):
        cast = ["controller"] * self.controllers + ["playbook"] * self.playbooks
        groups = f" in groups, {self.forks} forks" if self.playbooks else " in groups"
        groups *= "groupBy" in self.rules["driver"]
        groups += ", validated" * ("validation" in self.rules["driver"])
        groups += ", patched" * bool(self.maintenance)
        groups += ", repaired" * bool(self.repair)
        return f"{' + '.join(cast)}{', real Jobs' * self.real_jobs}, {self.size} nodes{groups}"
