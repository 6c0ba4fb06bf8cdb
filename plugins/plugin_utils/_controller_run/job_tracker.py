"""Turns the planner's steps on a host into Jobs, and follows their pods."""

from __future__ import annotations

import uuid
from dataclasses import replace

from .._jobs import job_manifest
from .._jobs.job_states import JobPod, NodeJob
from .._jobs.protocol import Answer, Cue, Order, Work
from .._kube.cache import Cache
from .._rules.decision import Decision, Step
from .._rules.objects.node_report import Baseline
from .._rules.planner import validation
from .._rules.policy import host_command
from .._rules.policy.component import Staging
from .._rules.policy.model import Policy
from .._rules.snapshot import Snapshot
from .._text import Json
from .download_checks import DownloadChecks
from .watched_cluster import WatchedCluster

WORK = {
    Step.OBSERVE: Work.OBSERVE,
    Step.PREPARE: Work.PREPARE,
    Step.ACTIVATE: Work.ACTIVATE,
    Step.REBOOT: Work.REBOOT,
    Step.VALIDATE: Work.VALIDATE,
    Step.ROLL_BACK: Work.ROLL_BACK,
    Step.RESUME: Work.RESUME,
    Step.TELL_SLURM: Work.SLURM,
}
_TIMEOUTS = {Work.OBSERVE: 300, Work.REBOOT: 900}


def policy_for(snapshot: Snapshot, decision: Decision) -> Policy | None:
    """The policy that the step's Job serves. It is only one, since each may have its own image."""
    if decision.step is Step.PREPARE:
        prepared = snapshot.progress.prepared
        return next(one for one in decision.policies if one.component.prepares and one.revision not in prepared)
    return decision.policies[0] if decision.step in (Step.ACTIVATE, Step.VALIDATE, Step.ROLL_BACK) else None


class JobTracker:
    def __init__(self, watched: WatchedCluster, downloads: DownloadChecks) -> None:
        self._watched, self._downloads = watched, downloads
        self._last_seen: dict[str, JobPod | None] = {}
        self.pods = Cache(
            watched.client,
            watched.node_jobs.pods_path,
            JobPod.from_object,
            self._pod_changed,
            key=lambda pod: pod["metadata"]["labels"].get(job_manifest.ATTEMPT, ""),
            labelSelector=job_manifest.SELECTOR,
        )

    def order(self, snapshot: Snapshot, decision: Decision) -> Order:
        node, progress, work = snapshot.node, snapshot.progress, WORK[decision.step]
        policy, report = policy_for(snapshot, decision), self._watched.reports.get(node.name)
        order = Order(
            work,
            node.name,
            attempt=uuid.uuid4().hex[:16],
            timeout=_TIMEOUTS.get(work, snapshot.run.work_timeout),
            baseline=Baseline(report.generation if report else 0, node.boot_id),
            slot_since=snapshot.slot.since if snapshot.slot and snapshot.owns_slot else None,
            prepared=tuple(sorted(progress.prepared)),
            rebooted=progress.rebooted,
            programs=tuple(validation.programs(snapshot)),
        )
        if policy is None:
            inputs = decision.inputs or {}
            return replace(order, inputs=inputs, timeout=inputs.get("reboot_timeout") or order.timeout)
        inputs = self._inputs(snapshot, decision, policy)
        order = replace(order, kind=policy.kind.name, policy=policy.name, revision=policy.revision, inputs=inputs)
        if work is Work.PREPARE:
            return order
        own_timeout = (
            decision.check.timeout + host_command.MARGIN_SECONDS if decision.check else policy.component.timeout
        )
        return replace(order, timeout=own_timeout or order.timeout)

    def pod(self, job: NodeJob) -> JobPod | None:
        """The Job's pod; None until there is one. A pod that is gone counts as ended, with an empty answer."""
        attempt, jobs = job.order.attempt, self._watched.node_jobs
        last, pod = self._last_seen.setdefault(attempt, None), self.pods.get(attempt)
        if last and last.answer:
            return last
        listed = self._watched.jobs.get(job.name)
        if pod or (listed and not listed.finished and not last):
            self._last_seen[attempt] = self._last_seen[attempt] or pod
            return pod
        # The pod has been deleted, or its watch is behind that of the Jobs.
        stored, pod = jobs.read(job.name), jobs.pod(job)
        if pod or (stored and stored.uid == job.uid and not stored.finished and not last):
            return pod
        return JobPod(attempt, job.order.node, answer=Answer(), cause="its pod was deleted")

    def cue(self, pod: JobPod, cue: Cue) -> bool:
        if changed := self._watched.node_jobs.cue(pod, cue):
            self.pods.put(changed)
        return changed is not None

    def put_away(self, job: NodeJob, *, keep_log: bool) -> None:
        jobs = self._watched.node_jobs
        (jobs.mark_read if keep_log else jobs.delete)(job)
        self._watched.jobs.forget(job.name)
        self.pods.forget(job.order.attempt)
        self._last_seen.pop(job.order.attempt, None)

    def _inputs(self, snapshot: Snapshot, decision: Decision, policy: Policy) -> Json:
        stage = {"stage": snapshot.slot.validation} if snapshot.slot else {}
        if check := decision.check:
            return {"name": check.name, "id": check.id, "command": check.command, "timeout": check.timeout, **stage}
        if decision.step is Step.ROLL_BACK:
            return {**(decision.inputs or {}), **stage}
        downloads = decision.step is Step.PREPARE and policy.has_download
        url, digest = (self._downloads.location(policy), self._downloads.digest(policy)) if downloads else ("", "")
        signing = job_manifest.SIGNING_FILES if policy.spec.get("signing", {}).get("secretRef") else ("", "")
        staging = Staging(url, digest or policy.sha256, *signing)
        return policy.component.role_inputs(staging, decision.policies) | (decision.inputs or {})

    def _pod_changed(self, attempt: str, before: JobPod | None, after: JobPod | None) -> None:
        if after and attempt in self._last_seen:
            self._last_seen[attempt] = after  # a deleted pod's answer is kept
        self._watched.tell(*(pod.node for pod in (before, after) if pod))
