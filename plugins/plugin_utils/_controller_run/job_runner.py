"""Starts a node's Job, follows it, and takes its answer. A float is the seconds until the node's next step."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from .._jobs import job_outcomes, prestart
from .._jobs.job_manifest import Template, job_name
from .._jobs.job_states import JobPod, NodeJob
from .._jobs.protocol import Answer, Cue, Order, Work
from .._kube.client import ApiError
from .._rules.decision import Decision, Step
from .._rules.objects.node import Patch
from .._rules.planner import validation
from .._rules.planner.progress import Asked, CheckRuns, Prepared, Rebooted, Resumed, Unreachable
from .._rules.policy.model import Policy
from .._rules.reporting import stall
from .._rules.snapshot import Snapshot
from .._rules.work.triage import triage
from .assessor import Assessment, NodeAssessor
from .download_checks import DownloadChecks
from .job_tracker import JobTracker, policy_for
from .node_state import AT_ONCE, FIRST_PAUSE, UNTIL_NEWS, NodeState
from .run_files import RunFiles
from .status_batcher import StatusBatcher
from .watched_cluster import WatchedCluster

_JOB_POLL_SECONDS, _UNREADABLE_SECONDS = 3, 60


class JobRunner:
    def __init__(
        self,
        watched: WatchedCluster,
        assessor: NodeAssessor,
        batcher: StatusBatcher,
        downloads: DownloadChecks,
        run_files: RunFiles,
        template: Template,
    ) -> None:
        self._watched, self._assessor, self._batcher, self._downloads = watched, assessor, batcher, downloads
        self._run_files, self._template = run_files, template
        self._tracker = JobTracker(watched, downloads)
        self.pods = self._tracker.pods

    def take_up(self, name: str, state: NodeState) -> None:
        """Put away the Job whose answer is stored, and find one whose answer an earlier run did not take."""
        if state.answered and not state.progress.fault:
            self._tracker.put_away(state.answered[0], keep_log=state.answered[1])
            state.answered = None
        if state.job or state.answered:
            return
        state.job, slot = self._watched.job_on(name), self._watched.ledger()[0].slots.get(name)
        if state.job and slot and not slot.parked:
            state.note(Prepared(state.job.order.prepared))
            if state.job.order.rebooted and not state.progress.rebooted:
                state.note(Rebooted())

    def abandon(self, state: NodeState) -> None:
        if job := state.job or (state.answered and state.answered[0]):
            self._tracker.put_away(job, keep_log=not state.job or self.is_at_work(state))

    def start(self, state: NodeState, assessment: Assessment) -> float:
        snapshot, decision = assessment.snapshot, assessment.decision
        facts, policy = snapshot.progress.facts, policy_for(snapshot, decision)
        if decision.step is Step.RESUME and not (facts and facts.stopped_services):
            state.note(Resumed())
            return AT_ONCE
        if decision.step is Step.OBSERVE and snapshot.owns_slot and not snapshot.node.ready and snapshot.slot:
            state.note(Asked(snapshot.now, snapshot.slot.since))
            if snapshot.progress.obstacle:
                state.note(Unreachable(snapshot.progress.obstacle))
            return AT_ONCE
        if time.monotonic() < state.no_job_before:
            return state.no_job_before - time.monotonic() if self._batcher.show(assessment) else AT_ONCE
        if policy and decision.step is Step.PREPARE and not snapshot.slot and self._is_crowded(policy.revision):
            state.queue = ("prepare", policy.key)
            return UNTIL_NEWS if self._batcher.show(assessment) else AT_ONCE
        order = self._tracker.order(snapshot, decision)
        annotation = policy.kind.job_annotation if policy and decision.step is Step.ACTIVATE else ""
        patch = Patch(annotations={annotation: job_name(order)}) if annotation else None
        if not self._batcher.show(assessment, replace(decision, patch=patch)):
            return AT_ONCE
        if decision.check:
            state.note(CheckRuns(validation.running(snapshot, decision.check)))
        usable = next((one for one in snapshot.claims.owners if not one.defect), None)
        image = self._template.image_for(policy) if policy else state.image or self._template.image_for(usable)
        if state.job:
            return self._give_cue(state, state.job, order, image)
        return self._create(state, order, policy, image)

    def _create(self, state: NodeState, order: Order, policy: Policy | None, image: str) -> float:
        self._run_files.require_permit()
        state.stage = "flash" if order.is_flash else state.stage
        state.job = self._watched.node_jobs.start(order, policy, image)
        if state.job is None:
            return _JOB_POLL_SECONDS
        self._announce(state.job, "a Job stands by" if order.on_cue else "")
        return AT_ONCE

    def _announce(self, job: NodeJob, news: str = "") -> None:
        order = job.order
        fields = {"node": order.node, "policy": order.policy_key, "job": job.name}
        news = news or f"started a Job to {order.work}"
        self._run_files.journal("info", news, count="flash_created" if order.is_flash else "", **fields)

    # A Job that stands by

    def is_at_work(self, state: NodeState) -> bool:
        if state.job is None or not state.job.order.on_cue:
            return state.job is not None
        slot = self._watched.ledger()[0].slots.get(state.job.order.node)
        return not prestart.is_standing_by(state.job, self._tracker.pod(state.job), touched=bool(slot and slot.touched))

    def is_of_use(self, job: NodeJob, assessment: Assessment) -> bool:
        return prestart.is_of_use(assessment.snapshot, assessment.decision, job, self._tracker.pod(job))

    def holds_cordon(self, state: NodeState, assessment: Assessment) -> bool:
        """Starts the Job that is to follow the drain. Returns whether to wait for it."""
        snapshot, policies, slot = assessment.snapshot, assessment.decision.policies, assessment.snapshot.slot
        is_untried = slot is not None and not state.job and state.stood_by_in != slot.since
        if slot and is_untried and prestart.is_worthwhile(snapshot, assessment.decision):
            state.stood_by_in = slot.since
            order = replace(self._tracker.order(snapshot, Decision(Step.ACTIVATE, policies=policies)), on_cue=True)
            self._create(state, order, policies[0], self._template.image_for(policies[0]))
        job = state.job
        return job is not None and (not job.order.on_cue or prestart.is_awaited(snapshot, job, self._tracker.pod(job)))

    def call_off(self, state: NodeState, job: NodeJob) -> float:
        pod = self._tracker.pod(job)
        if pod and pod.cue == Cue.GO:  # a cue that seemed to fail has arrived after all
            return AT_ONCE
        with _unless_forbidden():
            if pod and not (pod.answer or pod.cue or self._tracker.cue(pod, Cue.OFF)):
                return FIRST_PAUSE
        self._tracker.put_away(job, keep_log=False)
        state.job = None
        return AT_ONCE

    def _give_cue(self, state: NodeState, job: NodeJob, wanted: Order, image: str) -> float:
        pod = self._tracker.pod(job)
        fits = job.image == image and prestart.does_the_same(job.order, wanted)
        if pod and pod.started and fits and not (pod.answer or pod.cue):
            self._run_files.require_permit()
            with _unless_forbidden():
                if not self._tracker.cue(pod, Cue.GO):
                    return FIRST_PAUSE
                self._announce(job)
                return AT_ONCE
        return self.call_off(state, job)

    # Any other Job

    def _is_crowded(self, revision: str) -> bool:
        orders = (job.order for job in self._watched.jobs.copy().values())
        return sum(one.work is Work.PREPARE and one.revision == revision for one in orders) >= stall.PREPARING_AT_ONCE

    def follow(self, state: NodeState, job: NodeJob, assessment: Assessment) -> float:
        snapshot, pod = assessment.snapshot, self._tracker.pod(job)
        if answer := job_outcomes.ending(snapshot, job, pod):
            self._take_answer(state, job, snapshot, answer, pod)
            return AT_ONCE
        if not snapshot.slot and not self._is_wanted(job, pod, assessment):
            self._tracker.put_away(job, keep_log=job.order.work is Work.ACTIVATE)
            state.job = None
            return AT_ONCE
        meanwhile = job_outcomes.meanwhile(snapshot, assessment.decision, job, pod)
        return _JOB_POLL_SECONDS if self._batcher.show(assessment, meanwhile) else AT_ONCE

    def _is_wanted(self, job: NodeJob, pod: JobPod | None, assessment: Assessment) -> bool:
        snapshot, policy = assessment.snapshot, job_outcomes.policy_of(assessment.snapshot, job.order)
        started = pod is not None and pod.started > 0
        if job.order.work is Work.OBSERVE:
            return started or assessment.decision.step is Step.OBSERVE
        if job.order.work is not Work.PREPARE:
            return True
        if policy is None or snapshot.run.winding_down or not snapshot.node.ready:
            return False
        is_due = policy in (*triage(snapshot).due, *assessment.decision.policies)
        return started or (is_due and job.image == self._template.image_for(policy))

    def _take_answer(
        self, state: NodeState, job: NodeJob, snapshot: Snapshot, answer: Answer, pod: JobPod | None
    ) -> None:
        order = job.order
        if answer.reading:
            self._watched.node_jobs.store(order, answer.reading)
            self._assessor.was_read([order.node])
            state.image = job.image
        if answer.download_failed:
            self._downloads.doubt(order.revision)
        state.note(*job_outcomes.events(snapshot, job, answer, pod.cause if pod else ""))
        started = pod is not None and pod.started > 0
        keeps_log = started and (order.work is not Work.OBSERVE or bool(answer.fault))
        state.job, state.answered = None, (job, keeps_log)
        facts = state.progress.facts
        if state.progress.obstacle:
            state.no_job_before = time.monotonic() + _UNREADABLE_SECONDS
        elif not answer.reading or answer.download_failed or (facts and facts.busy):
            state.no_job_before = time.monotonic() + _JOB_POLL_SECONDS
        result = "success" if answer.reading and not answer.fault else "failed"
        seconds = (pod.ended or snapshot.now) - pod.started if pod and pod.started else 0
        self._run_files.journal(
            "info" if result == "success" else "warning",
            f"the Job to {order.work} has ended",
            count="flash_ended" if order.is_flash else "",
            node=order.node,
            policy=order.policy_key,
            job=job.name,
            result=result,
            seconds=round(seconds, 1),
        )


@contextmanager
def _unless_forbidden() -> Iterator[None]:
    """Where an admission rule lets nobody edit a pod, an ordinary Job does the work."""
    try:
        yield
    except ApiError as error:
        if error.is_transient:
            raise
