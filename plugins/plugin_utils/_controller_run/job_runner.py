"""Starts a node's Job, follows it, and takes its answer. `start` and `follow` return whether to go on at once."""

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
from .._rules.marks import node_status
from .._rules.objects.node import Patch
from .._rules.policy.model import Policy
from .._rules.reporting import stall
from .._rules.snapshot import Snapshot
from .._rules.work.triage import triage
from .assessor import Fleet, Verdict
from .download_checks import Sources
from .job_tracker import HostWork, policy_for
from .node_state import FIRST_PAUSE, Part
from .run_files import Channel
from .status_batcher import Herald
from .watched_cluster import View

_JOB_POLL_SECONDS, _UNREADABLE_SECONDS = 3, 60


class Dispatcher:
    def __init__(
        self, view: View, fleet: Fleet, herald: Herald, sources: Sources, channel: Channel, template: Template
    ) -> None:
        self._view, self._fleet, self._herald, self._sources = view, fleet, herald, sources
        self._channel, self._template = channel, template
        self._work = HostWork(view, sources)
        self.pods = self._work.pods

    def take_up(self, name: str, part: Part) -> None:
        """Put away the Job whose answer is stored, and find one whose answer an earlier run did not take."""
        if part.answered and not part.progress.fault:
            self._work.put_away(part.answered[0], keep_log=part.answered[1])
            part.answered = None
        if part.job or part.answered:
            return
        part.job, slot = self._view.job_on(name), self._view.ledger()[0].slots.get(name)
        if part.job and slot and not slot.parked:
            part.note(prepared=part.progress.prepared.union(part.job.order.prepared), rebooted=part.job.order.rebooted)

    def abandon(self, part: Part) -> None:
        if job := part.job or (part.answered and part.answered[0]):
            self._work.put_away(job, keep_log=not part.job or self.is_at_work(part))

    def start(self, part: Part, verdict: Verdict) -> bool:
        snapshot, decision = verdict.snapshot, verdict.decision
        facts, policy = snapshot.progress.facts, policy_for(snapshot, decision)
        if decision.step is Step.RESUME and not (facts and facts.stopped_services):
            part.note(resumed=True)
            return True
        if decision.step is Step.OBSERVE and snapshot.is_held and not snapshot.node.ready and snapshot.slot:
            part.note(observed_in=snapshot.slot.since, obstacle=snapshot.progress.obstacle)
            return True
        if time.monotonic() < part.no_job_before:
            return not self._herald.publish(verdict) or part.sleep(part.no_job_before - time.monotonic())
        if policy and decision.step is Step.PREPARE and not snapshot.slot and self._is_crowded(policy.revision):
            part.queue = ("prepare", policy.key)
            return not self._herald.publish(verdict)
        order = self._work.order(snapshot, decision)
        patch = Patch(annotations={node_status.LAST_FLASH_JOB: job_name(order)}) if order.is_flash else None
        if not self._herald.publish(verdict, replace(decision, patch=patch)):
            return True
        usable = next((one for one in snapshot.claims.owners if not one.defect), None)
        image = self._template.image_for(policy) if policy else part.image or self._template.image_for(usable)
        if part.job:
            return self._give_cue(part, part.job, order, image)
        return self._create(part, order, policy, image)

    def _create(self, part: Part, order: Order, policy: Policy | None, image: str) -> bool:
        self._channel.require_permit()
        part.stage = "flash" if order.is_flash else part.stage
        part.job = self._view.node_jobs.start(order, policy, image)
        if part.job is None:
            return part.sleep(_JOB_POLL_SECONDS)
        self._announce(part.job, "a Job stands by" if order.on_cue else "")
        return True

    def _announce(self, job: NodeJob, news: str = "") -> None:
        order = job.order
        fields = {"node": order.node, "policy": order.policy_key, "job": job.name}
        news = news or f"started a Job to {order.work}"
        self._channel.journal("info", news, count="flash_created" * order.is_flash, **fields)

    # A Job that stands by

    def is_at_work(self, part: Part) -> bool:
        if part.job is None or not part.job.order.on_cue:
            return part.job is not None
        slot = self._view.ledger()[0].slots.get(part.job.order.node)
        return not prestart.is_standing_by(part.job, self._work.pod(part.job), touched=bool(slot and slot.touched))

    def is_of_use(self, job: NodeJob, verdict: Verdict) -> bool:
        return prestart.is_of_use(verdict.snapshot, verdict.decision, job, self._work.pod(job))

    def holds_cordon(self, part: Part, verdict: Verdict) -> bool:
        """Starts the Job that is to follow the drain. Returns whether to wait for it."""
        snapshot, policies, slot = verdict.snapshot, verdict.decision.policies, verdict.snapshot.slot
        if (
            slot
            and not part.job
            and part.stood_by_in != slot.since
            and prestart.is_worthwhile(snapshot, verdict.decision)
        ):
            part.stood_by_in = slot.since
            order = replace(self._work.order(snapshot, Decision(Step.ACTIVATE, policies=policies)), on_cue=True)
            self._create(part, order, policies[0], self._template.image_for(policies[0]))
        job = part.job
        return job is not None and (not job.order.on_cue or prestart.is_awaited(snapshot, job, self._work.pod(job)))

    def call_off(self, part: Part, job: NodeJob) -> bool:
        pod = self._work.pod(job)
        if pod and pod.cue == Cue.GO:  # a cue that seemed to fail has arrived after all
            return True
        with _unless_forbidden():
            if pod and not (pod.answer or pod.cue or self._work.cue(pod, Cue.OFF)):
                return part.sleep(FIRST_PAUSE)
        self._work.put_away(job, keep_log=False)
        part.job = None
        return True

    def _give_cue(self, part: Part, job: NodeJob, wanted: Order, image: str) -> bool:
        pod = self._work.pod(job)
        fits = job.image == image and prestart.does_the_same(job.order, wanted)
        if pod and pod.started and fits and not (pod.answer or pod.cue):
            self._channel.require_permit()
            with _unless_forbidden():
                if not self._work.cue(pod, Cue.GO):
                    return part.sleep(FIRST_PAUSE)
                self._announce(job)
                return True
        return self.call_off(part, job)

    # Any other

    def _is_crowded(self, revision: str) -> bool:
        orders = (job.order for job in self._view.jobs.copy().values())
        return sum(one.work is Work.PREPARE and one.revision == revision for one in orders) >= stall.PREPARING_AT_ONCE

    def follow(self, part: Part, job: NodeJob, verdict: Verdict) -> bool:
        snapshot, pod = verdict.snapshot, self._work.pod(job)
        if answer := job_outcomes.ending(snapshot, job, pod):
            self._take_answer(part, job, snapshot, answer, pod)
            return True
        if not snapshot.slot and not self._is_wanted(job, pod, verdict):
            self._work.put_away(job, keep_log=job.order.work is Work.ACTIVATE)
            part.job = None
            return True
        return not self._herald.publish(verdict, job_outcomes.meanwhile(snapshot, verdict.decision, job, pod)) or (
            part.sleep(_JOB_POLL_SECONDS)
        )

    def _is_wanted(self, job: NodeJob, pod: JobPod | None, verdict: Verdict) -> bool:
        snapshot, policy = verdict.snapshot, job_outcomes.policy_of(verdict.snapshot, job.order)
        started = pod is not None and pod.started > 0
        if job.order.work is Work.OBSERVE:
            return started or verdict.decision.step is Step.OBSERVE
        if job.order.work is not Work.PREPARE:
            return True
        if policy is None or snapshot.run.winding_down or not snapshot.node.ready:
            return False
        return started or (policy in triage(snapshot).due and job.image == self._template.image_for(policy))

    def _take_answer(self, part: Part, job: NodeJob, snapshot: Snapshot, answer: Answer, pod: JobPod | None) -> None:
        order = job.order
        if answer.reading:
            self._view.node_jobs.store(order, answer.reading)
            self._fleet.was_read([order.node])
            part.image = job.image
        if answer.download_failed:
            self._sources.doubt(order.revision)
        part.progress = job_outcomes.after(snapshot, part.progress, job, answer, pod.cause if pod else "")
        started = pod is not None and pod.started > 0
        part.job, part.answered = (
            None,
            (job, started if order.work is not Work.OBSERVE else started and bool(answer.fault)),
        )
        facts = part.progress.facts
        if part.progress.obstacle:
            part.no_job_before = time.monotonic() + _UNREADABLE_SECONDS
        elif not answer.reading or answer.download_failed or (facts and facts.busy):
            part.no_job_before = time.monotonic() + _JOB_POLL_SECONDS
        result = "success" if answer.reading and not answer.fault else "failed"
        seconds = (pod.ended or snapshot.now) - pod.started if pod and pod.started else 0
        self._channel.journal(
            "info" if result == "success" else "warning",
            f"the Job to {order.work} has ended",
            count="flash_ended" * order.is_flash,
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
