"""`ttfleet controller`; and `wind-down` and `stop-controller`, which start nothing and then leave."""

from __future__ import annotations

import argparse
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from prometheus_client import generate_latest

from ...plugins.module_utils import _http
from ...plugins.module_utils._errors import FleetError
from ...plugins.plugin_utils._controller_run.settings import Settings
from ...plugins.plugin_utils._controller_run.watched_cluster import WatchedCluster
from ...plugins.plugin_utils._engine.webhook import Receiver
from ...plugins.plugin_utils._jobs import job_manifest
from ...plugins.plugin_utils._jobs.job_states import NodeJob
from ...plugins.plugin_utils._kube import lease
from ...plugins.plugin_utils._kube.client import ApiError, temporary_client
from ...plugins.plugin_utils._kube.validation_jobs import ValidationJobs
from ...plugins.plugin_utils._rules.ledger.model import Ledger
from ...plugins.plugin_utils._rules.objects import node_report
from ...plugins.plugin_utils._stores.configmap import ClusterLedgerStore
from .. import _own_ansible
from .._logs import Log
from ._controller import RUN_PREFIX, Controller
from ._election import is_led_by_ttfleet
from ._observer import Observer

_WEBHOOK = "TTFLEET_WEBHOOK_URL"
_BLIND_SECONDS = 60
_HELM_SECONDS = 30  # for Helm to delete or disarm the controller, before it could take the Lease back


def controller(args: argparse.Namespace) -> int:
    log = Log(args.log_level)
    with _running(args, log) as running:
        observer = Observer(running, log) if args.observe_only else None
        pages = {"/metrics": lambda: (200, generate_latest(running.metrics.registry))}
        if observer:
            pages["/plan"] = observer.page
        _http.serve("--metrics-bind-address", args.metrics_bind_address, pages)
        probes = {"/healthz": _http.probe(running.unhealthy), "/readyz": _http.probe(lambda: running.watched.problem)}
        _http.serve("--health-probe-bind-address", args.health_probe_bind_address, probes)
        namespace = running.assessor.run.namespace
        log("info", "started", version=version("ttfleet"), namespace=namespace, observeOnly=bool(observer))
        while not running.stopping:
            (observer or running).tick()
    log("info", "stopped")
    return 0


def wind_down(args: argparse.Namespace) -> int:
    log = Log(args.log_level)
    with _running(args, log) as running:
        _finish_turns(running, log)
        running.conditions.remove_all()
        _tidy(running.watched)
        running.close(block_for=_HELM_SECONDS)
    log("info", "no node is left in mid-turn; the drivers stay loaded")
    return 0


def stop_controller(args: argparse.Namespace) -> int:
    """Wind down, but only if a controller acts: an observer's upgrade must write nothing, nor take the Lease."""
    log = Log(args.log_level)
    if not _has_been_acting(Settings.load(vars(args), version("ttfleet"))):
        log("info", "no controller of ttfleet acts here, and none has left a node in mid-turn")
        return 0
    with _running(args, log) as running:
        _finish_turns(running, log)
        running.conditions.remove_all()
        running.close(block_for=_HELM_SECONDS)
    log("info", "no node is left in mid-turn")
    return 0


def _has_been_acting(settings: Settings) -> bool:
    with temporary_client(settings.connection) as client:
        if is_led_by_ttfleet(client, settings.run.namespace):
            return True
        try:
            return _has_open_turns(ClusterLedgerStore(client).read()[0])
        except ApiError:
            raise
        except FleetError:  # with no record, no turn could be finished
            return False


def _finish_turns(running: Controller, log: Log) -> None:
    able_at = time.monotonic()
    while not _has_wound_down(running):
        running.tick(winding_down=True)
        obstacle = running.watched.problem or running.election.trouble or running.stall.cause
        if not obstacle:
            able_at = time.monotonic()
        if running.stopping or time.monotonic() > able_at + _BLIND_SECONDS:
            raise FleetError(f"nodes may still be cordoned: {obstacle or 'it was told to stop'}")
    for name, slot in running.watched.ledger()[0].slots.items():
        why = slot.parked or "a playbook is at work on it"
        log("warning", f"the node stays out of service because {why}", node=name)


@contextmanager
def _running(args: argparse.Namespace, log: Log) -> Iterator[Controller]:
    settings = Settings.load(vars(args), version("ttfleet"))
    # Taken out of the environment, which every playbook run inherits.
    receiver = Receiver.at(os.environ.pop(_WEBHOOK, ""), os.environ.get("TTFLEET_WEBHOOK_FORMAT") or "auto", _WEBHOOK)
    with tempfile.TemporaryDirectory(prefix="ttfleet-", ignore_cleanup_errors=True) as folder:
        _own_ansible.isolate(Path(folder))
        running = Controller(settings, Path(folder), log, run_deadline=args.run_deadline, receiver=receiver)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(running, "stopping", True))
        try:
            yield running
        finally:
            running.close()


def _has_wound_down(running: Controller) -> bool:
    """Whether no turn is open, and the controller that it deposed must have stopped by now."""
    if not running.is_idle or time.monotonic() < running.election.lease.seized_at + lease.ACTING_SECONDS:
        return False
    return not _has_open_turns(running.watched.ledger()[0])


def _has_open_turns(ledger: Ledger) -> bool:
    return any(not slot.parked and slot.run.startswith(RUN_PREFIX) for slot in ledger.slots.values())


def _tidy(watched: WatchedCluster) -> None:
    """Delete the reports, and the Jobs except a flash that still runs. Nothing owns them, so Helm would leave them."""
    for stored in watched.client.items(watched.node_jobs.path, labelSelector=job_manifest.SELECTOR):
        job = NodeJob.from_object(stored)
        if job and (not job.order.is_flash or watched.node_jobs.has_ended(job)):
            watched.node_jobs.delete(job)
    ValidationJobs(watched.client).delete_all(watched.namespace)
    for name in watched.reports.copy():
        watched.client.call_unless((404,), "DELETE", f"{node_report.PATH}/{name}")
