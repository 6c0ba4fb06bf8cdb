"""The pods on a node: finding them, telling which use a device, and evicting them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from .._rules.decision import Decision
from .._rules.drain import disruptions
from .._rules.drain.plan import is_cordoned, needs_volumes
from .._rules.marks import cordon
from .._rules.objects.disruption_budget import DisruptionBudgets
from .._rules.objects.pods import Evictions, Pod, controller_of, gates_of, is_vendor_name
from .._rules.snapshot import Snapshot
from .._text import Json
from . import volumes
from .client import ApiError, Client, tolerating

_BUDGETS = "/apis/policy/v1/poddisruptionbudgets"
_BUDGETS_SECONDS = 3  # for which one list serves every node
_CLAIM_VERSIONS = ("v1", "v1beta2", "v1beta1")
_EVICTIONS_AT_ONCE = 8
_MOST_REMEMBERED = 10_000
# A current list that etcd answers from one key. For any other it counts every pod in the cluster.
_NO_PODS = "/api/v1/namespaces/kube-system/pods?limit=1&fieldSelector=metadata.name%3Dttfleet-none"


class Workloads:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._claims_device: dict[str, bool] = {}
        self._fences: dict[str, tuple[float, int]] = {}
        self._gates_by_owner: dict[str, frozenset[str] | None] = {}
        self._budgets = -math.inf, DisruptionBudgets()

    def pods(self, node: str) -> tuple[Pod, ...]:
        return self._parse_pods(self.client.items("/api/v1/pods", fieldSelector=f"spec.nodeName={node}"))

    def disruption_budgets(self) -> list[Json]:
        return list(self.client.items(_BUDGETS))

    def added_to(self, snapshot: Snapshot) -> Snapshot:
        """The snapshot with the node's pods, and its idle volumes if a reboot may follow.

        The pods come from the API server's cache, which has an index by node: etcd would read every pod in the cluster.
        That can lag, so the list counts as current only if it is newer than what the cluster held after the cordon.
        """
        name = snapshot.node.name
        try:
            fence = self._fence(snapshot)
            cached = self.client.call("GET", f"/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName%3D{name}")
            is_current = int(cached["metadata"]["resourceVersion"]) >= fence
            return self._with_pods(snapshot, self._parse_pods(cached.get("items") or ()), is_current=is_current)
        except ApiError as error:
            return _without_pods(snapshot, error)

    def decided(self, snapshot: Snapshot, decide: Callable[[Snapshot], Decision]) -> tuple[Snapshot, Decision]:
        """Decide, and again over a current list of pods if the step needs one: no host work trusts a lagging list."""
        decision = decide(snapshot)
        if snapshot.pods_are_current or not decision.needs_current_pods:
            return snapshot, decision
        try:
            snapshot = self._with_pods(snapshot, self.pods(snapshot.node.name), is_current=True)
        except ApiError as error:
            snapshot = _without_pods(snapshot, error)
        return snapshot, decide(snapshot)

    def _with_pods(self, snapshot: Snapshot, pods: tuple[Pod, ...], *, is_current: bool) -> Snapshot:
        idle = volumes.idle(self.client, snapshot.node.name, pods) if needs_volumes(snapshot) else []
        return replace(snapshot, pods=pods, pods_are_current=is_current, volumes=tuple(map(str, idle)))

    def _fence(self, snapshot: Snapshot) -> float:
        """The pods' version at some moment after the node was last seen to become cordoned."""
        name, receipt = snapshot.node.name, cordon.since(snapshot.node)
        if not (snapshot.owns_slot and is_cordoned(snapshot)):
            self._fences.pop(name, None)
            return math.inf
        if self._fences.get(name, (None,))[0] != receipt:
            self._fences[name] = receipt, int(self.client.call("GET", _NO_PODS)["metadata"]["resourceVersion"])
        return self._fences[name][1]

    def _parse_pods(self, pods: Iterable[Json]) -> tuple[Pod, ...]:
        for known in (self._claims_device, self._gates_by_owner):
            if len(known) > _MOST_REMEMBERED:
                known.clear()
        parsed = tuple(map(self._parse_pod, pods))
        may_be_evicted = any(pod.owner_kind not in ("DaemonSet", "Node") and not pod.finished for pod in parsed)
        return disruptions.under(parsed, self._recent_budgets()) if may_be_evicted else parsed

    def _parse_pod(self, pod: Json) -> Pod:
        gates, claims_device = self._gates(pod), self._has_device_claim(pod)
        return Pod.from_object(pod, claims_device=claims_device, gates=gates or frozenset(), orphaned=gates is None)

    def _recent_budgets(self) -> DisruptionBudgets:
        """The disruption budgets of a few seconds ago, or none for want of the right.

        They only foretell what the API server enforces, so a lagging list will do.
        """
        if time.monotonic() > self._budgets[0] + _BUDGETS_SECONDS:
            found: Sequence[Json] = ()
            with tolerating(403):
                found = self.client.call("GET", f"{_BUDGETS}?resourceVersion=0").get("items") or ()
            self._budgets = time.monotonic(), DisruptionBudgets(found)
        return self._budgets[1]

    def dry_run(self, pods: Sequence[Pod], now: float) -> Evictions:
        return Evictions(disruptions.rationed(pods) | self.evict(pods, dry=True), began=now)

    def evict(self, pods: Sequence[Pod], *, dry: bool = False) -> dict[str, str]:
        """Evict in parallel, and return the refusals by pod UID."""
        with self.client.waiting(), ThreadPoolExecutor(_EVICTIONS_AT_ONCE) as pool:
            answers = pool.map(lambda pod: self._evict(pod, dry), pods)
            return {pod.uid: why for pod, why in zip(pods, answers, strict=True) if why}

    def _evict(self, pod: Pod, dry: bool) -> str:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            # A StatefulSet's next pod has the same name, and may be on another node.
            "deleteOptions": {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry else []},
        }
        # Admission webhooks are told of a dry run only by the query, and some act on what they take for an eviction.
        path = f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction{'?dryRun=All' if dry else ''}"
        try:
            self.client.call("POST", path, eviction, attempts=1)
        except ApiError as error:
            if error.status == 0:
                raise
            if error.status not in (404, 409):
                causes = error.body.get("details", {}).get("causes") or [error.body]
                return str(causes[0].get("message", error)).rstrip(".")
        return ""

    def _gates(self, pod: Json) -> frozenset[str] | None:
        """The deploy gates of the pod's DaemonSet. None if that is gone."""
        metadata, owner = pod["metadata"], controller_of(pod)
        if (owner.get("apiVersion"), owner.get("kind")) != ("apps/v1", "DaemonSet"):
            return frozenset()
        if owner["uid"] not in self._gates_by_owner:
            found = self.client.get(f"/apis/apps/v1/namespaces/{metadata['namespace']}/daemonsets/{owner['name']}")
            self._gates_by_owner[owner["uid"]] = gates_of(found) if found else None
        return self._gates_by_owner[owner["uid"]]

    def _has_device_claim(self, pod: Json) -> bool:
        metadata, status = pod["metadata"], pod.get("status", {})
        claims = list(pod["spec"].get("resourceClaims", ()))
        # For an extended resource that DRA serves, the scheduler makes a claim which only the status names.
        if extended := status.get("extendedResourceClaimStatus"):
            claims.append(extended)
        if not claims:
            return False
        if metadata["uid"] not in self._claims_device:
            entries = (*claims, *status.get("resourceClaimStatuses", ()))
            names = {entry["resourceClaimName"] for entry in entries if entry.get("resourceClaimName")}
            found = not names or any(self._is_device_claim(metadata["namespace"], name) for name in names)
            self._claims_device[metadata["uid"]] = found
        return self._claims_device[metadata["uid"]]

    def _is_device_claim(self, namespace: str, name: str) -> bool:
        """Whether a claim is for a device. An unreadable one is: better to evict a pod than to flash under it."""
        paths = (f"/apis/resource.k8s.io/{v}/namespaces/{namespace}/resourceclaims/{name}" for v in _CLAIM_VERSIONS)
        try:
            claim = next(filter(None, map(self.client.get, paths)), {})
        except ApiError as error:
            if error.is_transient:
                raise
            return True
        results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results")
        if results:
            return any(is_vendor_name(result["driver"]) for result in results)
        requests = claim.get("spec", {}).get("devices", {}).get("requests", ())
        options = [option for one in requests for option in one.get("firstAvailable") or [one.get("exactly", one)]]
        return not claim or any(is_vendor_name(option.get("deviceClassName", "")) for option in options)


def _without_pods(snapshot: Snapshot, error: ApiError) -> Snapshot:
    if not error.is_transient:
        raise error
    return replace(snapshot, pods=None)
