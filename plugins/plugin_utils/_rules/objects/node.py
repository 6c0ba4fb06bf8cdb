"""A machine as the planner sees it. A host outside any cluster is a node too."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..._text import Json
from .health import Health

FIELD_MANAGER = "ttfleet"


@dataclass(frozen=True)
class Node:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    in_cluster: bool = True
    unschedulable: bool = False
    cordon_manager: str = ""
    """Who last set `unschedulable`, by the API server's own account."""
    resource_version: str = ""
    boot_id: str = ""
    addresses: tuple[str, ...] = ()
    ready: bool = True
    deleted: bool = False
    """Only its name is left, and a turn that has yet to end."""
    health: Health | None = None

    @property
    def is_down(self) -> bool:
        return self.unschedulable or not self.ready

    @classmethod
    def from_object(cls, node: Json) -> Node:
        metadata, status = node["metadata"], node.get("status", {})
        managers = (
            entry.get("manager", "")
            for entry in metadata.get("managedFields", ())
            if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
        )
        return cls(
            name=metadata["name"],
            labels=metadata.get("labels", {}),
            annotations=metadata.get("annotations", {}),
            unschedulable=node.get("spec", {}).get("unschedulable", False),
            cordon_manager=next(managers, ""),
            resource_version=metadata.get("resourceVersion", ""),
            boot_id=status.get("nodeInfo", {}).get("bootID", ""),
            addresses=tuple(entry["address"] for entry in status.get("addresses", ())),
            ready=all(one["status"] == "True" for one in status.get("conditions", ()) if one["type"] == "Ready"),
            health=Health.from_conditions(status.get("conditions", ())),
        )


@dataclass(frozen=True)
class Patch:
    """One write to a node. None removes a key."""

    labels: Mapping[str, str | None] = field(default_factory=dict)
    annotations: Mapping[str, str | None] = field(default_factory=dict)
    unschedulable: bool | None = None

    def __bool__(self) -> bool:
        return bool(self.labels or self.annotations or self.unschedulable is not None)

    def __or__(self, other: Patch) -> Patch:
        return Patch(
            {**self.labels, **other.labels},
            {**self.annotations, **other.annotations},
            self.unschedulable if other.unschedulable is None else other.unschedulable,
        )

    def against(self, node: Node) -> Patch:
        """The part of this patch that would change the node."""
        return Patch(
            {key: value for key, value in self.labels.items() if node.labels.get(key) != value},
            {key: value for key, value in self.annotations.items() if node.annotations.get(key) != value},
            None if self.unschedulable == node.unschedulable else self.unschedulable,
        )
