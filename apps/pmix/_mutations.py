"""What the webhook changes in a Job and in a pod, as JSON patches."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping, Sequence

from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._text import Json
from . import _labels
from ._labels import JOBSET, NAMESPACE, Job, Seat
from ._ranks import INIT

Seating = Callable[[Seat, Sequence[int]], tuple[Seat, Job]]
_FOR_ITS_PODS = (_labels.RANK, _labels.CONTAINER_RANKS, _labels.INIT_DEPTH)
_LONGEST_LABEL = 63


def for_job(job: Json) -> tuple[list[Json], str]:
    """The patch for a Job, and what is wrong with the Job, for which its pods will be denied."""
    metadata, template = job["metadata"], job["spec"]["template"].get("metadata") or {}
    labels = metadata.get("labels") or {}
    if labels.get(_labels.ENABLED) != "true":
        return [], ""
    own = {NAMESPACE: _namespace(metadata)}  # also in place of one that was copied from another Job
    passed_on = {
        **{key: labels[key] for key in _FOR_ITS_PODS if key in labels},
        **(template.get("labels") or {}),
        **own,
    }
    problem = Job.from_object(job).problem
    annotations = {**(metadata.get("annotations") or {}), _labels.WARNING: problem}
    return [
        _put("/metadata/labels", labels | own),
        _put("/metadata/annotations", {k: v for k, v in annotations.items() if v or k != _labels.WARNING}),
        _put("/spec/template/metadata", {**template, "labels": passed_on}),
    ], problem


def for_pod(pod: Json, home: str, seating: Seating, environment: Mapping[str, str]) -> list[Json]:
    metadata, spec = pod["metadata"], pod["spec"]
    labels, containers = metadata.get("labels") or {}, spec["containers"]
    if NAMESPACE not in labels:
        return []
    asked, depth = _labels.asked_ranks(labels, len(containers)), _labels.number(labels, _labels.INIT_DEPTH)
    seat, founder = seating(Seat.for_new(pod, home), asked)

    def wire(path: str, container: Json, namespace: str, rank: int) -> Json:
        own = {**environment, "PMIX_NAMESPACE": namespace, "PMIX_RANK": str(rank)}
        theirs = (entry for entry in container.get("env") or () if entry["name"] not in own)
        # Ours first, so that theirs can refer to $(PMIX_RANK).
        return _put(f"{path}/env", [*({"name": name, "value": value} for name, value in own.items()), *theirs])

    patch = [_put("/metadata/annotations", {**(metadata.get("annotations") or {}), _labels.SEAT: seat.dumps()})]
    ranks = seat.ranks if _labels.CONTAINER_RANKS in labels else seat.ranks * len(containers)
    for place, (container, rank) in enumerate(zip(containers, ranks, strict=False)):
        patch.append(wire(f"/spec/containers/{place}", container, seat.namespace, rank))
    rank = seat.ranks[0] // len(seat.ranks)
    init_containers = [] if depth is None else (spec.get("initContainers") or [])[: depth + 1]
    for place, container in enumerate(init_containers):
        if {one // len(seat.ranks) for one in seat.ranks} != {rank}:
            raise InputError(f"{_labels.CONTAINER_RANKS} is malformed: init containers need blocks, as 0-1 and 2-3")
        if rank >= founder.init_size:
            raise InputError(f"rank {rank} is out of range for {_labels.INIT_SIZE}={founder.init_size}")
        patch.append(wire(f"/spec/initContainers/{place}", container, f"{seat.namespace}{INIT}{place}", rank))
    return patch


def environment_for(sample: Mapping[str, str], host: str, port: int) -> dict[str, str]:
    """The environment that OpenPMIx gives a local rank, rewritten for a rank in another pod."""
    address = f"tcp6://[{host}]:{port}" if ":" in host else f"tcp4://{host}:{port}"
    moved = {name: f"{uri.partition(';')[0]};{address}" for name, uri in sample.items() if "_SERVER_URI" in name}
    return {**sample, **moved, **{name: "/tmp" for name in sample if name.endswith("_TMPDIR")}}


def _namespace(metadata: Json) -> str:
    labels = metadata["labels"]
    if name := labels.get(f"{JOBSET}jobset-name"):
        owners = (owner["uid"] for owner in metadata.get("ownerReferences") or () if owner["kind"] == "JobSet")
        uid = labels.get(f"{JOBSET}jobset-uid") or next(owners, "")
        tail = f"-{uid[:36]}-{labels.get(f'{JOBSET}restart-attempt', '')[:9] or 0}"
    else:
        name, tail = metadata.get("name") or metadata.get("generateName", "job"), f"-{secrets.token_hex(4)}"
    return f"pmix-{name}"[: _LONGEST_LABEL - len(tail)].rstrip("-.") + tail


def _put(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}
