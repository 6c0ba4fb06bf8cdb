"""The report of a playbook's run, which needs no cluster."""

from __future__ import annotations

from collections.abc import Iterable

from .._engine.status_writer import reports_of
from .._report import destination, page
from .._rules.decision import Decision, Step
from .._rules.reporting.timeline import NodeTimeline, tell
from .._rules.snapshot import Snapshot
from .._rules.work.triage import Verdict
from .session import Session
from .workspace import Entry


def write_report(session: Session, hosts: Iterable[tuple[Entry, Snapshot, tuple[Verdict, ...]]]) -> None:
    """Write the report of the hosts and their last verdicts. If that fails, the rollout does not."""
    setup, now, stories = session.setup, session.store.now(), []
    for entry, snapshot, verdicts in hosts:
        entry.remember(reports_of(snapshot, Decision(Step.IDLE, verdicts)), now)
        stories += [NodeTimeline.of(entry.host.name, entry.records, now)] if entry.records else []
    try:
        destination.write(setup.report, page.render(tell(f"playbook run {setup.run.id}", stories, now, since=0)))
    except OSError as error:
        session.console.warn(f"cannot write the report {setup.report}: {error.strerror}")
    else:
        session.console.say(f"The report is in {setup.report}")
