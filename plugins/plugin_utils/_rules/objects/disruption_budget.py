"""A PodDisruptionBudget, as far as it decides evictions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from ..._text import Json
from ..selectors import Selector


@dataclass(frozen=True)
class DisruptionBudget:
    namespace: str
    name: str
    selector: Selector
    allowed: int = 0
    """How many evictions it allows at present."""
    most: int | None = None
    """How many it would allow, were all of its pods healthy. None until its controller has counted them."""
    frees_unready: bool = False
    """A pod that is not Ready may go, whatever is allowed."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @classmethod
    def from_object(cls, budget: Json) -> DisruptionBudget:
        metadata, spec, status = budget["metadata"], budget["spec"], budget.get("status", {})
        allowed, desired = max(0, status.get("disruptionsAllowed", 0)), status.get("desiredHealthy", 0)
        is_counted = status.get("expectedPods") and status.get("observedGeneration") == metadata.get("generation")
        is_met = 0 < desired <= status.get("currentHealthy", 0)
        return cls(
            metadata["namespace"],
            metadata["name"],
            Selector.from_object(spec["selector"]),
            allowed,
            most=max(allowed, status["expectedPods"] - desired) if is_counted else None,
            frees_unready=is_met or spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
        )


class DisruptionBudgets:
    """A cluster's budgets, for looking up by pod."""

    def __init__(self, budgets: Iterable[Json] = ()) -> None:
        self._by_namespace: dict[str, list[DisruptionBudget]] = {}
        for one in budgets:
            # An empty selector takes every pod of the namespace; one that is absent or malformed takes none.
            if one.get("spec", {}).get("selector") is not None:
                with suppress(ValueError):
                    budget = DisruptionBudget.from_object(one)
                    self._by_namespace.setdefault(budget.namespace, []).append(budget)

    def selecting(self, namespace: str, labels: Mapping[str, str]) -> tuple[DisruptionBudget, ...]:
        return tuple(budget for budget in self._by_namespace.get(namespace, ()) if budget.selector.matches(labels))
