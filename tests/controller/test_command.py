"""`kubectl tt` beside a controller, and a playbook's report."""

import json
import os
import pty
import signal
import subprocess

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.apps.cli._main import main
from support.builders import manifest
from support.controller import Controller
from support.lab import NEW, ROOT, eventually

SKIP = "firmware.tenstorrent.com/skip"


@pytest.fixture
def tt(capsys, monkeypatch):
    """Runs a command that ends at once in this process, which saves a second each time."""
    for name in ("TT_OPERATOR_NAMESPACE", "OPERATOR_NAMESPACE"):
        monkeypatch.delenv(name, raising=False)

    def run(rig, *words, code=0, kubeconfig=None):
        capsys.readouterr()
        ended = main(["--kubeconfig", str(kubeconfig or rig.lab.kubeconfig), *words])
        said = "".join(capsys.readouterr())
        assert ended == code, said
        return said

    return run


def wait(rig, *words, **env):
    run = rig.start(rig.lab.bin / "kubectl", "tt", "wait", *words, **env)
    return run.process.wait(timeout=300), run.output


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_a_rollout_that_halts_is_followed_mended_and_reported(make_rig, tt):
    rig = make_rig(nodes=2, instant=True)
    rig.fault("tt-0001", "flash-fails")
    goes_first = {"canary": {"selector": "kubernetes.io/hostname=tt-0001"}}  # else the first to be prepared does
    rig.apply(manifest("driver"), manifest("firmware", upgrade=goes_first))
    code, said = wait(rig, "--timeout", "0")
    assert (code, "No controller is running" in said) == (4, True)
    log = rig.start("ttfleet", "status", "--watch")
    eventually(lambda: "POLICY" in log.output, "the first view")

    Controller(rig, namespace="elsewhere")
    code, said = wait(rig)
    assert (code, "firmware/fleet: Failed: tt-0001: Failed (FlashJobFailed): nothing was flashed" in said) == (3, True)
    eventually(lambda: rig.states("firmware")["tt-0002"] == "Pending/RolloutHalted" and not rig.slots(), "the halt")
    assert json.loads(tt(rig, "status", "-o", "json"))["controller"].startswith("elsewhere/")
    assert "held: RolloutHalted" in tt(rig, "status")
    lines = squeezed(tt(rig, "fw"))
    assert lines[:6] == ["POLICY: fleet", "version: 19.8.0", "matched: 2", "upToDate: 0", "inProgress: 0", "failed: 1"]
    assert lines[7] == "NODE STATE CURRENT AGE JOB / MESSAGE"
    assert "activate firmware, instantly: nothing was flashed" in tt(rig, "fw", "logs", "fleet", "tt-0001")
    assert "has not failed" in tt(rig, "fw", "retry", "fleet", "tt-0002", code=2)

    rig.fault("tt-0001", "flash-fails", clear=True)
    rig.fault("tt-0001", "slow-flash=3")
    tt(rig, "fw", "retry", "fleet", "tt-0001")
    assert "Waiting" in tt(rig, "wait", "--timeout", "0", code=4)
    eventually(lambda: rig.states("firmware")["tt-0001"] == "Flashing/Flashing", "the flash")
    assert "in mid-turn" in tt(rig, "fw", "clear", "tt-0001", code=1)
    assert wait(rig)[0] == 0
    assert [rig.versions(name) for name in ("tt-0001", "tt-0002")] == [NEW, NEW]
    lines = squeezed(tt(rig, "driver", "status"))
    assert lines[2:9] == [
        *("matched: 2", "scheduled: 2", "ready: 2", "failed: 0", "ds: <none>", ""),
        "NODE POD PHASE READY RESTARTS AGE",
    ]
    assert "Succeeded true 0" in lines[9]
    eventually(lambda: "firmware/fleet: 2 of 2 done" in log.output, "the log of changes")
    assert "tt-0001 firmware/fleet Flashing" in log.output
    assert "\x1b" not in log.output

    rig.kubectl("delete", "events", "--all")
    first, second = json.loads(tt(rig, "report", "-o", "json"))["nodes"]
    assert (first["firmware"]["before"], first["firmware"]["after"]) == ("19.6.0.0", "19.8.0.0")
    assert [(one["reason"], one["mended"]) for one in first["failures"]] == [("FlashJobFailed", True)]
    assert first["secondsOut"] > 3
    assert [one["state"] for one in second["timeline"] if one["outOfService"]][-2:] == ["Upgrading", "Flashing"]
    assert "All 2 nodes are up to date" in tt(rig, "report")

    rig.kubectl("label", "node", "tt-0002", f"{SKIP}=true")
    assert "skip" in tt(rig, "fw", "clear", "tt-0002")
    assert SKIP not in rig.labels("tt-0002")


def test_a_playbook_writes_its_report_without_a_cluster(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    refused = rig.rollout(manifest("driver"), ttfleet_report="no/report.html", ok=False)
    assert "report: cannot write no/report.html" in refused.output
    rig.fault("bare-0002", "load-fails")
    run = rig.rollout(manifest("driver"), ttfleet_report="report.html", ok=False)
    html = (rig.folder / "report.html").read_text()
    assert "1 of 2 nodes failed" in html
    assert "2.7.0 &rarr; <b>2.8.0</b>" in html
    assert "RolledBack" in html
    assert "RolledBack" in run.row("bare-0002")
    assert html.count('<i class="driver away"') == 2


def test_few_rights_a_terminal_and_an_outage(make_rig, tt):
    rig = make_rig(nodes=1, instant=True)
    rig.kubectl("apply", "-f", ROOT / "examples/rbac.yml")
    rig.apply(manifest("driver"))

    def kubeconfig_of(account, namespace):
        config = yaml.safe_load(rig.lab.kubeconfig.read_text())
        config["users"][0]["user"]["token"] = rig.kubectl("create", "token", account, "-n", namespace).strip()
        return rig.folder / rig.write(f"{account}.conf", config)

    nobody = kubeconfig_of("default", "default")
    for command in ("status", "wait", "report", "fw"):
        [line] = tt(rig, command, code=1, kubeconfig=nobody).splitlines()
        assert "cannot list" in line
    assert len(tt(rig, "status", "--context", "wrong", code=2).splitlines()) == 1

    ours, theirs = pty.openpty()
    view = subprocess.Popen(
        ["env", "--default-signal=INT", "ttfleet", "status", "-w"],  # a background job would hand on that it ignores it
        env={**rig.env, "TERM": "xterm", "NO_COLOR": ""},
        stdout=theirs,
    )
    os.close(theirs)

    def shows(text):
        eventually(lambda: text in os.read(ours, 1 << 16).decode(errors="replace"), text)

    try:
        shows("\x1b[33mPending")
        # The playbook's own account may not watch.
        waiting = rig.start("ttfleet", "wait", KUBECONFIG=str(kubeconfig_of("ttfleet", "kube-system")))
        eventually(lambda: "driver/fleet" in waiting.output, "the wait to begin")
        with rig.api_outage():
            shows("Out of date")
        shows("No controller is running")
        rig.rollout()
        assert "Done: 1 of 1 nodes are at 2.8.0" in waiting.wait().output
        shows("\x1b[32mDone")
    finally:
        view.send_signal(signal.SIGINT)
        assert view.wait() == 130
        os.close(ours)
