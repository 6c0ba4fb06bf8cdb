"""The driver's host code, on a simulated host."""

import os
import sys
from types import SimpleNamespace

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab import _lifecycle, _mirror
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim import kmod
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim.machine import KERNEL
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import (
    kmd,
    kmd_build,
    kmd_swap,
    services,
    signing,
)
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import Facts, gather
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import Host

NAME = "bare-0001"


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def prepare(rig, host, warnings):
    def run(version="2.8.0", source=None, check_mode=False, key=None, **wanted):
        archive = rig.lab.mirror / f"ttkmd-{source or version}.tar.gz"
        build = kmd_build.Build(kmd.Wanted(version, **wanted), archive, key=key)
        return kmd_build.prepare(host, build, check_mode=check_mode, warn=warnings.append)

    return run


def activate(host, version="2.8.0", check_mode=False, parameters=None, **options):
    swap = kmd_swap.Swap(kmd.Wanted(version, parameters), holder_grace=0, **options)
    return kmd_swap.activate(host, swap, check_mode=check_mode)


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
    host.write(kmd.cached_module(host.kernel, "2.8.0"), b"half")
    assert prepare()


def test_holders_are_named_and_killed_only_on_request(rig, host, prepare):
    prepare()
    rig.fault(NAME, "device-held")
    (holder,) = gather(host).holders
    with pytest.raises(HostError, match=rf"pid {holder.pid} \(train-model\)"):
        activate(host)
    assert not rig.happened(NAME, "kill", "rmmod")
    assert activate(host, force_unload=True)
    assert (gather(host).holders, kmd.loaded_version(host)) == ((), "2.8.0")


def test_a_load_that_leaves_the_old_module_in_is_caught(rig, host, prepare):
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
    assert rig.happened(NAME, "insmod")[-1]["args"][1:] == ["power_policy=0"]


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


NEWER, OLDER = "6.8.0-101-generic", "6.8.0-9-generic"


@pytest.mark.parametrize(("fault", "package"), [("no-compiler", "gcc-13"), ("no-headers", f"linux-headers-{KERNEL}")])
def test_what_the_build_lacks_is_named_or_installed(rig, prepare, fault, package):
    rig.fault(NAME, fault)
    with pytest.raises(HostError, match=f"install {package}, or set kmd_install_packages"):
        prepare()
    assert not rig.happened(NAME, "apt-get")
    assert prepare(install_packages=True)
    assert [event["args"][-1] for event in rig.happened(NAME, "apt-get")] == [package]
    assert "CC=gcc-13" in rig.happened(NAME, "make")[-1]["args"]  # and not the host's default gcc, which is 12


def test_the_rhel_family_differs_only_in_data(rig, host, prepare, answer):
    host.write("/etc/os-release", b'ID="rocky"\nID_LIKE="rhel centos fedora"\n')
    rig.fault(NAME, "no-headers")
    ran = answer("dnf", "No match", code=1)
    with pytest.raises(HostError, match="No match"):
        prepare(install_packages=True)
    assert ran[-3:] == [f"dnf --assumeyes install kernel-devel-{KERNEL}", "dnf makecache", ran[-3]]


