"""What workloads and the next boot will find, whatever the host's set-up says."""

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab import _lifecycle
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim.system import PAGES
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import (
    cleanup,
    health,
    hugepages,
    kmd,
    kmd_boot,
    kmd_build,
    kmd_swap,
)
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import gather
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import ReadError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.work.triage import triage
from support.builders import policy, snapshot
from support.doctor import findings_of

NAME = "bare-0001"
VENDOR = "/opt/tenstorrent/bin"


def problems(host, pages=4):
    return "; ".join(health.problems(host, hugepages_per_device=pages, executables=[]))


def codes(host):
    return [finding.code for finding in findings_of(gather(host))]


def prepare(rig, host, version="2.8.0"):
    build = kmd_build.Build(kmd.Wanted(version), rig.lab.mirror / f"ttkmd-{version}.tar.gz")
    return kmd_build.prepare(host, build, check_mode=False, warn=pytest.fail)


def upgrade(rig, host, version="2.8.0"):
    prepare(rig, host, version)
    return kmd_swap.activate(host, kmd_swap.Swap(kmd.Wanted(version)), check_mode=False)


@pytest.mark.parametrize("has_units", [True, False])
def test_the_vendors_hugepages_are_checked_and_made_to_work(rig, host, machine, has_units):
    rig.fault(NAME, "vendor-hugepages")
    machine.write(PAGES, "8")
    if not has_units:
        machine.remove("/lib/systemd")
    assert "/dev/hugepages-1G is not mounted" in problems(host)
    assert codes(host) == ["HugepagesUnusable"]
    assert [hugepages.configure(host, 4, check_mode=False) for _ in range(2)] == [True, False]
    _lifecycle.reboot(rig.lab, NAME)
    assert (problems(host), codes(host), bool(hugepages.own_files(host))) == ("", [], not has_units)


@pytest.mark.parametrize(
    ("path", "text", "said"),
    [
        ("/etc/systemd/system/sysinit.target.wants", None, "the next boot would not mount"),
        ("/proc/1/mounts", "", "is not mounted"),
        (PAGES, "5", "3 hugepages"),
    ],
)
def test_pages_that_have_lapsed_are_found_and_mended(host, machine, path, text, said):
    hugepages.configure(host, 4, check_mode=False)
    machine.remove(path) if text is None else machine.write(path, text)
    assert (said in problems(host), codes(host)) == (True, ["HugepagesUnusable"])
    assert (hugepages.configure(host, 4, check_mode=False), problems(host)) == (True, "")


def test_a_mount_of_small_pages_is_not_taken_for_the_right_one(host, machine):
    hugepages.configure(host, 4, check_mode=False)
    machine.write("/proc/1/mounts", "hugetlbfs /dev/hugepages-1G hugetlbfs rw,pagesize=2M 0 0")
    assert "not a writable hugetlbfs with pages of 1 GiB" in problems(host)


def test_a_translating_iommu_needs_no_pages(rig, host, machine):
    rig.fault(NAME, "iommu")
    assert (hugepages.configure(host, 4, check_mode=False), problems(host), host.read(PAGES)) == (False, "", "0")
    machine.write(f"{machine.chips[0].pci}/iommu_group/type", "identity")
    assert hugepages.shortfall(host, 4) == 4


def test_the_vendors_override_asks_for_fewer_pages(rig, host, machine):
    rig.fault(NAME, "vendor-hugepages")
    machine.write(f"{VENDOR}/hugepages-override.txt", "3")
    hugepages.configure(host, 4, check_mode=False)
    assert (host.read(PAGES), problems(host), codes(host)) == ("2", "", [])


@pytest.mark.parametrize(
    ("path", "text", "named"),
    [
        ("/etc/modprobe.d/x.conf", "blacklist  tenstorrent", "/etc/modprobe.d/x.conf"),
        ("/usr/lib/modprobe.d/x.conf", "install tenstorrent \\\n /bin/false", "/usr/lib/modprobe.d/x.conf"),
        ("/proc/cmdline", "ro modprobe.blacklist=nouveau,tenstorrent", "modprobe.blacklist"),
    ],
)
def test_a_driver_that_the_next_boot_would_not_load_is_not_done(rig, host, machine, path, text, named):
    machine.write(path, text)
    ((_, status),) = triage(snapshot(policy("driver", version="2.7.0"), host=gather(host))).settled
    assert (status.reason, named in status.message) == ("DriverBlacklisted", True)
    assert (named in problems(host, 0), codes(host)) == (True, ["DriverBlacklisted"])
    with pytest.raises(HostError, match="the next boot would not load"):
        prepare(rig, host)


