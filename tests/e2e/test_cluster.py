"""One release's life on three real kubelets, from install to uninstall. The tests share it, and run in this order."""

import json
import re
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import Host
from support import air_gap, images
from support.builders import GATE
from support.kubelets import CHIPS, NODES, PLAIN, SCRIPTS, wait_for
from support.lab import NEW, ROOT
from support.prometheus import program, promtool, start_prometheus
from support.ranks import Ranks
from support.release import NAMESPACE, REPORTS

KINDS = ("driver", "firmware")
DRIVER_CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/tenstorrentdriverpolicies.driver.tenstorrent.com"


@pytest.fixture(scope="module")
def first_claimant(release):
    release.start_claimant("0000:02:00.0")
    return release.claimant()


@pytest.fixture(scope="module")
def converged(cluster, release, first_claimant):
    """The workloads' pods as they were before the rollout."""
    cluster.fault(NODES[0], "renumbers")
    cluster.kubectl("label", "nodes", "--all", f"{GATE}=true")
    before = release.workloads()
    cluster.apply(*cluster.policies)
    release.wait_until_done(*KINDS)
    release.wait_until_idle()
    return before


@pytest.fixture(scope="module")
def ranks(cluster, converged):
    return Ranks(cluster)


def assert_confined(release, pod):
    status = dict(line.split(":\t", 1) for line in release.shell(pod, "cat /proc/1/status").splitlines())
    assert status["Uid"].split() == ["65532"] * 4
    assert (status["Name"], int(status["CapBnd"], 16), status["NoNewPrivs"], status["Seccomp"]) == ("tini", 0, "1", "2")
    mounts = [line.split() for line in release.shell(pod, "cat /proc/1/mounts").splitlines()]
    assert {options[:2] for _, path, _, options, *_ in mounts if path == "/" or path.startswith("/host")} == {"ro"}


def test_the_agents_report_without_privileges(release):
    wait_for(lambda: all(map(release.reported_driver, NODES)), "the agents' reports")
    assert [release.reported_driver(node)["loaded"] for node in NODES] == ["2.7.0"] * 2
    assert not release.jobs()
    assert_confined(release, release.pods("agent")[0]["metadata"]["name"])


def test_discovery_labels_the_nodes_and_the_device_services_follow_it(cluster, release):
    for component in ("telemetry", "fabric", "dra"):
        assert set(release.addresses(component)) == set(NODES)
    assert len(release.pods("discovery")) == 3
    for node in NODES:
        wait_for(lambda node=node: "tenstorrent.com/fabric.group" in cluster.labels(node), "the fabric's labels")
        assert cluster.labels(node)["tenstorrent.com/accelerator.count"] == str(CHIPS[node])
    assert not [key for key in cluster.labels(PLAIN) if "tenstorrent" in key or "1e52" in key]


def test_a_real_prometheus_scrapes_the_telemetry(cluster, release):
    fetch, targets = (
        build_opener(ProxyHandler({})).open,
        [f"{ip}:8080" for ip in release.addresses("telemetry").values()],
    )
    promtool("check", "metrics", stdin=fetch(f"http://{targets[0]}/metrics").read().decode())
    prometheus = start_prometheus(cluster, "127.0.0.1:9090", targets)
    wait_for(lambda: "ready to receive" in prometheus.output, "Prometheus")

    def clocks():
        found = json.load(fetch("http://127.0.0.1:9090/api/v1/query?query=tt_ai_clock_mhz"))["data"]["result"]
        return sorted(tuple(one["metric"][key] for key in ("hostname", "tray", "chip")) for one in found)

    wait_for(lambda: len(clocks()) == 3, "a series for each chip")
    assert clocks() == [("tt-0001", "1", "0"), ("tt-0001", "2", "0"), ("tt-0002", "1", "0")]
    prometheus.kill()


def test_grpcurl_gets_the_topology(cluster, release):
    def topology(address):
        command = [program("grpcurl"), "-plaintext", f"{address}:50053", "fabricmanager.agent.AgentService/GetTopology"]
        return json.loads(subprocess.check_output(command, env=cluster.env)).get("physicalTopology")

    staged, bare = (wait_for(lambda node=node: topology(release.addresses("fabric")[node]), node) for node in NODES)
    assert [one["deviceNodePath"] for one in staged["asics"]] == ["/dev/tenstorrent/0", "/dev/tenstorrent/1"]
    assert (len(staged["localConnections"]), staged["discoveryMethod"]) == (1, "DISCOVERY_METHOD_UMD")
    assert (len(bare["asics"]), bare["discoveryMethod"]) == (1, "DISCOVERY_METHOD_FALLBACK")
    assert "UMD finds no chip" in cluster.ttfleet("topology")


