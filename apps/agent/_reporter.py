"""`ttfleet agent`: tells the cluster what the host runs, whenever that changes.

It reads files only. It runs no command, takes no lock and opens no device.
"""

from __future__ import annotations

import argparse
import os
import time
from contextlib import suppress
from dataclasses import replace

from ...plugins.module_utils._errors import FleetError
from ...plugins.module_utils._host import flash_record, kmd, resets
from ...plugins.module_utils._host.facts import gather
from ...plugins.module_utils._host.known_chips import KNOWN, KnownChips
from ...plugins.module_utils._host.system import NOT_FOUND, STATE, Host, Outcome, uptime
from ...plugins.plugin_utils._jobs.job_manifest import HOST_MOUNT
from ...plugins.plugin_utils._kube.client import ApiError, Client
from ...plugins.plugin_utils._rules.objects import node_report
from ...plugins.plugin_utils._text import Json
from .._cluster import own_cluster
from .._service import Service, is_stale_mount

_INTERVAL_SECONDS = 5
_RECHECK_SECONDS = 300  # that nobody has deleted the report
_REMOVABLE = (STATE, kmd.CACHE, "/var/lib/dkms")


class _FilesOnly(Host):
    def run(self, *command: str, timeout: float = 0) -> Outcome:
        return Outcome(NOT_FOUND, "the agent runs no commands")

    @property
    def busy(self) -> bool:
        record = flash_record.load(self, writer_may_live=True)
        is_flashing = record is not None and (record.state, record.boot_id) == (flash_record.RUNNING, self.boot_id)
        return is_flashing or resets.must_keep_off(self)


class Reporter:
    def __init__(self, client: Client, node: str, root: str) -> None:
        self._client, self._node, self._host = client, node, _FilesOnly(root)
        self._sent: Json | None = None
        self._recheck_at = 0.0
        self._known = KnownChips()

    def send(self, spec: Json) -> bool:
        """Write the report if it says anything new. Returns whether it did."""
        path = f"{node_report.PATH}/{self._node}"
        if time.monotonic() >= self._recheck_at:
            self._sent = (self._client.get(path) or {}).get("spec")
            self._recheck_at = time.monotonic() + _RECHECK_SECONDS
        spec = self._with_known_chips(spec)
        if self._sent is not None and _gist(self._sent) == _gist(spec):
            return False
        if not self._client.call_unless((404,), "PATCH", path, {"spec": spec}):
            head = {
                "apiVersion": node_report.API_VERSION,
                "kind": node_report.RESOURCE,
                "metadata": {"name": self._node},
            }
            self._client.call("POST", node_report.PATH, {**head, "spec": spec})
        self._sent = spec
        return True

    def sign_off(self) -> None:
        """Say that the last report will not be kept up to date. Its facts stay, as a hint for a rollout."""
        if self._sent is not None and not self._sent.get("stopped"):
            self._client.call_unless((404,), "PATCH", f"{node_report.PATH}/{self._node}", {"spec": {"stopped": True}})
            self._sent = {**self._sent, "stopped": True}

    def _with_known_chips(self, spec: Json) -> Json:
        """`spec` with every chip seen so far. The agent may not write to the host, so its last report is its memory."""
        if last := node_report.Reading.from_dict(self._sent or {}):
            self._known = self._known.updated(last.facts.known)
        if reading := node_report.Reading.from_dict(spec):
            self._known = self._known.updated(reading.facts.known)
            spec = {**spec, "facts": {**spec["facts"], "known": KNOWN.to_dict(self._known)}}
        return {**spec, "stopped": None}

    def has_stale_mount(self) -> bool:
        with suppress(PermissionError):  # the report says so
            return any(is_stale_mount(self._host.path(folder)) for folder in _REMOVABLE)
        return False

    def read(self) -> Json:
        began, touched = uptime(), ""
        # Any swap or flash moves this, so a host that has been changed and changed back is reported again too.
        with suppress(OSError):
            touched = str(self._host.path(STATE).stat().st_mtime_ns)
        try:
            facts = gather(self._host, with_workloads=False)
        except (FleetError, OSError, ValueError) as error:
            return {"format": node_report.FORMAT, "facts": None, "touched": touched, "error": str(error)}
        # Holders come and go, and the agent's read-only mounts say nothing of the host's.
        facts = replace(facts, unsupported="", driver=replace(facts.driver, use_count=0))
        return {**node_report.Reading(facts, began).to_dict(), "touched": touched, "error": None}


def _gist(spec: Json) -> object:
    reading = node_report.Reading.from_dict(spec)
    return reading and reading.facts, spec.get("touched"), spec.get("error"), spec.get("stopped")


def agent(_: argparse.Namespace) -> int:
    service = Service()
    node, log, stop = service.node, service.log, service.stopping
    with own_cluster() as client:
        reporter = Reporter(client, node, os.environ.get("TTFLEET_HOST_ROOT", HOST_MOUNT))
        while not (stop.is_set() or reporter.has_stale_mount()):
            try:
                if reporter.send(spec := reporter.read()):
                    log("error" if spec["error"] else "info", spec["error"] or "reported the host", node=node)
                log.once("report", "error", "")
            except ApiError as error:
                log.once("report", "error", str(error), node=node)
            stop.wait(_INTERVAL_SECONDS)
        with suppress(ApiError):
            reporter.sign_off()
    why = "stopping" if stop.is_set() else "a mounted folder was deleted on the host; restarting to mount it anew"
    log("info", why)
    return 0
