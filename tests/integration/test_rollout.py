"""The main job when all goes well."""

import re

import pytest
from support.builders import GATE, manifest
from support.lab import LINGERS, NEW, NEW_DRIVER, OLD, ROOT, eventually

NODES = ["tt-0001", "tt-0002", "tt-0003"]


def test_a_mixed_fleet_converges_with_one_drain_each_and_then_rests(make_rig):
    rig = make_rig(nodes=3, plain_nodes=1, bare_hosts=1)
    rig.kubectl("apply", "-f", ROOT / "examples/workload.yml")
    rig.kubectl("rollout", "status", "deployment/inference")
    rig.kubectl("label", "node", "tt-0001", f"{GATE}=true")
    rig.on_host("bare-0001", "systemctl", "start", "tt-workload")
    options = {"policy": str(ROOT / "examples/fleet.yml"), "ttfleet_services": ["tt-workload"]}

    run = rig.rollout(**options, env={"ANSIBLE_STRATEGY": "free"})  # the user's default must not matter

    for host in (*NODES, "bare-0001"):
        assert rig.versions(host) == NEW
        work = rig.happened(host, "rmmod", "write-begins", "reset")
        assert [(one["event"], one["holders"]) for one in work] == [
            (event, 0) for event in ("rmmod", "write-begins", "write-begins", "reset")
        ]
        assert "2.7.0 / 19.6.0.0 2.8.0 / 19.8.0.0" in run.row(host)
    counts, most = rig.cordons()
    assert (counts, most <= 2) == (dict.fromkeys(NODES, 1), True)
    # Two go at once. Whether two nodes do depends on where the pods landed, so this looks at the bare host.
    at_first = run.output.partition("firmware Done")[0]
    assert ("Cordoning" in at_first, "bare-0001: driver Upgrading" in at_first) == (True, True)
    assert "Skipped" in run.row("cpu-0001")
    assert "ActiveState=active" in rig.on_host("bare-0001", "systemctl", "show", "tt-workload")
    for node in rig.history:
        if node["spec"].get("unschedulable"):
            assert node["metadata"]["labels"][GATE] == "false"
            assert node["metadata"]["annotations"]["driver.tenstorrent.com/cordoned-by"] == "fleet"
    labels = [rig.node(name)["metadata"]["labels"] for name in NODES]
    assert [one.get(GATE) for one in labels] == ["true", None, None]
    assert (labels[0]["driver.tenstorrent.com/kmd-version"], labels[0]["firmware.tenstorrent.com/fw-version"]) == NEW

    rig.kubectl("rollout", "status", "deployment/inference")
    stored, files = rig.stored_versions(), rig.host_files()
    assert rig.rollout(**options, env={"TTFLEET_MIRROR": "/nowhere"}).changed == 0
    assert (rig.stored_versions(), rig.host_files()) == (stored, files)


def test_the_clusters_own_policies_get_status_and_events(make_rig):
    rig = make_rig(nodes=3)
    rig.fault("tt-0002", "dkms")  # V13
    rig.kubectl("label", "node", "tt-0002", "firmware.tenstorrent.com/skip=true")
    rig.add_pod("job", "tt-0001", opens=True)
    rig.apply(manifest("driver"), manifest("firmware"))

    rig.rollout(args=["--limit", "tt-0001,tt-0002"])

    assert [rig.versions(name) for name in NODES] == [NEW, OLD, OLD]
    assert rig.states("driver") == {
        "tt-0001": "Done/Ready",
        "tt-0002": "HostManaged/HostManagedKMD",
        "tt-0003": "Pending/",
    }
    assert not rig.happened("tt-0002", "make", "rmmod")
    assert rig.node("tt-0002")["metadata"]["labels"]["driver.tenstorrent.com/install-mode"] == "host"
    reasons = [event["reason"] for event in rig.events("Firmware", "tt-0001")]
    assert reasons == ["Cordoning", "Draining", "Flashing", "Uncordoning", "FlashSucceeded"]

    rig.rollout(args=["--limit", "tt-0003"])

    assert rig.status("firmware")["summary"] == {
        "matched": 2,
        "upToDate": 2,
        "inProgress": 0,
        "failed": 0,
        "pending": 0,
    }
    assert rig.kubectl("get", "ttfwp", "--no-headers").split()[:6] == ["fleet", "19.8.0", "2", "2", "0", "0"]
    rig.kubectl("wait", "--for=condition=Ready", "--timeout=0", "ttdp/fleet", "ttfwp/fleet")
    stored = rig.stored_versions()
    assert rig.rollout().changed == 0
    assert rig.stored_versions() == stored


