"""The exporter, on a sysfs of plain files."""

import json
import subprocess
import sys

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._fabric.pulse import Pulse
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._telemetry import exporter
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils import _host_program
from prometheus_client.parser import text_string_to_metric_families
from support.chips import Sysfs

A, B = "0000:01:00.0", "0000:02:00.0"
UID = "11111111-2222-3333-4444-555555555555"


class Scraper:
    def __init__(self, sysfs):
        self.sysfs, self.troubles = sysfs, {}
        self._exporter = exporter.Exporter(sysfs.host, "0.1.0", lambda: {"hostname": "h"}, self.troubles.__setitem__)

    def samples(self):
        families = text_string_to_metric_families(self._exporter.scrape().decode())
        return [sample for family in families for sample in family.samples]

    def values(self, tray=None):
        return {one.name: one.value for one in self.samples() if one.labels.get("tray") == tray}


@pytest.fixture
def scraper(tmp_path):
    return Scraper(Sysfs(tmp_path / "root", [A, B]))


def test_readings_have_the_vendors_names_units_and_labels(scraper):
    expected = {"tt_asic_temperature_celsius": 45.5, "tt_tdp_w": 17, "tt_tdc_a": 20, "tt_vcore_v": 0.8}
    expected |= {"tt_ai_clock_mhz": 1000, "tt_device_accessible": 1, "ttfleet_pcie_words_total": 65535}
    assert scraper.values("2").items() >= expected.items()
    assert scraper.values().items() >= {"tt_driver_initialized": 1, "tt_chip_count": 2, "tt_process_count": 0}.items()
    labels = {one.name: one.labels for one in scraper.samples()}
    assert labels["tt_asic_temperature_celsius"] == {"hostname": "h", "tray": "2", "chip": "0", "unit": "°C"}
    assert labels["tt_firmware_bundle_info"]["version"] == "19.6.0.0"
    assert not {"tt_fan_speed_rpm", "tt_flash_info", "tt_expected_chip_count", "tt_arc_heartbeat"} & labels.keys()


def test_a_chip_that_vanishes_in_mid_read_costs_only_its_own_series(scraper, monkeypatch):
    read = exporter.read

    def vanishing(path):
        if path.endswith(f"{A}/tenstorrent/tenstorrent!0/tt_axiclk"):
            scraper.sysfs.unplug(A)
        return read(path)

    monkeypatch.setattr(exporter, "read", vanishing)
    found = {(one.name, one.labels.get("tray")): one.value for one in scraper.samples()}
    assert ("tt_tdp_w", "1") not in found
    assert [
        found[key] for key in (("tt_device_accessible", "1"), ("tt_tdp_w", "2"), ("tt_all_devices_accessible", None))
    ] == [0, 17, 0]
    assert scraper.troubles[A].startswith(f"chip {A}: cannot read tt_axiclk")
    assert (scraper.values("1"), scraper.troubles[A]) == ({}, f"chip {A} has left the PCI bus")


def test_it_reports_through_a_driver_swap_that_renumbers(scraper):
    sysfs = scraper.sysfs
    scraper.samples()
    sysfs.host.remove("/sys/module/tenstorrent")
    for address in (A, B):
        sysfs.unplug(address)
        sysfs.plug(address, None)
    assert (
        scraper.values().items() >= {"tt_driver_initialized": 0, "tt_pci_device_count": 2, "tt_chip_count": 0}.items()
    )
    assert scraper.values("1").keys() == {
        "tt_device_accessible",
        "tt_device_metrics_readable_percent",
        "ttfleet_device_info",
    }

    sysfs.write("sys/module/tenstorrent/version", "2.9.0")
    sysfs.plug(A, 1)
    (sysfs.folder(A) / "tt_aiclk").write_text("garbage")
    assert (scraper.values("1")["tt_tdp_w"], "tt_ai_clock_mhz" in scraper.values("1")) == (17, False)


def test_a_holder_is_named_with_its_pod(scraper):
    files = {"driver/tenstorrent/1/pids": "70\n70\n71", "70/comm": 'a "b"', "70/cgroup": f"0::/kubepods/pod{UID}/c"}
    for name, text in files.items():
        scraper.sysfs.write(f"proc/{name}", text)
    scraper.sysfs.write(f"var/log/pods/ml_train-0_{UID}/log", "")
    held = [one.labels for one in scraper.samples() if one.name == "ttfleet_device_holder_info"]
    assert {(one["tray"], one["command"], one["holder_namespace"], one["holder_pod"]) for one in held} == {
        ("2", 'a "b"', "ml", "train-0"),
        ("2", "unknown", "", ""),
    }
    assert (scraper.values()["tt_process_count"], scraper.values("1")["ttfleet_device_holders"]) == (2, 0)


