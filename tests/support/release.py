"""The chart's release in a cluster of real kubelets, and workloads for it to drain."""

import json
import subprocess
import time

import yaml

from . import air_gap, chips, images
from .kubelets import NODES, PATIENCE, wait_for
from .lab import ROOT

NAMESPACE, CLAIMS = "ttfleet-system", "claims"
REPORTS = "/apis/ttfleet.io/v1alpha1/nodereports"
_WORKLOAD = """
say() { echo '{"event": "workload-'$1'"}' >>/hardware/events.jsonl; }
trap 'sleep 2; say stops; exit' TERM
say starts
sleep 86400 & wait
"""


class Release:
    def __init__(self, cluster):
        self.cluster = cluster

    def helm(self, verb, *args):
        """Starts it, and returns the run."""
        options = ("--namespace", NAMESPACE, "--wait", f"--timeout={PATIENCE}s")
        return self.cluster.start(self.cluster.lab.bin / "helm", verb, "ttfleet", *args, *options)

    def deploy(self, verb, *args):
        """Always with the cluster's values, without which a Job would take this machine for its host."""
        values = self.cluster.write("values.yml", self.cluster.values)
        self.helm(verb, self.cluster.mirror / f"ttfleet-{images.TAG}.tgz", "--values", values, *args).wait()

    def install(self):
        self.cluster.kubectl("create", "namespace", NAMESPACE)
        login = (f"--docker-server={air_gap.SERVER}", f"--docker-username={air_gap.USER}")
        password = f"--docker-password={air_gap.PASSWORD}"
        self.kubectl("create", "secret", "docker-registry", air_gap.PULL_SECRET, *login, password)
        chart, env = self.cluster.mirror / f"ttfleet-{images.TAG}.tgz", self.cluster.env
        options = {"ttfleet_chart": str(chart), "ttfleet_jobset": False, "ttfleet_nfd": False}
        path = {"PATH": f"{self.cluster.lab.bin}:{env['PATH']}"}
        self.cluster.playbook("install", ttfleet_values=self.cluster.values, env=path, **options)

    def kubectl(self, *args):
        return self.cluster.kubectl("--namespace", NAMESPACE, *args)

    def pods(self, component):
        path = f"/api/v1/namespaces/{NAMESPACE}/pods"
        return list(self.cluster.api.items(path, labelSelector=f"ttfleet.io/component={component}"))

    def jobs(self):
        jobs = self.cluster.api.items(f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs")
        return {job["metadata"]["name"]: job["metadata"]["uid"] for job in jobs}

    def report(self, node):
        return self.cluster.api.get(f"{REPORTS}/{node}") or {}

    def reported_driver(self, node):
        """What the agent says of it."""
        return (self.report(node).get("spec", {}).get("facts") or {}).get("driver", {})

    def controller(self):
        """The name of its pod, once there is only one."""
        (pod,) = wait_for(lambda: len(pods := self.pods("controller")) == 1 and pods, "one controller")
        return pod["metadata"]["name"]

    def controller_log(self):
        return [json.loads(line) for line in self.kubectl("logs", self.controller()).splitlines()]

    def shell(self, pod, script):
        return self.kubectl("exec", pod, "--", "sh", "-ec", script)

    def page(self, name):
        """From the metrics port, through the Service; empty while it has no endpoint."""
        url = f"/api/v1/namespaces/{NAMESPACE}/services/ttfleet-metrics:metrics/proxy/{name}"
        command = [self.cluster.lab.bin / "kubectl", "get", "--raw", url]
        return subprocess.run(command, env=self.cluster.env, capture_output=True, text=True).stdout

    def metrics(self):
        page = self.page("metrics")
        samples = (line.rpartition(" ") for line in page.splitlines() if not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    def wait_until_idle(self):
        """The one controller leads, has looked at the fleet, and runs no playbook."""

        def is_idle():
            messages = [entry["msg"] for entry in self.controller_log()]
            ended = sum(message.startswith(("the run has ended", "the run was ended")) for message in messages)
            return messages.count("starting a run") == ended

        self.controller()
        wait_for(lambda: "ttfw_policy_nodes" in self.page("metrics"), "the controller to look")
        wait_for(is_idle, "the run to end")

    def let_it_look(self):
        """For longer than an agent takes to report, so that what has not happened by then was not going to."""
        self.wait_until_idle()
        name = "ttfw_last_successful_reconcile_timestamp_seconds"
        until = time.time() + 8
        wait_for(lambda: any(at > until for key, at in self.metrics().items() if key.startswith(name)), "a later look")

    def wait_until_done(self, *kinds):
        def is_done(kind):
            states = self.cluster.states(kind)
            assert not any(state.startswith("Failed") for state in states.values()), self.cluster.status(kind)
            return [state.partition("/")[0] for state in states.values()] == ["Done"] * len(NODES)

        wait_for(lambda: all(map(is_done, kinds)), "every node to be Done")

    def start_workloads(self):
        """One on each node. It writes its start and its slow end among its host's events, which shows their order."""
        for node in NODES:
            paths = {"device": "/dev/tenstorrent", "hardware": str(self.cluster.lab.machine(node).hardware)}
            container = {"name": "main", "image": images.BUSYBOX, "command": ["sh", "-c", _WORKLOAD]}
            pod = {
                "nodeSelector": {"kubernetes.io/hostname": node},
                "containers": [{**container, "volumeMounts": [{"name": one, "mountPath": f"/{one}"} for one in paths]}],
                "volumes": [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()],
            }
            labels = {"app": f"train-{node}"}
            spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
            deployment = {"metadata": {"name": labels["app"]}, "spec": spec}
            self.cluster.api.call("POST", "/apis/apps/v1/namespaces/default/deployments", deployment)

    def stage_descriptor(self):
        """Only for the first node. On the other the real UMD finds no chip, which leaves sysfs."""
        (self.cluster.folder / "descriptors").mkdir()
        text = chips.descriptor(["0000:01:00.0", "0000:02:00.0"], links=[(0, 6, 1, 6)])
        (self.cluster.folder / f"descriptors/{NODES[0]}.yaml").write_text(text)

    def addresses(self, component):
        """Of its pods, by node, once each device node has one that is ready."""

        def ready():
            pods = [pod for pod in self.pods(component) if pod["status"].get("containerStatuses", [{}])[0].get("ready")]
            return len(pods) == len(NODES) and {pod["spec"]["nodeName"]: pod["status"]["podIP"] for pod in pods}

        return wait_for(ready, f"the pods of {component}")

    def start_claimant(self, address):
        """The example, in a namespace of its own, asking for the chip at that PCI address."""
        template, deployment = yaml.safe_load_all((ROOT / "examples/claim.yml").read_text())
        (selector,) = template["spec"]["spec"]["devices"]["requests"][0]["exactly"]["selectors"]
        own = f'device.attributes["tenstorrent.com"].pciAddress == "{address}"'
        selector["cel"]["expression"] = f"({selector['cel']['expression']}) && {own}"
        deployment["spec"]["template"]["spec"]["containers"][0].update(image=images.BUSYBOX, command=None)
        self.cluster.kubectl("create", "namespace", CLAIMS)
        self.cluster.kubectl(
            "apply", "--namespace", CLAIMS, "-f", "-", stdin=yaml.safe_dump_all([template, deployment])
        )

    def claimant(self):
        """Its pod's name once that runs, and each device node that it sees, with the minor number."""

        def running():
            pods = list(self.cluster.api.items(f"/api/v1/namespaces/{CLAIMS}/pods"))
            return [pod["status"]["phase"] for pod in pods] == ["Running"] and pods[0]["metadata"]["name"]

        name, script = wait_for(running, "the claimant to run"), "busybox stat -c '%n %T' /dev/tenstorrent/*"
        return name, self.cluster.kubectl("exec", "--namespace", CLAIMS, name, "--", "sh", "-ec", script).splitlines()

    def workloads(self):
        """Their pods' names, once they all run."""

        def running():
            pods = self.cluster.pods()
            return [pod["status"]["phase"] for pod in pods.values()] == ["Running"] * len(NODES) and set(pods)

        return wait_for(running, "the workloads to run")

    def describe(self):
        """For the report of a failed test."""
        logs = ("logs", "--selector=ttfleet.io/component", "--prefix", "--tail=40", "--ignore-errors")
        policies = ("get", "tenstorrentdriverpolicies,tenstorrentfirmwarepolicies", "--output=jsonpath={..status}")
        warnings = ("get", "events", "--all-namespaces", "--field-selector=type=Warning,reason!=MissingClusterDNS")
        parts = []
        for args in (("get", "nodes,pods", "--all-namespaces", "--output=wide"), warnings, policies, logs):
            command = [self.cluster.lab.bin / "kubectl", "--namespace", NAMESPACE, "--request-timeout=30s", *args]
            done = subprocess.run(command, env=self.cluster.env, capture_output=True, text=True)
            parts.append(done.stdout + done.stderr)
        return "\n".join(parts)