def test_a_host_that_cannot_take_a_driver_is_told_so(host, prepare, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("os.statvfs", lambda _: SimpleNamespace(f_flag=os.ST_RDONLY))
        with pytest.raises(HostError, match="is read-only"):
            prepare()
    host.write("/etc/os-release", b"ID=talos\n")
    with pytest.raises(HostError, match="Talos takes kernel modules only from its own image"):
        prepare()


def test_other_kernels(host, machine, prepare, warnings):
    for kernel in (NEWER, OLDER):
        kmod.add_kernel(machine, kernel)
        machine.write(f"/lib/modules/{kernel}/build/Makefile", "$(error too different)")
    with pytest.raises(HostError, match=rf"(?s)does not build for kernel {NEWER}.*implicit declaration"):
        prepare()
    kmod.add_headers(machine, NEWER)
    prepare()
    activate(host)
    assert OLDER in warnings[0]
    assert [kmd.installed_version(host, kernel) for kernel in (NEWER, OLDER)] == ["2.8.0", None]
    assert not prepare()


@pytest.mark.parametrize("change", ["source", "headers", "compiler", "key"])
def test_the_cache_is_keyed_by_all_that_affects_the_result(rig, host, machine, prepare, answer, change):
    prepare()
    if change == "source":
        (rig.lab.mirror / "ttkmd-2.8.0.tar.gz").write_bytes(
            _mirror.archive({"Makefile": "", "dkms.conf": "PACKAGE_VERSION=2.8.0"})
        )
    elif change == "headers":
        machine.write(f"{kmod.TREE}/build/Module.symvers", "rebuilt")
    elif change == "compiler":
        answer("gcc-13 --version", "gcc-13 (Ubuntu) 13.4.0")
    key = signing.Key(b"certificate", secret=b"key") if change == "key" else None
    assert (prepare(key=key), prepare(key=key)) == (True, False)


def test_parameters_are_checked_first_and_rolled_back(host, prepare):
    with pytest.raises(HostError, match="has no parameter power_polcy; it has power_policy"):
        prepare(parameters=("power_polcy=0",))
    assert (activate(host, parameters=("power_policy=0",)), activate(host, parameters=("power_policy=0",))) == (
        True,
        False,
    )
    with pytest.raises(HostError, match=r"Invalid parameters; 2\.8\.0 is loaded again"):
        activate(host, parameters=("power_policy=x",))
    assert kmd.own_parameters(host) == ("power_policy=0",)


def test_the_key_that_dkms_enrolled_is_used(host, machine, prepare):
    machine.write("/sys/module/module/parameters/sig_enforce", "Y")
    machine.write("/var/lib/dkms/mok.key", "key")
    machine.write("/var/lib/dkms/mok.pub", "certificate")
    with pytest.raises(HostError, match="not enrolled"):
        prepare()
    machine.write("/sys/firmware/efi/mok", "certificate")
    prepare()
    assert activate(host)
    assert "key=/var/lib/dkms/mok.key" in host.read("/etc/kernel/postinst.d/ttfleet")


def test_a_copy_in_the_initramfs_is_replaced(host, prepare, answer):
    host.write(f"/boot/initrd.img-{KERNEL}", b"")
    answer("lsinitramfs", f"usr/lib/modules/{KERNEL}/updates/dkms/tenstorrent.ko.zst")
    ran = answer("update-initramfs")
    prepare()
    activate(host)
    assert f"update-initramfs -u -k {KERNEL}" in ran


def test_a_take_over_removes_nothing_until_the_replacement_has_loaded(rig, host, prepare):
    rig.fault(NAME, "dkms")
    rig.fault(NAME, "load-fails")
    prepare()
    with pytest.raises(HostError, match="is loaded again"):
        activate(host)
    assert gather(host).driver.dkms
    assert "updates/dkms" in kmd.describe(host).path


def test_a_package_that_others_depend_on_stops_the_take_over_first(rig, prepare, answer):
    rig.fault(NAME, "dkms")
    answer("dpkg-query", "tenstorrent-dkms: /usr/src")
    answer("dpkg --no-act", "tt-meta depends on tenstorrent-dkms", code=1)
    with pytest.raises(HostError, match="cannot be removed by itself: tt-meta"):
        prepare()


def test_a_swap_that_was_cut_off_still_knows_the_way_back(rig, host, prepare, monkeypatch):
    prepare()
    rig.fault(NAME, "load-fails")
    with monkeypatch.context() as patch:
        patch.setattr(kmd_swap._Loader, "__call__", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            activate(host)
    assert kmd.loaded_version(host) is None
    with pytest.raises(HostError, match=r"2\.7\.0 is loaded again"):
        activate(host, unload=False)


def test_a_driver_that_lost_a_device_is_not_accepted_by_the_next_run(host, machine, prepare, monkeypatch):
    prepare()
    with monkeypatch.context() as patch:
        patch.setattr(kmd_swap.kmd_boot, "install", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            activate(host)
    machine.chips[1].unbind()
    assert gather(host).driver.needs_unload(kmd.Wanted("2.8.0"))
    assert (activate(host, unload=False), kmd.describe(host).version) == (False, "2.7.0")


def test_a_failed_initramfs_rebuild_is_not_done(host, prepare, answer):
    host.write(f"/boot/initrd.img-{KERNEL}", b"")
    answer("lsinitramfs", "/tenstorrent.ko")
    answer("update-initramfs", "No space left on device", code=1)
    prepare()
    for _ in range(2):
        with pytest.raises(HostError, match="No space left"):
            activate(host)


def test_a_take_over_leaves_no_newer_kernel_without_a_driver(rig, machine, prepare):
    rig.fault(NAME, "dkms")
    machine.write(f"/lib/modules/{NEWER}/modules.order", "")
    machine.write(f"/lib/modules/{NEWER}/weak-updates/tenstorrent.ko", "copy")
    with pytest.raises(HostError, match=f"install linux-headers-{NEWER}"):
        prepare()


def test_a_new_key_signs_the_loaded_version_without_an_unload(rig, host, prepare):
    assert prepare("2.7.0", key=signing.Key(b"certificate", secret=b"key"))
    assert (activate(host, "2.7.0"), gather(host).driver.signed, rig.happened(NAME, "rmmod")) == (True, True, [])
