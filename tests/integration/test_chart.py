"""The Helm chart: what it renders, and what a real API server makes of it."""

import json
import shlex

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.client import ApiError, Client
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import PRESENCE_LABEL
from support import vendor_keys
from support.builders import manifest
from support.chart import CHART, Rendered, helm, refusal
from support.lab import LINGERS, NEW, OLD, ROOT, eventually
from support.prometheus import promtool

VERSION = yaml.safe_load((ROOT / "galaxy.yml").read_text())["version"]
CRDS = sorted(yaml.safe_load(path.read_text())["metadata"]["name"] for path in ROOT.glob("crds/*.yaml"))
OURS, OURS_NODE = f"ttfleet:{VERSION}", f"ttfleet-node:{VERSION}"
NESTED = "tt-k8s-driver-manager"
VENDOR = "ghcr.io/tenstorrent/tt-k8s-driver-manager"
GATE = "tenstorrent.com/deploy.tt-telemetry"
CORDON = {"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": "NoSchedule"}
STARTUP = {"key": "ttfleet.io/startup", "operator": "Exists"}
HAS_ADMISSION_POLICIES = ("--api-versions", "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy")

VENDOR_VALUES = yaml.safe_load(f"""
fullnameOverride: tt-k8s-driver-manager
nameOverride: manager
imagePullSecrets: [{{name: pull}}]
controller:
  image: {{repository: {VENDOR}, tag: 0.0.6, pullPolicy: Always}}
  replicas: 2
  leaderElection: true
  requireTenstorrentLabel: "true"
  deployGates: [example.com/a, b]
  extraEnv: [{{name: TZ, value: UTC}}]
  resources: {{requests: {{cpu: 50m, memory: 64Mi}}, limits: {{cpu: 500m, memory: 256Mi}}}}
  affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{topologyKey: zone}}]}}}}
  nodeSelector: {{pool: system}}
  tolerations: [{{key: system, operator: Exists}}]
driver: {{image: {{repository: {VENDOR}-builder, tag: "", pullPolicy: IfNotPresent}}}}
flasher: {{image: "{VENDOR}-flasher:latest"}}
metrics:
  port: 9090
  service: {{enabled: true}}
  serviceMonitor:
    enabled: true
    interval: 1m
    scrapeTimeout: 20s
    additionalLabels: {{release: prometheus}}
    relabelings: [{{targetLabel: site, replacement: $1}}]
    metricRelabelings: [{{action: labeldrop, regex: pod}}]
vfioManager:
  enabled: false
  image: {{repository: {VENDOR}-vfio}}
  devices: [{{resourceName: tenstorrent.com/wormhole, vendorId: 1e52, deviceId: [401e]}}]
  bindInterval: 30s
  restoreOnExit: false
  extraArgs: []
  metricsPort: 9401
  resources: {{}}
  nodeSelector: {{}}
  affinity: {{}}
  tolerations: []
  stateDir: /var/lib/tt-vfio
  dmaEntryLimit: 524288
  hotplugStub: {{enabled: false, image: {{}}, driverName: stub, cacheDir: /var/cache/stub, resources: {{}}}}
""")
UMBRELLA = {
    "global": {},
    "node-feature-discovery": {"enabled": True, "worker": {"tolerations": [{"operator": "Exists"}]}},
    "tt-fabric-manager": {"enabled": True, "fullnameOverride": "tt-fabric-manager"},
    "tt-dra-driver": {"enabled": False},
    "tt-telemetry": {"namespace": "tt-operator-system"},
    "jobset": {"enabled": True},
    "kubepmix": {"namespace": "kube-pmix"},
    NESTED: {"enabled": True, **VENDOR_VALUES},
}


@pytest.fixture(params=["bare", "nested"])
def spelled(request):
    return lambda values: {NESTED: values} if request.param == "nested" else values


@pytest.fixture(scope="module")
def default():
    return Rendered()


def test_the_chart_passes_lint():
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART)


def test_the_chart_and_the_flux_example_have_the_collections_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    _, source, release = yaml.safe_load_all((ROOT / "examples/flux.yml").read_text())
    assert chart["version"] == chart["appVersion"] == source["spec"]["ref"]["tag"] == VERSION
    assert Rendered(release["spec"]["values"]).images == (OURS, OURS_NODE, OURS_NODE)


def test_kubernetes_1_27_is_the_oldest(default):
    others = [item for item in default.objects if not item["kind"].startswith("ValidatingAdmissionPolicy")]
    assert Rendered(None, "--kube-version", "v1.27.0-rke2r1").objects == others
    assert not default.all("CustomResourceDefinition")
    assert "kubeVersion" in refusal(None, "--kube-version", "1.26.15")


# Values


