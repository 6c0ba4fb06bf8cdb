"""Runs the checks of a validation that are pods, for a playbook and for the controller alike."""

from __future__ import annotations

from dataclasses import replace

from ...module_utils._urls import scrubbed
from .._rules.planner import validation
from .._rules.planner.progress import CheckPassed, CheckRuns, Event, Failed
from .._rules.policy.model import Policy
from .._rules.policy.validation_checks import Check
from .._rules.snapshot import Fault, Snapshot
from .._rules.states import Reason
from .._text import Json
from . import validation_manifest
from .client import ApiError, Client, tolerating

_ENDING_SECONDS = 120  # after its timeout, for a pod to go
_LONGEST_CAUSE = 400
_UNSCHEDULED = ("PodScheduled", "False")


class ValidationJobs:
    def __init__(self, client: Client) -> None:
        self._client = client

    def refusal(self, policy: Policy, namespace: str) -> str:
        """Why the cluster would not run the policy's pods; empty if it would, or if we may not ask."""
        for index, check in enumerate(policy.checks):
            try:
                if not check.command:
                    self._create(namespace, "ttfleet-validate-trial", "trial", check, "&dryRun=All")
            except ApiError as error:
                if error.status != 403 and not error.is_transient:
                    return f"spec.upgradePolicy.validation[{index}].podTemplate: {_message(error)}"
        return ""

    def advance(self, snapshot: Snapshot, check: Check) -> Event:
        """Start the check's Job, or see how far it is. A verdict waits until no pod can have a device open."""
        running = validation.running(snapshot, check)
        if snapshot.progress.check != running:
            return CheckRuns(running)  # first, so that a call whose answer is lost is repeated under the same name
        node, namespace = snapshot.node.name, snapshot.run.namespace
        name, selector = validation_manifest.job_name(node, check, running.began), validation_manifest.selector(node)
        jobs = {job["metadata"]["name"]: job for job in self._client.items(_jobs(namespace), labelSelector=selector)}
        pods = list(self._client.items(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector))
        alive = [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]
        job, log = jobs.pop(name, None), f"kubectl logs -n {namespace} job/{name}"
        for other_name, other in jobs.items():
            if not _ending(other):  # of a run that was cut off
                self._delete(namespace, other_name)

        ending = _ending(job) if job else {}
        if ending.get("type") == "Complete":
            return CheckPassed(check.id)
        is_late = snapshot.now > running.began + check.timeout + _ENDING_SECONDS
        if is_late or (ending.get("reason") == "DeadlineExceeded" and not alive):
            return _failed("; ".join(filter(None, (f"it did not finish within {check.timeout} s", running.delay))))
        if ending and not alive:
            own = (pod for pod in pods if pod["metadata"]["labels"].get("batch.kubernetes.io/job-name") == name)
            return _failed(f"{next(map(_why_failed, own), 'its pod was deleted')} ({log})")
        if job is None and not alive:
            try:
                self._create(namespace, name, node, check)
            except ApiError as error:
                if error.is_transient:
                    raise
                return _failed(f"its Job was refused: {_message(error)}")
        if ending or (job and any("deletionTimestamp" in pod["metadata"] for pod in alive)):
            return CheckRuns(running)
        return CheckRuns(replace(running, delay=_delay(job, alive)))

    def stop(self, snapshot: Snapshot) -> None:
        """Delete the node's Jobs that have yet to end. Without the right to, they end at their timeout."""
        namespace, selector = snapshot.run.namespace, validation_manifest.selector(snapshot.node.name)
        with tolerating(403):
            for job in self._client.items(_jobs(namespace), labelSelector=selector):
                if not _ending(job):
                    self._delete(namespace, job["metadata"]["name"])

    def delete_all(self, namespace: str) -> None:
        """Delete every node's validation Jobs, and so their logs."""
        for job in self._client.items(_jobs(namespace), labelSelector=validation_manifest.SELECTOR):
            self._delete(namespace, job["metadata"]["name"])

    def _create(self, namespace: str, name: str, node: str, check: Check, query: str = "") -> None:
        try:
            manifest = validation_manifest.manifest(name, node, check)
        except (AttributeError, KeyError, TypeError):
            raise ApiError("a field of the pod's volumes, mounts or resources has the wrong type", 400) from None
        with tolerating(409):  # not by `call`, which would show a dry run's answer to the caches
            self._client.open("POST", f"{_jobs(namespace)}?fieldValidation=Strict{query}", manifest)

    def _delete(self, namespace: str, name: str) -> None:
        self._client.call_unless((404,), "DELETE", f"{_jobs(namespace)}/{name}", {"propagationPolicy": "Background"})


def _jobs(namespace: str) -> str:
    return f"/apis/batch/v1/namespaces/{namespace}/jobs"


def _ending(job: Json) -> Json:
    """The condition that says how the Job has ended; empty until it has."""
    conditions = job.get("status", {}).get("conditions", ())
    return next((one for one in conditions if one["type"] in ("Complete", "Failed") and one["status"] == "True"), {})


def _delay(job: Json | None, alive: list[Json]) -> str:
    """What keeps the Job's pod from running; empty if nothing is known to."""
    if job is None:
        return "the pod of an earlier try has yet to end" if alive else ""
    if not (alive or job.get("status", {}).get("active") or job.get("status", {}).get("conditions")):
        return "its Job has no pod yet, as when a namespace forbids privileged ones"
    for status in (pod["status"] for pod in alive):
        waiting = [container.get("state", {}).get("waiting", {}) for container in _containers(status)]
        unplaced = [one for one in status.get("conditions", ()) if (one["type"], one["status"]) == _UNSCHEDULED]
        for cause in (*waiting, *unplaced):
            if cause.get("message"):
                return _shown(f"its pod waits: {cause.get('reason', '')}: {cause['message']}")
    return ""


def _why_failed(pod: Json) -> str:
    for container in _containers(pod["status"]):
        if (end := container.get("state", {}).get("terminated", {})).get("exitCode"):
            said = f": {end['message']}" if end.get("message") else ""
            return _shown(f"container {container['name']} exited with code {end['exitCode']}{said}")
    return _shown(f"its pod failed: {pod['status'].get('message') or pod['status'].get('reason') or 'no cause given'}")


def _containers(status: Json) -> list[Json]:
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _message(error: ApiError) -> str:
    return _shown(str(error.body.get("message") or error))


def _shown(text: str) -> str:
    return scrubbed(" ".join(text.split()))[:_LONGEST_CAUSE]


def _failed(message: str) -> Failed:
    return Failed(Fault(message, reason=Reason.VALIDATION_FAILED))
