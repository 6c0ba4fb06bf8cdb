"""The driver's host code, on a simulated host."""

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab import _lifecycle
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import kmd, kmd_build, kmd_swap, services
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import Facts, gather
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import Host

NAME = "bare-0001"


@pytest.fixture
def prepare(rig, host):
    def run(version="2.8.0", source=None, check_mode=False):
        archive = rig.lab.mirror / f"ttkmd-{source or version}.tar.gz"
        return kmd_build.prepare(host, version=version, source=archive, sha256=None, check_mode=check_mode)

    return run


def activate(host, version="2.8.0", check_mode=False, **options):
    return kmd_swap.activate(host, kmd_swap.Swap(version, holder_grace=0, **options), check_mode=check_mode)


def test_facts(rig, host):
    rig.fault(NAME, "device-held")
    facts = gather(host)
    assert [(device.board, device.number, device.firmware) for device in facts.devices] == [
        ("n150", 0, "19.6.0.0"),
        ("n150", 1, "19.6.0.0"),
    ]
    assert (facts.driver.loaded, facts.driver.installed, facts.driver.use_count) == ("2.7.0", "2.7.0", 1)
    assert [holder.command for holder in facts.holders] == ["train-model"]
    assert Facts.from_dict(facts.to_dict()) == facts


def test_an_absolute_link_is_followed_inside_the_root(tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "link").symlink_to("/../etc")
    assert Host(str(tmp_path)).path("/link/passwd") == tmp_path / "etc/passwd"


def test_an_upgrade_is_idempotent_and_survives_a_reboot(rig, host, prepare):
    before = rig.host_files()
    assert prepare(check_mode=True)
    assert activate(host, check_mode=True)
    assert rig.host_files() == before
    assert (prepare(), prepare(), kmd.loaded_version(host)) == (True, False, "2.7.0")
    assert (activate(host), activate(host), prepare()) == (True, False, False)
    _lifecycle.reboot(rig.lab, NAME)
    assert kmd.loaded_version(host) == "2.8.0"


@pytest.mark.parametrize(
    ("fault", "message"),
    [("no-headers", "install linux-headers-6.8.0-51-generic"), ("build-fails", "module.c:41:9: error")],
)
def test_a_failed_build_says_why(rig, host, prepare, fault, message):
    rig.fault(NAME, fault)
    with pytest.raises(HostError, match=message):
        prepare()
    assert not kmd.cached_versions(host)


def test_a_source_of_another_version_is_refused(prepare):
    with pytest.raises(HostError, match=r"builds tt-kmd 2\.9\.0"):
        prepare(source="2.9.0")


def test_a_damaged_cache_is_built_again(host, prepare):
    prepare()
    host.write(kmd.cached_module(host, "2.8.0"), b"half")
    assert prepare()


def test_v3_holders_are_named_and_killed_only_on_request(rig, host, prepare):
    prepare()
    rig.fault(NAME, "device-held")
    (holder,) = gather(host).holders
    with pytest.raises(HostError, match=rf"pid {holder.pid} \(train-model\)"):
        activate(host)
    assert not rig.happened(NAME, "kill", "rmmod")
    assert activate(host, force_unload=True)
    assert (gather(host).holders, kmd.loaded_version(host)) == ((), "2.8.0")


def test_v4_a_load_that_leaves_the_old_module_in_is_caught(rig, host, prepare):
    prepare()
    rig.fault(NAME, "load-ignored")
    with pytest.raises(HostError, match=r"the kernel runs 2\.7\.0"):
        activate(host)
    assert kmd.describe(host).version == "2.7.0"


@pytest.mark.parametrize(("rollback", "loaded", "reason"), [(True, "2.7.0", "RolledBack"), (False, None, "")])
def test_a_failed_load_is_never_installed(rig, host, prepare, rollback, loaded, reason):
    prepare()
    rig.fault(NAME, "load-fails")
    with pytest.raises(HostError, match="Input/output error") as caught:
        activate(host, rollback=rollback)
    assert (caught.value.reason, kmd.loaded_version(host), kmd.describe(host).version) == (reason, loaded, "2.7.0")


def test_without_unload_only_an_empty_kernel_is_loaded(rig, host, prepare):
    prepare()
    assert not activate(host, unload=False)
    rig.on_host(NAME, "rmmod", "tenstorrent")
    assert activate(host, unload=False)


def test_the_admins_module_options_are_kept(rig, host, prepare):
    host.write("/etc/modprobe.d/tt.conf", b"options tenstorrent power_policy=0\noptions other x=1\n")
    prepare()
    activate(host)
    assert rig.happened(NAME, "insmod")[0]["args"][1:] == ["power_policy=0"]


def test_only_services_that_were_running_are_resumed(rig, host):
    assert services.stop(host, ["tt-workload"], check_mode=False) == services.resume(host, check_mode=False) == []
    rig.on_host(NAME, "systemctl", "start", "tt-workload")
    assert services.stop(host, ["tt-workload"], check_mode=False) == ["tt-workload"]
    assert services.stop(host, ["tt-workload"], check_mode=False) == []
    assert services.resume(host, check_mode=False) == ["tt-workload"]
    assert gather(host).holders
    with pytest.raises(HostError, match="no service named typo"):
        services.stop(host, ["typo"], check_mode=False)


def test_the_lab_never_runs_a_real_command(host):
    assert host.run("reboot").code == 127
    assert not host.run("kill", "-KILL", "1").ok
