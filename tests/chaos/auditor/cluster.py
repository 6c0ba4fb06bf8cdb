"""The cluster at one instant, read by the documented names."""

import json

from .api import ALL_KINDS, KINDS, LEDGER

GATE = "tenstorrent.com/deploy.tt-telemetry"
POLICY = "fleet"


class Cluster:
    def __init__(self, objects):
        self.objects = objects

    def after(self, change):
        others = {name: one for name, one in self.all(change.resource).items() if name != change.name}
        changed = {change.name: change.object} if change.object else {}
        last = {"last ledger": changed} if change.resource == "ledger" and changed else {}
        return Cluster({**self.objects, change.resource: others | changed, **last})

    def all(self, resource):
        return self.objects.get(resource, {})

    # Nodes

    def has(self, node):
        return node in self.all("nodes")

    def labels(self, node):
        return self._node(node, "metadata").get("labels", {})

    def annotations(self, node):
        return self._node(node, "metadata").get("annotations", {})

    def is_cordoned(self, node):
        return self._node(node, "spec").get("unschedulable", False)

    def is_down(self, node):
        conditions = self._node(node, "status").get("conditions", ())
        return self.is_cordoned(node) or any(one["type"] == "Ready" and one["status"] != "True" for one in conditions)

    def signed(self, node):
        """The kinds that the node names as its cordon's owners."""
        return [kind for kind in ALL_KINDS if f"{_prefix(kind)}/cordoned-by" in self.annotations(node)]

    def health(self, node):
        conditions = self._node(node, "status").get("conditions", ())
        return next((one["status"] for one in conditions if one["type"] == "TenstorrentHealthy"), "")

    def conditions(self, node):
        return {one["type"] for one in self._node(node, "status").get("conditions", ()) if one["status"] == "True"}

    def record(self, kind, node):
        return json.loads(self.annotations(node).get(f"ttfleet.io/{kind}-status", "{}"))

    def _node(self, node, part):
        return self.all("nodes").get(node, {}).get(part, {})

    # Policies. An episode has at most one of each kind.

    def policy(self, kind):
        return self.all(kind).get(POLICY, {})

    def spec(self, kind):
        return self.policy(kind).get("spec", {})

    def rules(self, kind):
        return self.spec(kind).get("upgradePolicy", {})

    @property
    def drains(self):
        return all(self.rules(kind).get("drain", {}).get("enable", True) for kind in KINDS)

    def selected(self, kind):
        if not self.policy(kind):
            return set()
        wanted, skip = self.spec(kind)["nodeAffinity"].get("matchLabels", {}), f"{_prefix(kind)}/skip"
        labels = {node: self.labels(node) for node in self.all("nodes")}
        return {node for node, has in labels.items() if wanted.items() <= has.items() and has.get(skip) != "true"}

    def members(self, node):
        """The nodes that must go together with it, itself included."""
        for kind in ALL_KINDS:
            key = self.rules(kind).get("groupBy")
            if (value := self.labels(node).get(key)) and node in self.selected(kind):
                return {one for one in self.selected(kind) if self.labels(one).get(key) == value}
        return {node}

    def turns(self, nodes):
        return {self._mesh(node) or node for node in nodes}

    def _mesh(self, node):
        keys = filter(None, (self.rules(kind).get("groupBy") for kind in ALL_KINDS))
        return next((f"{key}={self.labels(node)[key]}" for key in keys if key in self.labels(node)), "")

    def entries(self, kind):
        return {entry["name"]: entry for entry in self.policy(kind).get("status", {}).get("nodes", ())}

    # The rest

    @property
    def ledger(self):
        """One that is deleted still counts, since that must change nothing."""
        return ledger_of(self.all("ledger").get(LEDGER) or self.all("last ledger").get(LEDGER))

    @property
    def slots(self):
        return self.ledger["slots"]

    @property
    def quarantined(self):
        return self.ledger.get("quarantined", {})

    @property
    def held(self):
        """The slots, and the records of the nodes in quarantine, which take none."""
        return {**self.quarantined, **self.slots}

    def device_pods(self, node):
        return {
            name
            for name, pod in self.all("pods").items()
            if pod["spec"].get("nodeName") == node
            if any(one.get("hostPath", {}).get("path") == "/dev/tenstorrent" for one in pod["spec"].get("volumes", ()))
        }


def _prefix(kind):
    return f"{kind}.tenstorrent.com" if kind in KINDS else f"{kind}.ttfleet.io"


def ledger_of(config_map):
    return json.loads(config_map["data"]["ledger.json"]) if config_map else {"slots": {}, "failures": []}


def order_of(job):
    variables = job["spec"]["template"]["spec"]["containers"][0]["env"]
    return json.loads(next(one["value"] for one in variables if one["name"] == "TTFLEET_ORDER"))
