"""The steps that run for one host. Each returns what the playbook should do next."""

from __future__ import annotations

from collections.abc import Collection

from ...module_utils._errors import InputError
from ...module_utils._host.facts import Facts
from .._rules.decision import Decision, Step
from .._rules.drain.plan import Drain
from .._rules.ledger.model import Phase
from .._rules.planner.progress import (
    Activated,
    Failed,
    HooksOwed,
    HooksRan,
    Prepared,
    Rebooted,
    Reported,
    Resumed,
    TurnEnded,
    Unconfirmed,
    Unreachable,
    of_waiting,
)
from .._rules.policy.component import Need
from .._rules.snapshot import Fault, Snapshot
from .._rules.states import Reason
from .._rules.work.needs import need
from .._text import Json, plain
from . import orders
from .host_access import HostAccess
from .session import Session
from .task_failures import TaskResult, fault_of
from .turn import Turn, unreachable
from .workspace import Stage


class HostSteps:
    def __init__(self, session: Session, host: str, access: HostAccess, batch: Collection[str] = ()) -> None:
        if not session.setup.rounds:
            raise InputError("nothing is planned yet: run the step plan first")
        self._session = session
        self._entry = session.workspace.entry(host)
        self.turn = Turn(session, self._entry, access, batch)

    @property
    def has_stopped_services(self) -> bool:
        facts = self._entry.progress.facts
        return facts is not None and bool(facts.stopped_services)

    def prepare(self) -> Json:
        policies = self._entry.orders
        load = bool(policies) and need(policies[0], self._entry.progress) is Need.LOAD
        return {**orders.NONE, **orders.for_policies(policies, self._session.setup), "load": load}

    def prepared(self, facts: Facts | None, failure: TaskResult | None) -> Json:
        self._count_as_prepared()
        if failure and failure.get("connection_lost"):
            self._entry.note(Unreachable(unreachable(failure.get("msg"))))
        elif failure:
            self._entry.note(Failed(fault_of(failure)))
        elif facts:
            self._entry.note(Reported(facts, self._session.store.now()))
        decision = self.turn.take_stock()[1]
        # One that the rollout holds for now gets another look in its turn.
        if decision.step is Step.IDLE and not decision.policies:
            self._entry.stage = Stage.FINISHED
        self._session.workspace.save(self._entry)
        return orders.NONE

    def acquire(self, facts: Facts | None, *, drained: bool | None = None, lockstep: bool = False) -> Json:
        """Take a slot and drain the node. In mid-turn, confirm that the slot is still ours and the node empty."""
        if self._entry.stage is Stage.FINISHED:
            return orders.NONE
        self._entry.in_lockstep |= lockstep
        if self._entry.wide and not self._entry.in_lockstep:
            raise InputError(f"its group {self._entry.unit} has more hosts than there are forks; raise --forks")
        if drained is not None:
            self._entry.note(HooksRan(self._session.store.now()) if drained else HooksOwed())
        if self._entry.stage is Stage.QUEUED:
            self._count_as_prepared()
        else:
            self._entry.note(Reported(facts) if facts else Unconfirmed())
        return self._advance(patient=not lockstep)

    def proceed(self, *, patient: bool, last: bool) -> Json:
        """Go on in a linear play, now that every member has had a fork.

        `last` marks a task after which the play has none that could wait: one before the work, and one at the end.
        """
        if self._entry.stage is Stage.FINISHED:
            return orders.NONE
        snapshot, decision = self.turn.advance(blocks=False, patient=patient)
        slot = snapshot.slot
        if last and slot is None:
            snapshot, decision = self.turn.advance(blocks=True)
        elif last and slot and slot.works and slot.phase <= Phase.WORKING and _is_waiting(decision):
            self._entry.note(Failed(Fault("the members were not all drained at once", reason=Reason.DRAIN_TIMEOUT)))
            return self._advance()
        return self._hand_over(snapshot, decision)

    def report(self, facts: Facts | None, failure: TaskResult | None) -> Json:
        """The first piece of work that was handed out has ended. Maintenance is one piece for all policies."""
        return self._finish(len(self._entry.orders) if self._session.setup.run.maintenance else 1, facts, failure)

    def release(self, facts: Facts | None, failure: TaskResult | None) -> Json:
        """End the turn: all work has ended, the resume hooks included."""
        self._entry.note(Resumed(failed=bool(failure) and not self._entry.orders))
        return self._finish(len(self._entry.orders), facts, failure)

    def _count_as_prepared(self) -> None:
        self._entry.note(Prepared([policy.revision for policy in self._entry.orders]))
        self._entry.orders = ()

    def _finish(self, count: int, facts: Facts | None, failure: TaskResult | None) -> Json:
        entry = self._entry
        if entry.stage in (Stage.QUEUED, Stage.FINISHED):
            return orders.NONE
        if entry.rebooting:
            entry.note(Rebooted())
        ended = [policy.revision for policy in entry.orders[:count]]
        entry.note(Activated(ended))
        if entry.standby and entry.standby.revision in ended:
            entry.standby = None
        if facts and not failure:
            entry.note(Reported(facts, self._session.store.now()))
        elif ended or entry.rebooting:
            entry.note(Unconfirmed())
        # A lost connection is no verdict: the work may have gone on, and the host will tell.
        if failure and not (ended and failure.get("connection_lost")):
            self._entry.note(Failed(fault_of(failure)))
        return self._advance()

    def _advance(self, *, patient: bool = True) -> Json:
        return self._hand_over(*self.turn.advance(blocks=not self._entry.in_lockstep, patient=patient))

    def _hand_over(self, snapshot: Snapshot, decision: Decision) -> Json:
        entry, result = self._entry, orders.NONE
        entry.rebooting = decision.step is Step.REBOOT
        entry.orders = decision.policies if decision.step is Step.ACTIVATE else ()
        if entry.rebooting:
            result = {**result, "granted": True, "reboot": True, **plain(decision.inputs or {})}
        elif decision.step is Step.ACTIVATE:
            drains = bool(Drain.for_work(snapshot, decision.policies)) and not entry.progress.hooks_ended
            work = orders.for_policies(entry.orders, self._session.setup, decision.inputs)
            for policy in entry.orders:
                if entry.standby and entry.standby.revision == policy.revision:
                    work[policy.kind.name]["process"] = entry.standby.process
            result = {**result, **work, "granted": True, "drain": drains, "rebooted": entry.progress.rebooted}
        elif _is_waiting(decision) and (snapshot.owns_slot or decision.soaking):
            result = {**result, "waiting": True, "drain": decision.step is Step.RUN_HOOKS}
            entry.note(*of_waiting(snapshot, decision))
        elif decision.step is Step.RESUME:
            result = {**result, "resume": True, "drained": bool(snapshot.slot and snapshot.slot.drained)}
        else:
            entry.stage = Stage.FINISHED
            entry.note(TurnEnded())
        self._session.workspace.save(entry)
        if entry.stage is Stage.FINISHED:
            self._session.workspace.ring()
        return result


def _is_waiting(decision: Decision) -> bool:
    return decision.soaking or decision.step in (Step.WAIT, Step.EVICT, Step.RUN_HOOKS)
