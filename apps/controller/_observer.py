"""An observe-only controller: it takes no Lease, writes nothing, and shows what a rollout would do."""

from __future__ import annotations

import time

from ...plugins.module_utils._errors import FleetError
from ...plugins.plugin_utils._report.plan_table import plan_table
from ...plugins.plugin_utils._rules.reporting.forecast import PlanEntry, forecast
from ...plugins.plugin_utils._rules.snapshot import Snapshot
from .._logs import Log
from ._controller import Controller

_PERIOD_SECONDS = 2


class Observer:
    def __init__(self, controller: Controller, log: Log) -> None:
        self._controller, self._log = controller, log
        self._snapshots: dict[str, Snapshot] = {}
        self._plan_entries: dict[str, PlanEntry] | None = None
        self._objection = ""
        self._next = 0.0

    def page(self) -> tuple[int, bytes]:
        if self._plan_entries is None:
            return 503, b"the cluster has not been read yet\n"
        notice = f"\nttfleet would stand down at present: {self._objection}\n" if self._objection else ""
        return 200, f"{plan_table(list(self._plan_entries.values()))}\n{notice}".encode()

    def tick(self) -> None:
        controller = self._controller
        if not controller.wait() or time.monotonic() < self._next:
            return
        self._next = time.monotonic() + _PERIOD_SECONDS
        if (objection := controller.vendor.objection()) != self._objection:
            self._objection = objection
            self._log("info", f"would stand down: {objection}" if objection else "the vendor's operator is gone")
        try:
            self._look()
            self._log.once("error", "error", "")
        except FleetError as error:
            controller.assessor.review_all()
            self._log.once("error", "error", str(error))

    def _look(self) -> None:
        assessor, news = self._controller.assessor, self._controller.assessor.news()
        if not news and self._plan_entries is not None:
            return
        for name in news:
            self._snapshots.pop(name, None)
            if assessment := assessor.assess(name):
                self._snapshots[name] = assessor.with_pods(assessment.snapshot)
        budgets = self._controller.watched.cluster.workloads.disruption_budgets()
        plan_entries = forecast(self._snapshots.values(), budgets)
        for entry in plan_entries:
            if entry != (self._plan_entries or {}).get(entry.name):
                plan = entry.to_dict()
                self._log("info", "a rollout would do this", node=plan.pop("name"), **plan)
        self._plan_entries = {entry.name: entry for entry in plan_entries}
