"""Fields of a policy file that were left empty, as when their only line is commented out or a template gave nothing.

The API server drops such a field, and the policy then reaches more nodes, at more times, under fewer checks. A file
is refused instead. A stored policy is not, since what was dropped can no longer be seen.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._text import Json
from .schema import FieldPath, Problem

_SELECTORS = ("nodeAffinity", "nodeSelector", "podSelector", "selector")
_TERMS = ("matchLabels", "matchExpressions")
# Leaving one of these out is as careful as any value. So it is with a switch, but for those in _BRAKES.
_HARMLESS = (
    *("upgradePolicy", "drain", "maxParallel", "flashTimeoutSeconds", "readbackVersion", "values"),
    *("installer", "flasher", "image", "imagePullPolicy"),
)
_BRAKES = ("paused", "autoUpgrade", "fullNode")
_EMPTY_LISTS = {"windows": "at any time", "days": "on every day"}


def blank_problems(value: Any, schema: Json, path: FieldPath = ("spec",)) -> Iterator[Problem]:
    """The empty fields in `value`, which has passed the check of its `schema`."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from blank_problems(item, schema.get("items", {}), (*path, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            field = schema.get("properties", {}).get(key, {})
            if path[-1] == "matchLabels":  # a label's key is no field
                continue
            if cause := _cause(key, item, field, value):
                yield Problem((*path, str(key)), cause)
            else:
                yield from blank_problems(item, field, (*path, str(key)))


def _cause(key: str, value: Any, field: Json, parent: Json) -> str:
    if key in _SELECTORS and (value is None or (isinstance(value, str) and not value.strip())):
        return f"has no value; give it one, or write {key}: {{}} to select all"
    is_only_term = key == "matchExpressions" and value == [] and "matchLabels" not in parent
    if key in _TERMS and (value is None or is_only_term):
        return "is empty, which would widen the selector; fill it in or remove it. An empty selector, {}, selects all"
    if key in _EMPTY_LISTS and not value:
        return f"is empty, which would let nodes begin {_EMPTY_LISTS[key]}; fill it in, or remove it if you mean that"
    is_harmless = key in _HARMLESS or (field.get("type") == "boolean" and key not in _BRAKES)
    return "has no value; give it one, or remove the line" if value is None and not is_harmless else ""
