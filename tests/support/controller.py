"""`ttfleet controller` beside a lab, with no more rights than the chart gives it."""

import functools
import json
import signal
import urllib.error
import urllib.request

import yaml
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from prometheus_client.parser import text_string_to_metric_families

from .chart import Rendered
from .lab import eventually
from .prometheus import free_address

_RIGHTS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")


class Controller:
    def __init__(self, rig, *args, namespace=DEFAULT_NAMESPACE, launcher=(), **env):
        self._rig, self._metrics, self._probes = rig, free_address(), free_address()
        flags = [f"--metrics-bind-address={self._metrics}", f"--health-probe-bind-address={self._probes}"]
        self.scratch = rig.folder / f"controller-{len(rig.runs)}"
        self.scratch.mkdir()
        kubeconfig = grant(rig, namespace, observe_only="--observe-only" in args)
        env |= {"KUBECONFIG": str(kubeconfig), "OPERATOR_NAMESPACE": namespace, "TMPDIR": str(self.scratch)}
        self.run = rig.start(*launcher, "ttfleet", "controller", *flags, *args, **env)
        self.until(lambda: self.probe("readyz") == 200, "the controller to be ready")

    def until(self, condition, what, seconds=180):
        def met():
            assert self.run.process.poll() is None, self.run.output
            return condition()

        try:
            return eventually(met, what, seconds, pause=0.2)
        except AssertionError:
            print(self.run.output)
            raise

    def reaches(self, kind, states, name="fleet"):
        """Waits for these states under the policy as it now is, and then for the run to end."""

        def met():
            policy = self._rig.policy(kind, name)
            is_current = policy.get("status", {}).get("observedGeneration") == policy["metadata"]["generation"]
            return is_current and self._rig.states(kind, name) == states and self.is_between_runs

        self.until(met, f"{states} under {kind}/{name}")

    def settles(self):
        """Waits until it has had a few looks with no run in between."""
        looks = set()

        def met():
            if not self.is_between_runs:
                looks.clear()
            looks.update(int(value) for name, value in self.metrics().items() if "last_successful" in name)
            return len(looks) > 4

        self.until(met, "the controller to come to rest")

    def stop(self, **options):
        self.run.process.send_signal(signal.SIGTERM)
        self.run.wait(**options)

    def said(self, text):
        lines = self.run.output.rpartition("\n")[0].splitlines()
        return [entry for entry in map(json.loads, lines) if text in entry["msg"]]

    @property
    def runs(self):
        return len(self.said("starting a run"))

    @property
    def is_between_runs(self):
        return self.runs == len(self.said("the run has ended") + self.said("the run was ended"))

    def jobs(self, work=""):
        """The nodes, in order, of the Jobs that it started."""
        return [entry["node"] for entry in self.said(f"started a Job to {work}")]

    def page(self, path):
        with urllib.request.urlopen(f"http://{self._metrics}/{path}", timeout=30) as response:
            return response.read().decode()

    def metrics(self):
        """By the name, and the labels' values in the order of their names."""
        samples = (one for family in text_string_to_metric_families(self.page("metrics")) for one in family.samples)
        return {" ".join([one.name, *map(one.labels.get, sorted(one.labels))]): one.value for one in samples}

    def probe(self, name):
        try:
            with urllib.request.urlopen(f"http://{self._probes}/{name}", timeout=30) as response:
                return response.status
        except urllib.error.HTTPError as error:
            return error.code
        except OSError:
            return None


def grant(rig, namespace=DEFAULT_NAMESPACE, *, observe_only=False):
    """Returns a kubeconfig for the controller's service account."""
    rig.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}, *_rbac(namespace, observe_only)
    )
    token = rig.api.call("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/ttfleet-controller/token", {})
    config = yaml.safe_load(rig.lab.kubeconfig.read_text())
    config["users"][0]["user"]["token"] = token["status"]["token"]
    return rig.folder / rig.write(f"kubeconfig-{len(rig.runs)}", config)


def everywhere(state, count):
    return {f"tt-{number:04}": state for number in range(1, count + 1)}


@functools.cache
def _rbac(namespace, observe_only):
    found = Rendered({"observeOnly": observe_only}, "--namespace", namespace).all(*_RIGHTS)
    return [item for item in found if "helm.sh/hook" not in item["metadata"].get("annotations", {})]