def test_a_claim_gets_its_chip_alone_and_again_after_an_upgrade_that_renumbers_it(release, first_claimant, converged):
    wait_for(lambda: release.claimant()[0] != first_claimant[0], "a new pod")
    # The minor tells the chip: the second one's is 5.
    assert (first_claimant[1], release.claimant()[1]) == (["/dev/tenstorrent/1 5"], ["/dev/tenstorrent/0 5"])


def test_both_policies_cost_each_node_one_drain(cluster, release, converged):
    assert [cluster.versions(node) for node in NODES] == [NEW] * 2
    assert cluster.cordons() == (dict.fromkeys(NODES, 1), 1)
    assert not any(map(cluster.is_cordoned, NODES))
    assert any(node["metadata"]["labels"].get(GATE) == "false" for node in list(cluster.history))
    assert release.workloads().isdisjoint(converged)
    for node in NODES:
        expected = [
            "workload-starts",
            "make",
            "workload-stops",
            "rmmod",
            *["write-ends"] * CHIPS[node],
            "workload-starts",
        ]
        wait_for(lambda node=node: len(cluster.happened(node, "workload-starts")) > 1, "the workload's return")
        assert [entry["event"] for entry in cluster.happened(node, *expected)] == expected
        assert cluster.events("Firmware", node)[-1]["reason"] == "FlashSucceeded"


def test_there_is_no_way_out_and_the_images_need_the_password(cluster, release, converged):
    routes = subprocess.check_output(["ip", "route"], text=True).splitlines()
    assert {route.split()[2] for route in routes} == {"pods"}
    assert not any(route.startswith("default") or " via " in route for route in routes)

    def said(namespace, reason):
        events = cluster.api.items(f"/api/v1/namespaces/{namespace}/events", fieldSelector=f"reason={reason}")
        return "\n".join(event["message"] for event in events)

    for image in (air_gap.TTFLEET, air_gap.NODE):
        assert f'Successfully pulled image "{image}"' in said(NAMESPACE, "Pulled")
    cluster.kubectl("create", "namespace", "stranger")
    wait_for(lambda: cluster.api.get("/api/v1/namespaces/stranger/serviceaccounts/default"), "its service account")
    cluster.kubectl("run", "try", "--namespace=stranger", f"--image={air_gap.TTFLEET}", "--image-pull-policy=Always")
    assert "no basic auth credentials" in wait_for(lambda: said("stranger", "Failed"), "the refusal")
    cluster.kubectl("delete", "pod", "try", "--namespace=stranger", "--wait=false")


def test_a_fresh_host_is_brought_up_from_the_mirror(cluster, make_rig):
    """In the cluster's network. Its Python, pip and wheels are real."""
    rig = make_rig(cluster=False, bare_hosts=1, kmd=None)
    machine = rig.lab.machine("bare-0001")
    prefix = [SCRIPTS / "with-real-python", sys.executable, machine.root, rig.lab.bin / "on-host", machine.name]
    options = {"ttfleet_command_prefix": list(map(str, prefix)), "ttfleet_download_env": {"PIP_COMPILE": "0"}}

    rig.playbook("bringup", *cluster.policies, env={"TTFLEET_MIRROR": str(cluster.mirror)}, **options)

    assert rig.versions(machine.name) == NEW
    for tool, version in (("tt-smi", "6.8.0"), ("tt-flash", "4.1.0")):
        program = Host(str(machine.root)).path(f"/usr/local/bin/{tool}")
        assert version in subprocess.check_output([program, "--version"], text=True)


def test_the_charts_rights_are_enough(release, converged):
    assert [entry for entry in release.controller_log() if entry["level"] != "info"] == []
    components = ("controller", "agent", "discovery", "labeller", "telemetry", "fabric", "dra", "pmix")
    for pod in (pod for component in components for pod in release.pods(component)):
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
        assert "forbidden" not in release.kubectl("logs", pod["metadata"]["name"]).lower()


def test_the_flash_jobs_log_tells_the_story(cluster, release, converged):
    for entry in cluster.status("firmware")["nodes"]:
        log = release.kubectl("logs", f"job/{entry['lastFlashJob']}")
        story = [
            f"[ttfleet] {entry['name']}: activate firmware 19.8.0 of policy fleet",
            "[ttfleet] before: chip 0000:01:00.0 runs firmware 19.6.0.0",
            "[flasher] FLASH SUCCESS",
            "[ttfleet] after: chip 0000:01:00.0 runs firmware 19.8.0.0",
            "[ttfleet] done",
        ]
        assert [line for line in log.splitlines() if line in story] == story, log
        assert "Warning" not in log


