"""A node Job and its pod, as far as the controller needs them, and what the pod's status means."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ...module_utils._errors import InputError
from .._rules.snapshot import Fault
from .._text import Json, seconds_of
from .job_manifest import ATTEMPT, CUE, READ
from .protocol import ORDER_VARIABLE, Answer, Order, Work

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable")
_START_FAILURES = ("StartError", "ContainerCannotRun")
_CONTAINER_NAMES = ("flash", "unload", "builder", *Work)
_KILLED = (129, 137, 143, 255)


@dataclass(frozen=True)
class NodeJob:
    name: str
    uid: str
    order: Order
    image: str
    created: float
    finished: bool
    read: bool

    @classmethod
    def from_object(cls, job: Json) -> NodeJob | None:
        """None for one that this release cannot read. The host's lock keeps its work apart from ours."""
        metadata, container = job["metadata"], own_container(job["spec"]["template"]["spec"])
        variables = {one["name"]: one.get("value", "") for one in container.get("env", ())}
        try:
            order = Order.loads(variables.get(ORDER_VARIABLE, ""))
        except InputError:
            return None
        created, read = seconds_of(metadata["creationTimestamp"]), READ in metadata.get("labels", {})
        return cls(metadata["name"], metadata["uid"], order, container["image"], created, is_finished(job), read)


@dataclass(frozen=True)
class JobPod:
    attempt: str
    node: str
    started: float = 0
    ended: float = 0
    answer: Answer | None = None
    """Once it has ended. An empty one says that the outcome is not known."""
    cause: str = ""
    """Why it has not started, or why it left no answer."""
    cannot_pull: bool = False
    ready: bool = False
    cue: str = ""
    name: str = ""
    version: str = field(default="", compare=False)

    @classmethod
    def from_object(cls, pod: Json) -> JobPod:
        metadata = pod["metadata"]
        return replace(
            cls._from_status(pod),
            ready=bool(own_status(pod).get("ready")),
            cue=metadata.get("annotations", {}).get(CUE, ""),
            name=metadata.get("name", ""),
            version=metadata.get("resourceVersion", ""),
        )

    @classmethod
    def _from_status(cls, pod: Json) -> JobPod:
        status, container = pod.get("status", {}), own_container(pod["spec"])
        state: Json = own_status(pod).get("state", {})
        identity = pod["metadata"]["labels"].get(ATTEMPT, ""), pod["spec"].get("nodeName", "")
        if (end := state.get("terminated")) is not None:
            answer = Answer.loads(end.get("message", "")) or _without_answer(end, container["image"])
            times = (seconds_of(end.get(key)) for key in ("startedAt", "finishedAt"))
            return cls(*identity, next(times), next(times), answer, f"{end.get('reason')}, exit code {end['exitCode']}")
        if status.get("phase") == "Failed":
            return cls(*identity, answer=Answer(), cause=_said(status))
        if "running" in state:
            return cls(*identity, started=seconds_of(state["running"].get("startedAt")))
        waiting = state.get("waiting", {})
        if "executable file" in waiting.get("message", ""):  # some runtimes never call such a container ended
            return cls(*identity, answer=_not_ours(container["image"], _said(waiting)))
        return cls(*identity, cause=_said(waiting), cannot_pull=waiting.get("reason") in _PULL_FAILURES)


def own_container(spec: Json) -> Json:
    """Our container in a node Job's pod. A webhook may have put others before it, with a copy of its environment."""

    def likeness(container: Json) -> tuple[bool, bool]:
        has_order = any(one["name"] == ORDER_VARIABLE for one in container.get("env", ()))
        return has_order, container.get("name") in _CONTAINER_NAMES

    return dict(max(spec["containers"], key=likeness))


def own_status(pod: Json) -> Json:
    """The status of our container; empty until the kubelet reports. It lists them by name, not as the spec does."""
    name = own_container(pod["spec"]).get("name")
    return next((one for one in pod.get("status", {}).get("containerStatuses", ()) if one.get("name") == name), {})


def is_finished(job: Json) -> bool:
    conditions = job.get("status", {}).get("conditions", ())
    return any(one["type"] in ("Complete", "Failed") and one["status"] == "True" for one in conditions)


def _without_answer(end: Json, image: str) -> Answer:
    """The answer for a container that left none. Ours leaves one first, so one that ends by itself is not ours."""
    by_itself = end.get("reason") in ("Completed", "Error") and end["exitCode"] not in _KILLED
    if by_itself or end.get("reason") in _START_FAILURES:
        return _not_ours(image, f"{_said(end)}, exit code {end['exitCode']}")
    return Answer()


def _not_ours(image: str, cause: str) -> Answer:
    advice = "a custom image must be built from ttfleet-node, and the vendor's images do not work"
    return Answer(fault=Fault(f"the image {image} does not run `ttfleet node` ({cause}); {advice}"))


def _said(status: Json) -> str:
    return ": ".join(filter(None, (status.get("reason"), status.get("message", "")[:400].strip())))
