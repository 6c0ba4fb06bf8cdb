"""The pods of node Jobs, and following their logs."""

from __future__ import annotations

import queue
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

import urllib3

from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._jobs import job_manifest
from ...plugins.plugin_utils._jobs.job_states import own_container
from ...plugins.plugin_utils._jobs.protocol import ORDER_VARIABLE, Order
from ...plugins.plugin_utils._kube.client import WATCH_SECONDS, ApiError, Client
from ...plugins.plugin_utils._rules.policy.component import Kind
from ...plugins.plugin_utils._rules.selectors import label_value
from ...plugins.plugin_utils._text import Json, printable, seconds_of
from ._output import Colour, paint

_MOST_STREAMS = 8
_TAIL_LINES = 200


@dataclass(frozen=True)
class WorkPod:
    name: str
    container: str
    node: str
    kind: str
    policy: str
    phase: str
    restarts: int
    created: float

    @classmethod
    def from_object(cls, pod: Json) -> WorkPod | None:
        """None if the pod has no order. The order is read, since not every kind of work has a label for its policy."""
        container, status, metadata = own_container(pod["spec"]), pod.get("status", {}), pod["metadata"]
        variables = {variable["name"]: variable.get("value", "") for variable in container.get("env", ())}
        try:
            order = Order.loads(variables.get(ORDER_VARIABLE, ""))
        except InputError:
            return None
        restarts = sum(container.get("restartCount", 0) for container in status.get("containerStatuses", ()))
        phase, created = status.get("phase", "Pending"), seconds_of(metadata["creationTimestamp"])
        return cls(metadata["name"], container["name"], order.node, order.kind, order.policy, phase, restarts, created)


def pods(client: Client, namespace: str, kind: Kind, node: str | None = None) -> list[WorkPod]:
    """The pods that do one kind of work, the newest first."""
    selector = job_manifest.SELECTOR + (f",ttfleet.io/node={label_value(node)}" if node else "")
    found = map(WorkPod.from_object, client.items(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector))
    return sorted((pod for pod in found if pod and pod.kind == kind.name), key=lambda pod: -pod.created)


def follow(client: Client, namespace: str, pods: Sequence[WorkPod]) -> int:
    """Print the logs: of ended pods in turn, oldest first, and of running ones together. Returns the exit code."""
    chosen = sorted(pods, key=lambda pod: (pod.phase != "Running", pod.phase != "Failed"))[:_MOST_STREAMS]
    if len(pods) > len(chosen):
        print(f"Showing {len(chosen)} of {len(pods)} pods; name a node to see its own.", file=sys.stderr)
    news: queue.Queue[tuple[WorkPod, str | ApiError | None]] = queue.Queue()

    def read(some: Sequence[WorkPod]) -> None:
        for pod in some:
            try:
                for line in _lines(client, namespace, pod):
                    news.put((pod, line))
            except ApiError as error:
                news.put((pod, error))
            finally:
                news.put((pod, None))

    ended = sorted((pod for pod in chosen if pod.phase != "Running"), key=lambda pod: pod.created)
    for some in (ended, *([pod] for pod in chosen if pod.phase == "Running")):
        threading.Thread(target=read, args=(some,), daemon=True).start()
    open_streams, code = len(chosen), 0
    while open_streams:
        pod, item = news.get()
        if item is None:
            open_streams -= 1
        elif isinstance(item, ApiError):
            print(printable(f"ttfleet: {pod.name}: {item}"), file=sys.stderr)
            code = 1
        else:
            print(paint(f"[{pod.name}]", Colour.DIM), printable(item), flush=True)
    return code


def _lines(client: Client, namespace: str, pod: WorkPod) -> Iterator[str]:
    query, pending = {"container": pod.container, "follow": "true", "tailLines": _TAIL_LINES}, b""
    while True:
        response = client.open(
            "GET", f"/api/v1/namespaces/{namespace}/pods/{pod.name}/log?{urlencode(query)}", stream=True
        )
        try:
            for chunk in response.stream(None):
                *lines, pending = (pending + chunk).split(b"\n")
                yield from (line.decode(errors="replace").rstrip("\r") for line in lines)
            break
        except urllib3.exceptions.ReadTimeoutError:  # a flash is silent for minutes; ask again from within the silence
            query["sinceSeconds"] = WATCH_SECONDS // 2
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise ApiError(f"its log broke off: {error}") from None
        finally:
            response.close()
    if pending:
        yield pending.decode(errors="replace")