def test_the_drivers_list_of_openers_does_not_name_the_holder(scraper):
    sysfs = scraper.sysfs

    def named():
        return [one.labels["command"] for one in scraper.samples() if one.name == "ttfleet_device_holder_info"]

    def start(pid, command, at):
        sysfs.write(f"proc/{pid}/comm", command)
        sysfs.write(f"proc/{pid}/stat", f"{pid} ({command}) S {'0 ' * 18}{at} 0")

    sysfs.write("proc/driver/tenstorrent/1/pids", "70")
    start(70, "launcher", 100)  # which may not be looked into
    assert named() == ["launcher"]
    start(70, "bystander", 200)
    assert named() == ["unknown"]
    start(71, "worker", 101)
    (sysfs.root / "proc/71/fd").mkdir()
    (sysfs.root / "proc/71/fd/3").symlink_to("/dev/tenstorrent/1")
    assert (named(), scraper.values("2")["ttfleet_device_holders"]) == (["worker"], 1)


@pytest.mark.parametrize(
    ("file", "text", "series", "is_accessible"),
    [
        ("temp1_input", 65535999, "tt_asic_temperature_celsius", 0),
        ("power1_input", 4293967296, "tt_tdp_w", 0),
        ("curr1_input", 4294966296, "tt_tdc_a", 0),
        ("in0_max", 65535, "ttfleet_vcore_limit_v", 1),
        ("temp1_max", 4294966296, "tt_thermal_throttle_limit_celsius", 1),
    ],
)
def test_a_reading_that_cannot_be_true_has_no_series(scraper, file, text, series, is_accessible):
    scraper.sysfs.write(f"sys/bus/pci/devices/{A}/hwmon/hwmon1/{file}", text)
    values = scraper.values("1")
    assert (series in values, "tt_vcore_v" in values, values["tt_device_accessible"]) == (False, True, is_accessible)


@pytest.mark.parametrize("version", ["255.255.255.255", "0.0.0.0"])
def test_a_blank_chip_has_no_readings_from_the_next_scrape_on(scraper, version):
    scraper.samples()
    (scraper.sysfs.folder(A) / "tt_fw_bundle_ver").write_text(version)
    zeros = ("tt_device_accessible", "tt_device_metrics_readable_percent", "tt_arc_heartbeat", "ttfleet_device_holders")
    assert scraper.values("1") == {**dict.fromkeys(zeros, 0), "ttfleet_device_info": 1}
    assert (scraper.values("2")["tt_tdp_w"], "it answers with" in scraper.troubles[A]) == (17, True)


def test_another_drivers_card_is_named_and_not_called_inaccessible(scraper):
    scraper.sysfs.unplug(B)
    scraper.sysfs.plug(B, None)
    (scraper.sysfs.root / f"sys/bus/pci/devices/{B}/driver").symlink_to("../../drivers/vfio-pci")
    assert scraper.values().items() >= {"tt_all_devices_accessible": 1, "tt_pci_device_count": 2}.items()
    (other,) = (one.labels for one in scraper.samples() if one.name == "ttfleet_other_card_info")
    assert (other["pci_address"], other["reason"], scraper.values("2")) == (B, "bound to vfio-pci", {})


def test_two_quick_looks_do_not_stop_a_heart():
    pulse = Pulse()
    looks = [("1", 0), ("1", 1), ("2", 2), ("2", 3), ("2", 7), ("3", 8), (None, 9), ("3", 60), ("3", 65)]
    assert [pulse.is_alive("a", *look) for look in looks] == [None, None, True, True, False, True, None, None, False]


def test_a_heart_that_cannot_be_read_does_not_come_back_to_life():
    pulse = Pulse()
    assert [pulse.is_alive("a", *look) for look in (("1", 0), ("", 6), ("1", 7), ("2", 8))] == [
        None,
        False,
        False,
        True,
    ]


def test_the_archive_for_bare_hosts_needs_no_package_and_is_the_same_each_time(scraper, tmp_path):
    settings = {"address": ":0", "host_root": str(scraper.sysfs.root), "identity": {"hostname": '{{ "x" }}'}}
    for name in "ab":
        _host_program.write_exporter(tmp_path / name, settings)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    page = subprocess.check_output([sys.executable, "-I", "-S", tmp_path / "a", "--once"], text=True)
    assert f"tt_chip_count{{hostname={json.dumps(settings['identity']['hostname'])}}} 2.0" in page
