"""`ttfleet controller`, and `ttfleet wind-down`, which is a controller that starts nothing and then leaves."""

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
from ...plugins.module_utils._fleet import job_manifest, readings
from ...plugins.module_utils._fleet.job_states import NodeJob
from ...plugins.module_utils._kube import lease
from ...plugins.plugin_utils._fleet_run.settings import Settings
from ...plugins.plugin_utils._fleet_run.view import View
from ...plugins.plugin_utils._webhook import Receiver
from .. import _own_ansible
from .._logs import Log
from ._controller import RUN_PREFIX, Controller
from ._observer import Observer

_WEBHOOK = "TTFLEET_WEBHOOK_URL"
_BLIND_SECONDS = 60
_UNINSTALL_SECONDS = 30  # for Helm to delete the controller, before it could take the Lease back


def controller(args: argparse.Namespace) -> int:
    log = Log(args.log_level)
    with _running(args, log) as running:
        observer = Observer(running, log) if args.observe_only else None
        pages = {"/metrics": lambda: (200, generate_latest(running.metrics.registry))}
        _http.serve(
            "--metrics-bind-address", args.metrics_bind_address, pages | ({"/plan": observer.page} if observer else {})
        )
        probes = {"/healthz": _http.probe(running.unhealthy), "/readyz": _http.probe(lambda: running.view.problem)}
        _http.serve("--health-probe-bind-address", args.health_probe_bind_address, probes)
        log(
            "info",
            "started",
            version=version("ttfleet"),
            namespace=running.fleet.run.namespace,
            observeOnly=bool(observer),
        )
        while not running.stopping:
            (observer or running).tick()
    log("info", "stopped")
    return 0


def wind_down(args: argparse.Namespace) -> int:
    log = Log(args.log_level)
    with _running(args, log) as running:
        view, seen_at = running.view, time.monotonic()
        while not _has_wound_down(running):
            running.tick(winding_down=True)
            seen_at = seen_at if view.problem else time.monotonic()
            if running.stopping or time.monotonic() > seen_at + _BLIND_SECONDS:
                raise FleetError(f"nodes may still be cordoned: {view.problem or 'it was told to stop'}")
        for name, slot in view.ledger()[0].slots.items():
            log(
                "warning",
                f"the node stays out of service because {slot.parked or 'a playbook is at work on it'}",
                node=name,
            )
        _tidy(view)
        running.close(block_for=_UNINSTALL_SECONDS)
    log("info", "no node is left in mid-turn; the drivers stay loaded")
    return 0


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
    """Not before the controller that it deposed must have stopped."""
    if not running.is_idle or time.monotonic() < running.election.lease.seized_at + lease.ACTING_SECONDS:
        return False
    return all(slot.parked or not slot.run.startswith(RUN_PREFIX) for slot in running.view.ledger()[0].slots.values())


def _tidy(view: View) -> None:
    """Nothing owns these, so Helm would leave them."""
    for stored in view.client.items(view.node_jobs.path, labelSelector=job_manifest.SELECTOR):
        job = NodeJob.from_object(stored)
        if job and (job.finished or not job.order.is_flash):
            view.node_jobs.delete(job)
    for name in view.reports.copy():
        view.client.call_unless((404,), "DELETE", f"{readings.PATH}/{name}")