def test_only_a_line_that_modprobe_obeys_is_a_ban(rig, host, machine):
    lines = "# blacklist tenstorrent\nblacklist tenstorrent_x\ninstall tenstorrent modprobe -i tenstorrent"
    machine.write("/etc/modprobe.d/x.conf", lines)
    for path in ("/lib/modprobe.d/x.conf", "/etc/modprobe.d/y.conf.bak"):
        machine.write(path, "blacklist tenstorrent")
    assert problems(host, 0) == ""
    rig.fault(NAME, "blacklisted")
    _lifecycle.reboot(rig.lab, NAME)
    assert problems(host, 0).startswith("no driver is loaded; the next boot would not load")


def test_a_modprobe_file_that_only_root_may_read_does_not_silence_the_agent(host, machine, monkeypatch):
    read = host.read

    def denying(name):
        if name.endswith("/hardening.conf"):
            raise ReadError(name, "Permission denied", denied=True)
        return read(name)

    machine.write("/etc/modprobe.d/hardening.conf", "install cramfs /bin/false")
    monkeypatch.setattr(host, "read", denying)
    assert gather(host).driver.loaded == "2.7.0"


def test_health_misses_the_module_for_the_next_boot(host, machine):
    machine.remove(kmd.own_copy(host.kernel))
    assert problems(host, 0).startswith("the next boot would load no driver")


def test_the_doctor_names_a_broker_that_may_reboot_the_host(host, machine):
    machine.write("/etc/systemd/system/tt-device-broker.service", "Environment=TT_DEVICE_MCP_AUTO_REBOOT=0")
    assert ["tt-device-mcp" in finding.message for finding in findings_of(gather(host))] == [True]
    machine.write(
        "/etc/systemd/system/tt-device-broker.service.d/a.conf", "Environment=TT_DEVICE_MCP_AUTO_POWER_CYCLE=0"
    )
    assert codes(host) == []


def test_make_is_looked_for_where_the_compiler_is(rig, host, answer):
    """As under a node's Job whose image has make and lacks the kernel's gcc, so that the host's must build."""
    answer("make --version CC=gcc-13", "make: command not found", code=127)
    with pytest.raises(HostError, match="needs make: install make"):
        prepare(rig, host)


@pytest.mark.parametrize(
    ("system", "lists", "names", "marks"),
    [
        (
            "ubuntu",
            "apt-mark showauto",
            "dkms gcc linux-headers-6.8.0-9-generic linux-headers-generic-hwe-24.04 make",
            "apt-mark manual gcc linux-headers-generic-hwe-24.04 make",
        ),
        ("fedora", "rpm --query --all", "kernel-core kernel-devel", "dnf --assumeyes mark install kernel-devel"),
    ],
)
def test_a_take_over_keeps_what_later_kernels_need(rig, host, machine, answer, system, lists, names, marks):
    rig.fault(NAME, "dkms")
    machine.write("/etc/os-release", f"ID={system}")
    for start in ("dpkg", "rpm", "apt-mark", "dnf"):
        answer(start, "tenstorrent-dkms: /usr/src")
    ran = answer(lists, names.replace(" ", "\n"))
    upgrade(rig, host)
    assert ran[ran.index(marks) + 1] in ("dpkg --purge tenstorrent-dkms", "rpm --erase tenstorrent-dkms")


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_take_over_makes_the_rules_that_dkms_left_ours(rig, host, machine, is_edited):
    rig.fault(NAME, "dkms")
    if is_edited:
        machine.write(kmd_boot.UDEV_RULES, 'SUBSYSTEM=="tenstorrent", GROUP="ml"')
    upgrade(rig, host)
    assert host.read(kmd_boot.UDEV_RULES).startswith("# Installed by ttfleet") != is_edited
    cleanup.clean(host, vendor_too=False, check_mode=False)
    assert host.exists(kmd_boot.UDEV_RULES) == is_edited
