"""Planning a round: fetch what is needed, fix the order of the hosts, and say where everything stands."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

from ...module_utils._errors import InputError
from .._downloads import artifacts
from .._engine.status_writer import reports_of
from .._rules.decision import Decision, Step
from .._rules.planner.state_machine import decide
from .._rules.reporting import notices
from .._rules.scheduling import budget, queue_order
from .._rules.snapshot import Snapshot
from .._rules.states import UP_TO_DATE
from .._rules.work.triage import triage
from .session import Session
from .survey import Survey
from .workspace import Entry, Stage


def plan_round(session: Session, *, forks: int, dry: bool, left_out: Collection[str] = ()) -> Survey:
    setup, workspace = session.setup, session.workspace
    setup.run = replace(setup.run, forks=forks or math.inf)
    survey = Survey(session)
    if not setup.rounds:
        survey.require_sources()
    if not _fetch_artifacts(session, survey):
        survey = Survey(session)  # now with the defects
    if not setup.rounds:
        for warning in survey.warnings():
            session.console.warn(warning)
    if not dry:
        survey.tidy_ledger()
        survey.publish()

    queue: list[Snapshot] = []
    for snapshot in survey.in_order():
        entry = survey.entries[snapshot.node.name]
        _enqueue(entry, snapshot, decide(snapshot), len(queue))
        if entry.stage is Stage.QUEUED and snapshot.node.name in left_out:
            entry.stage, entry.orders = Stage.FINISHED, ()
        queue += [snapshot] if entry.stage is Stage.QUEUED else []
        workspace.save(entry)
    if not dry:
        _announce_starts(session, survey, queue)
    if queue and not dry and not (stored := session.store.read())[1]:
        session.store.swap(*stored)  # or each worker would list the nodes, to see whether it was lost
    if not setup.rounds:
        _warn_of_forks(session, queue, forks)
    setup.rounds += 1
    setup.index = survey.index
    setup.hosts = {name: entry.host.name for name, entry in survey.entries.items()}
    setup.queue = tuple(snapshot.node.name for snapshot in queue)
    setup.next_canaries = queue[0].peers.next_canaries if queue else {}
    setup.bare_nodes = survey.bare_nodes if budget.needs_nodes(survey.policies) else {}
    workspace.save_setup(setup)
    return survey


def _enqueue(entry: Entry, snapshot: Snapshot, decision: Decision, place: int) -> None:
    if entry.stage in (Stage.STARTED, Stage.DROPPED):
        entry.stage = Stage.DROPPED
        return
    entry.stage = Stage.FINISHED if decision.step is Step.IDLE else Stage.QUEUED
    entry.rank, entry.candidate = place, snapshot.peers.candidates.get(snapshot.node.name)
    entry.member, entry.unit = snapshot.peers.member_states.get(snapshot.node.name), queue_order.unit(snapshot)
    entry.wide, entry.in_lockstep = queue_order.is_wide(snapshot), False
    active = (
        one
        for one in snapshot.claims.owners
        if not (one.paused or one.defect or one.component.removes_driver) and one.upgrade("autoUpgrade")
    )
    entry.selected = any(active) and not snapshot.progress.obstacle
    entry.orders = decision.policies if decision.step is Step.PREPARE else ()
    entry.remember(reports := reports_of(snapshot, decision), snapshot.now)
    for report in reports:
        if report.status.state in UP_TO_DATE:  # no news
            entry.shown[report.policy.key] = (report.status.state, report.status.reason)


def _announce_starts(session: Session, survey: Survey, queue: list[Snapshot]) -> None:
    candidates = queue[0].peers.candidates.values() if queue else ()
    for policy in survey.served:
        names = [one.name for one in candidates if policy.key in one.keys]
        if names and policy.key not in session.setup.started:
            session.setup.started |= {policy.key}
            session.outbox.post(notices.start(policy, names))


def _fetch_artifacts(session: Session, survey: Survey) -> bool:
    """Download what is due. False if a cluster's policy turned out unusable; for a file's that is an error."""
    setup, usable = session.setup, True
    needed = {policy.revision: policy for one in survey.snapshots.values() for policy in triage(one).due}
    for revision, policy in needed.items():
        if revision in setup.artifacts or not policy.has_download:
            continue
        try:
            setup.artifacts[revision] = str(artifacts.fetch_for(policy, session.workspace.folder / "downloads"))
        except InputError as error:
            if setup.from_file is not None and not setup.rounds:
                raise InputError(f"{policy.origin}: {policy}: {error}") from None
            setup.defects[revision], usable = str(error), False
    return usable


def _warn_of_forks(session: Session, queue: list[Snapshot], forks: int) -> None:
    limits = {policy.key: (policy, budget.max_parallel(one, policy)) for one in queue for policy in one.claims.owners}
    for policy, limit in limits.values():
        if 0 < forks < min(limit, len(queue)):
            session.console.warn(
                f"maxParallel of {policy} is {limit}, but with {forks} forks only {forks} hosts can go at once;"
                f" run with --forks {limit}"
            )
