"""A copy of some objects that a watch keeps current, through expiry and outages."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from .._text import Json
from .client import ApiError, Client

_Value = TypeVar("_Value")
_LONGEST_PAUSE = 5


def _name(item: Json) -> str:
    return str(item["metadata"]["name"])


class Cache(Generic[_Value]):
    """The objects under `path`, each as `parse` makes it. One that it makes None is left out.

    `on_change` gets the value before and after, on the watch's thread. A deleted object's last state comes as a
    change of its own. With `optional`, a resource that the cluster does not know has no objects.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        parse: Callable[[Json], _Value | None],
        on_change: Callable[[str, _Value | None, _Value | None], None],
        *,
        key: Callable[[Json], str] = _name,
        optional: bool = False,
        **query: str,
    ) -> None:
        self._client, self._query, self.path = client, query, path
        self._parse, self._on_change, self._key = parse, on_change, key
        self._optional = optional
        self._lock = threading.RLock()
        self._values: dict[str, _Value] = {}
        self._versions: dict[str, int] = {}
        self.problem = f"{path} has not been listed yet"
        """Why the copy may be out of date; empty if it is not."""
        self.is_starting, self.is_missing = True, False
        """Why there is a problem: the first list has yet to end, or the server has no such resource."""

    def start(self, on_problem: Callable[[], None]) -> None:
        """Start the watch's thread, which calls `on_problem` whenever `problem` changes."""
        threading.Thread(target=self._follow, args=(on_problem,), name=f"watch {self.path}", daemon=True).start()

    def get(self, key: str) -> _Value | None:
        return self._values.get(key)

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def copy(self) -> dict[str, _Value]:
        with self._lock:
            return dict(self._values)

    def put(self, item: Json, *, deleted: bool = False) -> None:
        """Take in an object unless a newer one is known. A write's answer thus shows at once, and stays."""
        key, version = self._key(item), int(item["metadata"]["resourceVersion"])
        with self._lock:
            known = self._versions.get(key, 0)
            if version > known:
                self._versions[key] = version
                self._set(key, self._parse(item))
            if deleted and version >= known:
                self._set(key, None)

    def reread(self, key: str, read: Callable[[], object]) -> None:
        """Forget the object if `read` finds none, unless a newer one has come meanwhile."""
        known = self._versions.get(key)
        if not read():
            with self._lock:
                if self._versions.get(key) == known:
                    self._set(key, None)

    def forget(self, key: str) -> None:
        with self._lock:
            self._set(key, None)

    def _set(self, key: str, value: _Value | None) -> None:
        before = self._values.get(key)
        if value is None:
            self._values.pop(key, None)
        else:
            self._values[key] = value
        if value != before:
            self._on_change(key, before, value)

    def _follow(self, on_problem: Callable[[], None]) -> None:
        pause = 0.1
        while True:
            try:
                version = self._list()
                self._set_problem("", on_problem)
                while True:
                    version = self._watch(version)
                    pause = 0.1
            except Exception as error:  # whatever it was, a watch that ended for good would go unnoticed
                status = error.status if isinstance(error, ApiError) else 0
                if status == 404 and self._optional:
                    self._replace({})
                    self._set_problem("", on_problem)
                elif status != 410 and not (status == 429 and pause < _LONGEST_PAUSE):  # as just after a CRD is made
                    self._set_problem(str(error) or repr(error), on_problem, status)
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)

    def _set_problem(self, problem: str, on_problem: Callable[[], None], status: int = 0) -> None:
        self.is_starting, self.is_missing = False, status == 404
        if problem != self.problem:
            self.problem = problem
            on_problem()

    def _list(self) -> str:
        listed = {}
        for page in self._client.pages(self.path, **self._query):
            for item in page.get("items") or ():
                listed[self._key(item)] = int(item["metadata"]["resourceVersion"]), self._parse(item)
        self._replace(listed)
        return str(page["metadata"]["resourceVersion"])

    def _replace(self, listed: dict[str, tuple[int, _Value | None]]) -> None:
        with self._lock:
            self._versions = {key: version for key, (version, _) in listed.items()}
            for key in {*self._values, *listed}:
                self._set(key, listed[key][1] if key in listed else None)

    def _watch(self, version: str) -> str:
        began = time.monotonic()
        for event in self._client.watch(self.path, version, **self._query):
            version = event["object"]["metadata"]["resourceVersion"]
            if event["type"] != "BOOKMARK":
                self.put(event["object"], deleted=event["type"] == "DELETED")
        with self._lock:
            self._versions = {
                key: known for key, known in self._versions.items() if key in self._values or known > int(version)
            }
        time.sleep(max(0, began + 1 - time.monotonic()))  # a proxy may end every watch at once
        return version
