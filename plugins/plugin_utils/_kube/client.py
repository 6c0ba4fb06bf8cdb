"""HTTP calls to the API server, with paging, brief retries and errors that a person can read."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlencode

from ...module_utils import _urls
from ...module_utils._errors import FleetError
from .._rules.objects.node import FIELD_MANAGER
from .._text import Json
from .connection import Connection
from .credentials import Credential

with suppress(ImportError):  # transport.pool says what is missing
    import urllib3

WATCH_SECONDS = 60  # a connection that dies without a word is noticed soon after this
_PAGE = 100
_ATTEMPTS = 3
_SECONDS = 30  # for an answer
_SKEW_SECONDS = 3
_LONGEST_QUIET_SECONDS = 30


class ApiError(FleetError):
    """A call that failed. `status` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, message: str, status: int = 0, body: Json | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = body or {}

    @property
    def is_transient(self) -> bool:
        return self.status in (0, 408, 429) or self.status >= 500


@contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    """Like `suppress`, for the API server's answers with one of these statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


@contextmanager
def temporary_client(options: Mapping[str, Any], *, timeout: float = _SECONDS) -> Iterator[Client]:
    """A client with a scratch folder of its own, which goes when the block ends."""
    with tempfile.TemporaryDirectory(prefix="ttfleet-") as scratch:
        yield Client(options, scratch, timeout=timeout)


class StrategicPatch(Json):
    """The body of a PATCH that merges lists by their keys, such as a Node's conditions by their type."""


class Client:
    def __init__(
        self, options: Mapping[str, Any], scratch: str, *, timeout: float = _SECONDS, shared: bool = False
    ) -> None:
        self._options = options
        self._timeout = timeout
        self._connection = Connection(options, scratch, shared=shared)
        self.server = _urls.shown(self._connection.url)
        """The server's URL, as a message may show it."""
        self._clock_offset = self._quiet_until = 0.0
        self.on_answer: Callable[[Json], None] = lambda _: None
        self.waiting: Callable[[], AbstractContextManager[None]] = nullcontext
        """Surrounds each wait for the server, for a caller whose other threads can go on meanwhile."""

    def now(self) -> float:
        """The API server's time, so that runs on machines whose clocks differ agree on a heartbeat's age."""
        return time.time() + self._clock_offset

    def credentials(self) -> list[str]:
        """What it authenticates with, for whoever must keep that out of a report."""
        return [self._connection.credential().authorization.partition(" ")[2], self._options.get("password", "")]

    def get(self, path: str, *, attempts: int = _ATTEMPTS) -> Json | None:
        with tolerating(404):
            return self.call("GET", path, attempts=attempts)
        return None

    def items(self, path: str, **query: str) -> Iterator[Json]:
        for page in self.pages(path, **query):
            yield from page.get("items") or ()

    def watch(self, path: str, version: str, **query: str) -> Iterator[Json]:
        """The events after `version`, for WATCH_SECONDS. The version "0" begins with every object that there is."""
        query |= {"watch": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        if version != "0":  # with both, Kubernetes 1.34 streams a list, which it refuses over an old etcd
            query["allowWatchBookmarks"] = "true"
        response = self.open("GET", f"{path}?{urlencode(query)}&resourceVersion={version}", stream=True)
        pending = b""
        try:
            for chunk in response.stream(None):
                *lines, pending = (pending + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("message", ""), event["object"].get("code", 500))
                    yield event
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise ApiError(f"the watch of {path} broke off: {error}") from None
        finally:
            response.close()

    def pages(self, path: str, **query: str) -> Iterator[Json]:
        query["limit"] = str(_PAGE)
        while True:
            page = self.call("GET", f"{path}?{urlencode(query)}")
            yield page
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    def call(self, method: str, path: str, body: Json | None = None, *, attempts: int = _ATTEMPTS) -> Json:
        """The server's answer, as JSON. Even a write may be retried, as each carries a precondition or a name."""
        with self.waiting():
            response = self.open(method, path, body, attempts=attempts)
        try:
            answer: Json = json.loads(response.data)
        except ValueError:
            raise ApiError(f"{self.server} does not answer like a Kubernetes API server", response.status) from None
        self.on_answer(answer)
        return answer

    def call_unless(self, statuses: Collection[int], method: str, path: str, body: Json | None = None) -> Json | None:
        """As `call`, but None if the answer is one of `statuses`."""
        with tolerating(*statuses):
            return self.call(method, path, body)
        return None

    def open(self, method: str, path: str, body: Json | None = None, *, attempts: int = 1, stream: bool = False) -> Any:
        for attempt in range(1, attempts + 1):
            if (quiet := self._quiet_until - time.monotonic()) > 0:
                time.sleep(quiet)
            try:
                response = self._send(method, path, body, stream)
            except urllib3.exceptions.HTTPError as error:
                cause = error.__cause__ or error
                said = str(cause).replace(self._connection.url, self.server)
                failure = ApiError(f"cannot reach the Kubernetes API at {self.server}: {said}")
            except (FleetError, TimeoutError) as error:
                failure = ApiError(f"cannot log in to the Kubernetes API at {self.server}: {error}")
            else:
                if response.status < 300:
                    return response
                failure = self._error(method, path, response)
                wait = response.headers.get("Retry-After", "")
                # It holds for every call, unless it may be only a disruption budget that asks for time.
                if wait.isdigit() and not path.partition("?")[0].endswith("/eviction"):
                    self._quiet_until = time.monotonic() + min(int(wait), _LONGEST_QUIET_SECONDS)
            if attempt == attempts or not failure.is_transient:
                break
            time.sleep(0.25 * attempt)
        raise failure

    def _send(self, method: str, path: str, body: Json | None, stream: bool) -> Any:
        credential = self._connection.credential()
        response = self._send_as(credential, method, path, body, stream)
        if response.status == 401 and (renewed := self._connection.credential(refused=credential)) != credential:
            response.close()
            return self._send_as(renewed, method, path, body, stream)
        return response

    def _send_as(self, credential: Credential, method: str, path: str, body: Json | None, stream: bool) -> Any:
        response = self._connection.pool(credential).request(
            method,
            self._connection.url + path,
            body=None if body is None else json.dumps(body),
            headers=self._headers(method, credential, body),
            timeout=urllib3.Timeout(
                connect=min(5, self._timeout), read=WATCH_SECONDS + 15 if stream else self._timeout
            ),
            retries=False,
            preload_content=not stream,
        )
        if date := response.headers.get("Date"):
            offset = parsedate_to_datetime(date).timestamp() + 0.5 - time.time()
            self._clock_offset = offset if abs(offset) > _SKEW_SECONDS else 0
        return response

    def _headers(self, method: str, credential: Credential, body: Json | None) -> Any:
        merge = "strategic-merge-patch" if isinstance(body, StrategicPatch) else "merge-patch"
        headers = urllib3.HTTPHeaderDict(
            {
                "Accept": "application/json",
                "Content-Type": f"application/{merge}+json" if method == "PATCH" else "application/json",
                "User-Agent": FIELD_MANAGER,  # the API server takes the field manager's name from this
            }
        )
        headers.extend(self._connection.headers(credential))
        return headers

    def _error(self, method: str, path: str, response: Any) -> ApiError:
        try:
            body = dict(json.loads(response.data))
        except (ValueError, TypeError):
            body = {}
        if response.status == 401:
            return ApiError(f"the Kubernetes API at {self.server} does not accept the credentials", 401, body)
        said = body.get("message") or response.reason
        return ApiError(f"{method} {path.partition('?')[0]} gave {response.status}: {said}", response.status, body)
