"""The doctor names what was planted and nothing else, and the commands that it prints do fix it."""

import json
import shutil
import signal
import stat
import tarfile
from operator import itemgetter

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._containers import log_of
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import PRESENCE_LABEL
from support.builders import manifest
from support.chart import Rendered
from support.controller import Controller, everywhere
from support.doctor import Doctor
from support.lab import LINGERS, NEW, NEW_DRIVER, ROOT, eventually

DEVICE = {"volumes": [{"name": "device", "hostPath": {"path": "/dev/tenstorrent"}}]}


def workload(kind, name, labels=None, **spec):
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": "main", "image": "none"}], **spec},
    }
    body = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "labels": labels or {}}, "spec": body}


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def running(rig, app):
    pods = (pod for pod in rig.pods().values() if pod["metadata"]["labels"]["app"] == app)
    return [pod for pod in pods if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]]


def set_state(rig, pod, **container):
    status = {"name": pod["spec"]["containers"][0]["name"], "image": "none", "imageID": "", "ready": False, **container}
    path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}/status"
    rig.api.call("PATCH", path, {"status": {"containerStatuses": [status]}})


def crash(rig, pod, reason="Error"):
    last = {"terminated": {"exitCode": 1, "reason": reason}}
    set_state(rig, pod, restartCount=5, state={"waiting": {"reason": "CrashLoopBackOff"}}, lastState=last)


def test_a_cluster_is_led_from_every_blocker_to_a_finished_rollout(make_rig):
    rig = make_rig(nodes=4, plain_nodes=1, instant=True)
    doctor = Doctor(rig, inventory=False)
    assert doctor.findings() == {}

    rig.fault("tt-0001", "no-headers")
    rig.fault("tt-0002", "dkms")
    rig.fault("tt-0003", "load-fails")
    rig.kubectl("label", "node", "tt-0004", f"{PRESENCE_LABEL}-")
    rig.kubectl("cordon", "tt-0001")
    rig.add_pod("bare", "tt-0001", owned=False)
    rig.add_pod("guarded", "tt-0003")
    rig.protect("guarded")
    rig.apply(
        workload("Deployment", "stubborn", tolerations=[{"operator": "Exists"}], **on("tt-0003"), **DEVICE),
        manifest("driver", paused=True),
        manifest("driver", "rival", nodeAffinity={"matchLabels": {"kubernetes.io/hostname": "tt-0003"}}),
    )
    rig.ttfleet("pause")
    eventually(lambda: running(rig, "stubborn"), "the Deployment's pod")
    before = rig.stored_versions(), rig.host_files()
    found = doctor.findings()
    assert (rig.stored_versions(), rig.host_files()) == before
    assert found.keys() == {
        ("tt-0001", "HeadersMissing"),
        ("tt-0001", "ExternalCordon"),
        ("tt-0001", "PodNotEvictable"),
        ("tt-0002", "HostManaged"),
        ("tt-0003", "EvictionBlocked"),
        ("tt-0003", "PodKeepsReturning"),
        ("tt-0003", "NodeConflict"),
        ("tt-0004", "PresenceLabelMissing"),
        ("", "Paused"),
    }
    doctor.fix(*found.values())
    doctor.fix(doctor.findings()["", "Paused"])  # there were two

    controller = Controller(rig)
    controller.until(lambda: rig.states("driver").get("tt-0003") == "Failed/RolledBack", "the load to fail")
    controller.until(lambda: controller.is_between_runs, "the run to end")
    rig.kubectl("delete", "jobs", "--all", "-n", DEFAULT_NAMESPACE)
    found = doctor.findings()
    assert found.keys() - {("tt-0003", "RolloutHalted")} == {("tt-0003", "LoadFailed")}
    rig.fault("tt-0003", "load-fails", clear=True)
    doctor.fix(found["tt-0003", "LoadFailed"])
    controller.reaches("driver", everywhere("Done/Ready", 4))
    assert doctor.findings() == {}
    assert not rig.is_cordoned("tt-0001")

    controller.run.kill()
    rig.apply(manifest("firmware"))
    assert doctor.findings().keys() == {("", "StaleLease")}


