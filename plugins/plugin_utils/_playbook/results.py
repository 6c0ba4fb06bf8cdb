"""The end of a run: what became of each host."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from ...module_utils._host.facts import Facts
from .._report.result_table import SKIPPED, Result
from .._rules.decision import Step
from .._rules.fleet import matching
from .._rules.ledger.model import Ledger
from .._rules.planner.state_machine import decide
from .._rules.reporting import notices
from .._rules.snapshot import Snapshot
from .._rules.states import FAILED, UP_TO_DATE, Reason, State, Status
from .._rules.work.triage import Verdict, failed, triage
from .._text import Json
from . import heartbeat
from .session import Session
from .survey import Survey
from .workspace import Entry

_UNREACHED = Status(State.PENDING, message="the run ended before its turn; run again")


def close_run(session: Session) -> list[Result]:
    survey = Survey(session)
    survey.publish(is_last=True)
    present = [(entry, survey.snapshots[name]) for name, entry in survey.entries.items() if name in survey.snapshots]
    results = [_result(entry, survey, session.store.now()) for entry in survey.entries.values()]
    _announce(session, survey, [snapshot for _, snapshot in present])
    if session.setup.report:
        # Late, because Ansible compiles a collection's sources anew in every playbook.
        from .html_report import write_report

        write_report(session, ((entry, snapshot, _verdicts(snapshot)) for entry, snapshot in present))
    session.setup.queue = ()
    session.setup.results = tuple(results)
    session.workspace.save_setup(session.setup)
    return results


def result_stats(results: Sequence[Result], job: str) -> Json:
    """The results for set_stats. They are also under the job's number, since AWX keeps one slice's value of a name."""
    result = {
        "format": 1,
        "complete": all(one.is_settled for one in results),
        "counts": Counter(str(one.result) for one in results),
        "failed": [one.host for one in results if one.is_error],
        "hosts": [asdict(one) for one in results],
    }
    return {"ttfleet_result": result} | ({f"ttfleet_result_{job}": result} if job.isdecimal() else {})


def _announce(session: Session, survey: Survey, snapshots: list[Snapshot]) -> None:
    if not session.setup.receiver:
        return
    verdicts = [(one.node.name, policy, status) for one in snapshots for policy, status in _verdicts(one)]
    for policy in survey.served:
        own = [(name, status) for name, about, status in verdicts if about is policy]
        entries = [{"name": name, **vars(status)} for name, status in own]
        unseen = len(survey.index.matched[policy.key].difference(survey.entries))
        ending = notices.outcome(policy, entries, has_started=policy.key in session.setup.started, unseen=unseen)
        if left := [name for name, status in own if status == _UNREACHED]:
            ending = ending or notices.stalled(policy, left, notices.RUN_ENDED, _UNREACHED.message)
        session.outbox.post(ending)
    heartbeat.start(session.workspace)
    if count := session.outbox.close():
        session.console.warn(f"the webhook has not taken {count} of the notifications")


def _verdicts(snapshot: Snapshot) -> tuple[Verdict, ...]:
    decision = decide(snapshot)
    verdicts = decision.verdicts if decision.step is Step.IDLE or decision.foreign else ()
    return verdicts or triage(snapshot).verdicts(_UNREACHED)


def _result(entry: Entry, survey: Survey, now: float) -> Result:
    name, before, after = entry.node.name, _versions(entry.before), _versions(entry.progress.facts)
    snapshot = survey.snapshots.get(name)
    result, reason, message = _outcome(snapshot) if snapshot else _deleted(survey.ledger, name)
    if result == SKIPPED and entry.seconds_out and before != after:
        result, message = State.DONE, f"since its turn, {message}"
    seconds = entry.seconds_out + (now - entry.out_since if entry.out_since else 0)
    return Result(entry.host.name, before, after, round(seconds, 1), result, reason, message)


def _deleted(ledger: Ledger, name: str) -> tuple[str, str, str]:
    for failure in ledger.failures_of(name):
        status = failed(failure, ledger.slots.get(name))
        return status.state, status.reason, f"its Node was deleted; {status.message}"
    return SKIPPED, "NodeDeleted", "its Node was deleted"


def _outcome(snapshot: Snapshot) -> tuple[str, str, str]:
    slot, statuses = snapshot.slot, [status for _, status in _verdicts(snapshot)]
    if slot and (slot.parked or slot.run == snapshot.run.id):
        why = slot.parked or "its turn did not end; run again to finish it"
        statuses.append(Status(State.FAILED, Reason.NONE, f"the node stays out of service because {why}"))
    if not statuses:
        served = (policy for policy in snapshot.policies if policy.served)
        presence = snapshot.run.require_presence
        causes = {matching.exclusion(policy, snapshot.node, require_presence=presence) or "" for policy in served}
        return SKIPPED, "NotSelected", "; ".join(sorted(causes))
    # The worst news first, and of equals the one that says most.
    worst = min(statuses, key=lambda one: (one.state not in FAILED, one.state in UP_TO_DATE, not one.message))
    if worst.state is State.DONE:
        return worst.state, ", ".join(dict.fromkeys(status.reason for status in statuses)), worst.message
    return worst.state, worst.reason, worst.message


def _versions(facts: Facts | None) -> str:
    if facts is None:
        return "unknown"
    firmware = ",".join(sorted({version or "?" for version in facts.firmware.values()}))
    return f"{facts.driver.loaded or 'none'} / {firmware}" if facts.devices else "-"
