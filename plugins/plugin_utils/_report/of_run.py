"""The report of a playbook's run, which needs no cluster."""

from __future__ import annotations

from collections.abc import Iterable

from ...module_utils._fleet.chronicle import Story, tell
from ...module_utils._fleet.decision import Decision, Step
from ...module_utils._fleet.snapshot import Snapshot
from ...module_utils._fleet.triage import Verdict
from .._rollout.publisher import reports_of
from .._rollout.session import Session
from .._rollout.workspace import Entry
from . import destination, page


def write_report(session: Session, hosts: Iterable[tuple[Entry, Snapshot, tuple[Verdict, ...]]]) -> None:
    """Each host comes with its last verdicts. A report that cannot be written fails no rollout."""
    setup, now, stories = session.setup, session.store.now(), []
    for entry, snapshot, verdicts in hosts:
        entry.remember(reports_of(snapshot, Decision(Step.REST, verdicts)), now)
        stories += [Story.of(entry.host.name, entry.records, now)] if entry.records else []
    try:
        destination.write(setup.report, page.render(tell(f"playbook run {setup.run.id}", stories, now, since=0)))
    except OSError as error:
        session.console.warn(f"cannot write the report {setup.report}: {error.strerror}")
    else:
        session.console.say(f"The report is in {setup.report}")