def test_bare_hosts_are_mended_over_the_inventorys_own_connection(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    doctor = Doctor(rig, "-f", rig.write("my fleet.yml", manifest("driver")))
    for host, fault in ((1, "no-headers"), (1, "device-held"), (2, "no-compiler")):
        rig.fault(f"bare-000{host}", fault)
    found = doctor.findings()
    assert found.keys() == {
        ("bare-0001", "HeadersMissing"),
        ("bare-0001", "DeviceInUse"),
        ("bare-0002", "CompilerMissing"),
    }
    assert "(train-model)" in found["bare-0001", "DeviceInUse"]["message"]
    doctor.fix(*found.values())
    rig.fault("bare-0002", "unreachable")
    assert Doctor(rig).findings().keys() == {("bare-0002", "HostUnreachable")}  # and that with no policy


def test_must_gather_has_every_part_and_no_planted_secret(make_rig):
    rig = make_rig(nodes=1, instant=True)
    doctor = Doctor(rig)
    rig.kubectl("create", "secret", "generic", "signing", "-n", DEFAULT_NAMESPACE, "--from-literal=tls.key=PLANTED-01")
    gate = {"name": "calm", "prometheus": {"url": "http://me:PLANTED-02@127.0.0.1:1/?key=PLANTED-03", "query": "up"}}
    rig.apply(
        manifest(
            "firmware", bundleURL="https://me:PLANTED-04@127.0.0.1:1/PLANTED-05/fw_pack-19.8.0.fwbundle?sig=PLANTED-06"
        )
    )
    status = {"nodes": [{"name": "tt-0001", "state": "Failed", "message": "via http://me:PLANTED-07@proxy:3128"}]}
    rig.kubectl("patch", "ttfwp", "fleet", "--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))
    rig.kubectl("annotate", "node", "tt-0001", "example.com/bmc=PLANTED-08")
    env = {
        "HTTPS_PROXY": "http://me:PLANTED-09@proxy:3128",
        "TTFLEET_WEBHOOK_URL": "https://chat.example/hooks/PLANTED-10-abcdef",
        "ANYTHING": "PLANTED-11",
        "TTFLEET_JOB_POD": json.dumps({"env": [{"name": "PROXY_PASS", "value": "PLANTED-12"}]}),
    }
    container = {"name": "manager", "image": "none", "env": [{"name": k, "value": v} for k, v in env.items()]}
    metadata = {"name": "ours", "namespace": DEFAULT_NAMESPACE, "labels": {"ttfleet.io/component": "controller"}}
    event = {"involvedObject": {"kind": "Node", "name": "tt-0001"}, "message": "login with password=PLANTED-13"}
    rig.apply(
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": {"nodeName": "tt-0001", "containers": [container]},
        },
        {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "told"}, **event},
    )
    path = f"/api/v1/namespaces/{DEFAULT_NAMESPACE}/pods/ours"
    eventually(lambda: rig.api.get(path)["status"]["phase"] == "Running", "the pod")
    crash(rig, rig.api.get(path))
    token, key = rig.api.credentials()[0], (rig.lab.control_plane / "server.key").read_text()
    log = log_of(rig.lab, DEFAULT_NAMESPACE, "ours")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text(f"{'a long line ' * 200_000}\nsaw PLANTED-09, PLANTED-11, PLANTED-12 and {token}\n{key}the end\n")
    rig.write("file.yml", manifest("driver", upgrade={"healthGates": [gate]}, nodeAffinity={"matchLabels": {"a": "b"}}))

    done = doctor.run("ttfleet", "must-gather", "-o", "out.tgz", "-f", "file.yml", "--", "-e", "anything=PLANTED-14")
    assert (done.returncode, done.stdout) == (0, "out.tgz\n"), done.stderr
    assert stat.S_IMODE((rig.folder / "out.tgz").stat().st_mode) == 0o600
    parts = unpacked(rig.folder / "out.tgz")
    for secret in ("PLANTED", token, *key.splitlines()[1:-1]):
        assert not [name for name, text in parts.items() if secret in text], secret
    assert "http://REDACTED@proxy:3128" in parts["cluster/pods.json"]
    assert "login with" in parts["events/Node.json"]
    assert "fw_pack-19.8.0.fwbundle" in parts["cluster/firmware-policies.json"]
    assert "PodCrashLooping" in parts["findings.json"]
    assert all("0000:01:00.0" in parts[name] for name in ("hosts.json", "cluster/node-reports.json"))
    assert {"slots.json", "cluster/nodes.json", "cluster/jobs.json", "policy-file.json"} <= parts.keys()
    for name in ("manager.log", "manager.previous.log"):
        text = parts[f"logs/{DEFAULT_NAMESPACE}/ours/{name}"]
        assert text.startswith("saw ")
        assert text.endswith("the end\n")

    # With no more than a rollout's rights
    rig.kubectl("apply", "-f", ROOT / "examples/rbac.yml")
    limited = {"K8S_AUTH_IMPERSONATE_USER": "system:serviceaccount:kube-system:ttfleet"}
    done = doctor.run("ttfleet", "must-gather", "--from-labels", "-o", "less.tgz", **limited)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    parts = unpacked(rig.folder / "less.tgz")
    assert "tt-0001" in parts["cluster/nodes.json"]
    assert "cluster/jobs.json" in [one["part"] for one in json.loads(parts["summary.json"])["problems"]]
    doctor.fix(*(one for one in json.loads(parts["findings.json"])["findings"] if one["code"] == "MissingRights"))
    assert "MissingRights" not in doctor.run("ttfleet", "doctor", "--from-labels", **limited).stdout


