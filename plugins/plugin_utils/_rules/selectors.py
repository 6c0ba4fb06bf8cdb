"""Kubernetes label selectors, from their structured form and from kubectl's syntax."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from .._text import Json

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"(?=[^/]{{1,253}}(/|$)){_DNS_LABEL}(\.{_DNS_LABEL})*"
_KEY = re.compile(rf"({DNS_NAME}/)?{_NAME}")
_VALUE = re.compile(rf"({_NAME})?")
_TERM = re.compile(
    r"\s*(?P<absent>!)?\s*(?P<key>[^\s!=<>(),]+)"
    r"(\s*(?P<sign>==|!=|=|<|>)\s*(?P<value>[^\s,]*)|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?\s*(,(?=.)|$)"
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


@dataclass(frozen=True)
class Requirement:
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not _KEY.fullmatch(self.key):
            raise ValueError(f"{self.key!r} is not a valid label key")
        if bool(self.values) == (self.operator in ("Exists", "DoesNotExist")):
            raise ValueError(f"{self.operator} on {self.key} {'takes no' if self.values else 'needs'} values")
        for value in self.values:
            if not _VALUE.fullmatch(value) or (self.operator in ("Gt", "Lt") and not value.isdigit()):
                raise ValueError(f"{value!r} is not a valid value for label {self.key}")

    def admits(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
            case "Gt":
                return value is not None and value.isdecimal() and int(value) > int(self.values[0])
            case _:
                return value is not None and value.isdecimal() and int(value) < int(self.values[0])

    def __str__(self) -> str:
        if self.operator == "In" and len(self.values) == 1:
            return f"{self.key}={self.values[0]}"
        return f"{self.key} {self.operator}" + (f" ({', '.join(self.values)})" if self.values else "")


@dataclass(frozen=True)
class Selector:
    """A label selector. With no requirement it selects everything. The constructors raise ValueError."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def from_object(cls, selector: Json) -> Selector:
        labels = [Requirement(key, "In", (value,)) for key, value in sorted(selector.get("matchLabels", {}).items())]
        expressions = [
            Requirement(term["key"], term["operator"], tuple(term.get("values", ())))
            for term in selector.get("matchExpressions", ())
        ]
        return cls((*labels, *expressions))

    @classmethod
    def from_text(cls, text: str) -> Selector:
        requirements, position, text = [], 0, text.strip()
        while position < len(text):
            term = _TERM.match(text, position)
            if not term or (term["absent"] and (term["sign"] or term["set"])):
                raise ValueError(f"cannot read {text[position:]!r}; write terms such as k=v, k, !k or k notin (a,b)")
            if term["sign"] or term["set"]:
                values = [term["value"]] if term["sign"] else term["values"].split(",")
                operator = _OPERATORS[term["sign"] or term["set"]]
                requirements.append(Requirement(term["key"], operator, tuple(value.strip() for value in values)))
            else:
                requirements.append(Requirement(term["key"], "DoesNotExist" if term["absent"] else "Exists"))
            position = term.end()
        return cls(tuple(requirements))

    @classmethod
    def from_either(cls, selector: object) -> Selector:
        """From text or from the structured form, as a policy's field may hold either."""
        if isinstance(selector, str):
            return cls.from_text(selector)
        with suppress(AttributeError, KeyError, TypeError):
            if isinstance(selector, dict) and selector.keys() <= {"matchLabels", "matchExpressions"}:
                parsed = cls.from_object(selector)
                if all(term.operator in ("In", "NotIn", "Exists", "DoesNotExist") for term in parsed.requirements):
                    return parsed
        raise ValueError("must be text such as app=train, or a selector with matchLabels or matchExpressions")

    def as_text(self) -> str:
        """The selector as the API server takes it."""
        forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Gt": "{}>{}", "Lt": "{}<{}", "DoesNotExist": "!{}"}
        terms = (forms.get(term.operator, "{}").format(term.key, ",".join(term.values)) for term in self.requirements)
        return ",".join(terms)

    def first_unmet(self, labels: Mapping[str, str]) -> Requirement | None:
        return next((requirement for requirement in self.requirements if not requirement.admits(labels)), None)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.first_unmet(labels) is None


def label_value(text: str) -> str:
    """`text` if a label can hold it, else a stable stand-in."""
    if _VALUE.fullmatch(text):
        return text
    readable = re.sub(r"[^-A-Za-z0-9_.]", "-", text)[:54].lstrip("-_.")
    return f"{readable}-{hashlib.sha256(text.encode()).hexdigest()[:8]}".lstrip("-")
