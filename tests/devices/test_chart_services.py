"""The chart's device services: switches, placement, privileges, and the files for Prometheus and Grafana."""

import json
import re

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.apps.cli._arguments import parse
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.client import ApiError, Client
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks.cordon import DEFAULT_GATES
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import gates_of
from support.chart import CHART, SWITCHES, Rendered
from support.lab import ROOT, eventually
from support.prometheus import promtool

SERVICES = {"discovery", "labeller", "telemetry", "fabric", "dra", "pmix"}
EVERYTHING = {
    "tt-telemetry": {key: {"enabled": True} for key in ("collector", "podMonitor", "prometheusRule", "dashboard")},
    "tt-fabric-manager": {
        "scaleoutConfigsHostPath": "/srv/fsd",
        "controller": {"factorySystemDescriptorSearchPath": "/scaleout_configs/site"},
    },
}


def workloads(values=None, *args):
    found = Rendered(values, *args, devices=True).all("Deployment", "DaemonSet", "Job")
    return {one["metadata"]["name"].removeprefix("ttfleet-"): one for one in found}


def container(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


def off(*keys):
    return {key: {"enabled": False} for key in keys}


@pytest.mark.parametrize(
    ("values", "left", "labels"),
    [
        ({}, SERVICES, ["cards", "fabric", "presence"]),
        (off("node-feature-discovery", "tt-telemetry"), SERVICES - {"telemetry"}, ["cards", "fabric"]),
        (off(*SWITCHES[:2], "tt-dra-driver"), SERVICES - {"discovery", "dra"}, ["fabric"]),
        (off("tt-fabric-manager", "tt-feature-discovery"), SERVICES - {"fabric"}, ["presence"]),
        (off(*SWITCHES[:2], "tt-fabric-manager", "kubepmix"), {"telemetry", "dra"}, None),
        (dict.fromkeys([*SWITCHES, "devices"]), SERVICES, ["cards", "fabric", "presence"]),
        ({"observeOnly": True}, set(), None),
        ({"enabled": False}, set(), None),
    ],
)
def test_each_has_the_umbrellas_switch(values, left, labels):
    found = workloads(values)
    assert found.keys() & SERVICES == left
    assert (parse(container(found["labeller"])["args"]).labels if "labeller" in found else None) == labels


def test_they_stay_without_the_controller_and_dra_goes_without_its_api():
    assert workloads(off("tt-k8s-driver-manager")).keys() == {*SERVICES, "crds", "stop-controller"}
    assert workloads(None, "--kube-version", "1.32.4").keys() & SERVICES == SERVICES - {"dra"}
    assert "dra" in workloads(None, "--kube-version", "v1.34.0-rke2r1")


def test_placement_privileges_and_arguments():
    found = {name: one for name, one in workloads(EVERYTHING).items() if name in {*SERVICES, "collector"}}
    daemon_sets = {name: one for name, one in found.items() if one["kind"] == "DaemonSet"}
    assert {name for name, one in daemon_sets.items() if "affinity" not in one["spec"]["template"]["spec"]} == {
        "discovery"
    }
    assert {name for name, one in daemon_sets.items() if gates_of(one) >= set(DEFAULT_GATES)} == {"collector"}
    assert {name for name, one in found.items() if container(one)["securityContext"].get("privileged")} == {
        "fabric",
        "collector",
    }
    factories = {name: getattr(parse(container(one)["args"]), "factory", None) for name, one in found.items()}
    assert {name: str(path) for name, path in factories.items() if path} == dict.fromkeys(
        ("labeller", "telemetry", "collector"), "/scaleout_configs/site"
    )


def test_the_rules_and_the_dashboard_ask_for_metrics_that_exist(tmp_path):
    chart, rules = Rendered(EVERYTHING, devices=True), CHART / "files/device-alerts.yaml"
    assert chart.one("PrometheusRule")["spec"] == yaml.safe_load(rules.read_text())
    pods = [one["spec"]["template"] for one in chart.all("DaemonSet")]
    selector = chart.one("PodMonitor")["spec"]["selector"]["matchLabels"].items()
    assert sum(pod["metadata"]["labels"].items() >= selector for pod in pods) == 2
    panels = json.loads(chart.one("ConfigMap")["data"]["tenstorrent.json"])["panels"]
    queries = [{"record": f"panel:{one['id']}", "expr": one["targets"][0]["expr"]} for one in panels]
    (tmp_path / "panels.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": queries}]}))
    promtool("check", "rules", "--lint-fatal", rules, tmp_path / "panels.yaml")
    promtool("test", "rules", ROOT / "tests/alerts/device-cases.yaml")
    sources = (*ROOT.glob("plugins/module_utils/_telemetry/*.py"), *ROOT.glob("apps/telemetry/*.py"))
    exported = {name for path in sources for name in re.findall(r'Family\(\s*"(\w+)"', path.read_text())}
    assert set(re.findall(r"\btt(?:fleet)?_\w+", f"{rules.read_text()} {queries}")) <= exported


def test_a_service_writes_only_about_its_own_node(cluster, make_node):
    own, other = make_node(), make_node()
    flags = ("--namespace", "default", "--api-versions", "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy")
    chart = Rendered(off("tt-k8s-driver-manager"), *flags, devices=True)
    cluster.apply(*(one for one in chart.objects if one["kind"] not in ("DaemonSet", "Deployment", "Job")))

    def is_refused(account, path, body):
        token = cluster.kubectl(
            "create", "token", account, "--bound-object-kind=Node", f"--bound-object-name={own.name}"
        )
        options = {"host": cluster.api.server, "ca_cert": str(cluster.lab.control_plane / "ca.crt"), "api_key": token}
        try:
            Client(options, str(cluster.folder)).call("POST", f"/apis/{path}?dryRun=All", body)
        except ApiError as error:
            return "only about that node" in str(error) or pytest.fail(str(error))
        return False

    def report(node):
        body = {"apiVersion": "ttfleet.io/v1alpha1", "kind": "NodeTopology", "metadata": {"name": node.name}}
        return is_refused("ttfleet-fabric", "ttfleet.io/v1alpha1/nodetopologies", body)

    def publish(node, driver="tenstorrent.com"):
        spec = {"driver": driver, "nodeName": node.name, "pool": {"name": "a", "resourceSliceCount": 1}}
        return is_refused("ttfleet-dra", "resource.k8s.io/v1/resourceslices", {"metadata": {"name": "a"}, "spec": spec})

    eventually(lambda: report(other), "the policy to hold", 20)
    assert [report(own), publish(own), publish(other), publish(own, "example.com")] == [False, False, True, True]
