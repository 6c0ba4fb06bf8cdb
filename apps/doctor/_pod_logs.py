"""The ends of our pods' logs, within limits of size and time."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import urlencode

import urllib3

from ...plugins.plugin_utils._kube.client import ApiError, Client
from ...plugins.plugin_utils._rules.states import COMPONENT
from ...plugins.plugin_utils._text import Json, printable, seconds_of
from ._archive import Archive

MOST_LINES = 10_000
MOST_BYTES = 1 << 20
MOST_BYTES_IN_ALL = 32 << 20
MOST_SECONDS = 120
_AT_ONCE = 8


@dataclass(frozen=True)
class Log:
    namespace: str
    pod: str
    container: str
    previous: bool

    @property
    def name(self) -> str:
        return f"logs/{self.namespace}/{self.pod}/{self.container}{'.previous' if self.previous else ''}.log"


def logs_of(pods: Iterable[Json]) -> list[Log]:
    """The pods' logs, the most telling first: the controller's, then those of pods in trouble, and the newest."""

    def rank(pod: Json) -> tuple[bool, bool, float]:
        metadata, status = pod["metadata"], pod.get("status", {})
        is_calm = status.get("phase") != "Failed" and not any(one.get("restartCount") for one in _containers(pod))
        return metadata["labels"][COMPONENT] != "controller", is_calm, -seconds_of(metadata.get("creationTimestamp"))

    return [log for pod in sorted(pods, key=rank) for log in _logs(pod)]


def gather(client: Client, archive: Archive, logs: list[Log]) -> list[ApiError]:
    """Add the logs to the archive. Returns the errors, which the archive notes too."""
    deadline, room, errors = time.monotonic() + MOST_SECONDS, MOST_BYTES_IN_ALL, []
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for start in range(0, len(logs), _AT_ONCE):
            if room <= 0 or time.monotonic() > deadline:
                limits = f"{MOST_BYTES_IN_ALL >> 20} MiB or {MOST_SECONDS} s"
                archive.problems["logs"] = f"the last {len(logs) - start} were left out, at the limit of {limits}"
                break
            readings = [(log, pool.submit(_tail, client, log, deadline)) for log in logs[start : start + _AT_ONCE]]
            for log, reading in readings:
                try:
                    text, is_cut = reading.result()
                except ApiError as error:
                    archive.problems[log.name] = str(error)
                    errors.append(error)
                    continue
                archive.add_text(log.name, printable(text))
                if is_cut:
                    archive.problems[log.name] = "only its end is here"
                room -= len(text)
    return errors


def _containers(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _logs(pod: Json) -> Iterator[Log]:
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    for container in _containers(pod):
        has_ended_before = bool(container.get("restartCount") or container.get("lastState"))
        if has_ended_before or "waiting" not in container.get("state", {}):
            yield Log(namespace, name, container["name"], previous=False)
        if has_ended_before:
            yield Log(namespace, name, container["name"], previous=True)


def _tail(client: Client, log: Log, deadline: float) -> tuple[str, bool]:
    """The end of a log, and whether more came before it. The API's own limitBytes would keep the start."""
    query = {"container": log.container, "tailLines": MOST_LINES, **({"previous": "true"} if log.previous else {})}
    response = client.open(
        "GET", f"/api/v1/namespaces/{log.namespace}/pods/{log.pod}/log?{urlencode(query)}", stream=True
    )
    end, size = b"", 0
    try:
        for chunk in response.stream(MOST_BYTES):
            end, size = (end + chunk)[-MOST_BYTES:], size + len(chunk)
            if time.monotonic() > deadline:
                raise ApiError("there was no time to read it to its end")
    except (urllib3.exceptions.HTTPError, OSError) as error:
        raise ApiError(f"it broke off: {error}") from None
    finally:
        response.close()
    if size > MOST_BYTES:  # half a line could hold half a secret, which no rule would know for one
        end = end.partition(b"\n")[2]
    return end.decode(errors="replace"), size > MOST_BYTES or end.count(b"\n") >= MOST_LINES
