"""Health gates: what one asks, what an answer means, and for how long that has been so."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ....module_utils import _urls
from ..._text import Json, listing
from ..selectors import DNS_NAME, Selector
from .named_entry import NamedEntry
from .schema import Problem

STALE_SECONDS = 30
_FLAPS = 3


@dataclass(frozen=True)
class Gate(NamedEntry):
    @property
    def stable_seconds(self) -> int:
        return int(self.spec.get("stableSeconds") or 0)

    def state(self, reading: GateReading | None, now: float) -> tuple[str, bool] | None:
        """All that a node at rest depends on: why it was closed, and whether it is settling. None if nobody knows."""
        if reading is None or (now > reading.at + STALE_SECONDS and not reading.problem):
            return None
        is_settling = not (reading.problem or reading.is_flapping) and reading.at < reading.since + self.stable_seconds
        return reading.last_problem, is_settling

    def problems(self) -> Iterator[Problem]:
        """What is wrong with the gate's spec, with paths that begin at the gate."""
        spec, target = self.spec, self.spec.get("object")
        if bool(target) == bool(spec.get("prometheus")):
            yield Problem((), "set exactly one of object and prometheus")
        elif bool(target) != bool(spec.get("expression")):
            yield Problem(("expression",), "is required with object" if target else "goes only with object")
        elif target:
            if bool(target.get("name")) == (target.get("selector") is not None):
                yield Problem(("object",), "set exactly one of name and selector")
            try:
                Selector.from_either(target.get("selector") or "")
            except ValueError as error:
                yield Problem(("object", "selector"), str(error))
            if cause := _why_unusable(spec["expression"]):
                yield Problem(("expression",), cause)
        elif cause := _urls.flaw(spec["prometheus"]["url"]):
            yield Problem(("prometheus", "url"), cause)
        elif (secret := spec["prometheus"].get("secretRef")) and not re.fullmatch(DNS_NAME, secret["name"]):
            yield Problem(("prometheus", "secretRef", "name"), "must be the name of a Secret in ttfleet's namespace")

    def judge_objects(self, objects: Sequence[Json]) -> str:
        """Why the gate is closed; empty if it is open. Nothing of an object but its name is ever shown."""
        import jmespath

        kind, failing = self.spec["object"]["kind"], []
        for item in objects:
            try:
                result = jmespath.search(self.spec["expression"], item)
            except (jmespath.exceptions.JMESPathError, TypeError) as error:
                return f"its expression fails on {kind} {item['metadata']['name']} ({type(error).__name__})"
            if result is not True and result != "True":
                failing.append(f"{item['metadata']['name']} ({_describe(result)})")
        if failing:
            return f"its expression is not true for {kind} {listing(failing)}"
        return "" if objects else f"there is no such {kind}"

    def judge_samples(self, data: Json) -> str:
        """Why the gate is closed, by the `data` of Prometheus's answer; empty if it is open."""
        if data["resultType"] not in ("vector", "scalar"):
            return f"its query gives a {data['resultType']:.20}, not an instant vector"
        samples = [data["result"]] if data["resultType"] == "scalar" else [sample["value"] for sample in data["result"]]
        if any(float(value) == 0 or math.isnan(float(value)) for _, value in samples):
            return "its query gives 0 or NaN, and every value must be something else"
        return "" if samples else "its query gives nothing"


@dataclass(frozen=True)
class GateReading:
    """A gate's last answer, with what its earlier ones add up to."""

    at: float
    """When it was asked."""
    problem: str = ""
    since: float = 0
    """When it opened, or closed."""
    shut_since: float = 0
    """When it last let a node through, however it has flapped."""
    closings: int = 0
    last_problem: str = ""
    """The last cause of a closing. This and `closings` count from `shut_since`."""

    @property
    def is_flapping(self) -> bool:
        return self.closings >= _FLAPS

    @classmethod
    def after(cls, last: GateReading | None, gate: Gate, problem: str, at: float) -> GateReading:
        """The reading that follows `last`, given a new answer."""
        if last is None or (at > last.at + STALE_SECONDS and not last.problem):
            last = cls(at, "", at, at)
        since = last.since if bool(last.problem) == bool(problem) else at
        if not problem and at >= since + gate.stable_seconds:
            return cls(at, "", since, at)
        closings = last.closings + bool(problem and not last.problem)
        return cls(at, problem, since, last.shut_since, closings, problem or last.last_problem)


def why_partial(answer: Json) -> str:
    """What a Prometheus answer says of data that it lacks. An `absent(...)` would be true for that reason alone."""
    if answer.get("status", "success") != "success":
        return str(answer.get("error") or "its status is not success")
    if answer.get("isPartial"):  # VictoriaMetrics
        return "isPartial is set"
    # Thanos and Prometheus 2 also put advice on a query's style there.
    return next((one or "a warning" for one in answer.get("warnings") or () if not one.startswith("PromQL info:")), "")


def _why_unusable(expression: str) -> str:
    try:
        import jmespath  # late: a copy from Galaxy works without it until a policy has such a gate
    except ImportError:
        return "needs the Python package jmespath"
    try:
        known = jmespath.functions.Functions.FUNCTION_TABLE
        unknown = [name for name in _functions(jmespath.compile(expression).parsed) if name not in known]
    except (jmespath.exceptions.JMESPathError, RecursionError) as error:
        return f"is not valid JMESPath: {str(error).splitlines()[0].removesuffix(', for expression:').rstrip(':')}"
    return f"JMESPath has no function {unknown[0]}()" if unknown else ""


def _functions(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if node["type"] == "function_expression":
            yield node["value"]
        for child in node["children"]:
            yield from _functions(child)


def _describe(result: object) -> str:
    if result is None or result is False or result == "False":
        return "null" if result is None else "false"
    return "no boolean; compare it with something"