def test_an_agent_sees_through_its_few_mounts_what_a_job_sees(release, converged):
    node = NODES[0]  # the first to be done

    def facts(part):
        return {**release.report(node)[part]["facts"], "kubelet": None}  # only a playbook asks

    wait_for(lambda: facts("spec").get("flash", {}).get("state") == "verified", "the agent to see the flash")
    release.let_it_look()
    assert facts("spec") == facts("status")
    assert facts("spec")["driver"]["loaded"] == "2.8.0"


def test_the_hosts_get_a_tt_smi_that_runs_outside_the_image(cluster, converged):
    root = cluster.lab.machine(NODES[0]).root
    program = root / (root / "usr/local/bin/tt-smi").readlink().relative_to("/")
    assert subprocess.check_output([program, "--version"], env=cluster.env, text=True) == "6.8.0\n"


def test_the_metrics_count_the_rollout(release, converged):
    expected = {
        'ttdriver_policy_nodes{cr="fleet",state="Done"}': 2,
        'ttfw_nodes_by_fw_version{version="19.8.0.0"}': 2,
        'ttfw_flash_jobs_total{cr="fleet",result="success"}': 2,
        'ttdriver_pods_evicted_total{cr="fleet",pass="pass1"}': 3,
        'ttfleet_runs_total{result="failed"}': 0,
        "ttfleet_leader": 1,
    }
    metrics = release.metrics()
    assert {name: metrics.get(name) for name in expected} == expected


def test_the_controller_is_confined_and_leaves_no_process(release, converged):
    pod = release.controller()
    assert_confined(release, pod)
    release.shell(pod, "sleep 0.1 >/dev/null 2>&1 &")  # an orphan, for the init to reap
    listing = "for file in /proc/[0-9]*/comm; do read name <$file && echo $name; done 2>/dev/null || true"
    wait_for(
        lambda: sorted(release.shell(pod, listing).split()) == ["sh", "tini", "ttfleet"], "all other processes to go"
    )


def test_two_mpi_jobs_at_once_each_get_their_own_sum_without_mpirun(ranks):
    ranks.start("ones", scale=1, indexed=True)
    ranks.start("hundreds", scale=100)
    assert ranks.finish("ones") == [f"rank {rank} of 4: sum 10\n" for rank in range(4)]
    assert ranks.finish("hundreds") == [f"rank {rank} of 4: sum 1000\n" for rank in range(4)]
    assert {pod["spec"]["nodeName"] for pod in ranks.pods("ones")} == set(NODES)


def test_a_job_that_was_admitted_before_the_service_was_killed_runs_after_it(release, ranks):
    ranks.start("gated", scale=2, gated=True)
    (old,) = release.pods("pmix")
    release.kubectl("delete", "pod", old["metadata"]["name"], "--force", "--grace-period=0")
    ranks.wait_for_service(release)
    ranks.open_gates("gated")
    assert ranks.finish("gated") == [f"rank {rank} of 4: sum 20\n" for rank in range(4)]


def test_when_a_rank_is_lost_the_job_starts_again_with_replacements(cluster, ranks):
    ranks.start("lossy", scale=3, indexed=True, held=True, backoffLimit=20)
    ranks.wait_until_held("lossy")
    ranks.kubectl("delete", "pod", ranks.pods("lossy")[0]["metadata"]["name"], "--grace-period=1")
    ranks.let_go("lossy")
    assert ranks.finish("lossy") == [f"rank {rank} of 4: sum 30\n" * 2 for rank in range(4)]


def test_the_example_stays_within_one_fabric_group(cluster, release, ranks):
    """The labeller is stopped and the labels are set here, since the hosts have no cable between them."""
    release.kubectl("scale", "deployment/ttfleet-labeller", "--replicas=0")
    wait_for(lambda: not release.pods("labeller"), "the labeller to go")
    template, job = yaml.safe_load_all((ROOT / "examples/mesh-job.yml").read_text())
    job["spec"]["template"]["spec"]["containers"][0]["image"] = images.BUSYBOX

    def label(node, group):
        prefix = "tenstorrent.com/fabric.group"
        cluster.kubectl("label", "node", node, "--overwrite", f"{prefix}={group}", f"{prefix}-size=2")

    label(NODES[0], "one")
    label(NODES[1], "another")
    ranks.kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all([template, job]))
    wait_for(lambda: "didn't match pod affinity" in ranks.kubectl("get", "events"), "a rank to be kept out")
    label(NODES[1], "one")
    for rank, said in enumerate(ranks.finish("mesh")):
        assert re.fullmatch(rf"rank {rank} of pmix-mesh-\w{{8}} has /dev/tenstorrent/\d\n", said)
    release.kubectl("scale", "deployment/ttfleet-labeller", "--replicas=1")


