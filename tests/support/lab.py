"""Driving a lab as a user would, and watching what happens in it."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from ansible_collections.ttfleet.tenstorrent.apps.lab import _lifecycle
from ansible_collections.ttfleet.tenstorrent.apps.lab._kubelet import OPENS_DEVICE
from ansible_collections.ttfleet.tenstorrent.apps.lab._layout import Lab
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim.machine import Machine
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.registry import kind_named

ROOT = Path(__file__).parents[2]
ROLLOUT = "ttfleet.tenstorrent.rollout"


def eventually(condition, what, seconds=120, pause=0.05):
    """The longer it waits, the less often it looks, up to five times a second."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"gave up waiting for {what}"
        time.sleep(max(pause, min(waited / 20, 0.2)))
    return value


def copy_collection(folder):
    """A copy to edit. A process uses it if `folder` is on its PYTHONPATH."""
    copy = folder / "ansible_collections/ttfleet/tenstorrent"
    for part in ("apps", "crds", "meta", "playbooks", "plugins", "roles"):
        shutil.copytree(ROOT / part, copy / part)
    return copy


class Run:
    """A command in the background. Its output goes to a file, so that it never blocks."""

    def __init__(self, command, log, **options):
        self._log = log
        with log.open("w") as stream:
            self.process = subprocess.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=stream, stderr=stream, **options
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait(self, *, ok=True, quiet=False):
        try:
            code = self.process.wait(timeout=900)
        finally:
            self.kill()
            if not quiet or self.process.returncode:
                print(self.output)
        assert (code == 0) == ok, f"exit code {code}"
        assert "Traceback" not in self.output
        return self

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    @property
    def changed(self):
        return sum(map(int, re.findall(r"changed=(\d+)", self.output)))

    def row(self, host):
        """The host's entry in the closing table, on one line."""
        table = self.output.rpartition("SECONDS OUT")[2]
        return " ".join(re.search(rf"(?m)^{host} .*(\n  .*)*", table).group().split())


