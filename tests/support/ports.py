"""The engine's ports, over a fleet in memory: anything with `now`, `ledger` and `nodes`."""

from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._engine.node_driver import Memory, NodeDriver
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._engine.status_writer import StatusWriter, reports_of
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Progress

from . import builders


@dataclass
class Worker(Memory):
    progress: Progress


class Ports:
    """A subclass adds `evict` and `dry_run`. A ledger is its own version."""

    def carry_out(self, worker, seen, decision):
        """With the engine that the playbook and the controller use."""
        write_ledger = partial(self.swap, decision.ledger, seen.ledger)
        return NodeDriver(self, self, self).carry_out(worker, seen, decision, write_ledger)

    def publish(self, seen, decision):
        return StatusWriter(self, print).publish(seen, decision, reports_of(seen, decision))

    @property
    def client(self):
        return SimpleNamespace(now=lambda: self.now)

    def swap(self, ledger, version):
        if is_current := self.ledger == version:
            self.ledger = ledger
        return is_current

    def patch_node(self, node, patch):
        if is_current := self.nodes[node.name] == node:
            self.nodes[node.name] = builders.patched(node, patch)
        return is_current

    def raise_event(self, policy, node, status):
        pass
