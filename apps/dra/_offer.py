"""What a node offers for claims at one moment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ...plugins.module_utils._fabric.chips import Chip
from ...plugins.module_utils._host.symptoms import Symptom

Bundles = Mapping[str, tuple[Chip, ...]]
"""By each device's name, its local chip and those behind it."""


@dataclass(frozen=True)
class Offer:
    bundles: Bundles = field(default_factory=dict)
    """The bound devices. A sick one is as it last was when well."""
    sick: Mapping[str, Symptom] = field(default_factory=dict)
    """Each sick device's symptom, by name. It may have devices that are not among the bundles."""
    pcie_roots: Mapping[str, str] = field(default_factory=dict)
    """By PCI address."""

    @property
    def fit(self) -> Bundles:
        return {name: bundle for name, bundle in self.bundles.items() if name not in self.sick}
