"""Runs that are killed, race each other, or lose their policy or their API."""

import json
import os
import re
import shlex
import signal

from support import losses
from support.builders import manifest
from support.lab import LINGERS, NEW, NEW_DRIVER, OLD, ROOT, eventually

NODES = ["tt-0001", "tt-0002", "tt-0003"]


def test_two_playbooks_share_one_budget(make_rig):
    rig = make_rig(nodes=3)
    for node in NODES:
        rig.fault(node, "slow-load=1")

    for run in [rig.start_rollout(manifest("driver")) for _ in range(2)]:
        run.wait()

    assert rig.cordons() == (dict.fromkeys(NODES, 1), 1)
    for node in NODES:
        assert (rig.versions(node), len(rig.happened(node, "rmmod"))) == (NEW_DRIVER, 1)
        assert rig.node(node)["metadata"]["labels"]["driver.tenstorrent.com/kmd-version"] == "2.8.0"


def test_two_playbooks_share_one_budget_without_a_cluster(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    hosts = ["bare-0001", "bare-0002"]
    for host in hosts:
        rig.fault(host, "slow-load=3")

    for run in [rig.start_rollout(manifest("driver"), args=["--limit", host]) for host in hosts]:
        run.wait()

    first, second = sorted([event["time"] for event in rig.happened(host, "rmmod", "depmod")] for host in hosts)
    assert first[-1] < second[0]


def test_a_run_killed_in_mid_flash_is_finished_without_a_second_write(make_rig):
    rig = make_rig(nodes=2)
    rig.fault("tt-0002", "slow-flash=4")
    rig.kubectl("label", "node", "tt-0001", "driver.tenstorrent.com/skip=true", "firmware.tenstorrent.com/skip=true")
    policies = manifest("driver"), manifest("firmware")
    run = rig.start_rollout(*policies)
    eventually(lambda: rig.happened("tt-0002", "write-begins"), "the write")
    run.kill()
    rig.kubectl("label", "node", "tt-0001", "driver.tenstorrent.com/skip-", "firmware.tenstorrent.com/skip-")

    # One fork, and the slot's holder is the later host: in name order this would deadlock.
    rig.rollout(*policies, args=["--forks", "1"])

    assert (rig.versions("tt-0001"), rig.versions("tt-0002")) == (NEW, NEW)
    assert len(rig.happened("tt-0002", "write-begins")) == len(rig.happened("tt-0002", "write-ends")) == 2
    assert (rig.cordons(), rig.slots()) == (({"tt-0001": 1, "tt-0002": 1}, 1), {})


def test_ctrl_c_in_mid_flash_names_the_host_and_a_command_that_finishes_it(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    for host in ("bare-0001", "bare-0002"):
        rig.on_host(host, "systemctl", "start", "tt-workload")
    rig.fault("bare-0001", "slow-flash=1")
    run = rig.start_rollout(manifest("firmware"), ttfleet_services=["tt-workload"], args=["-eqtoken=hunter2"])
    eventually(lambda: rig.happened("bare-0001", "write-begins"), "the write")

    run.process.send_signal(signal.SIGINT)

    parting = run.wait(ok=False).output.partition("out of service:")[2]
    assert "bare-0001: in mid-turn, so it may have its services stopped" in parting
    assert ("bare-0002" in parting, "hunter2" in parting, "qtoken" in parting) == (False, False, True)
    command = re.search(r"ansible-playbook .*", parting).group()
    rig.start(*shlex.split(command.replace("...", "qtoken=hunter2"))).wait()
    assert (rig.versions("bare-0001"), rig.versions("bare-0002")) == ((OLD[0], NEW[1]), OLD)
    assert len(rig.happened("bare-0001", "write-begins")) == len(rig.happened("bare-0001", "write-ends")) == 2
    assert "ActiveState=active" in rig.on_host("bare-0001", "systemctl", "show", "tt-workload")


def test_sigterm_in_the_users_own_tasks_names_the_host(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    command = f"sh -c 'touch {rig.folder}/begun; sleep 15'"
    run = rig.start_rollout(manifest("driver"), playbook=ROOT / "examples/maintenance.yml", command=command)
    eventually((rig.folder / "begun").exists, "the work")

    run.process.terminate()

    assert "--limit bare-0001 " in run.wait(ok=False).output.partition("bare-0001: in mid-turn")[2]
    assert run.process.returncode == -signal.SIGTERM


def test_a_playbook_that_loses_a_worker_before_its_plan_is_ended(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    noted = rig.folder / "worker"
    tasks = [
        {"ttfleet.tenstorrent.rollout": {"step": "load", "policy": rig.write("fleet.yml", manifest("driver"))}},
        {"ansible.builtin.raw": f"mkdir {noted} && touch {noted}/$PPID && sleep 5 || true"},
    ]
    playbook = rig.write("play.yml", [{"hosts": "all", "gather_facts": False, "tasks": tasks}])
    # With one fork the second host takes the dead worker's place, and Ansible never sees that it died.
    run = rig.start("ansible-playbook", playbook, "--forks=1")
    os.kill(int(eventually(lambda: list(noted.glob("*")), "the worker")[0].name), signal.SIGKILL)

    eventually(lambda: run.process.poll() is not None, "the playbook's end")

    assert run.process.returncode == -signal.SIGTERM


def test_a_long_drain_keeps_its_heartbeat_and_a_deleted_policy_releases_it(make_rig):
    rig = make_rig(nodes=2)
    for node in ("tt-0001", "tt-0002"):
        rig.add_pod(f"on-{node}", node, metadata=LINGERS)
    rig.apply(manifest("driver"))
    run = rig.start_rollout()
    first = eventually(rig.slots, "the slot")["tt-0001"]
    eventually(lambda: rig.slots()["tt-0001"]["heartbeat"] > first["heartbeat"] + 1, "a heartbeat")

    rig.kubectl("delete", "ttdp", "fleet")

    run.wait()
    assert (rig.cordons()[0], rig.is_cordoned("tt-0001"), rig.versions("tt-0001")) == ({"tt-0001": 1}, False, OLD)
    assert "ttfleet.io/driver-owned-by" not in rig.node("tt-0001")["metadata"]["labels"]


def test_a_pause_lets_the_node_in_flight_finish(make_rig):
    rig = make_rig(nodes=2)
    rig.fault("tt-0001", "slow-load=8")
    rig.apply(manifest("driver"))
    run = rig.start_rollout()
    eventually(lambda: rig.is_cordoned("tt-0001"), "the cordon")

    rig.apply(manifest("driver", paused=True))

    run.wait()
    assert rig.states("driver") == {"tt-0001": "Done/Ready", "tt-0002": "Pending/Paused"}
    assert rig.cordons()[0] == {"tt-0001": 1}


def test_an_api_outage_before_the_uncordon_is_outlasted(make_rig):
    rig = make_rig(nodes=1)
    rig.fault("tt-0001", "slow-load=2")
    run = rig.start_rollout(manifest("driver"))
    eventually(lambda: rig.happened("tt-0001", "rmmod"), "the unload")

    with rig.api_outage():
        eventually(lambda: "TransientAPIError" in run.output, "the outage to show")

    assert "Done" in run.wait().row("tt-0001")
    assert (rig.is_cordoned("tt-0001"), rig.slots()) == (False, {})


def test_a_run_that_lost_its_slot_in_a_hook_does_no_more(make_rig):
    rig = make_rig(nodes=1)
    wait = {"ansible.builtin.wait_for": {"path": str(rig.folder / "go")}}
    run = rig.start_rollout(manifest("driver"), ttfleet_drain_tasks=rig.write("drain.yml", [wait]))
    eventually(lambda: "/drain.yml" in run.output.partition("within the budget")[2], "the hook")
    # As another run leaves things, which has taken the slot over and finished under a pause.
    finished = {"format": 1, "slots": {}, "failures": [], "holds": {"*": 1}}
    rig.api.call("PATCH", losses.SLOT_RECORD, {"data": {"ledger.json": json.dumps(finished)}})
    marks = dict.fromkeys(["ttfleet.io/cordon", "driver.tenstorrent.com/cordoned-by"])
    rig.api.call(
        "PATCH", "/api/v1/nodes/tt-0001", {"metadata": {"annotations": marks}, "spec": {"unschedulable": None}}
    )

    (rig.folder / "go").touch()

    run.wait()
    assert rig.versions("tt-0001") == OLD