def test_every_value_of_the_vendor_works_in_both_spellings():
    chart = Rendered(VENDOR_VALUES)
    assert Rendered(UMBRELLA).objects == chart.objects

    deployment, pod, container = chart.one("Deployment"), chart.pod(), chart.container()
    assert deployment["metadata"]["name"] == pod["serviceAccountName"] == "tt-k8s-driver-manager-controller"
    assert deployment["spec"]["replicas"] == 2
    assert deployment["spec"]["selector"]["matchLabels"] == {
        "app.kubernetes.io/name": "manager",
        "app.kubernetes.io/instance": "ttfleet",
        "app.kubernetes.io/component": "controller",
    }
    assert (container["name"], container["imagePullPolicy"]) == ("manager", "Always")
    assert container["args"][1:] == [
        "--metrics-bind-address=:9090",
        "--health-probe-bind-address=:8081",
        "--leader-elect",
    ]
    assert {port["name"]: port["containerPort"] for port in container["ports"]} == {"metrics": 9090, "probe": 8081}
    assert container["resources"]["limits"] == {"cpu": "500m", "memory": "384Mi"}
    assert chart.images == (OURS, OURS_NODE, OURS_NODE)
    assert (
        chart.env().items()
        >= {
            "OPERATOR_NAMESPACE": "fleet",
            "REQUIRE_TT_PCI_LABEL": "true",
            "DRIVER_DEPLOY_GATES": "example.com/a,b",
            "INSTALLER_SERVICE_ACCOUNT": "tt-k8s-driver-manager-installer",
            "TZ": "UTC",
        }.items()
    )
    for command in ("controller", "install-crds", "wind-down"):
        assert chart.pod(command)["nodeSelector"] == {"pool": "system"}
        assert chart.pod(command)["tolerations"] == [{"key": "system", "operator": "Exists"}, CORDON, STARTUP]
        assert set(chart.pod(command)["affinity"]) == {"nodeAffinity", "podAntiAffinity"}


def test_the_service_monitor_finds_the_service_and_that_only_the_controller():
    chart = Rendered(VENDOR_VALUES)
    service, monitor = chart.one("Service"), chart.one("ServiceMonitor")
    pods = {command: item["spec"]["template"]["metadata"]["labels"] for command, item in chart.workloads.items()}
    selected = [command for command, labels in pods.items() if labels.items() >= service["spec"]["selector"].items()]
    assert selected == ["controller"]
    assert service["metadata"]["name"] == monitor["metadata"]["name"] == "tt-k8s-driver-manager-metrics"
    assert service["metadata"]["labels"].items() >= monitor["spec"]["selector"]["matchLabels"].items()
    assert service["spec"]["ports"] == [{"name": "metrics", "port": 9090, "targetPort": "metrics"}]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    given = VENDOR_VALUES["metrics"]["serviceMonitor"]
    passed = {key: given[key] for key in ("interval", "scrapeTimeout", "relabelings", "metricRelabelings")}
    assert monitor["spec"]["endpoints"] == [{"port": "metrics", "path": "/metrics", **passed}]


def test_the_nested_value_wins_even_if_it_is_false_empty_or_null():
    bare = {"leaderElection": True, "deployGates": ["a"], "replicas": 3, "nodeSelector": {"a": "1", "b": "2"}}
    nested = {"leaderElection": False, "deployGates": [], "replicas": 0, "nodeSelector": {"a": None}}
    chart = Rendered({"controller": bare, "registry": "a.example", NESTED: {"controller": nested, "registry": ""}})
    assert "--leader-elect" not in chart.container()["args"]
    assert chart.env()["DRIVER_DEPLOY_GATES"] == ""
    assert chart.one("Deployment")["spec"]["replicas"] == 0
    assert chart.pod()["nodeSelector"] == {"b": "2"}
    assert chart.container()["image"] == OURS


def test_null_removes_a_default_that_can_be_done_without(spelled):
    controller = dict.fromkeys(("affinity", "deployGates", "extraEnv", "image", "replicas", "tolerations"))
    sections = dict.fromkeys(("driver", "flasher", "tools", "mirror", "node", "trustedCA", "vfioManager"))
    values = {"controller": {**controller, "resources": {"limits": None}}, "metrics": {"port": None, "service": None}}
    chart = Rendered(spelled({**values, **sections}))
    assert "affinity" not in chart.pod()
    assert not chart.all("Service")
    assert chart.container()["resources"] == {"requests": {"cpu": "50m", "memory": "192Mi"}}
    assert chart.env()["DRIVER_DEPLOY_GATES"] == GATE
    assert chart.images == (OURS, OURS_NODE, OURS_NODE)
    assert chart.job_pod == {"hostRoot": "/", "imagePullPolicy": "IfNotPresent"}