class ControlNode:
    """Runs commands as a user would, in a home of its own: with no kubeconfig and no collection of ours."""

    def __init__(self, folder, inventory, mirror):
        self.folder, self.runs = folder, []
        self.env = {
            key: value for key, value in os.environ.items() if not key.startswith(("K8S_", "KUBE", "ANSIBLE_", "XDG_"))
        }
        self.env |= {
            "HOME": str(folder),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "ANSIBLE_INVENTORY": str(inventory),
            "TTFLEET_MIRROR": str(mirror),
        }

    def close(self):
        for run in self.runs:
            run.kill()

    def start(self, *command, **env):
        environment = {key: value for key, value in {**self.env, **env}.items() if value is not None}
        self.runs.append(Run(command, self.folder / f"run-{len(self.runs)}.log", env=environment, cwd=self.folder))
        return self.runs[-1]

    def write(self, name, *documents):
        (self.folder / name).write_text(yaml.safe_dump_all(documents, sort_keys=False))
        return name

    def start_rollout(self, *policies, playbook=ROLLOUT, args=(), env=None, **variables):
        variables |= {"policy": self.write(f"fleet-{len(self.runs)}.yml", *policies)} if policies else {}
        return self.start("ansible-playbook", playbook, "-e", json.dumps(variables), *args, **(env or {}))

    def rollout(self, *policies, ok=True, **options):
        return self.start_rollout(*policies, **options).wait(ok=ok)

    def playbook(self, name, *policies, **options):
        return self.rollout(*policies, playbook=f"ttfleet.tenstorrent.{name}", **options)

    def play(self, *tasks, hosts="localhost", args=(), ok=True):
        playbook = self.write("play.yml", [{"hosts": hosts, "gather_facts": False, "tasks": list(tasks)}])
        return self.start("ansible-playbook", playbook, *args).wait(ok=ok)

    def ttfleet(self, *args, ok=True):
        return self.start("ttfleet", *args).wait(ok=ok).output

    def plan(self, *policies, args=()):
        command = ["ttfleet", "plan", "-o", "json", "-f", self.write("plan.yml", *policies), *args]
        done = subprocess.run(command, env=self.env, cwd=self.folder, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return {node["name"]: node for node in json.loads(done.stdout)["nodes"]}


class Rig(ControlNode):
    _is_closed = False

    def __init__(self, folder, *, cluster=True, plane=None, **fleet):
        """`plane` is a control plane to borrow."""
        self.lab, self._plane = Lab.at(folder / "lab"), plane
        super().__init__(folder, self.lab.inventory, self.lab.mirror)
        if not cluster:
            _lifecycle.make_hosts(self.lab, _lifecycle.LabSize(**{"nodes": 0, **fleet}))
            return
        _lifecycle.up(self.lab, _lifecycle.LabSize(**fleet), plane and plane.start)
        self.env["KUBECONFIG"] = str(self.lab.kubeconfig)
        self.api = self.lab.client()
        self.history = []
        threading.Thread(target=self._record_nodes, daemon=True).start()

    def close(self):
        self._is_closed = True
        super().close()
        _lifecycle.down(self.lab)

    def _record_nodes(self):
        client, version = self.lab.client(), "0"
        with suppress(Exception):  # it ends when the lab does
            while not self._is_closed:
                for event in client.watch("/api/v1/nodes", version):
                    if self._is_closed:
                        return
                    version = event["object"]["metadata"]["resourceVersion"]
                    self.history += [event["object"]] * (event["type"] != "BOOKMARK")

    # What users do

    def kubectl(self, *args, stdin=None):
        done = subprocess.run(
            [self.lab.bin / "kubectl", *args], env=self.env, input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, *documents):
        self.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(documents))

    def fault(self, host, kind, clear=False):
        _lifecycle.fault(self.lab, host, kind, clear=clear)

    def on_host(self, host, *command):
        return subprocess.run(
            [self.lab.bin / "on-host", host, *command], check=True, capture_output=True, text=True
        ).stdout

    def add_pod(self, name, node, *, owned=True, device=True, opens=False, metadata=None, **spec):
        """A running pod. Its owner is a ConfigMap, so that nothing replaces it."""
        metadata = {"name": name, "labels": {"app": name}, **(metadata or {})}
        metadata["annotations"] = {OPENS_DEVICE: str(opens).lower()}
        if owned:
            owner = self.api.call("POST", "/api/v1/namespaces/default/configmaps", {"metadata": {"name": name}})
            reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": owner["metadata"]["uid"]}
            metadata["ownerReferences"] = [{**reference, "controller": True}]
        volumes = [{"name": "device", "hostPath": {"path": "/dev/tenstorrent"}}] if device else []
        spec = {"nodeName": node, "containers": [{"name": "main", "image": "none"}], "volumes": volumes, **spec}
        self.api.call("POST", "/api/v1/namespaces/default/pods", {"metadata": metadata, "spec": spec})
        eventually(lambda: self.pods()[name]["status"]["phase"] == "Running", f"pod {name}")

    def protect(self, name):
        """A disruption budget that can never be met."""
        path, spec = (
            "/apis/policy/v1/namespaces/default/poddisruptionbudgets",
            {"selector": {"matchLabels": {"app": name}}},
        )
        self.api.call("POST", path, {"metadata": {"name": f"keep-{name}"}, "spec": {"minAvailable": 1, **spec}})
        eventually(lambda: self.api.get(f"{path}/keep-{name}")["status"].get("currentHealthy"), "the budget's status")

    @contextmanager
    def api_outage(self):
        lab = self._plane.lab if self._plane else self.lab
        pid = lab.pid("kube-apiserver")
        command = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
        os.kill(pid, signal.SIGKILL)
        yield
        lab.start("kube-apiserver", command)

    # What there is to see

    def node(self, name):
        return self.api.get(f"/api/v1/nodes/{name}")

    def is_cordoned(self, name):
        return self.node(name)["spec"].get("unschedulable", False)

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.api.items("/api/v1/namespaces/default/pods")}

    def labels(self, name):
        return self.node(name)["metadata"]["labels"]

    def jobs(self):
        return {job["metadata"]["name"]: job for job in self.api.items("/apis/batch/v1/jobs")}

    def policy(self, kind, name="fleet"):
        return self.api.get(f"/apis/{kind_named(kind).api_version}/{kind_named(kind).plural}/{name}")

    def health(self, name):
        conditions = self.node(name)["status"].get("conditions", ())
        return next((one for one in conditions if one["type"] == "TenstorrentHealthy"), {})

    def status(self, kind, name="fleet"):
        return self.policy(kind, name).get("status", {})

    def condition(self, kind, name="fleet", of="Ready"):
        return next((one for one in self.status(kind, name).get("conditions", ()) if one["type"] == of), {})

    def entry(self, kind, node, name="fleet"):
        return next((one for one in self.status(kind, name).get("nodes", ()) if one["name"] == node), {})

    def states(self, kind, name="fleet"):
        nodes = self.status(kind, name).get("nodes", ())
        return {node["name"]: f"{node['state']}/{node.get('reason', '')}" for node in nodes}

    def events(self, kind, node):
        events = self.api.items(
            "/api/v1/namespaces/default/events", fieldSelector=f"involvedObject.kind=Tenstorrent{kind}Policy"
        )
        ours = (event for event in events if event["message"].partition(":")[0] == node)
        return sorted(ours, key=lambda event: int(event["metadata"]["resourceVersion"]))

    def slots(self):
        stored = self.api.get("/api/v1/namespaces/kube-system/configmaps/ttfleet-slots")
        return json.loads(stored["data"]["ledger.json"])["slots"] if stored else {}

    def stored_versions(self):
        """Changes with any write to what a rollout may write."""
        paths = ["/api/v1/nodes", "/api/v1/pods", "/api/v1/namespaces/kube-system/configmaps"]
        paths += ["/apis/batch/v1/jobs", "/apis/ttfleet.io/v1alpha1/nodereports"]
        paths += [f"/apis/{kind}.tenstorrent.com/v1alpha1/tenstorrent{kind}policies" for kind in ("driver", "firmware")]
        items = [item for path in paths for item in self.api.items(path)]
        items += self.api.items("/api/v1/events", fieldSelector="source=tt-k8s-driver-manager")
        return {item["metadata"]["uid"]: item["metadata"]["resourceVersion"] for item in items}

    def cordon_order(self):
        return list(self.cordons()[0])

    def cordons(self):
        """How often each node was cordoned, and the most that were at once."""
        counts, out, most = {}, set(), 0
        for node in list(self.history):
            name = node["metadata"]["name"]
            if node["spec"].get("unschedulable") and name not in out:
                counts[name] = counts.get(name, 0) + 1
            out = out | {name} if node["spec"].get("unschedulable") else out - {name}
            most = max(most, len(out))
        return counts, most

    def versions(self, host):
        """Straight from the host's sysfs, under the lock that a reset or a reload holds while files come and go."""
        machine = Machine(self.lab.folder, host)
        with machine.lock():
            paths = machine.path("/sys/class/tenstorrent").glob("*/tt_fw_bundle_ver")
            return machine.driver, *sorted({path.read_text().strip() for path in paths})

    def happened(self, host, *events):
        path = self.lab.folder / "sim" / host / "events.jsonl"
        entries = map(json.loads, path.read_text().splitlines() if path.exists() else ())
        return [entry for entry in entries if entry["event"] in events]

    def host_files(self):
        return {path: path.stat().st_mtime_ns for path in self.lab.folder.glob("hosts/**/*") if path.is_file()}


OLD, NEW_DRIVER, NEW = ("2.7.0", "19.6.0.0"), ("2.8.0", "19.6.0.0"), ("2.8.0", "19.8.0.0")
LINGERS = {"finalizers": ["example.com/lingers"]}  # a pod that is evicted, and then never goes
