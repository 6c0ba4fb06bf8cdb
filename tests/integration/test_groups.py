"""upgradePolicy.groupBy by playbook."""

import pytest
from support.lab import LINGERS, NEW, NEW_DRIVER, OLD, ROOT, eventually
from support.meshes import KEY, cordon_changes, grouped, join

NODES = [f"tt-000{number}" for number in range(1, 6)]
BARE = ["bare-0001", "bare-0002", "bare-0003"]


@pytest.mark.parametrize("forks", [5, 2])
def test_no_member_is_reset_before_all_are_drained(make_rig, forks):
    rig, mesh = make_rig(nodes=3), NODES[:3]
    join(rig, "a", *mesh)
    rig.add_pod("rank-0", mesh[0], opens=True)
    rig.add_pod("rank-2", mesh[2], metadata=LINGERS)

    run = rig.start_rollout(grouped("driver"), args=[f"--forks={forks}"])
    eventually(lambda: [rig.slots().get(name, {}).get("phase") for name in mesh] == [4, 4, 3], "two to be empty")
    eventually(lambda: "tt-0003 of group example.com/mesh=a to be drained" in run.output, "them to say so")
    assert not any(rig.happened(name, "rmmod") for name in mesh)
    rig.kubectl("patch", "pod", "rank-2", "--type=merge", '--patch={"metadata": {"finalizers": null}}')
    run.wait()

    assert [rig.versions(name) for name in mesh] == [NEW_DRIVER] * 3
    assert (cordon_changes(rig, mesh), rig.slots()) == ("+++---", {})


def test_wide_and_narrow_groups_and_a_canary_in_one_run(make_rig):
    rig = make_rig(nodes=6)
    join(rig, "wide", *NODES[:3])
    join(rig, "narrow", *NODES[3:])
    rig.rollout(grouped("driver", groupBy="none"), args=["--limit=tt-0002"])
    del rig.history[:]

    rig.rollout(grouped("driver", canary={"soakSeconds": 2}), args=["--forks=2"])

    assert [rig.versions(name) for name in (*NODES, "tt-0006")] == [NEW_DRIVER] * 6
    assert (cordon_changes(rig, NODES[:3]), cordon_changes(rig, NODES[3:]), rig.cordons()[1]) == ("+++---", "++--", 3)
    assert len(rig.happened("tt-0002", "rmmod")) == 1


@pytest.mark.parametrize("forks", [5, 1])
def test_bare_hosts_all_stop_their_services_first_and_start_them_last(make_rig, forks):
    rig = make_rig(cluster=False, bare_hosts=3)
    for host in BARE:
        rig.on_host(host, "systemctl", "start", "tt-workload")
    note = {"ansible.builtin.shell": f"date +%s.%N >>{rig.folder}/{{{{ step }}}}", "become": False}
    hooks = {
        f"ttfleet_{step}_tasks": rig.write(f"{step}.yml", [{**note, "vars": {"step": step}}])
        for step in ("drain", "resume")
    }
    options = {"ttfleet_labels": {KEY: "a"}, "ttfleet_services": ["tt-workload"], **hooks}

    rig.rollout(grouped("driver"), grouped("firmware"), args=[f"--forks={forks}"], **options)

    drained, resumed = ([*map(float, (rig.folder / step).read_text().split())] for step in ("drain", "resume"))
    work = [one["time"] for host in BARE for one in rig.happened(host, "rmmod", "reset")]
    assert (len(drained), len(resumed), [rig.versions(host) for host in BARE]) == (3, 3, [NEW] * 3)
    assert max(drained) < min(work) < max(work) < min(resumed)
    assert all("ActiveState=active" in rig.on_host(host, "systemctl", "show", "tt-workload") for host in BARE)


@pytest.mark.parametrize("forks", [5, 1])
def test_one_failed_member_is_reported_against_the_group_and_a_second_run_finishes_it(make_rig, forks):
    rig, mesh, args = make_rig(nodes=2), NODES[:2], [f"--forks={forks}"]
    join(rig, "a", *mesh)
    rig.fault(mesh[1], "build-fails")
    run = rig.rollout(grouped("driver"), args=args, ok=False)
    assert "GroupMemberFailed group example.com/mesh=a failed on tt-0002" in run.row(mesh[0])
    assert cordon_changes(rig, mesh) == ""

    rig.fault(mesh[1], "build-fails", clear=True)
    rig.fault(mesh[1], "load-fails")
    run = rig.rollout(grouped("driver"), args=args, ok=False)
    assert "failed on tt-0002 (RolledBack)" in run.row(mesh[0])
    assert ([rig.versions(name) for name in mesh], rig.slots()) == ([NEW_DRIVER, OLD], {})

    rig.fault(mesh[1], "load-fails", clear=True)
    rig.rollout(grouped("driver"), args=args)
    assert ([rig.versions(name) for name in mesh], cordon_changes(rig, mesh)) == ([NEW_DRIVER] * 2, "++--" * 2)


@pytest.mark.parametrize("forks", [5, 1])
def test_a_member_that_drops_out_in_its_hook_calls_the_turn_off(make_rig, forks):
    rig = make_rig(cluster=False, bare_hosts=2)
    once = rig.folder / "once"
    drop = {"ansible.builtin.raw": f"test -e {once} || {{ touch {once}; exit 255; }}"}  # ssh's own exit code
    options = {"ttfleet_labels": {KEY: "a"}, "ttfleet_drain_tasks": rig.write("drain.yml", [drop])}

    run = rig.rollout(grouped("driver"), args=[f"--forks={forks}"], ok=False, **options)

    assert ("UNREACHABLE" in run.output, "Upgrading" in run.output, "stays out" in run.output) == (True, False, False)
    rig.rollout(grouped("driver"), args=[f"--forks={forks}"], **options)
    assert [rig.versions(host) for host in BARE[:2]] == [NEW_DRIVER] * 2


def test_a_group_that_is_too_large_or_not_all_in_the_run_is_not_waited_for(make_rig):
    rig = make_rig(nodes=3)
    join(rig, "a", *NODES[:2])
    assert "GroupTooLarge" in rig.plan(grouped("driver", maxUnavailable=1))[NODES[0]]["blockedBy"][0]
    run = rig.rollout(grouped("driver", maxUnavailable=1))
    assert ("with group example.com/mesh=a" in run.output, "GroupTooLarge" in run.row(NODES[1])) == (True, True)
    assert "GroupBlocked" in rig.rollout(grouped("driver"), args=["--limit", NODES[0]]).row(NODES[0])
    assert rig.cordons()[0] == {NODES[2]: 1}


def test_your_own_tasks_get_a_whole_group_or_are_told_to_raise_the_forks(make_rig):
    rig = make_rig(nodes=2)
    join(rig, "a", *NODES[:2])
    options = {"playbook": ROOT / "examples/maintenance.yml", "command": "true"}
    assert "raise --forks" in rig.rollout(grouped("driver"), args=["--forks=1"], ok=False, **options).output
    rig.rollout(grouped("driver"), **options)
    assert cordon_changes(rig, NODES) == "++--"