@pytest.mark.parametrize("given", [True, "true", False, "false"])
def test_the_presence_label_is_required_by_a_string_or_a_boolean(given):
    chart = Rendered({"controller": {"requireTenstorrentLabel": given}, "agent": {"nodeSelector": {"pool": "a"}}})
    assert chart.env()["REQUIRE_TT_PCI_LABEL"] == str(given).lower()
    assert chart.pod("agent")["nodeSelector"] == {"kubernetes.io/os": "linux", "pool": "a"}
    assert (PRESENCE_LABEL in str(chart.pod("agent").get("affinity"))) == (given in (True, "true"))


def test_the_umbrellas_switches_turn_everything_off():
    objects = Rendered({NESTED: {"enabled": False}}, *HAS_ADMISSION_POLICIES).objects
    assert {item["metadata"]["annotations"]["helm.sh/hook"] for item in objects} == {"pre-upgrade,pre-rollback"}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"vfioManager": {"enabled": True}}, "does not bind devices to VFIO"),
        ({"vfioManager": {"hotplugStub": {"enabled": True}}}, "does not bind devices to VFIO"),
        ({"metrics": {"service": {"enabled": False}, "serviceMonitor": {"enabled": True}}}, "needs metrics.service"),
        ({"metrics": {"port": 8081}}, "health probes"),
        ({"mirror": {"url": "https://mirror.example", "volume": {"emptyDir": {}}}}, "not both"),
        ({"mirror": {"volume": {"emptyDir": {}, "nfs": {}}}}, "emptyDir and nfs"),
        ({"agent": None}, "`agent:` has nothing under it"),
        ({"observeonly": True}, "observeonly"),
        ({"observeOnly": "false"}, "observeOnly"),
        ({"registry": "https://registry.example"}, "registry"),
        ({"controller": {"deployGate": []}}, "deployGate"),
        ({"controller": {"requireTenstorrentLabel": "no"}}, "requireTenstorrentLabel"),
        ({"controller": {"resources": {"limits": {"memory": "1GB"}}}}, "memory"),
        ({"driver": {"image": {"tag": 1.10}}}, "tag"),
        ({"node": {"commandPrefix": "nsenter -t 1"}}, "commandPrefix"),
    ],
)
def test_a_mistake_is_refused_by_name(spelled, values, complaint):
    assert complaint in refusal(spelled(values))


@pytest.mark.parametrize(
    ("given", "used"),
    [("383Mi", "384Mi"), ("400M", "384Mi"), (268435456, "384Mi"), ("403M", "403M"), ("0.5Gi", "0.5Gi"), (2**30, 2**30)],
)
def test_too_low_a_memory_limit_is_raised(given, used):
    assert Rendered({"controller": {"resources": {"limits": {"memory": given}}}}).container()["resources"][
        "limits"
    ] == {"memory": used}


DIGEST = f"sha256:{'a' * 64}"


@pytest.mark.parametrize(
    ("registry", "image", "expected"),
    [
        ("r.example/tt/", {}, f"r.example/tt/{OURS_NODE}"),
        ("r.example", {"repository": "team/node", "tag": "1"}, "r.example/team/node:1"),
        ("r.example", {"repository": "old:5000/team/node"}, f"r.example/team/node:{VERSION}"),
        ("r.example", "localhost/node:1", "r.example/node:1"),
        ("r.example", f"{VENDOR}-builder@{DIGEST}", f"r.example/{OURS_NODE}"),
        ("", f"old:5000/node:1@{DIGEST}", f"old:5000/node:1@{DIGEST}"),
        ("", {"tag": DIGEST}, f"ttfleet-node@{DIGEST}"),
    ],
)
def test_image_names(registry, image, expected):
    assert Rendered({"registry": registry, "driver": {"image": image}}).env()["DRIVER_IMAGE"] == expected


def test_the_tools_image_replaces_both_node_images(spelled):
    tools = {"image": {"repository": "tools", "tag": "2", "pullPolicy": "Never"}}
    chart = Rendered(spelled({"driver": {"image": "builder:1"}, "tools": tools}))
    assert chart.images == (OURS, "tools:2", "tools:2")
    assert chart.job_pod["imagePullPolicy"] == "Never"


@pytest.mark.parametrize(("release", "stem"), [("my-ttfleet", "my-ttfleet"), ("tt.prod", "tt-prod-ttfleet")])
def test_names_follow_helms_rule(release, stem):
    chart = Rendered(release=release)
    names = {item["metadata"]["name"] for item in chart.all("Deployment", "Service", "ServiceAccount", "ClusterRole")}
    assert names == {f"{stem}-{end}" for end in ("controller", "metrics", "installer", "manager", "agent", "crds")}


# Pods


