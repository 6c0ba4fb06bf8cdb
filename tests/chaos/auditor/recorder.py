"""Watches the API server, past the proxy, and samples the hosts."""

import http.client
import json
import threading
import time
from contextlib import suppress

from . import hosts, validation
from .api import (
    BUDGETS,
    LEDGER,
    MAINTENANCE,
    MAINTENANCE_POLICIES,
    NODES,
    PODS,
    POLICIES,
    REPAIR,
    REPAIR_POLICIES,
    SYSTEM_MAPS,
    hang_up,
)
from .cluster import Cluster
from .history import Change, History, Rest

_WATCHED = {
    "nodes": f"{NODES}?",
    "pods": f"{PODS}?",
    "budgets": f"{BUDGETS}?",
    "events": "/api/v1/namespaces/default/events?fieldSelector=type%3DWarning&",
    "jobs": "/apis/batch/v1/jobs?",
    "ledger": f"{SYSTEM_MAPS}?fieldSelector=metadata.name%3D{LEDGER}&",
    MAINTENANCE: f"{MAINTENANCE_POLICIES}?",
    REPAIR: f"{REPAIR_POLICIES}?",
    **{kind: f"{path}?" for kind, path in POLICIES.items()},
}
_SAMPLE_SECONDS = 0.1


class Recorder:
    def __init__(self, api, lab, nodes):
        self._api, self._lab, self._began = api, lab, time.time()
        self._lock, self._stopped = threading.Lock(), threading.Event()
        lists = {resource: api.get(path) for resource, path in _WATCHED.items()}
        self.cluster = Cluster({resource: _by_name(listed) for resource, listed in lists.items()})
        self.history = History(self.cluster, {node: [hosts.read(lab, node)] for node in nodes})
        self._sockets, self._broken = [], []
        self._threads = [threading.Thread(target=self._sample, daemon=True)]
        for resource, listed in lists.items():
            connection, version = api.connect(), listed["metadata"]["resourceVersion"]
            path = f"{_WATCHED[resource]}watch=true&timeoutSeconds=3600&resourceVersion={version}"
            connection.request("GET", path, headers=api.headers)
            self._sockets.append(connection.sock)
            self._threads.append(threading.Thread(target=self._watch, args=(resource, connection), daemon=True))
        for thread in self._threads:
            thread.start()

    def rest(self, *, mended):
        start, samples = self.history.start, self.history.samples
        now = {node: hosts.read(self._lab, node) for node in samples}
        unproven = (node for node in now if validation.unproven(start, self.events(node), samples[node][0], now[node]))
        return Rest(self.cluster, now, mended, frozenset(unproven))

    def events(self, node):
        return hosts.events(self._lab, node, self._began)

    def catch_up(self):
        """Waits until the watches show what the API server has."""
        deadline = time.monotonic() + 120
        for resource, path in _WATCHED.items():
            while _versions(_by_name(self._api.get(path))) != _versions(self.cluster.all(resource)):
                if self._broken or time.monotonic() > deadline:
                    raise RuntimeError(f"the auditor lost sight of {self._broken or resource}")
                time.sleep(0.1)

    def stop(self):
        self._stopped.set()
        for one in self._sockets:
            hang_up(one)
        for thread in self._threads:
            thread.join()
        self.history.events = {node: self.events(node) for node in self.history.samples}

    def _watch(self, resource, connection):
        with suppress(OSError, ValueError, http.client.HTTPException):
            for event in map(json.loads, connection.getresponse()):
                if event["type"] == "ERROR":
                    break
                metadata, kept = event["object"]["metadata"], None if event["type"] == "DELETED" else event["object"]
                change = Change(int(metadata["resourceVersion"]), time.time(), resource, metadata["name"], kept)
                with self._lock:
                    self.history.changes.append(change)
                    self.cluster = self.cluster.after(change)
        connection.close()
        self._broken.append(resource)

    def _sample(self):
        last_round = False
        while not last_round:
            last_round = self._stopped.wait(_SAMPLE_SECONDS)
            for node, samples in self.history.samples.items():
                if (host := hosts.read(self._lab, node)) != samples[-1]:
                    samples.append(host)


def _by_name(listed):
    return {item["metadata"]["name"]: item for item in listed["items"]}


def _versions(objects):
    return {name: one["metadata"]["resourceVersion"] for name, one in objects.items()}
