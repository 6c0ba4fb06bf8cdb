"""The vendor's keys for the device services' pods, and what the chart makes of each cluster's APIs."""

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.apps.cli._arguments import parse
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks.cordon import DEFAULT_GATES
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import gates_of
from support.chart import Rendered, refusal
from support.lab import ROOT

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def pods(values):
    """The pods' specs, by component."""
    found = Rendered(values, devices=True).all("Deployment", "DaemonSet")
    return {one["metadata"]["name"].removeprefix("ttfleet-"): one["spec"]["template"]["spec"] for one in found}


def terms(pod):
    return [term["matchExpressions"] for term in pod["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]]


def test_a_selector_narrows_its_own_service_and_no_other():
    before = pods({})
    after = pods({"tt-fabric-manager": {"agent": {"nodeSelector": {"pool": "mesh"}, "affinity": {}}}})
    assert after == before | {
        "fabric": before["fabric"] | {"nodeSelector": {"kubernetes.io/os": "linux", "pool": "mesh"}}
    }


def test_settings_that_were_written_for_the_vendors_programs_give_pods_that_work():
    surge = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    values = {
        "tt-feature-discovery": {
            "nodeSelector": {"a": "1"},
            "resources": {"limits": {"memory": "64Mi"}},
            "securityContext": {"runAsUser": 0},
        },
        "node-feature-discovery": {"worker": {"nodeSelector": {"b": "2"}, "tolerations": []}},
        "tt-telemetry": {
            "collector": {"enabled": True},
            "daemonset": {"nodeSelector": ["host-a"], "resources": {"requests": {"memory": "1Gi"}}},
        },
        "tt-fabric-manager": {"agent": {"securityContext": {"allowPrivilegeEscalation": False}}},
        "tt-dra-driver": {
            "kubeletPlugin": {
                "updateStrategy": surge,
                "containers": {"plugin": {"securityContext": {"privileged": True}}},
            }
        },
    }
    found = {one["metadata"]["name"]: one for one in Rendered(values, devices=True).all("DaemonSet")}
    pod = {name.removeprefix("ttfleet-"): one["spec"]["template"]["spec"] for name, one in found.items()}
    container = {name: one["containers"][0] for name, one in pod.items()}

    assert pod["discovery"]["nodeSelector"] == {"kubernetes.io/os": "linux", "a": "1", "b": "2"}
    assert (pod["discovery"]["tolerations"], pod["discovery"]["securityContext"]["runAsNonRoot"]) == ([], False)
    assert container["discovery"]["resources"] == {"limits": {"memory": "192Mi"}}
    assert terms(pod["telemetry"]) == [[{"key": "kubernetes.io/hostname", "operator": "In", "values": ["host-a"]}]]
    assert terms(pod["collector"])[0][0] == terms(pod["telemetry"])[0][0]
    assert gates_of(found["ttfleet-collector"]) >= set(DEFAULT_GATES)
    assert container["telemetry"]["resources"] == {"requests": {"memory": "1Gi"}}, "our limit is below that request"
    assert "privileged" not in container["fabric"]["securityContext"]
    assert container["dra"]["securityContext"].items() >= {"privileged": True, "allowPrivilegeEscalation": True}.items()
    assert found["ttfleet-dra"]["spec"]["updateStrategy"] == {"rollingUpdate": {"maxUnavailable": "25%"}}


@pytest.mark.parametrize(
    ("given", "folder"),
    [({}, "/vendors"), ({"kubeletDir": "/var/lib/k0s/kubelet/"}, "/var/lib/k0s/kubelet")],
)
def test_the_kubelets_folders_are_the_same_on_both_sides(given, folder):
    vendors = {"kubeletPluginsDirectoryPath": "/vendors/plugins"}
    vendors["kubeletRegistrarDirectoryPath"] = "/vendors/plugins_registry"
    pod = pods({"tt-dra-driver": {"kubeletPlugin": vendors | given}})["dra"]
    args, paths = parse(pod["containers"][0]["args"]), {one["name"]: one.get("hostPath") for one in pod["volumes"]}
    mounts = {one["mountPath"]: paths[one["name"]] for one in pod["containers"][0]["volumeMounts"]}
    assert (str(args.plugins_dir), str(args.registrar_dir)) == (f"{folder}/plugins", f"{folder}/plugins_registry")
    for path in (f"{args.plugins_dir}/tenstorrent.com", str(args.registrar_dir)):
        assert mounts[path]["path"] == path


def test_a_setting_of_the_wrong_type_is_refused_by_name():
    assert "agent/tolerations" in refusal({"tt-fabric-manager": {"agent": {"tolerations": "all"}}}).replace(".", "/")


def listed(*kinds):
    """As Argo CD and `helm install` list a cluster's APIs."""
    return [api for kind in ("apps/v1/Deployment", *kinds) for api in (kind.rpartition("/")[0], kind)]


POLICY = "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy"
V1, BETA1, BETA2 = (f"resource.k8s.io/{version}" for version in ("v1", "v1beta1", "v1beta2"))


@pytest.mark.parametrize(
    ("minor", "apis", "dra", "has_policies"),
    [
        (27, [], None, False),
        (29, listed(), None, False),
        (30, [], None, True),
        (32, listed(POLICY, f"{BETA1}/DeviceClass"), None, True),
        (33, [], None, True),
        (33, [BETA1], BETA1, True),
        (33, [f"{BETA1}/DeviceClass"], BETA1, True),
        (33, listed(POLICY), None, True),
        (33, listed(POLICY, f"{BETA1}/DeviceClass", f"{BETA2}/DeviceClass"), BETA2, True),
        (34, [], V1, True),
        (34, ["monitoring.coreos.com/v1/PodMonitor"], V1, True),
        (34, listed(POLICY, f"{BETA1}/DeviceClass", f"{V1}/DeviceClass"), V1, True),
        (34, listed(), None, False),
    ],
)
def test_helm_template_gives_only_what_that_cluster_serves(minor, apis, dra, has_policies):
    flags = [f"--kube-version=1.{minor}.2", *(f"--api-versions={api}" for api in apis)]
    chart = Rendered(None, *flags, devices=True)
    classes = [(one["apiVersion"], one["spec"].get("extendedResourceName")) for one in chart.all("DeviceClass")]
    assert classes == ([(dra, "tenstorrent.com/chip" if minor >= 34 else None)] if dra else [])
    assert ("dra-plugin" in chart.workloads) == bool(dra)
    assert len(chart.all("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")) == 4 * has_policies


def test_a_node_that_is_down_holds_up_no_upgrade():
    *_, release = yaml.safe_load_all((ROOT / "examples/flux.yml").read_text())
    assert [release["spec"].get(step, {}).get("disableWait") for step in ("install", "upgrade", "rollback")] == [
        True
    ] * 3
    strategies = [one["spec"].get("strategy", {}) for one in Rendered(devices=True).all("Deployment")]
    assert {"type": "Recreate"} not in strategies, "it waits for the old pod, which a dead kubelet never ends"