def test_every_pod_is_labelled_restricted_and_pulled_from_the_registry():
    secrets = [{"name": "pull"}]
    chart = Rendered({"registry": "r.example/tt", "imagePullSecrets": secrets})
    components = {"controller": "controller", "agent": "agent", "install-crds": "hook", "wind-down": "hook"}
    assert set(chart.workloads) == set(components)
    for command, workload in chart.workloads.items():
        pod, container = chart.pod(command), chart.container(command)
        for metadata in (workload["metadata"], workload["spec"]["template"]["metadata"]):
            assert metadata["labels"]["ttfleet.io/component"] == components[command]
        assert (container["image"], pod["imagePullSecrets"]) == (f"r.example/tt/{OURS}", secrets)
        assert "command" not in container
        assert not {"hostPID", "hostNetwork"} & set(pod)
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        assert [mount["mountPath"] for mount in container["volumeMounts"] if not mount.get("readOnly")] == ["/tmp"]
    assert chart.images[1:] == (f"r.example/tt/{OURS_NODE}",) * 2
    assert chart.job_pod["imagePullSecrets"] == secrets


def test_the_agent_sees_only_some_folders_of_the_host():
    chart = Rendered({"node": {"hostRoot": "/roots/a/"}})
    paths = {volume["name"]: volume.get("hostPath") for volume in chart.pod("agent")["volumes"]}
    seen = {mount["mountPath"]: paths[mount["name"]] for mount in chart.container("agent")["volumeMounts"]}
    needed = ("sys", "proc/sys/kernel", "lib/modules")
    optional = (
        "usr/src",
        "usr/local/bin",
        "etc/modprobe.d",
        "var/lib/dkms",
        "var/lib/ttfleet",
        "var/cache/tt-kmd",
        "run",
    )
    assert seen == {
        "/tmp": None,
        **{f"/host/{folder}": {"path": f"/roots/a/{folder}", "type": "Directory"} for folder in needed},
        **{f"/host/{folder}": {"path": f"/roots/a/{folder}", "type": "DirectoryOrCreate"} for folder in optional},
        "/host/src": {"path": "/roots/a/usr/src", "type": "DirectoryOrCreate"},
    }
    assert chart.env("agent") == {
        "NODE_NAME": {"fieldRef": {"fieldPath": "spec.nodeName"}},
        "TTFLEET_HOST_ROOT": "/host",
    }
    assert chart.pod("agent")["tolerations"] == [{"operator": "Exists"}]
    assert chart.job_pod["hostRoot"] == "/roots/a"


def test_without_the_agent_the_controller_does_not_wait_for_it():
    chart = Rendered({"agent": {"enabled": False}, "controller": {"extraArgs": ["--a=b: c"]}}, *HAS_ADMISSION_POLICIES)
    assert chart.container()["args"][3:] == ["--agent-wait=0", "--a=b: c"]
    assert not [item for item in chart.objects if item["metadata"]["name"] == "ttfleet-agent"]


def test_the_mirror_and_the_authorities_reach_every_pod_that_downloads():
    source = {"persistentVolumeClaim": {"claimName": "files"}}
    extra = {"extraVolumes": [{"name": "x", "emptyDir": {}}], "extraVolumeMounts": [{"name": "x", "mountPath": "/x"}]}
    chart = Rendered({"mirror": {"volume": source}, "trustedCA": {"configMap": "cas", "key": "all.pem"}, "node": extra})
    job = chart.job_pod
    pods = [(job["volumes"], job["volumeMounts"], {entry["name"]: entry["value"] for entry in job["env"]})]
    for command in ("controller", "wind-down"):
        assert chart.env(command)["TTFLEET_MIRROR"] == "/mirror"
        pods += [(chart.pod(command)["volumes"], chart.container(command)["volumeMounts"], chart.env(command))]
    for volumes, mounts, env in pods:
        by_name = {volume.pop("name"): volume for volume in volumes}
        mounted = {mount["mountPath"]: by_name[mount["name"]] for mount in mounts if mount.get("readOnly")}
        folder, _, file = env["SSL_CERT_FILE"].rpartition("/")
        authorities = {"configMap": {"name": "cas", "items": [{"key": "all.pem", "path": file}]}}
        assert mounted == {"/mirror": source, folder: authorities}
    assert job["volumeMounts"][-1:] == extra["extraVolumeMounts"]


