"""Prometheus metrics, under the vendor's names. Gauges are read from the watches at each scrape."""

from __future__ import annotations

import threading
from collections import Counter as Tally
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric

from ...plugins.module_utils._errors import FleetError
from ...plugins.plugin_utils._controller_run.watched_cluster import WatchedCluster
from ...plugins.plugin_utils._rules.components.driver import INSTALL_MODE, KMD_VERSION
from ...plugins.plugin_utils._rules.components.firmware import FIRMWARE_VERSION
from ...plugins.plugin_utils._rules.components.registry import DRIVER, FIRMWARE
from ...plugins.plugin_utils._rules.objects.health import FALSE, TRUE, UNKNOWN
from ...plugins.plugin_utils._rules.policy.component import Kind
from ...plugins.plugin_utils._text import seconds_of

# The series of a single kind are the vendor's, so only its two kinds have them.
_PREFIX = {DRIVER.name: "ttdriver", FIRMWARE.name: "ttfw"}
_BUCKETS = (10, 20, 40, 80, 160, 320, 640, 1280)
# The vendor's name for the stage, by the step that failed. The empty one stands for any other.
_STAGES = {
    DRIVER.name: {
        **dict.fromkeys(("prepare", "cordon", "activate"), "prepare_upgrade"),
        "evict": "evict_pod",
        "uncordon": "uncordon_ready_nodes",
        "status": "update_status",
        "": "populate_node_statuses",
    },
    FIRMWARE.name: {
        **dict.fromkeys(("prepare", "flash"), "create_flash_job"),
        "status": "update_status",
        "": "list_matched_nodes",
    },
}


