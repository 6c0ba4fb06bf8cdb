"""A machine as the planner sees it. A host outside any cluster is a node too."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..._text import Json, seconds_of
from . import other_tools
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
    created: float = 0
    taints: tuple[Json, ...] = ()
    lifecycle: Mapping[str, str] = field(default_factory=dict)
    """The reason of each of `other_tools.LIFECYCLE` that is true."""

    @property
    def is_control_plane(self) -> bool:
        return any(f"node-role.kubernetes.io/{role}" in self.labels for role in ("control-plane", "master", "etcd"))

    @property
    def taken_by(self) -> str:
        """Which other tool has taken it out of service, by its own marks. Empty if none has."""
        manager = self.cordon_manager if self.unschedulable else ""
        return other_tools.taken_by(self.annotations, self.taints, self.lifecycle, manager, is_down=self.is_down)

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
            created=seconds_of(metadata.get("creationTimestamp")),
            taints=tuple(node.get("spec", {}).get("taints", ())),
            lifecycle=other_tools.lifecycle_of(status.get("conditions", ())),
        )


@dataclass(frozen=True)
class Patch:
    """One write to a node. None removes a key."""

    labels: Mapping[str, str | None] = field(default_factory=dict)
    annotations: Mapping[str, str | None] = field(default_factory=dict)
    unschedulable: bool | None = None
    taints: tuple[Json, ...] | None = None
    """All the taints that the node is to have; None to leave them."""
    conditions: Mapping[str, str | None] = field(default_factory=dict)
    """The message of each condition that is to be true."""

    @property
    def changes_spec(self) -> bool:
        return self.unschedulable is not None or self.taints is not None

    def __bool__(self) -> bool:
        return bool(self.labels or self.annotations or self.changes_spec or self.conditions)

    def __or__(self, other: Patch) -> Patch:
        return Patch(
            {**self.labels, **other.labels},
            {**self.annotations, **other.annotations},
            self.unschedulable if other.unschedulable is None else other.unschedulable,
            self.taints if other.taints is None else other.taints,
            {**self.conditions, **other.conditions},
        )

    def against(self, node: Node) -> Patch:
        """The part of this patch that would change the node."""
        return Patch(
            {key: value for key, value in self.labels.items() if node.labels.get(key) != value},
            {key: value for key, value in self.annotations.items() if node.annotations.get(key) != value},
            None if self.unschedulable == node.unschedulable else self.unschedulable,
            None if self.taints == node.taints else self.taints,
            {key: value for key, value in self.conditions.items() if (key in node.lifecycle) != (value is not None)},
        )