def test_node_jobs_get_the_proxy_and_its_password_stays_in_the_secret():
    password = {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "proxy", "key": "password"}}}
    proxy = {"name": "HTTPS_PROXY", "value": "http://me:$(PASSWORD)@proxy.example"}
    lower = {"name": "http_proxy", "valueFrom": {"secretKeyRef": {"name": "proxy", "key": "url"}}}
    given = [password, {"name": "TZ", "value": "UTC"}, proxy, lower, {"name": "NO_PROXY", "value": "a"}]
    on_nodes = {"name": "NO_PROXY", "value": "b"}
    chart = Rendered({"controller": {"extraEnv": given}, "node": {"extraEnv": [on_nodes]}})
    assert chart.job_pod["env"] == [password, proxy, lower, on_nodes]
    assert "$" not in chart.env()["TTFLEET_JOB_POD"]
    assert chart.container()["env"][-len(given) :] == given


def test_the_command_prefix_and_the_mirror_survive_the_kubelets_expansion():
    words = ["on-host", "two words", "it's", "$(NODE_NAME)", "$$", "", "\\"]
    chart = Rendered({"node": {"commandPrefix": words}, "mirror": {"url": "https://mirror.example/$$"}})
    (prefix,) = chart.job_pod["env"]
    assert prefix["name"] == "TTFLEET_COMMAND_PREFIX"
    assert shlex.split(prefix["value"]) == [word.replace("$", "$$") for word in words]
    assert chart.env()["TTFLEET_MIRROR"] == "https://mirror.example/$$$$"


def test_an_extra_variable_replaces_the_charts_own():
    chart = Rendered({"controller": {"extraEnv": [{"name": "DRIVER_IMAGE", "value": "mine"}]}})
    assert chart.env()["DRIVER_IMAGE"] == "mine"


def test_the_webhooks_url_stays_in_its_secret_and_the_controller_knows_its_node(default):
    assert "TTFLEET_WEBHOOK_URL" not in default.env()
    assert default.env()["NODE_NAME"] == {"fieldRef": {"fieldPath": "spec.nodeName"}}
    told = Rendered({"notifications": {"secret": "pager", "format": "slack"}})
    assert told.env()["TTFLEET_WEBHOOK_URL"] == {"secretKeyRef": {"name": "pager", "key": "url"}}
    assert told.env()["TTFLEET_WEBHOOK_FORMAT"] == "slack"
    assert "WEBHOOK" not in json.dumps(told.job_pod)


def test_the_alert_rules_pass_promtool_and_are_shipped_unchanged(default):
    rules = CHART / "files/alerts.yaml"
    assert "SUCCESS" in promtool("check", "rules", "--lint-fatal", rules)
    assert "SUCCESS" in promtool("test", "rules", ROOT / "tests/alerts/cases.yaml")
    assert not default.all("PrometheusRule")
    shipped = Rendered({"metrics": {"prometheusRule": {"enabled": True, "additionalLabels": {"a": "b"}}}})
    assert shipped.one("PrometheusRule")["spec"] == yaml.safe_load(rules.read_text())
    assert shipped.one("PrometheusRule")["metadata"]["labels"]["a"] == "b"


def test_the_hooks(default):
    hooks = {
        command: job["metadata"]["annotations"]["helm.sh/hook"]
        for command, job in default.workloads.items()
        if job["kind"] == "Job"
    }
    assert hooks == {"install-crds": "pre-install,pre-upgrade", "wind-down": "pre-delete"}
    assert "activeDeadlineSeconds" not in default.workloads["wind-down"]["spec"]
    assert default.pod("wind-down")["serviceAccountName"] == default.pod()["serviceAccountName"]
    assert default.env("wind-down") == default.env()
    (role,) = (role for role in default.all("ClusterRole") if role["metadata"]["name"] == "ttfleet-crds")
    assert [(rule["verbs"], sorted(rule.get("resourceNames", ()))) for rule in role["rules"]] == [
        (["create"], []),
        (["get", "update"], CRDS),
    ]


def test_an_observer_has_no_wind_down():
    chart = Rendered({"observeOnly": True})
    assert "--observe-only" in chart.container()["args"]
    assert "wind-down" not in chart.workloads


@pytest.mark.parametrize(
    "values",
    [
        {"observeOnly": True},
        {"enabled": False},
        {NESTED: {"enabled": False}},
        {"controller": {"replicas": 0}},
        {"controller": {"extraArgs": ["--observe-only"]}},
    ],
)
def test_values_that_stop_the_controller_bring_a_hook_with_its_rights(default, values):
    chart = Rendered(values)
    hook = chart.workloads["stop-controller"]["metadata"]["annotations"]["helm.sh/hook"]
    assert (hook, "stop-controller" in default.workloads) == ("pre-upgrade,pre-rollback", False)
    assert chart.env("stop-controller") == default.env()

    def rules(rendered, command):
        account = rendered.pod(command)["serviceAccountName"]
        bindings = rendered.all("RoleBinding", "ClusterRoleBinding")
        bound = {one["roleRef"]["name"] for one in bindings if one["subjects"][0]["name"] == account}
        roles = (one for one in rendered.all("Role", "ClusterRole") if one["metadata"]["name"] in bound)
        return {one["metadata"].get("namespace"): one["rules"] for one in roles}

    assert rules(chart, "stop-controller") == rules(default, "controller")


