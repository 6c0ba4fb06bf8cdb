"""How soon the controller's run writes a policy's status again."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._controller_run import status_batcher
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._controller_run.watched_cluster import StoredPolicy
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._engine.fleet_index import FleetIndex
from support.builders import NOW, policy, snapshot


@pytest.mark.parametrize(
    ("nodes", "write_seconds", "is_written"),
    [(3, 30, True), (1000, 1, False)],
    ids=["a slow answer does not freeze a small fleet's", "a large fleet's still rests"],
)
def test_the_status_two_seconds_after_a_write(monkeypatch, nodes, write_seconds, is_written):
    clock, driver = SimpleNamespace(seconds=0), policy("driver")
    monkeypatch.setattr(status_batcher, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    watched = Mock(policies=lambda: [StoredPolicy(driver, {})], client=SimpleNamespace(now=lambda: NOW))
    index = FleetIndex((driver,))
    index.matched[driver.key].update(map(str, range(nodes)))
    batcher = status_batcher.StatusBatcher(watched, SimpleNamespace(index=index, run=snapshot(driver).run), print)

    def write(*_, **__):
        clock.seconds += write_seconds

    monkeypatch.setattr(status_batcher.StatusWriter, "set_status", write)
    assert batcher.flush()
    clock.seconds += 2
    batcher.is_flushed = False

    assert batcher.flush() == is_written
