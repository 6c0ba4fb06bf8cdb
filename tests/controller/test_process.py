"""The controller as a long-lived process: leading, hanging, losing the API, and being a container's PID 1."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support.builders import manifest
from support.controller import Controller, everywhere
from support.lab import NEW_DRIVER, OLD, ControlNode

PID_1 = ("unshare", "--user", "--map-current-user", "--pid", "--mount-proc", "--kill-child")


def worker(controller):
    """The process of the run that does the work."""
    return json.loads(next(controller.scratch.glob("ttfleet-*/pulse")).read_text())[1]


def test_a_frozen_leader_is_deposed_and_its_run_stops_acting(make_rig):
    rig = make_rig(nodes=2, instant=True)
    for node in everywhere("", 2):
        rig.add_pod(f"job-{node}", node)
        rig.protect(f"job-{node}")
    rig.apply(manifest("driver"))
    first = Controller(rig)
    first.until(lambda: "Draining/EvictionBlocked" in rig.states("driver").values(), "a drain")
    second = Controller(rig)
    second.until(lambda: second.said("standing by"), "the second to stand by")
    assert (second.metrics()["ttfleet_leader"], "ttdriver_policy_nodes fleet Done" in second.metrics()) == (0, False)
    deposed = worker(first)

    first.run.process.send_signal(signal.SIGSTOP)
    second.until(lambda: second.said("leading"), "the second to lead")
    assert not Path(f"/proc/{deposed}").exists()
    first.run.process.send_signal(signal.SIGCONT)
    rig.kubectl("delete", "poddisruptionbudgets", "--all")

    second.reaches("driver", everywhere("Done/Ready", 2))
    assert (first.runs, first.jobs("activate"), first.metrics()["ttfleet_leader"]) == (1, [], 0)
    assert rig.cordons() == (everywhere(1, 2), 1)

    second.stop()
    first.until(lambda: len(first.said("leading")) == 2, "the Lease to be handed on")
    assert not list(second.scratch.iterdir())


def test_a_hung_run_is_ended_and_a_stopped_controller_is_followed(make_rig):
    """F26"""
    rig = make_rig(nodes=1, instant=True)
    rig.add_pod("job", "tt-0001")
    rig.protect("job")
    rig.fault("tt-0001", "slow-load=5")
    rig.apply(manifest("driver"))
    controller = Controller(rig, "--run-deadline=10")
    controller.until(lambda: rig.is_cordoned("tt-0001"), "the cordon")
    hung = worker(controller)

    os.kill(hung, signal.SIGSTOP)
    rig.kubectl("delete", "poddisruptionbudgets", "--all")

    controller.until(lambda: controller.said("reached its deadline of 10 s"), "the deadline")
    controller.until(lambda: controller.jobs("activate"), "the next run")
    assert not Path(f"/proc/{hung}").exists()
    assert controller.metrics()["ttfleet_runs_total failed"] > 0

    controller.stop()
    successor = Controller(rig)
    successor.reaches("driver", {"tt-0001": "Done/Ready"})
    assert (successor.jobs("activate"), len(rig.happened("tt-0001", "rmmod"))) == ([], 1)
    assert (rig.cordons()[0], rig.slots()) == ({"tt-0001": 1}, {})


def test_an_api_outage_is_outlasted_and_the_watches_come_back(make_rig):
    rig = make_rig(nodes=2, instant=True)
    rig.fault("tt-0001", "slow-load=3")
    rig.kubectl("label", "node", "tt-0002", "driver.tenstorrent.com/skip=true")
    rig.apply(manifest("driver"))
    controller = Controller(rig)
    controller.until(lambda: rig.happened("tt-0001", "rmmod"), "the unload")

    with rig.api_outage():
        controller.until(lambda: controller.probe("readyz") == 503, "the outage to show")
        controller.until(lambda: rig.versions("tt-0001") == NEW_DRIVER, "the Job to end by itself")
        assert controller.probe("healthz") == 200

    controller.until(lambda: controller.probe("readyz") == 200, "the watches")
    controller.reaches("driver", {"tt-0001": "Done/Ready"})
    assert (rig.is_cordoned("tt-0001"), rig.versions("tt-0002")) == (False, OLD)
    rig.kubectl("label", "node", "tt-0002", "driver.tenstorrent.com/skip-")
    controller.reaches("driver", everywhere("Done/Ready", 2))


@pytest.mark.parametrize("runs", [8, pytest.param(300, marks=pytest.mark.slow)])
def test_many_runs_as_pid_1_leave_nothing_behind(make_rig, runs):
    """F25"""
    if not shutil.which("unshare") or subprocess.run([*PID_1, "true"]).returncode:
        pytest.skip("this user cannot make a PID namespace")
    rig = make_rig(nodes=1, instant=True)
    rig.apply(manifest("firmware", version="19.6.0"))
    controller = Controller(rig, launcher=PID_1)
    path = "/apis/ttfleet.io/v1alpha1/nodereports/tt-0001"
    report = rig.api.get(path)["spec"]
    report["facts"]["devices"][0]["firmware"] = "18.0.0.0"

    def usage_after(count):
        while (before := controller.runs) < count:
            rig.api.call("PATCH", path, {"spec": {**report, "uptime": 1e9 + before}})
            controller.until(lambda before=before: controller.runs > before and controller.is_between_runs, "a run")
        controller.settles()
        metrics, files = controller.metrics(), len(list(controller.scratch.rglob("*")))
        return metrics["process_resident_memory_bytes"], metrics["process_open_fds"], files

    memory, descriptors, files = usage_after(6)
    later = usage_after(runs)

    (first_process,) = children(controller.run.process.pid)
    assert children(first_process) == []
    assert later[0] < memory * 1.25
    assert later[1] <= descriptors + 2
    assert later[2] <= files


def children(pid):
    """Zombies too."""
    return subprocess.run(["ps", "-o", "pid=", "--ppid", str(pid)], capture_output=True, text=True).stdout.split()


@pytest.mark.parametrize(
    ("args", "env", "complaint"),
    [
        ([], {"KUBECONFIG": "none"}, "none"),
        (["--metrics-bind-address=8080"], {}, "--metrics-bind-address: 8080 is not an address"),
        ([], {"TTFLEET_JOB_POD": '{"volume": []}'}, "TTFLEET_JOB_POD: volume: unknown field"),
    ],
)
def test_a_bad_setting_is_refused_by_name(tmp_path, args, env, complaint):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "http://127.0.0.1:9"}}],
    }
    user = ControlNode(tmp_path, "", "")
    run = user.start("ttfleet", "controller", *args, **{"KUBECONFIG": user.write("config", config), **env})
    assert complaint in run.wait(ok=False).output