# On a cluster


@pytest.fixture(scope="module")
def rig(make_module_rig):
    return make_module_rig(nodes=2, instant=True)


@pytest.fixture
def release(rig):
    """Runs a Helm command on the release."""

    def run(command, *args, values=None):
        chart = [CHART] if command in ("install", "upgrade") else []
        where = ["--kubeconfig", rig.lab.kubeconfig, "--namespace", DEFAULT_NAMESPACE]
        return helm(command, "ttfleet", *chart, *where, *args, values=values)

    yield run
    run("uninstall", "--no-hooks", "--ignore-not-found")


def account(name):
    return f"system:serviceaccount:{DEFAULT_NAMESPACE}:{name}"


def rights(rig, name, namespace):
    """The verbs by resource, or by resource=name, that a service account has there and others have not."""

    def ask(user):
        client = Client({"kubeconfig": str(rig.lab.kubeconfig), "impersonate_user": account(user)}, str(rig.folder))
        path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        return client.call("POST", path, {"spec": {"namespace": namespace}})["status"]["resourceRules"]

    found, everybodys = {}, ask("default")
    for rule in (rule for rule in ask(name) if rule not in everybodys):
        for resource in rule["resources"]:
            found.setdefault("=".join([resource, *rule.get("resourceNames", ())]), set()).update(rule["verbs"])
    return found


READ = {"get", "list", "watch"}
EVERYWHERE = {
    "nodes": READ | {"patch"},
    "nodes/status": {"patch"},
    "pods": {"list", "watch"},
    "pods/eviction": {"create"},
    "daemonsets": READ | {"delete"},
    "deployments": {"list", "watch"},
    "jobs": {"list", "watch"},
    "poddisruptionbudgets": {"list"},
    "resourceclaims": {"get"},
    "volumeattachments": {"list"},
    "persistentvolumeclaims": {"get"},
    "tenstorrentdriverpolicies": READ,
    "tenstorrentdriverpolicies/status": {"update"},
    "tenstorrentfirmwarepolicies": READ,
    "tenstorrentfirmwarepolicies/status": {"update"},
    "repairpolicies": READ,
    "repairpolicies/status": {"update"},
    "maintenancepolicies": READ,
    "maintenancepolicies/status": {"update"},
    "nodemaintenances": {"list"},
    "nodereports": READ | {"create", "delete"},
    "nodereports/status": {"patch"},
    "nodetopologies": {"get"},
}
BY_NAMESPACE = {
    "kube-public": {},
    "default": {"events": {"create"}},
    "kube-system": {"configmaps": {"create"}, "configmaps=ttfleet-slots": READ | {"update"}},
    DEFAULT_NAMESPACE: {
        "jobs": READ | {"create", "patch", "delete"},
        "pods": {"list", "watch", "patch"},
        "secrets": {"get"},
        "leases": {"create"},
        "leases=tt-k8s-driver-manager.tenstorrent.com": {"get", "update"},
    },
}


def test_each_service_account_has_these_rights_and_no_others(rig, release):
    release("install", "--no-hooks")
    for namespace, local in BY_NAMESPACE.items():
        assert rights(rig, "ttfleet-controller", namespace) == EVERYWHERE | local
        assert rights(rig, "ttfleet-agent", namespace) == {"nodereports": {"get", "create", "patch"}}
        assert rights(rig, "ttfleet-installer", namespace) == {}
    installer = rig.api.get(f"/api/v1/namespaces/{DEFAULT_NAMESPACE}/serviceaccounts/ttfleet-installer")
    assert installer["automountServiceAccountToken"] is False

    release("upgrade", "--no-hooks", values={"replaceVendor": False})
    assert rights(rig, "ttfleet-controller", "kube-public") == EVERYWHERE | {"daemonsets": READ}

    gates = {"healthGates": {"rules": [{"apiGroups": ["ceph.rook.io"], "resources": ["cephclusters"]}]}}
    release("upgrade", "--no-hooks", values=gates)
    assert rights(rig, "ttfleet-controller", "kube-public") == EVERYWHERE | {"cephclusters": {"get", "list"}}

    release("upgrade", "--no-hooks", values={"observeOnly": True})
    for namespace, local in BY_NAMESPACE.items():
        reading = {resource: verbs & READ for resource, verbs in (EVERYWHERE | local).items() if verbs & READ}
        assert rights(rig, "ttfleet-controller", namespace) == reading


