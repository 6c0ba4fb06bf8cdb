"""What a run remembers of one node."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field

from .._engine.node_driver import Memory
from .._jobs.job_states import NodeJob
from .._rules.decision import Step
from .._rules.snapshot import Progress

# A step returns the seconds until the node's next one. News of the node ends any such pause.
AT_ONCE = 0.0
FIRST_PAUSE = 0.05
UNTIL_NEWS = math.inf


@dataclass
class NodeState(Memory):
    """One node's part in the run. Losing it costs only time."""

    progress: Progress = field(default_factory=Progress)
    job: NodeJob | None = None
    answered: tuple[NodeJob, bool] | None = None
    """A Job that has ended, and whether to keep its log. It stays until its failure is safe in the ledger."""
    evicted: frozenset[str] = frozenset()
    """The UIDs of the evicted pods, which a list that lags may still show as running."""
    image: str = ""
    """The image of the last Job that ran on the node."""
    stood_by_in: float | None = None
    """The slot for which a Job was last started to stand by. Each gets one try."""
    wake_at: float = math.inf
    awake_since: float = math.inf
    no_job_before: float = 0
    down_since: float = math.inf
    pause: float = FIRST_PAUSE
    stage: str = ""
    queue: tuple[str, ...] = ()
    """What it waits for in line. Of the nodes that wait for the same thing, only the first is asked."""

    is_at_rest: bool = False
    """The run has no more to do for the node, and can forget all this."""
    last_step: Step | None = None
    moved_at: float = -math.inf
    """When it last took another step than the one before. Waiting is no step."""

    def take(self, step: Step) -> None:
        if step not in (Step.WAIT, self.last_step):
            self.last_step, self.moved_at = step, time.monotonic()

    def wake_in(self, seconds: float) -> None:
        self.wake_at = time.monotonic() + seconds
