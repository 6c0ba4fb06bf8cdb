"""A pod, as far as a drain depends on it, and what one drain has met so far."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..._text import Json, listing, seconds_of
from ..states import HOSTNAME_LABEL
from .disruption_budget import DisruptionBudget

DEFAULT_NAMESPACE = "tt-k8s-driver-manager-system"
_VENDOR_DOMAIN = "tenstorrent.com"
_CORDON_TAINT = "node.kubernetes.io/unschedulable"
_DEVICE_CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"  # with its name, asks for any DeviceClass
_MIRROR = "kubernetes.io/config.mirror"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_NODE_NAMES = (HOSTNAME_LABEL, "metadata.name")
QUIET_SECONDS = 5  # long enough for a controller to replace a pod and for the scheduler to place it


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str
    labels: Mapping[str, str] = field(default_factory=dict)
    owner_kind: str = ""
    """The kind of its controller; Node for a static pod."""
    uses_device: bool = False
    has_empty_dir: bool = False
    """It has an emptyDir on disk, which it does not mark as safe to lose."""
    asks_to_stay: str = ""
    """The annotation by which it asks not to be evicted; empty if it has none."""
    ignores_cordon: bool = False
    gates: frozenset[str] = frozenset()
    """The labels that, set to "false", make its DaemonSet leave a node."""
    created: float = 0
    finished: bool = False
    terminating: bool = False
    volume_claims: tuple[str, ...] = ()
    pending: bool = False
    ready: bool = True
    pinned: bool = False
    """It fits no other node."""
    budgets: tuple[DisruptionBudget, ...] = ()

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_replaced(self) -> bool:
        """Whether another may run in its place while its node is cordoned."""
        return bool(self.owner_kind) and (self.ignores_cordon or not self.pinned)

    @classmethod
    def from_object(
        cls, pod: Json, *, claims_device: bool = False, gates: frozenset[str] = frozenset(), orphaned: bool = False
    ) -> Pod:
        metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
        volumes, annotations = spec.get("volumes", ()), metadata.get("annotations") or {}
        owner_kind = "" if orphaned else controller_of(pod).get("kind", "")
        paths = (volume.get("hostPath", {}).get("path", "") for volume in volumes)
        mounts_device = any(path.startswith("/dev/tenstorrent") for path in paths)
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            labels=metadata.get("labels", {}),
            owner_kind="Node" if _MIRROR in annotations else owner_kind,
            uses_device=claims_device or mounts_device or _requests_device(spec),
            has_empty_dir=_keeps_data(volumes, annotations),
            asks_to_stay=_plea_to_stay(annotations),
            ignores_cordon=any(map(tolerates_cordon, spec.get("tolerations", ()))),
            gates=gates,
            created=seconds_of(metadata.get("creationTimestamp")),
            finished=status.get("phase") in ("Succeeded", "Failed"),
            terminating="deletionTimestamp" in metadata,
            volume_claims=tuple(
                volume.get("persistentVolumeClaim", {}).get("claimName") or f"{metadata['name']}-{volume['name']}"
                for volume in volumes
                if "persistentVolumeClaim" in volume or "ephemeral" in volume
            ),
            pending=status.get("phase") == "Pending",
            ready=any(one["type"] == "Ready" and one["status"] == "True" for one in status.get("conditions", ())),
            pinned=_is_pinned(spec),
        )


@dataclass(frozen=True)
class Evacuation:
    """The pods that must leave a node. It is drained when all three fields are empty."""

    evict: tuple[Pod, ...] = ()
    leaving: tuple[Pod, ...] = ()
    """Already terminating, or sent away by a deploy gate."""
    refused: tuple[tuple[Pod, str], ...] = ()
    """Pods that must leave and may not be evicted, each with the cause."""

    @property
    def pods(self) -> list[Pod]:
        return [*self.evict, *self.leaving, *(pod for pod, _ in self.refused)]

    @property
    def refusals(self) -> str:
        return listing([f"{pod} ({why})" for pod, why in self.refused])


@dataclass(frozen=True)
class Evictions:
    """What one drain has met so far."""

    denied: Mapping[str, str] = field(default_factory=dict)
    """The API server's refusal, by pod UID."""
    returning: str = ""
    returning_at: float = 0
    """The last device pod evicted that ignores the cordon, whose replacement may be on its way."""
    began: float = 0

    def after(self, pods: Iterable[Pod], denied: Mapping[str, str], now: float) -> Evictions:
        back = [str(pod) for pod in pods if pod.uses_device and pod.ignores_cordon and pod.owner_kind]
        returning = (back[0], now) if back else (self.returning, self.returning_at)
        return Evictions(denied, *returning, began=self.began or now)

    def remaining(self, evacuation: Evacuation, now: float) -> list[str]:
        """Each pod that the drain still waits for, with what keeps it."""
        comes_back = "ignores the cordon, so it keeps returning"
        causes = {pod.uid: comes_back for pod in evacuation.pods if pod.ignores_cordon and pod.uses_device}
        causes |= {pod.uid: why for pod, why in evacuation.refused} | dict(self.denied)
        pods = sorted(evacuation.pods, key=lambda pod: pod.uid not in causes)  # a message shows only the first few
        waiting = [f"{pod} ({causes[pod.uid]})" if pod.uid in causes else str(pod) for pod in pods]
        if not waiting and self.returning and now < self.returning_at + QUIET_SECONDS:
            return [f"{self.returning} ({comes_back})"]
        return waiting


