"""Stands in for the kubelet of every lab node: keeps it Ready, starts its pods, and ends the deleted ones."""

from __future__ import annotations

import json
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import urllib3

from ...plugins.module_utils._fleet.vocabulary import PRESENCE_LABEL, Json, timestamp
from ...plugins.module_utils._kube.client import ApiError, Client
from ._layout import Lab, kill
from ._sim import holders
from ._sim.machine import KERNEL, Machine

OPENS_DEVICE = "lab.ttfleet.io/opens-device"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_LEASE_SECONDS = 10
_DEVICE_RESOURCES = ("chip", "device", "n150", "wormhole")


def register(client: Client, machine: Machine) -> None:
    labels = {"kubernetes.io/hostname": machine.name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    capacity = {"cpu": "64", "memory": "512Gi", "pods": "110"}
    if machine.chips:
        labels[PRESENCE_LABEL] = "true"
        capacity |= {f"tenstorrent.com/{name}": str(len(machine.chips)) for name in _DEVICE_RESOURCES}
    now = timestamp(time.time())
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": now}
    status = {
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [{**ready, "lastTransitionTime": now}],
        "addresses": [{"type": "Hostname", "address": machine.name}],
        "nodeInfo": {"bootID": machine.read("/proc/sys/kernel/random/boot_id"), "kernelVersion": KERNEL},
    }
    client.call("POST", "/api/v1/nodes", {"metadata": {"name": machine.name, "labels": labels}, "status": status})
    client.call("POST", _LEASES, {"metadata": {"name": machine.name}, "spec": _lease(machine.name)})


def report_boot(client: Client, machine: Machine) -> None:
    status = {"nodeInfo": {"bootID": machine.read("/proc/sys/kernel/random/boot_id")}}
    client.call("PATCH", f"/api/v1/nodes/{machine.name}/status", {"status": status})


def is_node(machine: Machine) -> bool:
    return machine.path("/var/lib/kubelet").exists()


def _lease(name: str) -> Json:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return {"holderIdentity": name, "leaseDurationSeconds": 4 * _LEASE_SECONDS, "renewTime": now}


class _Kubelet:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._client = lab.client()
        self._machines = {machine.name: machine for machine in lab.machines()}

    def run(self) -> None:
        for work in (self._watch_pods, self._renew_leases):
            threading.Thread(target=work, daemon=True).start()
        control_plane = self._lab.running()
        while self._lab.marker.exists():
            for folder in self._lab.folder.glob("sim/*/holders"):
                machine = self._machines[folder.parent.name]
                with suppress(OSError), machine.lock():
                    holders.refresh(machine)
            time.sleep(0.25)
        kill(control_plane)  # the folder was deleted, so nobody else could

    def _renew_leases(self) -> None:
        nodes = [name for name, machine in self._machines.items() if is_node(machine)]
        while nodes:
            for name in nodes:
                with suppress(ApiError):
                    self._client.call("PATCH", f"{_LEASES}/{name}", {"spec": _lease(name)})
                time.sleep(_LEASE_SECONDS / len(nodes))

    def _watch_pods(self) -> None:
        while True:
            try:
                for event in watch(self._client, "/api/v1/pods"):
                    self._tend(event["object"], gone=event["type"] == "DELETED")
            except (ApiError, OSError, urllib3.exceptions.HTTPError) as error:
                print(error, flush=True)
                time.sleep(0.5)

    def _tend(self, pod: Json, *, gone: bool) -> None:
        metadata, machine = pod["metadata"], self._machines.get(pod["spec"].get("nodeName"))
        if machine is None:
            return
        path, uid = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}", metadata["uid"]
        ending = gone or "deletionTimestamp" in metadata
        starting = not ending and pod["status"].get("phase") == "Pending"
        if metadata.get("annotations", {}).get(OPENS_DEVICE) == "true":
            with machine.lock():
                if ending:
                    holders.end(machine, uid)
                elif starting:
                    holders.hold(
                        machine, uid, "python3", pod=f"{metadata['namespace']}/{metadata['name']}", pod_uid=uid
                    )
        try:
            if starting:
                self._client.call("PATCH", f"{path}/status", {"metadata": {"uid": uid}, "status": _running(pod)})
            elif ending and not gone and metadata.get("deletionGracePeriodSeconds"):
                self._client.call("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
        except ApiError as error:
            if error.is_transient:
                raise


def watch(client: Client, path: str) -> Iterator[Json]:
    """Every object that there is, and then each change, until the server ends the watch."""
    pending = b""
    for chunk in client.open("GET", f"{path}?watch=true&resourceVersion=0", stream=True).stream(None):
        *lines, pending = (pending + chunk).split(b"\n")
        yield from (event for event in map(json.loads, lines) if event["type"] != "ERROR")


def _running(pod: Json) -> Json:
    now = timestamp(time.time())
    conditions = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
    started = {
        "ready": True,
        "started": True,
        "restartCount": 0,
        "imageID": "",
        "state": {"running": {"startedAt": now}},
    }
    return {
        "phase": "Running",
        "startTime": now,
        "conditions": [{"type": name, "status": "True", "lastTransitionTime": now} for name in conditions],
        "containerStatuses": [
            {"name": container["name"], "image": container["image"], **started}
            for container in pod["spec"]["containers"]
        ],
    }


if __name__ == "__main__":
    _Kubelet(Lab.at(sys.argv[1])).run()