def test_check_mode_and_plan_agree_and_change_nothing(make_rig, serve):
    rig = make_rig(nodes=3)
    rig.add_pod("job", "tt-0001")
    rig.protect("job")
    rig.kubectl("cordon", "tt-0002")
    eventually(lambda: rig.node("tt-0002")["spec"].get("taints"), "the cordon's taint")
    rig.env["TTFLEET_MIRROR"], requests = serve(rig.lab.mirror)
    stored, files = rig.stored_versions(), rig.host_files()

    plan = rig.plan(manifest("driver"))

    assert not requests
    assert [(name, node["wave"]) for name, node in plan.items()] == [("tt-0003", 1), ("tt-0001", 2), ("tt-0002", None)]
    assert plan["tt-0001"]["steps"] == ["cordon", "drain", "driver 2.7.0 -> 2.8.0", "uncordon"]
    assert plan["tt-0001"]["evicts"] == ["default/job"]
    assert "default/keep-job" in plan["tt-0001"]["blockedBy"][0]  # F9
    assert plan["tt-0002"]["blockedBy"][0].startswith("ExternalCordon")
    assert "driver 2.7.0 -> 2.8.0" in rig.plan(manifest("driver"), args=["--from-labels"])["tt-0003"]["steps"]
    check = rig.rollout(manifest("driver"), args=["--check"])
    for node in plan.values():
        assert all(text in check.output for text in (", ".join(node["steps"]), *node["blockedBy"]))
    assert check.changed == 2
    assert (rig.stored_versions(), rig.host_files()) == (stored, files)
    rig.kubectl("delete", "nodereports", "--all")
    assert "driver unknown -> 2.8.0" in rig.plan(manifest("driver"), args=["--from-labels"])["tt-0003"]["steps"]


def test_the_window_slides_past_a_slow_host_with_few_forks(make_rig):
    rig = make_rig(nodes=4)
    rig.add_pod("slow", "tt-0001", metadata=LINGERS)
    for node in ("tt-0002", "tt-0003", "tt-0004"):  # or they would go first, being idle
        rig.add_pod(f"on-{node}", node)

    run = rig.start_rollout(manifest("driver", upgrade={"maxParallel": 3}), args=["--forks", "2"])

    eventually(lambda: rig.versions("tt-0004") == NEW_DRIVER, "the last node")
    assert rig.versions("tt-0001") == OLD  # an accepted eviction is not a pod that is gone
    rig.kubectl("patch", "pod", "slow", "-p", '{"metadata": {"finalizers": null}}')
    assert "only 2 hosts can go at once" in " ".join(run.wait().output.split())
    assert rig.versions("tt-0001") == NEW_DRIVER


def test_inventory_names_need_not_be_node_names(make_rig):
    rig = make_rig(nodes=2)
    text = rig.lab.inventory.read_text()
    # Swapped, even: the wrong node would be drained if the names decided.
    text = text.replace(" tt-0001:", " rack-7:").replace(" tt-0002:", " tt-0001:")
    rig.lab.inventory.write_text(text)

    rig.rollout(manifest("driver"), args=["--limit", "tt-0001"])

    assert (rig.versions("tt-0001"), rig.versions("tt-0002"), rig.cordons()[0]) == (OLD, NEW_DRIVER, {"tt-0002": 1})


def test_a_first_load_waits_for_no_slot_and_no_drain(make_rig):
    rig = make_rig(nodes=1)
    rig.on_host("tt-0001", "rmmod", "tenstorrent")
    rig.add_pod("job", "tt-0001")

    rig.rollout(manifest("driver"), manifest("firmware", version="19.6.0"))

    assert (rig.versions("tt-0001"), rig.cordons()[0], list(rig.pods())) == (NEW_DRIVER, {}, ["job"])