def controller_of(pod: Json) -> Json:
    """The owner that would replace it. Empty if it has none, or only owners that are no controller."""
    return next((owner for owner in pod["metadata"].get("ownerReferences", ()) if owner.get("controller")), {})


def gates_of(daemon_set: Json) -> frozenset[str]:
    """The labels that send a DaemonSet away. They come from its template, since its pods lose their node affinity."""
    spec = daemon_set["spec"]["template"]["spec"]

    def shuts(expression: Json) -> bool:
        listed = "false" in expression.get("values", ())
        return {"In": not listed, "NotIn": listed, "Exists": False}.get(expression["operator"], True)

    terms = [
        {expression["key"] for expression in term.get("matchExpressions", ()) if shuts(expression)}
        for term in _required_terms(spec)
    ]
    selected = {key for key, value in spec.get("nodeSelector", {}).items() if value != "false"}
    return frozenset(selected | (set.intersection(*terms) if terms else set()))


def is_vendor_name(name: str) -> bool:
    """Whether a resource, a DRA driver or a DeviceClass is Tenstorrent's."""
    domain = name.partition("/")[0]
    return domain == _VENDOR_DOMAIN or domain.endswith(f".{_VENDOR_DOMAIN}")


def _keeps_data(volumes: Iterable[Json], annotations: Mapping[str, str]) -> bool:
    if annotations.get(_SAFE_TO_EVICT) == "true":
        return False
    expendable = annotations.get(_SAFE_VOLUMES, "").split(",")
    media = (
        one["emptyDir"].get("medium", "") for one in volumes if "emptyDir" in one and one["name"] not in expendable
    )
    return any(medium != "Memory" and not medium.startswith("HugePages") for medium in media)


def _plea_to_stay(annotations: Mapping[str, str]) -> str:
    if annotations.get(_SAFE_TO_EVICT) == "false":
        return _SAFE_TO_EVICT
    return _DO_NOT_DISRUPT if annotations.get(_DO_NOT_DISRUPT, "false") != "false" else ""  # "true", or a duration


def _is_pinned(spec: Json) -> bool:
    def names(term: Json) -> set[str]:
        expressions = (*term.get("matchExpressions", ()), *term.get("matchFields", ()))
        naming = (one for one in expressions if one["key"] in _NODE_NAMES and one["operator"] == "In")
        return {name for expression in naming for name in expression["values"]}

    named = [names(term) for term in _required_terms(spec)]
    return _NODE_NAMES[0] in spec.get("nodeSelector", {}) or (all(named) and len(set().union(*named)) == 1)


def _required_terms(spec: Json) -> Sequence[Json]:
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    return list(affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", ()))


def _requests_device(spec: Json) -> bool:
    return any(
        is_vendor_name(name.removeprefix(_DEVICE_CLASS_RESOURCE)) and amount != "0"
        for container in (*spec.get("containers", ()), *spec.get("initContainers", ()))
        for side in ("requests", "limits")
        for name, amount in container.get("resources", {}).get(side, {}).items()
    )


def tolerates_cordon(toleration: Json) -> bool:
    key = toleration.get("key", "")
    covers = key == _CORDON_TAINT or (not key and toleration.get("operator") == "Exists")
    return covers and toleration.get("effect", "") in ("", "NoSchedule")