def unpacked(path):
    with tarfile.open(path) as archive:
        return {one.name.partition("/")[2]: archive.extractfile(one).read().decode() for one in archive}


def test_with_nothing_to_look_at_each_says_so_in_one_line_and_writes_nothing(make_rig):
    rig = make_rig(nodes=1, instant=True)
    doctor = Doctor(rig, inventory=False)
    (rig.folder / "taken").write_text("mine")
    done = doctor.run("ttfleet", "must-gather", "-o", "taken")
    assert (done.returncode, (rig.folder / "taken").read_text()) == (2, "mine")
    for command in ("doctor", "must-gather"):
        for args, env in (
            (["--context", "other"], {}),
            ([], {"KUBECONFIG": ""}),
            ([], {"K8S_AUTH_HOST": "https://127.0.0.1:1"}),
            ([], {"K8S_AUTH_API_KEY": "wrong"}),
        ):
            done = doctor.run("ttfleet", command, *args, **env)
            assert (done.returncode > (command == "doctor"), done.stdout, done.stderr.count("\n")) == (True, "", 1)
    done = doctor.run("ttfleet", "doctor", K8S_AUTH_IMPERSONATE_USER="nobody")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert not list(rig.folder.glob("*.tar.gz"))


@pytest.mark.parametrize("by", ["controller", "playbook"])
def test_a_healthy_rollout_has_no_findings_at_any_moment(make_rig, by):
    rig = make_rig(nodes=2, plain_nodes=1, instant=True)
    doctor, looks = Doctor(rig, inventory=by == "playbook"), 0
    for node in ("tt-0001", "tt-0002"):
        rig.add_pod(f"job-{node}", node, opens=True)
        rig.fault(node, "slow-load=3")
        rig.fault(node, "slow-flash=3")
    run = Controller(rig).run if by == "controller" else None
    rig.apply(manifest("driver", upgrade={"canary": {"nodes": 1, "soakSeconds": 5}}), manifest("firmware"))
    if not run:
        assert doctor.findings().keys() == {("", "NoController")}
        run = rig.start_rollout()
    eventually(lambda: rig.states("firmware"), "the rollout to begin")
    while {*rig.states("firmware").values()} != {"Done/FlashSucceeded"}:
        assert not run.process.poll(), run.output
        assert doctor.findings() == {}
        looks += 1
    assert looks
    assert doctor.findings() == {}


CODES_BY_FAULT = {
    "driver": {"build-fails": ["BuildFailed"], "load-fails": ["LoadFailed"], "load-ignored": ["OldModuleLoaded"]},
    "firmware": {
        "flash-fails": ["FlashFailed"],
        "flash-skips": ["FlashFailed"],
        "flash-corrupts": ["FlashIncomplete", "NodeParked"],
        "chip-lost": ["ChipUnhealthy", "NodeParked"],
    },
}