def test_an_agent_writes_only_its_own_nodes_report(rig, release):
    release("install", "--no-hooks")
    reports = "/apis/ttfleet.io/v1alpha1/nodereports"

    def agent(*binding):
        token = rig.kubectl("create", "token", "ttfleet-agent", "--namespace", DEFAULT_NAMESPACE, *binding)
        options = {"host": rig.api.server, "ca_cert": str(rig.lab.control_plane / "ca.crt"), "api_key": token}
        return Client(options, str(rig.folder))

    def refused(client, method, path, name):
        report = {"apiVersion": "ttfleet.io/v1alpha1", "kind": "NodeReport", "metadata": {"name": name}, "spec": {}}
        try:
            client.call(method, f"{reports}{path}?dryRun=All", report)
        except ApiError as error:
            return str(error) if error.status == 403 else None
        return None

    def pod_on_first_node():
        pods = rig.api.items(f"/api/v1/namespaces/{DEFAULT_NAMESPACE}/pods", fieldSelector="spec.nodeName=tt-0001")
        ours = (pod for pod in pods if pod["spec"]["serviceAccountName"] == "ttfleet-agent")
        return next(
            (pod["metadata"]["name"] for pod in ours if pod["metadata"]["ownerReferences"][0]["uid"] == uid), None
        )

    uid = rig.api.get(f"/apis/apps/v1/namespaces/{DEFAULT_NAMESPACE}/daemonsets/ttfleet-agent")["metadata"]["uid"]
    bound = agent("--bound-object-kind=Pod", f"--bound-object-name={eventually(pod_on_first_node, 'the agent')}")
    rig.apply(
        *(
            {"apiVersion": "ttfleet.io/v1alpha1", "kind": "NodeReport", "metadata": {"name": f"tt-000{n}"}}
            for n in (1, 2)
        )
    )

    assert "the agent on tt-0001 may" in eventually(lambda: refused(bound, "POST", "", "other"), "the policy", 20)
    assert "the agent on tt-0001 may" in refused(bound, "PATCH", "/tt-0002", "tt-0002")
    assert "nodereports/status" in refused(bound, "PATCH", "/tt-0001/status", "tt-0001")
    assert bound.call("PATCH", f"{reports}/tt-0001?dryRun=All", {"spec": {"a": 1}})["spec"]["a"] == 1
    assert agent().call("PATCH", f"{reports}/tt-0002?dryRun=All", {"spec": {"a": 1}})["spec"]["a"] == 1


def test_the_api_server_accepts_the_longest_release_name(rig):
    chart = Rendered(None, "--namespace", "default", *HAS_ADMISSION_POLICIES, release=f"{'a' * 51}-b", devices=True)
    names = {(item["kind"], item["metadata"]["name"], item["metadata"].get("namespace")) for item in chart.objects}
    assert len(names) == len(chart.objects)
    assert max(len(name) for kind, name, _ in names if kind != "Secret") == 63
    created = rig.kubectl("create", "--dry-run=server", "-o", "name", "-f", "-", stdin=yaml.dump_all(chart.objects))
    assert len(created.split()) == len(names)


@pytest.fixture
def notes(release):
    return lambda values: json.loads(release("install", "--dry-run=client", "-o", "json", values=values))["info"][
        "notes"
    ]


def test_each_key_of_the_vendors_is_either_honoured_or_named_in_the_notes(rig, notes):
    values = vendor_keys.values()
    named = notes(values).partition("Not used:\n")[2].split()
    chart = Rendered(values, "--namespace", "default", devices=True)
    rendered = json.dumps(chart.objects)
    honoured = {key for key in vendor_keys.KEYS if vendor_keys.mark(key) in rendered}
    unused = {
        key
        for key in vendor_keys.KEYS
        if any(f"{one}.".startswith(f"{key.removeprefix(f'{NESTED}.')}.") for one in named)
    }
    assert (honoured | unused, honoured & unused) == (set(vendor_keys.KEYS), set())

    settings = ("nodeSelector", "affinity", "tolerations", "priorityClassName", "resources", "ecurityContext")
    for section, command in (
        ("tt-feature-discovery.", "discovery"),
        ("tt-telemetry.daemonset.", "telemetry"),
        ("tt-fabric-manager.agent.", "fabric-agent"),
        ("tt-fabric-manager.controller.", "labeller"),
        ("tt-dra-driver.kubeletPlugin.", "dra-plugin"),
    ):
        own = [key for key in vendor_keys.KEYS if key.startswith(section) and key.endswith(settings)]
        assert [vendor_keys.mark(key) in json.dumps(chart.pod(command)) for key in own] == [True] * 7
    rig.kubectl("create", "--dry-run=server", "-f", "-", stdin=yaml.dump_all(chart.all("Deployment", "DaemonSet")))


