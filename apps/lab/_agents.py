"""The agent of every device node, in one thread, and the boot IDs that a kubelet would report."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress

from ...plugins.plugin_utils._kube.client import ApiError, Client
from ...plugins.plugin_utils._rules.components.registry import MAINTENANCE
from ...plugins.plugin_utils._rules.states import PRESENCE_LABEL
from ..agent._reporter import Reporter
from ._sim.machine import Machine

_ROUND_SECONDS = 0.5
_REST_FACTOR = 9  # a large fleet is read more slowly, and not with more than a tenth of a core


class Agents:
    def __init__(self, client: Client, nodes: Sequence[Machine]) -> None:
        self._client = client
        self._reporters = {node: Reporter(client, node.name, str(node.root)) for node in nodes if node.chips}
        self._boots = {node: node.boot_id for node in nodes}

    def report(self, node: Machine) -> None:
        if node.has_fault("unreachable"):
            if node in self._reporters:  # a real one's pod would show that, and the lab's has none
                self._reporters[node].sign_off()
            return
        if (boot := node.boot_id) != self._boots[node]:
            report_boot(self._client, node)
            self._boots[node] = boot
        if node in self._reporters:
            with node.lock():  # a real sysfs never shows half a device
                spec = self._reporters[node].read()
            self._reporters[node].send(spec)

    def _follow_maintenance(self) -> None:
        """Start an agent on each node that a MaintenancePolicy owns, as the chart's DaemonSet does."""
        if lacking := {node.name: node for node in self._boots if node not in self._reporters}:
            owned = self._client.items("/api/v1/nodes", labelSelector=f"{MAINTENANCE.owner_label},!{PRESENCE_LABEL}")
            for node in filter(None, (lacking.get(one["metadata"]["name"]) for one in owned)):
                self._reporters[node] = Reporter(self._client, node.name, str(node.root))

    def run(self) -> None:
        while True:
            time.sleep(_ROUND_SECONDS)
            with suppress(ApiError):
                self._follow_maintenance()
            for node in self._boots:
                began = time.thread_time()
                with suppress(ApiError, OSError):
                    self.report(node)
                time.sleep((time.thread_time() - began) * _REST_FACTOR)


def report_boot(client: Client, machine: Machine) -> None:
    client.call("PATCH", f"/api/v1/nodes/{machine.name}/status", {"status": {"nodeInfo": {"bootID": machine.boot_id}}})