class Metrics:
    def __init__(self, watched: WatchedCluster) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._watched, self._lock = watched, threading.Lock()
        self._known: set[str] = set()
        self._counters: list[Counter] = []
        self.reconciled_at = 0.0
        """When all was last in order. Zero without the Lease, since the gauges would count each node twice."""
        self.registry = registry = CollectorRegistry()

        def counter(name: str, about: str, *labels: str) -> Counter:
            # Unregistered: the registry would reserve ttfw_flash_jobs_created for ttfw_flash_jobs.
            self._counters.append(Counter(name, about, ["cr", *labels], registry=None))
            return self._counters[-1]

        self._errors = {
            name: counter(f"{prefix}_errors", "Errors by step", "stage") for name, prefix in _PREFIX.items()
        }
        self._driver_evicted = counter("ttdriver_pods_evicted", "Evictions accepted", "pass")
        self._driver_blocked = counter("ttdriver_drain_blocked", "Evictions refused", "pass")
        self._firmware_evicted = counter("ttfw_pods_evicted", "Evictions accepted")
        self._firmware_blocked = counter("ttfw_drain_blocked", "Evictions refused, and drains timed out", "reason")
        self._created = counter("ttfw_flash_jobs_created", "Attempts to create a flash Job", "result")
        self._flashes = counter("ttfw_flash_jobs", "Flash Jobs that have ended", "result")
        self._durations = Histogram(
            "ttfw_flash_duration_seconds",
            "Run time of flash Jobs",
            ["cr", "result"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self.runs = Counter("ttfleet_runs", "Playbook runs that have ended", ["result"], registry=registry)
        self.notices = Counter("ttfleet_notifications", "Posts to the webhook", ["result"], registry=registry)
        self.leader = Gauge("ttfleet_leader", "Whether this controller holds the Lease", registry=registry)
        self.standing_down = Gauge("ttfleet_standing_down", "Whether the vendor's operator runs", registry=registry)
        for result in ("success", "failed"):
            self.runs.labels(result)
            self.notices.labels(result)
        ProcessCollector(registry=registry)
        registry.register(self)

    def count(self, event: str, policy: str = "", **fields: Any) -> None:
        """Count an event of a policy. An error with no policy counts against them all."""
        with self._lock:
            for key in [policy] if policy else self._known:
                if key in self._known:
                    self._count(event, *key.split("/"), **fields)

    def track_policies(self) -> None:
        """Start a new policy's counters at zero, so that its first event shows as an increase; drop a deleted one's."""
        keys = {stored.policy.key for stored in self._watched.policies() if stored.policy.kind.name in _PREFIX}
        with self._lock:
            for kind, name in (key.split("/") for key in keys ^ self._known):
                for metric, label_sets in self._series(kind):
                    for labels in label_sets:
                        metric.labels(name, *labels)
                        if f"{kind}/{name}" not in keys:
                            metric.remove(name, *labels)
            self._known = keys

    def collect(self) -> Iterator[Metric]:
        for counter in self._counters:
            yield from counter.collect()
        if self.reconciled_at:
            yield from self._fleet_gauges()
            yield from self._waiting_gauges()
            yield from self._health_gauges()
            for kind in (DRIVER, FIRMWARE):
                yield from self._policy_gauges(kind)

    def _series(self, kind: str) -> list[tuple[Counter | Histogram, list[tuple[str, ...]]]]:
        def each(*values: str) -> list[tuple[str, ...]]:
            return [(value,) for value in dict.fromkeys(values)]

        errors = self._errors[kind], each(*_STAGES[kind].values())
        if kind == DRIVER.name:
            return [
                errors,
                (self._driver_evicted, each("pass1", "pass2")),
                (self._driver_blocked, each("pass1", "pass2")),
            ]
        return [
            errors,
            (self._firmware_evicted, [()]),
            (self._firmware_blocked, each("pdb", "drain_timeout")),
            (self._created, each("success", "error")),
            (self._flashes, each("success", "failed")),
            (self._durations, each("success", "failed")),
        ]

    def _count(self, event: str, kind: str, name: str, **fields: Any) -> None:
        which_pass = "pass1" if fields.get("device") else "pass2"
        match event, kind:
            case "error", _:
                self._errors[kind].labels(name, _STAGES[kind].get(fields.get("stage", ""), _STAGES[kind][""])).inc()
                if (kind, fields.get("stage")) == (FIRMWARE.name, "flash"):
                    self._created.labels(name, "error").inc()
            case "evicted", DRIVER.name:
                self._driver_evicted.labels(name, which_pass).inc()
            case "blocked", DRIVER.name:
                self._driver_blocked.labels(name, which_pass).inc()
            case "evicted", FIRMWARE.name:
                self._firmware_evicted.labels(name).inc()
            case "blocked" | "drain_timeout", FIRMWARE.name:
                self._firmware_blocked.labels(name, "pdb" if event == "blocked" else event).inc()
            case "flash_created", _:
                self._created.labels(name, "success").inc()
            case "flash_ended", _:
                self._flashes.labels(name, fields["result"]).inc()
                self._durations.labels(name, fields["result"]).observe(fields["seconds"])

    def _fleet_gauges(self) -> Iterator[Metric]:
        labels = [node.labels for node in self._watched.nodes.copy().values()]
        drivers = ((one.get(KMD_VERSION), one.get(INSTALL_MODE, "unknown")) for one in labels)
        yield _gauge("ttdriver_nodes_by_kmd_version", "Nodes by loaded driver", ["version", "install_mode"],
                     Tally(pair for pair in drivers if pair[0]))  # fmt: skip
        firmwares = Tally((one[FIRMWARE_VERSION],) for one in labels if FIRMWARE_VERSION in one)
        yield _gauge("ttfw_nodes_by_fw_version", "Nodes by running firmware", ["version"], firmwares)

    def _waiting_gauges(self) -> Iterator[Metric]:
        now, stalls = self._watched.client.now(), {}
        for stored in self._watched.policies():
            for stall in (one for one in stored.status.get("conditions", ()) if one["type"] == "Stalled"):
                seconds = max(now - seconds_of(stall["lastTransitionTime"]), 1) if stall["status"] == "True" else 0
                stalls[stored.policy.kind.name, stored.policy.name, stall["reason"]] = seconds
        labels = ["kind", "cr", "reason"]
        is_stalled = {key: bool(seconds) for key, seconds in stalls.items()}
        yield _gauge("ttfleet_rollout_stalled", "Whether it needs a person", labels, is_stalled)
        yield _gauge("ttfleet_rollout_stalled_seconds", "For how long it has needed a person", labels, stalls)
        with suppress(FleetError):  # the log tells of a damaged ledger
            slots = self._watched.ledger()[0].slots.items()
            out = {(name, str(bool(slot.parked)).lower()): now - slot.since for name, slot in slots}
            yield _gauge("ttfleet_node_slot_seconds", "For how long a node has held its slot", ["node", "parked"], out)

    def _health_gauges(self) -> Iterator[Metric]:
        said = {name: node.health for name, node in self._watched.nodes.copy().items() if node.health}
        counts = Tally({(status,): 0 for status in (TRUE, FALSE, UNKNOWN)})
        counts.update((health.status,) for health in said.values())
        yield _gauge("ttfleet_nodes_by_health", "Nodes by their condition TenstorrentHealthy", ["status"], counts)
        sick = {(name, health.reason): 1 for name, health in said.items() if health.is_sick}
        yield _gauge("ttfleet_node_unhealthy", "A node with a sick chip", ["node", "reason"], sick)

    def _policy_gauges(self, kind: Kind) -> Iterator[Metric]:
        prefix, stored = _PREFIX[kind.name], [one for one in self._watched.policies() if one.policy.kind == kind]
        names = [one.policy.name for one in stored]
        states = Tally({(name, str(state)): 0 for name in names for state in kind.states})
        states.update((one.policy.name, node["state"]) for one in stored for node in one.status.get("nodes", ()))
        yield _gauge(f"{prefix}_policy_nodes", "A policy's nodes by state", ["cr", "state"], states)
        versions = {(one.policy.name, one.policy.version): 1 for one in stored}
        yield _gauge(
            f"{prefix}_policy_desired_version", "The version that a policy asks for", ["cr", "version"], versions
        )
        times = {(name,): self.reconciled_at for name in names}
        yield _gauge(
            f"{prefix}_last_successful_reconcile_timestamp_seconds", "When it was last found in order", ["cr"], times
        )
        if kind == FIRMWARE:
            jobs = (job for job in self._watched.jobs.copy().values() if job.order.is_flash and not job.finished)
            flying = Tally(job.order.policy for job in jobs)
            counts = {(name,): flying[name] for name in names}
            yield _gauge("ttfw_flash_jobs_in_flight", "Unfinished flash Jobs", ["cr"], counts)


def _gauge(name: str, about: str, labels: list[str], samples: dict[Any, Any]) -> Metric:
    family = GaugeMetricFamily(name, about, labels=labels)
    for values, sample in samples.items():
        family.add_metric(values, sample)
    return family
