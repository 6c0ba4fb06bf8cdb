"""Stands in for the kubelet of every lab node: keeps it Ready, starts its pods, and ends the deleted ones.

Only ttfleet's own Jobs really run, and a pod whose command is `burn-in`. Any other pod is just called Running.
"""

from __future__ import annotations

import socket
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from queue import SimpleQueue

from ...plugins.plugin_utils._kube.client import ApiError, Client
from ...plugins.plugin_utils._rules.states import PRESENCE_LABEL
from ...plugins.plugin_utils._text import Json, timestamp
from . import _log_server
from ._agents import Agents
from ._containers import Container, is_ttfleet_job
from ._layout import Lab, kill
from ._sim import commands, holders
from ._sim.machine import KERNEL, Machine

OPENS_DEVICE = "lab.ttfleet.io/opens-device"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_LEASE_SECONDS = 10
_PODS = "/api/v1/pods"
_WORKERS = 3
_DEVICE_RESOURCES = ("chip", "device", "n150", "wormhole")


def register(client: Client, machine: Machine, port: int) -> None:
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
        "addresses": [{"type": "Hostname", "address": machine.name}, {"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        "nodeInfo": {"bootID": machine.boot_id, "kernelVersion": KERNEL},
    }
    client.call("POST", "/api/v1/nodes", {"metadata": {"name": machine.name, "labels": labels}, "status": status})
    client.call("POST", _LEASES, {"metadata": {"name": machine.name}, "spec": _lease(machine.name)})


def lease_seconds(nodes: int) -> int:
    """How often a node's Lease is renewed. At a kubelet's rate, thousands would take a whole core from the lab."""
    return max(_LEASE_SECONDS, nodes // 10)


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
        self._containers: dict[tuple[str, str], Container] = {}
        self._queues: list[SimpleQueue[tuple[Json, bool]]] = [SimpleQueue() for _ in range(_WORKERS)]

    def run(self, listener: socket.socket) -> None:
        agents = Agents(self._client, list(filter(is_node, self._machines.values())))
        logs = partial(_log_server.serve, self._lab, listener, self._is_running)
        for work in (self._watch_pods, self._renew_leases, agents.run, logs):
            threading.Thread(target=work, daemon=True).start()
        for queue in self._queues:
            threading.Thread(target=self._work, args=(queue,), daemon=True).start()
        control_plane = self._lab.running()
        while self._lab.marker.exists():
            began = time.thread_time()
            for folder in self._lab.folder.glob("sim/*/holders"):
                machine = self._machines[folder.parent.name]
                with suppress(OSError), machine.lock():
                    holders.refresh(machine)
            time.sleep(max(0.25, 49 * (time.thread_time() - began)))
        for container in self._containers.values():
            container.stop(0)
        kill(control_plane)  # the folder was deleted, so nobody else could

    def _renew_leases(self) -> None:
        nodes = [name for name, machine in self._machines.items() if is_node(machine)]
        while nodes:
            for name in nodes:
                with suppress(ApiError):
                    self._client.call("PATCH", f"{_LEASES}/{name}", {"spec": _lease(name)})
                time.sleep(lease_seconds(len(nodes)) / len(nodes))

    def _is_running(self, namespace: str, pod: str) -> bool:
        container = self._containers.get((namespace, pod))
        return container is not None and container.is_alive

    def _watch_pods(self) -> None:
        """Queue each change of a pod. A watch that waited for each write would fall behind, and list all pods again."""
        while True:
            try:
                for page in self._client.pages(_PODS):
                    for pod in page.get("items") or ():
                        self._enqueue(pod, gone=False)
                version = page["metadata"]["resourceVersion"]
                while True:
                    for event in self._client.watch(_PODS, version):
                        version = event["object"]["metadata"]["resourceVersion"]
                        if event["type"] != "BOOKMARK":
                            self._enqueue(event["object"], gone=event["type"] == "DELETED")
            except ApiError as error:
                print(error, flush=True)
                time.sleep(0.5)

    def _enqueue(self, pod: Json, *, gone: bool) -> None:
        pod["metadata"].pop("managedFields", None)
        self._queues[hash(pod["spec"].get("nodeName")) % _WORKERS].put((pod, gone))

    def _work(self, queue: SimpleQueue[tuple[Json, bool]]) -> None:
        while True:
            pod, gone = queue.get()
            while True:
                try:
                    self._tend(pod, gone=gone)
                    break
                except (ApiError, OSError) as error:
                    print(error, flush=True)
                    time.sleep(0.5)

    def _tend(self, pod: Json, *, gone: bool) -> None:
        metadata, machine = pod["metadata"], self._machines.get(pod["spec"].get("nodeName"))
        if machine is None:
            return
        path, uid = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}", metadata["uid"]
        ending = gone or "deletionTimestamp" in metadata
        starting = not ending and pod["status"].get("phase") == "Pending"
        if is_ttfleet_job(pod) and self._tend_job(machine, pod, starting=starting, gone=gone):
            return
        if metadata.get("annotations", {}).get(OPENS_DEVICE) == "true":
            with machine.lock():
                if ending:
                    holders.end(machine, uid)
                elif starting:
                    name = f"{metadata['namespace']}/{metadata['name']}"
                    holders.hold(machine, uid, "python3", pod=name, pod_uid=uid)
        try:
            if starting:
                patch = {"metadata": {"uid": uid}, "status": _started(machine, pod)}
                self._client.call("PATCH", f"{path}/status", patch)
            elif ending and not gone and metadata.get("deletionGracePeriodSeconds"):
                self._client.call("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
        except ApiError as error:
            if error.is_transient:
                raise

    def _tend_job(self, machine: Machine, pod: Json, *, starting: bool, gone: bool) -> bool:
        """Start, update or stop a Job's container. False once it has ended, and is deleted like any other pod."""
        metadata = pod["metadata"]
        key = metadata["namespace"], metadata["name"]
        if starting and key not in self._containers:
            self._containers[key] = Container(self._lab, self._client, machine, pod)
        container = self._containers.pop(key, None) if gone else self._containers.get(key)
        if container:
            container.update(pod)
        if container and (gone or "deletionTimestamp" in metadata):
            container.stop(0 if gone else metadata["deletionGracePeriodSeconds"])
        return container is not None and pod["status"].get("phase") not in ("Succeeded", "Failed")


def _started(machine: Machine, pod: Json) -> Json:
    """The status of a pod that has just been started. A burn-in ends at once, unless it hangs."""
    container = pod["spec"]["containers"][0]
    if container.get("command", [""])[0] != "burn-in" or machine.has_fault("burn-in-hangs"):
        return _running(pod)
    code, output = commands.dispatch(machine, *container["command"])
    end = {"terminated": {"exitCode": code, "message": output}}
    status = {"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0, "ready": False}
    return {"phase": "Failed" if code else "Succeeded", "containerStatuses": [{**status, "state": end}]}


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
    _Kubelet(Lab.at(sys.argv[1])).run(socket.socket(fileno=int(sys.argv[2])))
