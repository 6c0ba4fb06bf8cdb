"""A NodeReport: what the agent, and the last Job, saw on a node, and which of the two to believe."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ....module_utils._codec import NUMBER, Format, Struct, UnreadableError
from ....module_utils._host.facts import FACTS, Facts
from ..._text import Json
from .node import Node

API_VERSION = "ttfleet.io/v1alpha1"
RESOURCE = "NodeReport"
PATH = f"/apis/{API_VERSION}/nodereports"
FORMAT = 1


@dataclass(frozen=True)
class Reading:
    facts: Facts
    uptime: float
    """The host's own clock, the only one that orders the agent's readings and a Job's."""

    def to_dict(self) -> Json:
        return _STORED.to_dict(self)

    @classmethod
    def from_dict(cls, data: Json) -> Reading | None:
        """The stored reading. None if it cannot be read: a Job then looks for itself."""
        try:
            return _STORED.from_dict(data, "the report")
        except UnreadableError:
            return None


_STORED = Format(Struct(Reading, {"facts": FACTS, "uptime": NUMBER}), newest=FORMAT, skips_unknown=True)


@dataclass(frozen=True)
class Baseline:
    """What the cluster said of a node when a Job was ordered. The Job's reading supersedes all of that."""

    generation: int = 0
    boot_id: str = ""


@dataclass(frozen=True)
class NodeReport:
    agent: Reading | None = None
    job: Reading | None = None
    generation: int = 0
    baseline: Baseline = field(default_factory=Baseline)
    arrived: float = field(default=0, compare=False)
    has_agent: bool = True
    """False once the agent has said that it stops."""
    error: str = ""
    """Why the agent cannot read the host."""

    @classmethod
    def from_object(cls, report: Json, now: float) -> NodeReport:
        status = report.get("status", {})
        return cls(
            agent=Reading.from_dict(report.get("spec", {})),
            job=Reading.from_dict(status),
            generation=report["metadata"]["generation"],
            baseline=Baseline(status.get("observedGeneration", 0), status.get("nodeBootID", "")),
            arrived=now,
            has_agent="spec" in report and not report["spec"].get("stopped"),
            error=str(report.get("spec", {}).get("error") or ""),
        )

    def latest(self, node: Node) -> Reading | None:
        """The newer of the two readings. None if there is none, or if the node has rebooted since."""
        agent, job = self.agent, self.job
        if agent and job:
            overtaken = agent.facts.boot_id == job.facts.boot_id and agent.uptime <= job.uptime
            agent = None if overtaken or self.generation <= self.baseline.generation else agent
        reading = agent or job
        if not (reading and node.boot_id in ("", reading.facts.boot_id, self.baseline.boot_id)):
            return None
        return replace(reading, facts=self.completed(reading.facts)) if reading is job else reading

    def completed(self, facts: Facts) -> Facts:
        """`facts` with the chips that only the agent remembers, since it may not write to the host."""
        known = self.agent.facts.known.updated(facts.known) if self.agent else facts.known
        return facts if known == facts.known else replace(facts, known=known)


def job_status(reading: Reading, baseline: Baseline) -> Json:
    return {**reading.to_dict(), "observedGeneration": baseline.generation, "nodeBootID": baseline.boot_id}