def test_rivals_and_the_end_of_ownership(make_rig):
    rig = make_rig(nodes=1)
    rig.apply(manifest("driver", "a-first", version="2.7.0"), manifest("driver", "b-second"))

    rig.rollout()
    from_file = rig.rollout(manifest("driver", "mine", version="2.9.0"))

    assert rig.states("driver", "b-second") == {"tt-0001": "Pending/NodeConflict"}
    assert "a-first" in rig.status("driver", "b-second")["nodes"][0]["message"]
    assert "NodeConflict driver policy a-first" in from_file.row("tt-0001")
    assert rig.versions("tt-0001") == OLD
    rig.kubectl("delete", "ttdp", "a-first")
    rig.rollout()
    assert (rig.versions("tt-0001"), rig.states("driver", "b-second")) == (NEW_DRIVER, {"tt-0001": "Done/Ready"})


@pytest.mark.parametrize("fails", [False, True])
def test_users_can_wrap_their_own_tasks(make_rig, fails):
    rig = make_rig(nodes=2)
    rig.add_pod("job", "tt-0001", opens=True)
    rig.add_pod("other", "tt-0002")
    policy = rig.write("fleet.yml", manifest("driver", version="2.7.0"))
    command = "false" if fails else "true"

    run = rig.start("ansible-playbook", ROOT / "examples/maintenance.yml", "-e", f"policy={policy} command={command}")

    run.wait(ok=not fails)
    assert rig.cordons() == ({"tt-0001": 1} if fails else {"tt-0001": 1, "tt-0002": 1}, 1)
    assert ("Failed HookFailed" if fails else "Done") in run.row("tt-0001")
    assert (rig.is_cordoned("tt-0001"), "job" in rig.pods(), rig.slots()) == (False, False, {})


def test_own_tasks_run_between_the_hooks_and_the_right_host_fails(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    log = rig.folder / "log"
    for host in ("bare-0001", "bare-0002"):
        rig.on_host(host, "systemctl", "start", "tt-workload")
    show = f"{rig.lab.bin}/on-host $2 systemctl show tt-workload | grep -o 'ActiveState=.*'"
    (rig.folder / "note").write_text(f'echo $1 $2 $({show}) >>{log}\n[ "$1 $2" != "work bare-0002" ]\n')

    def note(word):
        return f"sh {rig.folder}/note {word} {{{{ inventory_hostname }}}}"

    hooks = {f"ttfleet_{one}_tasks": rig.write(f"{one}.yml", [{"command": note(one)}]) for one in ("drain", "resume")}
    options = {"playbook": ROOT / "examples/maintenance.yml", "ttfleet_services": ["tt-workload"], **hooks}

    run = rig.rollout(manifest("driver"), manifest("firmware"), ok=False, command=note("work"), **options)

    assert log.read_text().splitlines() == [
        f"{word} {host} ActiveState={state}"
        for host in ("bare-0001", "bare-0002")
        for word, state in (("drain", "active"), ("work", "inactive"), ("resume", "active"))
    ]
    assert re.findall(r"(\S+) +: ok=.* failed=[1-9]", run.output) == ["bare-0002"]
    assert 'exit code 1 (task "Run the command")' in run.row("bare-0002")


def test_hosts_go_in_the_plans_order_though_the_first_is_slow_to_start(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    # Ansible works this out in the host's worker, before each task.
    slow = {"bare-0001": {"ansible_timeout": "{{ lookup('pipe', 'sleep 1; echo 10') }}"}}
    inventories = ["-i", rig.lab.inventory, "-i", rig.write("slow.yml", {"all": {"hosts": slow}})]

    run = rig.rollout(manifest("driver"), args=inventories)

    assert re.findall(r"(?m)^\d +(bare-\d+)", run.output) == ["bare-0001", "bare-0002"]
    first, second = (rig.happened(host, "rmmod")[0]["time"] for host in ("bare-0001", "bare-0002"))
    assert first < second