def test_validation_pods_get_the_nodes_devices_from_the_kubelet(cluster, release, converged):
    """The examples' two pods, with busybox for a test: one asks for nothing, and the other for a claim."""
    claim, policy = yaml.safe_load_all((ROOT / "examples/validation/pod.yml").read_text())
    checks, node = policy["spec"]["upgradePolicy"]["validation"], NODES[1]
    for check in checks:
        command = ["sh", "-ec", "busybox stat -c '%n %F' /dev/tenstorrent/[0-9]*"]
        check["podTemplate"]["spec"]["containers"][0].update(image=images.BUSYBOX, command=command, args=None)
    claim["metadata"]["namespace"] = NAMESPACE
    cluster.apply(claim)
    cluster.kubectl("label", "node", NODES[0], "firmware.tenstorrent.com/skip=true")
    edit = {"spec": {"flasher": {"forceWrite": True}, "upgradePolicy": {"validation": checks}}}
    cluster.kubectl("patch", "ttfwp", "fleet", "--type=merge", "--patch", json.dumps(edit))

    wait_for(lambda: cluster.states("firmware").get(node) == "Uncordoning/Validating", "the validation")
    assert cluster.is_cordoned(node)
    wait_for(lambda: cluster.entry("firmware", node)["state"] in ("Done", "Failed"), "the validation's end")
    assert cluster.entry("firmware", node)["state"] == "Done"
    seen = {
        "resourceClaims" in pod["spec"]: release.kubectl("logs", pod["metadata"]["name"]).splitlines()
        for pod in release.pods("validation")
    }
    devices = [f"/dev/tenstorrent/{number} character special file" for number in range(CHIPS[node])]
    assert seen == {False: devices, True: devices}

    cluster.kubectl("patch", "ttfwp", "fleet", "--type=merge", "--patch", '{"spec": {"flasher": null}}')
    cluster.kubectl("label", "node", NODES[0], "firmware.tenstorrent.com/skip-")
    release.wait_until_done("firmware")
    release.wait_until_idle()


def test_an_upgrade_replaces_the_pods_and_the_crds_and_disturbs_nothing(cluster, release, converged, ranks):
    def undisturbed():
        return release.workloads(), release.jobs(), cluster.cordons(), [cluster.status(kind) for kind in KINDS]

    before, crd = undisturbed(), cluster.api.get(DRIVER_CRD)["spec"]
    ranks.start("long", scale=1, held=True)
    ranks.wait_until_held("long")
    cluster.api.call("PATCH", DRIVER_CRD, {"spec": {"names": {"shortNames": ["older"]}}})
    release.deploy("upgrade", "--set=controller.image.tag=next,driver.image.tag=next,flasher.image.tag=next")
    release.let_it_look()

    running = {pod["spec"]["containers"][0]["image"] for pod in (*release.pods("controller"), *release.pods("agent"))}
    assert running == {f"{air_gap.REGISTRY}/ttfleet:next"}
    assert cluster.api.get(DRIVER_CRD)["spec"] == crd
    assert "starting a run" not in [entry["msg"] for entry in release.controller_log()]
    assert undisturbed() == before

    assert sorted("deletionTimestamp" in pod["metadata"] for pod in release.pods("pmix")) == [False, True]
    ranks.let_go("long")
    assert ranks.finish("long") == [f"rank {rank} of 4: sum 10\n" * 2 for rank in range(4)]
    wait_for(lambda: len(release.pods("pmix")) == 1, "the old service to go with its last job")


def test_an_uninstall_leaves_drivers_crds_and_policies_and_nothing_else(cluster, release, converged):
    workloads = release.workloads()
    release.helm("uninstall").wait()

    wait_for(lambda: not release.kubectl("get", "pods,jobs", "--output=name"), f"{NAMESPACE} to empty")
    assert "ttfleet" not in cluster.kubectl("get", "clusterroles,roles,serviceaccounts", "-A", "--output=name")
    assert "ttfleet" not in release.kubectl("get", "mutatingwebhookconfigurations,secrets", "--output=name")
    assert not list(cluster.api.items(REPORTS))
    for node in NODES:
        assert not cluster.is_cordoned(node)
        assert cluster.node(node)["metadata"]["labels"][GATE] == "true"
        assert cluster.versions(node) == NEW
    assert release.workloads() == workloads
    for kind in KINDS:
        assert cluster.status(kind)["summary"]["upToDate"] == 2
        cluster.kubectl("delete", f"tenstorrent{kind}policy/fleet", "--timeout=120s")  # no finalizer holds it