@pytest.mark.parametrize("kind", CODES_BY_FAULT)
def test_a_playbooks_failures_are_found_with_or_without_its_policy_file(make_rig, kind):
    faults = {f"bare-{number:04}": fault for number, fault in enumerate(CODES_BY_FAULT[kind], 1)}
    expected = [(host, code) for host, fault in faults.items() for code in CODES_BY_FAULT[kind][fault]]
    by_host = itemgetter(0)  # a stable sort keeps the order of each host's own findings
    rig = make_rig(cluster=False, bare_hosts=len(faults))
    for host, fault in faults.items():
        rig.fault(host, fault)
    policy = rig.write("fleet.yml", manifest(kind, upgrade={"haltOnFailure": False, "maxParallel": 4}))
    rig.rollout(ok=False, policy=policy)
    assert sorted(Doctor(rig).findings(), key=by_host) == expected
    doctor = Doctor(rig, "-f", policy)
    found = doctor.findings()
    assert sorted(found, key=by_host) == expected
    for host, fault in faults.items():
        rig.fault(host, fault, clear=True)
    doctor.fix(*(found[host, CODES_BY_FAULT[kind][fault][0]] for host, fault in faults.items()))
    assert doctor.findings() == {}


def test_what_a_policy_file_left_in_a_cluster_is_found_without_that_file(make_rig):
    rig = make_rig(nodes=3)
    rig.fault("tt-0001", "dkms")
    rig.kubectl("cordon", "tt-0002")
    rig.add_pod("lingers", "tt-0003", metadata=LINGERS, terminationGracePeriodSeconds=1)
    policy = rig.write("fleet.yml", manifest("driver", drain={"timeoutSeconds": 3}))
    rig.rollout(ok=False, policy=policy)
    doctor = Doctor(rig)
    found = doctor.findings()
    assert list(found) == [
        ("tt-0001", "HostManaged"),
        ("tt-0002", "ExternalCordon"),
        ("tt-0003", "PodStuckTerminating"),
        ("tt-0003", "DrainTimeout"),
    ]
    del found["tt-0003", "PodStuckTerminating"]  # the next begins with its fix
    doctor.fix(*found.values(), POLICY=policy)
    assert doctor.findings() == {}
    assert {rig.versions(f"tt-000{number}") for number in (1, 2, 3)} == {NEW_DRIVER}


def test_a_killed_playbook_is_found_and_finished(make_rig):
    rig = make_rig(nodes=1)
    doctor = Doctor(rig)
    rig.add_pod("lingers", "tt-0001", metadata=LINGERS)
    rig.apply(manifest("driver"), manifest("firmware"))
    run = rig.start_rollout()
    eventually(lambda: "deletionTimestamp" in rig.pods()["lingers"]["metadata"], "the eviction")
    run.process.send_signal(signal.SIGTERM)
    run.process.wait()
    rig.kubectl("patch", "pod", "lingers", "--type=merge", "-p", '{"metadata": {"finalizers": null}}')
    found = doctor.findings()
    assert list(found) == [("tt-0001", "RunDied")]
    doctor.fix(*found.values())
    assert (doctor.findings(), rig.versions("tt-0001")) == ({}, NEW)


