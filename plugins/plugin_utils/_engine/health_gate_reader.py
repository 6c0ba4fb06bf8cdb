"""Reads health gates. One process of a run keeps at it, and shares the readings with the others through a file."""

from __future__ import annotations

import base64
import json
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from urllib.parse import quote, urlencode, urlsplit

from ...module_utils import _urls
from ...module_utils._errors import FleetError
from ...module_utils._files import write_atomically
from .. import _web
from .._kube import objects
from .._kube.client import ApiError, Client
from .._rules.objects.pods import DEFAULT_NAMESPACE
from .._rules.policy.health_gates import Gate, GateReading, why_partial
from .._rules.policy.model import Policy

PERIOD_SECONDS = 2
_TIMEOUT_SECONDS = 10
_MOST_BYTES = 16 << 20
_FILE = "gates"


def load(folder: Path) -> dict[str, GateReading]:
    try:
        return {key: GateReading(**one) for key, one in json.loads((folder / _FILE).read_bytes()).items()}
    except FileNotFoundError:
        return {}


class GateWatch:
    def __init__(
        self, folder: Path, client: Client | None, now: Callable[[], float], *, namespace: str = DEFAULT_NAMESPACE
    ) -> None:
        """`namespace` is ttfleet's own, the only one in which a gate's Secret is looked for."""
        self._folder, self._client, self._now, self._namespace = folder, client, now, namespace
        self._readings = load(folder)
        self._wanted: dict[str, Gate] = {}
        self._reading: set[str] = set()
        self._answered_at: dict[str, float] = {}
        self._lock = threading.Lock()

    def read_now(self, policies: Iterable[Policy]) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._read, self._want(policies)))

    def poll(self, policies: Iterable[Policy], period: float = PERIOD_SECONDS) -> None:
        """Start reading the gates that are due. Each has a thread of its own, so this never waits."""
        for gate in self._want(policies):
            if gate.id not in self._reading and time.monotonic() >= self._answered_at.get(gate.id, -period) + period:
                self._reading.add(gate.id)
                threading.Thread(target=self._read, args=(gate,), daemon=True).start()

    def _want(self, policies: Iterable[Policy]) -> Sequence[Gate]:
        self._wanted = {gate.id: gate for policy in policies if policy.served for gate in policy.health_gates}
        self._answered_at = {key: at for key, at in self._answered_at.copy().items() if key in self._wanted}
        return list(self._wanted.values())

    def _read(self, gate: Gate) -> None:
        try:
            asked_at, problem = self._now(), _problem(gate, self._client, self._namespace)
            if self._now() > asked_at + _TIMEOUT_SECONDS:  # the next answer would not come before this one is stale
                problem = problem or f"it takes more than {_TIMEOUT_SECONDS} s to read"
            with self._lock, suppress(OSError):  # an old reading closes its gate
                self._readings[gate.id] = GateReading.after(self._readings.get(gate.id), gate, problem, asked_at)
                self._readings = {key: one for key, one in self._readings.items() if key in self._wanted}
                text = json.dumps({key: asdict(one) for key, one in self._readings.items()})
                write_atomically(self._folder / _FILE, text.encode(), durable=False)
        finally:
            self._answered_at[gate.id] = time.monotonic()
            self._reading.discard(gate.id)


def _problem(gate: Gate, client: Client | None, namespace: str) -> str:
    try:
        if "prometheus" in gate.spec:
            return _ask_prometheus(gate, *_credentials(gate, client, namespace))
        if client is None:
            return "it is about an object of a cluster, and there is no cluster"
        return gate.judge_objects(objects.find(client, gate.spec["object"]))
    except ApiError as error:
        advice = "; grant get and list on that kind, in the chart with healthGates.rules" if error.status == 403 else ""
        return f"it cannot be read: {error}{advice}"
    except FleetError as error:
        return str(error)


def _credentials(gate: Gate, client: Client | None, namespace: str) -> tuple[str, str]:
    """The token and the authority. They are read each time, so that a rotation needs no restart."""
    if not (reference := gate.spec["prometheus"].get("secretRef")):
        return "", ""
    if client is None:
        raise FleetError("it names a Secret, and there is no cluster")
    secret = f"its Secret {namespace}/{reference['name']}"
    try:
        # Not by `get`, which shows each answer to whoever keeps copies.
        answer = client.open("GET", f"/api/v1/namespaces/{namespace}/secrets/{quote(reference['name'], safe='')}")
        data = json.loads(answer.data).get("data") or {}
        token, authority = (base64.b64decode(data.get(key, "")).decode().strip() for key in ("token", "ca.crt"))
    except ApiError as error:
        advice = "; grant get on it" if error.status == 403 else ""
        raise FleetError(
            f"{secret} {'does not exist' if error.status == 404 else f'cannot be read: {error}{advice}'}"
        ) from None
    except ValueError:
        raise FleetError(f"{secret} must hold text in token and ca.crt") from None
    if not (token or authority):
        raise FleetError(f"{secret} has neither token nor ca.crt")
    if not re.fullmatch(r"[!-~]*", token):
        raise FleetError(f"{secret} must hold only the token in token: one word of ASCII")
    return token, authority


def _ask_prometheus(gate: Gate, token: str, authority: str) -> str:
    source = gate.spec["prometheus"]
    if cause := _urls.flaw(source["url"]):
        return f"its url {cause}"
    parts, where = urlsplit(source["url"].strip()), _urls.shown(source["url"])
    path = f"{parts.path.rstrip('/').removesuffix('/api/v1/query')}/api/v1/query"
    query = "&".join(filter(None, (parts.query, urlencode({"query": source["query"]}))))
    url = parts._replace(path=path, query=query).geturl()

    def quoted(words: object) -> str:
        return _urls.scrubbed(str(words), [token, *_urls.secrets_in(source["url"])])[:200]

    try:
        with _web.opened(url, timeout=_TIMEOUT_SECONDS, token=token, authority=authority) as response:
            content = response.read(_MOST_BYTES)
        answer = json.loads(content)
        if warning := why_partial(answer):
            return f"{where} may have answered from part of its data: {quoted(warning)}"
        return gate.judge_samples(answer["data"])
    except _web.WebError as error:
        with suppress(ValueError, KeyError, TypeError):
            if error.status not in (401, 403, 407):  # those speak of the credentials
                return f"{where} refuses its query: {quoted(json.loads(error.body)['error'])}"
        return f"it cannot be read: {where}" + (f" gives HTTP {error.status}" if error.status else f": {error}")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return f"it cannot be read: {where} does not answer like Prometheus, within {_MOST_BYTES >> 20} MiB"