def test_the_notes_say_what_was_not_taken_as_given(notes):
    switched = notes({"controller": VENDOR_VALUES["controller"], "jobset": {"enabled": True}})
    plain = notes({"registry": "r.example"})
    for phrase in (
        f"controller.image: {VENDOR} is the vendor's",
        "256Mi is too little",
        "make push",
        "Not used:",
        "jobset.enabled",
    ):
        assert phrase in switched
        assert phrase not in plain


def test_install_upgrade_rollback_and_uninstall_on_a_cordoned_cluster(rig, release):
    driver_crd = "tenstorrentdriverpolicies.driver.tenstorrent.com"

    def description():
        path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{driver_crd}"
        return rig.api.get(path)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"]

    def describe(text):
        patch = [{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema/description", "value": text}]
        rig.kubectl("patch", "crd", driver_crd, "--field-manager=other", "--type=json", "--patch", json.dumps(patch))

    def leftovers():
        kinds = (
            "deployments,daemonsets,jobs,services,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings"
        )
        kinds += ",secrets,networkpolicies,mutatingwebhookconfigurations"
        kinds += ",deviceclasses,validatingadmissionpolicies,validatingadmissionpolicybindings"
        return rig.kubectl("get", kinds, "-A", "-o", "name", "-l", "app.kubernetes.io/instance=ttfleet").split()

    ours = description()
    rig.apply(manifest("driver", paused=True))
    rig.kubectl("delete", "crd", "nodereports.ttfleet.io")
    rig.kubectl("cordon", "tt-0001", "tt-0002")
    try:
        describe("the vendor's")
        release("install", "--wait", "--timeout=2m", values={"kubepmix": {"enabled": False}})  # it obeys a cordon
        assert description() == ours
        assert sorted(rig.kubectl("get", "crds", "-o", "jsonpath={.items[*].metadata.name}").split()) == CRDS
        assert not [name for name in leftovers() if name.endswith("/ttfleet-crds")]

        describe("an older one")
        release("upgrade", "--timeout=2m", values={"controller": {"deployGates": []}})
        assert description() == ours

        describe("a newer one")
        release("rollback")
        assert description() == "a newer one"

        release("uninstall", "--timeout=2m")
        assert leftovers() == []
        assert rig.kubectl("get", "ttdp", "-o", "jsonpath={.items[*].metadata.name}") == "fleet"
        assert rig.cordons() == ({"tt-0001": 1, "tt-0002": 1}, 2)
        assert all(map(rig.is_cordoned, ("tt-0001", "tt-0002"))), "these cordons are not ttfleet's to lift"
    finally:
        rig.kubectl("uncordon", "tt-0001", "tt-0002")


def test_an_observers_hook_leaves_the_vendor_its_lease(rig):
    rig.kubectl("delete", "leases", "--all", "--namespace", DEFAULT_NAMESPACE)
    path = f"/apis/coordination.k8s.io/v1/namespaces/{DEFAULT_NAMESPACE}/leases"
    metadata = {"name": "tt-k8s-driver-manager.tenstorrent.com", "annotations": {"ttfleet.io/process": "long ago"}}
    spec = {"holderIdentity": "manager-6d5f_0b9f6c52-7c0e-4d0a-9d55-1c0a9e7b3d24"}
    before = rig.api.call("POST", path, {"metadata": metadata, "spec": spec})
    rig.start("ttfleet", "stop-controller").wait()
    assert rig.api.get(f"{path}/{metadata['name']}") == before
    rig.api.call("DELETE", f"{path}/{metadata['name']}")


def test_turning_observe_only_on_finishes_a_flash_and_gives_up_a_drain(rig, release):
    release("install", "--no-hooks")
    rig.kubectl("delete", "ttdp", "--all")
    rig.add_pod("job", "tt-0001", metadata=LINGERS)
    rig.fault("tt-0002", "slow-flash=14")
    rig.apply(manifest("firmware", upgrade={"maxParallel": 2}))
    flags = ("--agent-wait=0", "--metrics-bind-address=0", "--health-probe-bind-address=0")
    controller = rig.start("ttfleet", "controller", *flags)
    busy = {"tt-0001": "Draining/Draining", "tt-0002": "Flashing/Flashing"}
    eventually(lambda: rig.states("firmware") == busy, "both nodes")

    release("upgrade", values={"observeOnly": True})
    controller.kill()  # as its Deployment would

    assert [rig.is_cordoned(node) for node in busy] == [False, False]
    assert (rig.slots(), rig.versions("tt-0001"), rig.versions("tt-0002")) == ({}, OLD, (OLD[0], NEW[1]))
    assert "stop-controller" not in rig.kubectl("get", "clusterroles", "-o", "name")
