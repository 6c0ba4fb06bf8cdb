"""The work on a host that a playbook's task does itself, by running a module. The rest is left to roles."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...module_utils._errors import HostError
from ...module_utils._host.facts import Facts
from ...module_utils._turns import TURN, Turn
from .._rules.decision import Decision
from .._rules.planner import validation
from .._rules.planner.progress import (
    CheckPassed,
    CheckRuns,
    Event,
    Failed,
    JobLost,
    Reported,
    RolledBack,
    SlurmTold,
    Unconfirmed,
)
from .._rules.policy.model import Policy
from .._rules.snapshot import Fault, Snapshot
from .._rules.states import Reason
from .._text import Json, plain

_MOST_LOSSES = 2


@dataclass(frozen=True)
class HostAccess:
    """One host, over the task's connection. `read` and `run_module` raise HostError if it does not answer."""

    read: Callable[[], Facts]
    run_module: Callable[[str, Json], Json]

    def stand_by(self, policy: Policy) -> tuple[Facts, Json]:
        """Read the host with the module that will do the policy's work. Returns also the process that it leaves."""
        result = self.run_module(policy.component.standby_module, {"version": policy.version, "stand_by": True})
        if result.get("failed"):  # the usual reading says why
            return self.read(), {}
        return Facts.from_dict(plain(result["ansible_facts"]["ttfleet"])), plain(result["process"])

    def look_for_programs(self, programs: Sequence[str]) -> Iterator[Event]:
        """Yields a failure if the host lacks one of the programs."""
        if programs and (result := self.run_module("validate", {"programs": programs})).get("failed"):
            yield Failed(Fault(str(result.get("msg")), reason=Reason.VALIDATION_FAILED))

    def validate(self, snapshot: Snapshot, decision: Decision) -> Iterator[Event]:
        if check := decision.check:
            yield CheckRuns(validation.running(snapshot, check))
            yield from self._work(
                "validate", {"command": check.command, "timeout": check.timeout}, CheckPassed(check.id)
            )

    def roll_back(self, decision: Decision) -> Iterator[Event]:
        yield from self._work(decision.policies[0].component.rollback_module, decision.inputs or {}, RolledBack())

    def tell_slurm(self, snapshot: Snapshot, decision: Decision) -> Iterator[Event]:
        options = decision.inputs or {}
        told = SlurmTold(options["action"], snapshot.now)
        for event in self._work("slurm_node", options, told, Reason.SLURM_FAILED):
            yield event
            if is_vain := isinstance(event, JobLost) and snapshot.progress.losses >= _MOST_LOSSES:
                yield Failed(Fault("the host was lost each time that Slurm was told", reason=Reason.SLURM_FAILED))
            if is_vain or isinstance(event, Failed):
                yield replace(told, failed=True)

    def record(self, turn: Turn) -> None:
        """Add the turn to the host's history."""
        result = self.run_module("history", {"add": TURN.to_dict(turn)})
        if result.get("failed"):
            raise HostError(str(result.get("msg")))

    def _work(
        self, module: str, options: Json, success: Event, reason: str = Reason.VALIDATION_FAILED
    ) -> Iterator[Event]:
        try:
            result = self.run_module(module, options)
        except HostError:
            result = {"failed": True, "module_stdout": ""}
        if not result.get("failed"):
            yield from (Reported(Facts.from_dict(plain(result["ansible_facts"]["ttfleet"]))), success)
        elif "module_stdout" in result:  # the module was cut off, which is no verdict
            yield from (Unconfirmed(), JobLost())
        else:
            yield from (Unconfirmed(), Failed(Fault(str(result.get("msg")), reason=reason)))
