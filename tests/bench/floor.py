"""The least that a rollout can cost: only the calls that a node needs, with no checks, no status and no slot record."""

import threading
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._jobs import job_manifest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._jobs.protocol import Order, Work
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.component import Staging

_PODS = "/api/v1/namespaces/default/pods"
_PREPARING_AT_ONCE = 32


def roll(lab, names, at_once, work=lambda name: None, prepare=lambda name: None):
    """Returns the seconds that it took."""
    clients = threading.local()

    def turn(name, prepared):
        prepared.result()
        client = clients.own = getattr(clients, "own", None) or lab.client()
        node, on_it = f"/api/v1/nodes/{name}", f"{_PODS}?resourceVersion=0&fieldSelector=spec.nodeName={name}"
        client.call("PATCH", node, {"spec": {"unschedulable": True}})
        for pod in client.get(on_it)["items"]:
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
            client.call("POST", f"{_PODS}/{pod['metadata']['name']}/eviction", eviction)
        pause = 0.02
        while time.sleep(pause) or client.get(on_it)["items"]:
            pause = min(pause * 2, 0.5)
        work(name)
        client.call("PATCH", node, {"spec": {"unschedulable": None}})

    began = time.monotonic()
    with ThreadPoolExecutor(_PREPARING_AT_ONCE) as preparing, ThreadPoolExecutor(at_once) as turns:
        list(turns.map(turn, names, [preparing.submit(prepare, name) for name in names]))
    return time.monotonic() - began


def roll_with_jobs(lab, names, at_once, policy, check=None):
    """With a `check`, each turn has a Job for that too. The members of a group do not wait for each other."""
    client, ended = lab.client(), defaultdict(threading.Event)
    inputs = policy.component.role_inputs(Staging(str(lab.mirror / f"ttkmd-{policy.version}.tar.gz")), [policy])

    def watch():
        version, selector = "0", "status.phase=Succeeded"
        with suppress(Exception):
            while "over" not in ended:
                for event in client.watch(
                    f"/api/v1/namespaces/{DEFAULT_NAMESPACE}/pods", version, fieldSelector=selector
                ):
                    metadata = event["object"]["metadata"]
                    version = metadata["resourceVersion"]
                    ended[metadata.get("labels", {}).get(job_manifest.ATTEMPT)].set()

    def job(work, name, inputs=inputs):
        order = Order(work, name, uuid.uuid4().hex[:16], "driver", policy.name, inputs=inputs)
        done, manifest = (
            ended[order.attempt],
            job_manifest.manifest(order, job_manifest.Template({}), None, "ttfleet-node"),
        )
        manifest["metadata"]["name"] = f"floor-{order.attempt}"  # the controller's own are kept for their logs
        manifest["metadata"]["labels"][job_manifest.READ] = "true"  # a later controller has no part in it
        client.call("POST", f"/apis/batch/v1/namespaces/{DEFAULT_NAMESPACE}/jobs", manifest)
        assert done.wait(600), f"the Job to {work} {name} did not succeed"

    def work(name):
        job(Work.ACTIVATE, name)
        if check:
            job(Work.VALIDATE, name, {**check, "timeout": check["timeoutSeconds"]})

    threading.Thread(target=watch, daemon=True).start()
    try:
        return roll(lab, names, at_once, work, lambda name: job(Work.PREPARE, name))
    finally:
        ended["over"].set()
