"""Tools, hugepages, health and clean, on a simulated host."""

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import (
    cleanup,
    devices,
    health,
    hugepages,
    kmd,
    tools,
)

PAGES = "/sys/devices/system/node/node{}/hugepages/hugepages-1048576kB/nr_hugepages"


def install(host, version):
    return tools.install(host, "tt-smi", version, install_packages=False, check_mode=False)


def test_a_tool_that_does_not_run_here_replaces_nothing(host, answer):
    assert (install(host, "6.1.0"), install(host, "6.1.0")) == (True, False)
    answer("/opt/ttfleet/tt-smi-6.8.0/bin/tt-smi", "version `GLIBC_2.39' not found", code=1)
    with pytest.raises(HostError, match="GLIBC"):
        install(host, "6.8.0")
    assert host.path("/usr/local/bin/tt-smi") == host.path("/opt/ttfleet/tt-smi-6.1.0/bin/tt-smi")
    install(host, "6.2.0")
    assert host.entries(tools.FOLDER) == ["lock", "tt-smi-6.2.0"]


def test_hugepages_follow_the_devices_and_are_never_lowered(host, machine):
    machine.write(f"{machine.chips[1].pci}/numa_node", "1")
    machine.write(PAGES.format(1), "64")
    assert [hugepages.configure(host, 4, check_mode=False) for _ in range(2)] == [True, False]
    assert [host.read(PAGES.format(node)) for node in (0, 1)] == ["4", "64"]


def test_health_names_each_problem(host, machine, monkeypatch):
    monkeypatch.setattr(devices, "HEARTBEAT_SECONDS", 0)
    assert not list(health.problems(host, hugepages_per_device=0, executables=["tt-smi"]))
    machine.write(f"{machine.chips[0].entry}/tt_heartbeat", "7")
    machine.chips[1].unbind()
    found = "; ".join(health.problems(host, hugepages_per_device=4, executables=["tt-nothing"]))
    for text in (
        "01:00.0 has a heartbeat that stands still",
        "02:00.0 is not bound",
        "8 hugepages",
        "tt-nothing is not on",
    ):
        assert text in found


def test_clean_lists_first_and_spares_what_is_not_ours(rig, host):
    theirs = ["/usr/local/bin/tt-smi", "/etc/udev/rules.d/50-tenstorrent.rules", "/etc/depmod.d/other.conf"]
    for path in theirs:
        host.write(path, b"theirs")
    install(host, "6.1.0")
    hugepages.configure(host, 4, check_mode=False)
    before = rig.host_files()

    listed = cleanup.clean(host, vendor_too=False, check_mode=True)

    assert (rig.host_files(), kmd.loaded_version(host)) == (before, "2.7.0")
    assert cleanup.clean(host, vendor_too=False, check_mode=False) == listed
    assert (kmd.loaded_version(host), kmd.describe(host)) == (None, None)
    assert [host.read(path) for path in theirs] == ["theirs"] * 3
    assert not [path for path in host.path("/").rglob("*") if "ttfleet" in path.name]
    assert cleanup.clean(host, vendor_too=False, check_mode=False) == []


def test_clean_refuses_a_driver_in_use(rig, host, monkeypatch):
    monkeypatch.setattr(
        "ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.holders.wait_until",
        lambda condition, _: condition(),
    )
    rig.fault("bare-0001", "device-held")
    with pytest.raises(HostError, match="train-model"):
        cleanup.clean(host, vendor_too=False, check_mode=False)
    assert kmd.describe(host).version == "2.7.0"


def test_clean_spares_the_vendors_operator(host, machine):
    cleanup.clean(host, vendor_too=False, check_mode=False)
    host.write(kmd.cached_module(host.kernel, "2.8.0"), b"theirs")
    machine.load_driver("2.8.0")
    assert cleanup.clean(host, vendor_too=False, check_mode=False) == []
    assert kmd.CACHE in cleanup.clean(host, vendor_too=True, check_mode=False)
