"""The cluster's administrator, who goes past the proxy. The auditor is told of each write."""

import time

from support.lab import eventually

from .auditor.api import BUDGETS, NODES, PODS, POLICIES
from .auditor.cluster import POLICY
from .auditor.history import ADMIN, Call

OWNER = "/api/v1/namespaces/default/configmaps/workload"
HEALTH = "/api/v1/namespaces/default/configmaps/health"


class Admin:
    def __init__(self, api, calls):
        self.api, self._calls = api, calls

    def write(self, method, path, body=None):
        self._calls.append(call := Call(ADMIN, method, time.time(), path=path))
        answer = self.api.call(method, path, body)
        call.ok, call.version = bool(answer), int((answer or {}).get("metadata", {}).get("resourceVersion", 0))
        return answer

    def edit(self, kind, **spec):
        return self.write("PATCH", f"{POLICIES[kind]}/{POLICY}", {"spec": spec})

    def label(self, node, labels):
        return self.write("PATCH", f"{NODES}/{node}", {"metadata": {"labels": labels}})

    def cordon(self, node, cordoned=True):
        return self.write("PATCH", f"{NODES}/{node}", {"spec": {"unschedulable": cordoned or None}})

    def lift_own_cordon(self, node):
        managers = self.api.get(f"{NODES}/{node}")["metadata"]["managedFields"]
        if any(one["manager"] == ADMIN and "f:unschedulable" in one["fieldsV1"].get("f:spec", {}) for one in managers):
            self.cordon(node, False)

    def add_pod(self, name, node, *, opens, device=True, data=False):
        """Its owner is a ConfigMap, so that it may be evicted and nothing replaces it."""
        owner = self.api.get(OWNER)["metadata"]
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": owner["name"], "uid": owner["uid"]}
        metadata = {
            "name": name,
            "labels": {"app": name},
            "annotations": {"lab.ttfleet.io/opens-device": str(opens).lower()},
            "ownerReferences": [{**reference, "controller": True}],
        }
        volumes = [{"name": "device", "hostPath": {"path": "/dev/tenstorrent"}}] * device
        volumes += [{"name": "data", "emptyDir": {}}] * data
        spec = {"nodeName": node, "containers": [{"name": "main", "image": "none"}], "volumes": volumes}
        return self.write("POST", PODS, {"metadata": metadata, "spec": spec})

    def await_pod(self, name):
        eventually(lambda: self.api.get(f"{PODS}/{name}")["status"]["phase"] == "Running", f"the pod {name}")

    def protect(self, pod):
        """A budget that allows no disruption."""
        spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": pod}}}
        if self.api.get(f"{BUDGETS}/{pod}"):
            return None
        return self.write("POST", BUDGETS, {"metadata": {"name": pod}, "spec": spec})


def workload(node):
    return f"work-{node}"
