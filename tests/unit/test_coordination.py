"""Slots on a coordination host, behind an `ssh` that runs its command here; and runs that see a part of a fleet."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import FleetError, InputError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils import _processes
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube import connection
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.client import ApiError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._playbook.approval import Approval, fingerprint
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._playbook.options import new_setup
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.ledger.model import Ledger
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Peers, Run
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._stores import ssh as ssh_store
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._stores.base import update_ledger
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._stores.file import FileLedgerStore
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._stores.ssh import CoordinationHost, HostLedgerStore
from support.builders import node, policy, slot, snapshot


@pytest.fixture
def ssh(tmp_path, monkeypatch):
    def behave(script='exec sh -c "$command"'):
        (tmp_path / "ssh").write_text(f"#!/bin/sh\nfor command; do :; done\ncd {tmp_path}\n{script}\n")
        (tmp_path / "ssh").chmod(0o755)

    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]]))
    behave()
    return behave


@pytest.fixture
def store(ssh, tmp_path):
    with closing(HostLedgerStore(CoordinationHost.at(f"bastion{tmp_path}/state"))) as one:
        yield one


def test_no_write_is_lost_among_remote_and_local_writers(ssh, tmp_path):
    remote = [HostLedgerStore(CoordinationHost.at(f"bastion{tmp_path}")) for _ in range(3)]

    def write(number, store):
        for name in (f"{number}-{turn}" for turn in range(15)):
            update_ledger(store, lambda ledger, name=name: ledger.with_slot(name, slot()))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4), [*remote, FileLedgerStore(str(tmp_path))]))
    assert len(remote[0].read()[0].slots) == 60
    assert [one.close() for one in remote] == [""] * 3


def test_the_time_is_the_hosts(store, monkeypatch):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + 3600)
    store.read()
    assert store.now() == pytest.approx(true_time(), abs=60)


def test_a_write_whose_answer_is_lost_is_made_once(ssh, store):
    version = store.read()[1]
    store.close()
    ssh('if mkdir once; then head -n 2 | sh -c "$command" >/dev/null; else printf Welcome; exec sh -c "$command"; fi')
    assert not store.swap(Ledger({"a": slot()}), version)
    assert list(store.read()[0].slots) == ["a"]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 'Permission denied (publickey).' >&2; exit 255", "Permission denied"),
        ("exec cat >/dev/null", "timed out"),
    ],
)
def test_a_host_that_does_not_answer_is_an_outage_and_no_empty_ledger(ssh, store, monkeypatch, script, words):
    monkeypatch.setattr(ssh_store, "_ANSWER_SECONDS", 0.2)
    monkeypatch.setattr(ssh_store, "_ATTEMPTS", 1)
    ssh(script)
    with pytest.raises(ApiError, match=f"coordination host bastion: .*{words}") as caught:
        store.read()
    assert caught.value.is_transient


def test_a_record_that_cannot_be_read_is_an_error(store, tmp_path):
    (tmp_path / "state").write_text("")
    with pytest.raises(FleetError, match="Not a directory"):
        store.read()
    (tmp_path / "state").unlink()
    (tmp_path / "state").mkdir()
    (tmp_path / "state/slots.json").write_text("{")
    with pytest.raises(FleetError, match="on the coordination host bastion is damaged"):
        store.read()


@pytest.mark.parametrize(
    ("address", "parsed"),
    [
        ("bastion", ("bastion", "/var/lib/ttfleet-slots", ())),
        ("ssh://ops@[::1]:2222/srv/a b/", ("::1", "/srv/a b", ("-l", "ops", "-p", "2222"))),
        ("bastion:/srv/slots", ("bastion", "/srv/slots", ())),
        *((bad, None) for bad in ("-V", "a b", "bastion:slots", "bastion:~/slots", "{{ host }}", "ops:secret@bastion")),
    ],
)
def test_addresses(address, parsed):
    if parsed:
        assert CoordinationHost.at(address) == CoordinationHost(*parsed)
    else:
        with pytest.raises(InputError, match="must be given as"):
            CoordinationHost.at(address)


@pytest.mark.parametrize(
    ("cluster", "options", "words"),
    [
        ({}, {}, "share no disk"),
        ({}, {"state_dir": "/shared"}, "share no disk"),
        ({"in_cluster": True}, {}, "share no disk"),
        ({"host": "https://cluster"}, {"coordination_host": "bastion"}, "two budgets"),
    ],
)
def test_a_job_needs_exactly_one_place_for_its_slots(monkeypatch, cluster, options, words):
    monkeypatch.setattr(connection, "resolve", lambda _: cluster)
    with pytest.raises(InputError, match=words):
        new_setup(options, run_id="run", pid=os.getpid(), job="7")


def test_a_process_on_another_machine_is_never_taken_for_dead():
    machine, pid, start = _processes.identity(os.getpid()).split("/")
    assert _processes.is_known_dead(f"{machine}/{pid}/{start}1")
    assert not _processes.is_known_dead(f"another-boot:{machine.partition(':')[2]}/{pid}/{start}1")


@pytest.mark.skipif(os.geteuid() != 0, reason="a PID namespace needs root")
@pytest.mark.parametrize("proc", [["--mount-proc"], []])
def test_nor_is_one_in_another_container_with_the_same_host_name_and_pid(proc):
    script = f"import runpy, sys; own = runpy.run_path({_processes.__file__!r})\n"
    script += "print(own['identity'](1), own['is_known_dead'](sys.argv[1]), flush=True); sys.stdin.read()"
    command = ["unshare", "--pid", "--fork", *proc, sys.executable, "-S", "-c", script]
    with subprocess.Popen([*command, ""], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first:
        identity = first.stdout.readline().rpartition(" ")[0]
        assert bool(identity) == bool(proc)
        assert not _processes.is_known_dead(identity)
        assert subprocess.run([*command, identity], input="", capture_output=True, text=True).stdout.endswith("False\n")


def test_another_slices_canary_is_waited_for_and_one_that_left_the_policy_is_not():
    careful = policy("driver", upgrade={"maxParallel": 4, "canary": {"nodes": 1}})

    def turn(name, ledger=None, seen=()):
        peers = Peers({careful.key: {name}}, seen={name, *seen})
        return decide(snapshot(careful, node=node(name, in_cluster=False), peers=peers, ledger=ledger, run=Run(name)))

    taken = Ledger.loads(turn("first").ledger.dumps(), "")
    assert (turn("second", taken).step, turn("second", taken).verdicts[0][1].reason) == (Step.WAIT, "WaitingForCanary")
    assert turn("second", taken, seen=["first"]).step is Step.TAKE_SLOT


APPROVED = Approval(
    "abc",
    {"driver/fleet": "1"},
    {"driver/fleet": "2"},
    {"a": {"driver/fleet": "2.7.0"}},
    {"a": node("a", in_cluster=False)},
)


@pytest.mark.parametrize(
    ("now", "begun", "words"),
    [
        ({}, (), ""),
        ({"changes": {"a": {}}, "downloads": {}}, (), ""),
        ({"project": "def"}, (), "project has moved"),
        ({"policies": {"driver/fleet": "9"}}, (), "driver/fleet has been edited"),
        ({"policies": {}}, (), "driver/fleet has been edited"),
        ({"downloads": {"driver/fleet": "9"}}, (), "download of policy driver/fleet"),
        ({"changes": {"b": {"driver/fleet": "2.7.0"}}}, ["b"], "b needs work"),
        ({"changes": {"a": {"firmware/fleet": "19.6.0.0"}}}, (), "a needs work"),
        ({"changes": {"a": {"driver/fleet": "2.9.0"}}}, (), "a no longer runs"),
        ({"changes": {"a": {"driver/fleet": ""}}}, ["a"], ""),
    ],
)
def test_what_an_approval_covers(now, begun, words):
    found = "; ".join(Approval.loads(APPROVED.dumps()).differences(replace(APPROVED, **now), begun))
    assert words in found if words else not found


def test_a_policy_that_is_edited_in_mid_run_stops_and_a_paused_one_is_still_approved():
    approval = replace(APPROVED, policies={"driver/fleet": fingerprint(policy("driver"))})
    assert not approval.restricted(policy("driver", paused=True)).defect
    for edited in (policy("driver", upgrade={"maxParallel": 9}), policy("driver", "other")):
        assert "not the policy that was approved" in approval.restricted(edited).defect.message


@pytest.mark.parametrize("data", ["", "{}", '{"format": 2}', APPROVED.dumps().replace("labels", "other")])
def test_a_damaged_approval_approves_nothing(data):
    with pytest.raises(InputError, match="ttfleet_approval"):
        Approval.loads(data)
