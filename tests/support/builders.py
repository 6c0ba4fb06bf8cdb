"""Small values for unit tests."""

from dataclasses import replace

from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.devices import Device
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import Facts
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.kmd import Driver
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.registry import (
    kind_named,
    software_of,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import (
    Failure,
    Ledger,
    Slot,
    TurnStart,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node import Node
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.other_tools import OUR_REASON
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import Pod
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.model import Policy
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Peers, Progress, Run, Snapshot
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import PRESENCE_LABEL

NOW = 1_800_000_000.0
GATE = "tenstorrent.com/deploy.tt-telemetry"
BURN_IN = {"name": "burn-in", "command": ["burn-in"]}
BURN_IN_POD = {
    "name": "burn-in-pod",
    "podTemplate": {"spec": {"containers": [{"name": "main", "image": "none", "command": ["burn-in"]}]}},
}


def manifest(kind, name="fleet", *, version=None, drain=None, upgrade=None, **spec):
    upgrade = {**(upgrade or {}), **({"drain": drain} if drain else {})}
    version = version or {"driver": "2.8.0", "firmware": "19.8.0"}.get(kind)
    return {
        "apiVersion": kind_named(kind).api_version,
        "kind": kind_named(kind).resource,
        "metadata": {"name": name},
        "spec": {
            **({"version": version} if version else {}),
            **({"id": "patch-1"} if kind == "maintenance" and "id" not in spec else {}),
            **({} if "nodeSelector" in spec else {"nodeAffinity": {}}),
            **({"upgradePolicy": upgrade} if upgrade else {}),
            **{name: value for name, value in spec.items() if (name, value) != ("id", None)},
        },
    }


def policy(kind, name="fleet", *, file="fleet.yml", **fields):
    return Policy.from_manifest(kind_named(kind), manifest(kind, name, **fields), file=file)


def node(name="n1", labels=None, **fields):
    return Node(name, {PRESENCE_LABEL: "true", **(labels or {})}, **fields)


def patched(before, patch, manager="ttfleet"):
    """What the API server would make of a patch."""

    def merge(old, changes):
        return {key: value for key, value in {**old, **changes}.items() if value is not None}

    after = replace(
        before,
        labels=merge(before.labels, patch.labels),
        annotations=merge(before.annotations, patch.annotations),
        resource_version=str(int(before.resource_version or 0) + 1),
    )
    after = after if patch.taints is None else replace(after, taints=patch.taints)
    if not patch.changes_spec:
        conditions = {name: message and OUR_REASON for name, message in patch.conditions.items()}
        after = replace(after, lifecycle=merge(before.lifecycle, conditions))
    if patch.unschedulable in (None, before.unschedulable):
        return after
    return replace(after, unschedulable=patch.unschedulable, cordon_manager=manager if patch.unschedulable else "")


def facts(kmd="2.7.0", firmware=("19.6.0.0", "19.6.0.0"), dkms=(), **fields):
    devices = tuple(
        Device(f"0000:0{n + 1}:00.0", "wormhole", "n150", n if kmd else None, version if kmd else None, None, None)
        for n, version in enumerate(firmware)
    )
    return Facts(
        kernel="6.8.0", driver=Driver(loaded=kmd, installed=kmd, ours=True, dkms=dkms), devices=devices, **fields
    )


def pod(name="job", **fields):
    return Pod(**{"namespace": "ml", "name": name, "uid": name, "owner_kind": "Job", "uses_device": True, **fields})


def slot(**fields):
    keys = ("driver/fleet", "firmware/fleet")
    times = {"heartbeat": NOW, "since": NOW, "deadline": NOW + 3600}
    if fields.get("touched"):
        fields.setdefault("start", TurnStart(NOW, software_of(facts()), keys))
    return Slot(
        **{"run": "me", "process": "", "serves": keys, "counts_for": keys, "in_cluster": True, **times, **fields}
    )


def failure(of, name="n2", at=NOW, reason="BuilderCrashLoop"):
    return Failure(name, True, of.failure_key, of.revision, at, reason, "it broke")


def snapshot(*policies, host=None, slots=None, failures=(), ledger=None, peers=None, run=None, now=NOW, **fields):
    """A prepared node that has just been read. Fields of Progress may be given too."""
    progress = {
        "facts": host or facts(),
        "observed_at": NOW,
        "observed_in": NOW,
        "prepared": frozenset(one.revision for one in policies),
        **{key: fields.pop(key) for key in list(fields) if key in Progress.__dataclass_fields__},
    }
    return Snapshot(
        now=now,
        run=run or Run("me", started=NOW - 100),
        policies=policies,
        ledger=ledger or Ledger(slots or {}, tuple(failures)),
        node=fields.pop("node", None) or node(),
        progress=Progress(**progress),
        peers=peers or Peers(),
        **fields,
    )
