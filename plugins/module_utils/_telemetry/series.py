"""Gathers samples under the vendor's names and labels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from prometheus_client.exposition import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.samples import Sample


class Family(NamedTuple):
    name: str
    help: str
    unit: str = ""

    def metric(self) -> Metric:
        if self.name.endswith("_total"):
            return Metric(self.name.removesuffix("_total"), self.help, "counter")
        # Prometheus keeps the ending _count for histograms, so its linter refuses a gauge of that name.
        return Metric(self.name, self.help, "unknown" if self.name.endswith("_count") else "gauge")


class Page:
    def __init__(self) -> None:
        self._metrics: dict[Family, Metric] = {}

    def add(self, family: Family, identity: Mapping[str, str], value: float | None, **labels: str) -> None:
        """Add a sample, unless its value is None: what could not be read gives no series."""
        if value is None:
            return
        if family not in self._metrics:
            self._metrics[family] = family.metric()
        if family.unit:
            labels["unit"] = family.unit
        self._metrics[family].samples.append(Sample(family.name, {**identity, **labels}, value))

    def collect(self) -> list[Metric]:
        return list(self._metrics.values())

    def text(self) -> bytes:
        return generate_latest(self)