def test_what_only_a_controller_meets(make_rig):
    rig = make_rig(nodes=2, instant=True)
    doctor, controller = Doctor(rig, inventory=False), Controller(rig)

    def mend(*expected, **env):
        found = eventually(lambda: (found := doctor.findings()).keys() >= {*expected} and found, expected, 90)
        doctor.fix(*(found[one] for one in expected), **env)
        return found

    rig.fault("tt-0002", "unreachable")
    rig.apply(manifest("driver", installer={"image": "registry.invalid/ttfleet-node"}))
    mend(("tt-0001", "BuilderImagePullFailed"))
    eventually(lambda: ("tt-0002", "JobNotStarting") in doctor.findings(), "the Job to be missed")
    rig.fault("tt-0002", "unreachable", clear=True)
    controller.reaches("driver", everywhere("Done/Ready", 2))

    rig.apply(manifest("firmware", version="18.12.1"))
    controller.until(lambda: "Failed/FlashJobFailed" in rig.states("firmware").values(), "the refusal")
    mend(("tt-0001", "FirmwareRefused"))
    controller.reaches("firmware", everywhere("Done/FlashSucceeded", 2))
    assert doctor.findings() == {}

    rig.apply(manifest("driver", version="2.9.0", source={"url": "http://127.0.0.1:1/source.tar.gz"}))
    controller.until(lambda: rig.condition("driver").get("reason") == "InvalidPolicy", "the download to fail")
    assert "proxy" in doctor.findings()["", "DownloadFailed"]["message"]


def test_the_installation_and_its_neighbours(make_rig):
    rig = make_rig(nodes=2, plain_nodes=1, instant=True)
    doctor = Doctor(rig, inventory=False)
    rig.kubectl("delete", "crd", "tenstorrentfirmwarepolicies.firmware.tenstorrent.com")
    doctor.fix(doctor.findings()["", "CrdMissing"])

    dns = {"metadata": {"name": "dns", "labels": {"k8s-app": "kube-dns"}}, "spec": {"selector": {"app": "dns"}}}
    dns["spec"]["ports"] = [{"port": 53}]
    rig.kubectl("cordon", "tt-0002", "cpu-0001")
    rig.apply(workload("Deployment", "dns"), {"apiVersion": "v1", "kind": "Service", **dns})
    pod = eventually(lambda: running(rig, "dns"), "the DNS")[0]
    address = '{"status": {"podIP": "192.0.2.1"}}'  # an endpoint may not be on loopback; nothing connects to it
    rig.kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", "-p", address)
    rig.kubectl("uncordon", "cpu-0001")
    rig.apply(workload("DaemonSet", "telemetry", **DEVICE))
    eventually(lambda: len(running(rig, "telemetry")) == 3, "the device service")
    crash(rig, next(pod for pod in running(rig, "telemetry") if pod["spec"]["nodeName"] == "cpu-0001"))
    source = {"attacher": "csi.example", "nodeName": "tt-0001", "source": {"persistentVolumeName": "data"}}
    attachment = {"metadata": {"name": "stale", **LINGERS}, "spec": source}
    installation = Rendered({"controller": {"replicas": 0}}, "--namespace", DEFAULT_NAMESPACE).all("Deployment")
    rig.apply(
        {"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", **attachment},
        manifest("driver", upgrade={"allowReboot": True, "maxUnavailable": 1}),
        *installation,
    )
    found = doctor.findings()
    assert found.keys() == {
        ("cpu-0001", "DeviceServiceMisplaced"),
        ("tt-0001", "OnlyEndpoint"),
        ("tt-0001", "VolumesAttached"),
        ("tt-0002", "ExternalCordon"),
        ("", "TooManyUnavailable"),
        ("", "NoController"),
    }
    doctor.fix(*found.values())
    assert rig.kubectl("get", "deploy", "-n", DEFAULT_NAMESPACE, "-o", "jsonpath={..spec.replicas}") == "1"
    assert len(eventually(lambda: running(rig, "dns")[1:], "another DNS pod")) == 1
    assert doctor.findings().keys() <= {("", "NoController"), ("tt-0001", "OnlyEndpoint")}  # lab pods do not run


def test_a_download_is_tried_only_where_that_needs_no_network_or_was_asked_for(make_rig, serve):
    rig = make_rig(cluster=False, bare_hosts=1)
    doctor = Doctor(rig, "-f", rig.write("fleet.yml", manifest("driver")))
    shutil.move(rig.lab.mirror / "ttkmd-2.8.0.tar.gz", rig.folder)
    assert list(doctor.findings()) == [("", "DownloadFailed")]
    doctor.env["TTFLEET_MIRROR"], requests = serve(rig.lab.mirror)
    assert (doctor.findings(), requests) == ({}, [])
    doctor.args += ("--try-downloads",)
    assert "HTTP 404" in doctor.findings()["", "DownloadFailed"]["message"]
