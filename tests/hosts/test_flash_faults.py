"""Where the vendor's tools and drivers do not do the obvious thing, on a simulated host with the real tt-flash."""

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab import _mirror
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import (
    firmware,
    flash_start,
    kmd,
    shutdown,
    tools,
    tt_smi,
)
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import gather
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._versions import FlashRules

NAME = "bare-0001"
FOLDERS = ("NEBULA_X1", "NEBULA_X2", "WH_UBB", "GALAXY-1", "GALAXY-3", "GALAXY_CF-1", "P150A-1")
WH_GALAXY, BH_GALAXY, GALAXY_CF, P150 = 0x35, 0x47, 0x202, 0x40
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def prepare(rig, host, monkeypatch):
    monkeypatch.setattr(flash_start, "BIND_SECONDS", 0)

    def run(version="19.8.0", folders=FOLDERS, driver="", **rules):
        target = firmware.Flash(version, FlashRules(f"{version}.0", **rules), holder_grace=0, driver=driver)
        source = rig.folder / "bundle"
        source.write_bytes(_mirror.firmware_bundle(version, folders))
        firmware.prepare(host, target, source=source, sha256=None, check_mode=False)
        return target

    return run


@pytest.fixture
def flash(host, prepare):
    return lambda *args, **options: firmware.activate(host, prepare(*args, **options), check_mode=False)


@pytest.fixture
def pretend(machine, answer):
    """Makes sysfs show other boards."""

    def change(code, revision=2):
        answer("sudo -n ipmitool")
        for chip in machine.chips:
            machine.write(f"{chip.pci}/subsystem_device", hex(code))
            machine.write(f"{chip.pci}/device", "0x401e" if code == WH_GALAXY else "0xb140")
            machine.write(f"{chip.entry}/tt_serial", f"{code << 36 | revision << 32 | 1:016X}")

    return change


def story(rig):
    """What was done to the chips, with each run of tt-flash as its options."""
    events = rig.happened(NAME, "tt-flash", "reset", "rmmod")
    return [" ".join(["flash", *one["args"][4:]]) if one["event"] == "tt-flash" else one["event"] for one in events]


@pytest.mark.parametrize(
    ("board", "version", "tool", "why"),
    [
        ((BH_GALAXY, 3), "19.8.0", "tt-flash 3.5.0", "needs 4.1.0 .* the image of rev B"),
        ((BH_GALAXY,), "19.15.0", "tt-flash 3.11.0", "needs 4.1.0 .* unlock"),
        ((WH_GALAXY,), "19.8.0", "tt-flash 4.0.0", "needs 4.1.0 .* hang"),
        ((P150,), "19.15.0", "tt-flash 3.10.0", "needs 3.11.0 .* bootloader"),
        ((WH_GALAXY,), "19.8.0", "tt-smi 4.2.0", "needs 6.4.1 .* cannot reset a Galaxy through that driver"),
        ((GALAXY_CF,), "19.16.0", "tt-smi 6.3.0", "needs 6.4.1 .* NVMe"),
    ],
)
def test_a_tool_that_is_too_old_for_the_board_is_refused_before_the_drain(
    prepare, pretend, answer, board, version, tool, why
):
    pretend(*board)
    assert prepare(version, driver="2.8.0")
    name, old = tool.split()
    answer(f"{name} --version", old)
    with pytest.raises(HostError, match=f"{tool} is too old .* {why}"):
        prepare(version, driver="2.8.0")


def test_a_minimum_holds_only_for_its_board_and_firmware(host, prepare, pretend, answer):
    answer("tt-flash --version", "3.10.0")
    assert host.is_file(prepare("19.15.0").bundle)
    pretend(P150)
    assert host.is_file(prepare("19.14.0").bundle)


@pytest.mark.parametrize(("revision", "other_image"), [(3, "GALAXY-1"), (2, "GALAXY-3")])
def test_a_galaxy_needs_the_image_of_its_own_revision(prepare, pretend, revision, other_image):
    pretend(BH_GALAXY, revision)
    with pytest.raises(HostError, match="no image for the galaxy-blackhole"):
        prepare(folders=(other_image,))


def test_firmware_that_the_driver_could_not_read_back_is_refused(prepare):
    with pytest.raises(HostError, match=r"18\.3\.0\.0 is too old for tt-kmd 2\.7\.0"):
        prepare("18.3.0", force_write=True, allow_major_downgrade=True)


def test_a_galaxy_is_reset_by_tt_smi_and_never_by_tt_flash(rig, flash, pretend):
    pretend(WH_GALAXY)
    assert (flash(), story(rig)) == (True, ["flash --no-reset", "reset"])
    assert [event["args"] for event in rig.happened(NAME, "tt-smi")] == [["-glx_reset", "--no_reinit"]]


def test_a_galaxy_with_a_chip_that_is_not_ours_is_not_reset(machine, prepare, pretend):
    pretend(WH_GALAXY)
    machine.chips[1].unbind()
    machine.write(f"{machine.chips[1].pci}/driver_override", "vfio-pci")
    with pytest.raises(HostError, match=r"would also reset 0000:02:00\.0"):
        prepare()


def test_a_reset_is_not_cut_short_by_ethernet_that_is_slow_to_train(rig, flash, monkeypatch):
    assert tt_smi.SECONDS > 900
    monkeypatch.setattr(tt_smi, "SECONDS", 30)
    rig.fault(NAME, "reset-fails")
    rig.fault(NAME, "slow-links=900")
    assert (flash(), story(rig)) == (True, ["flash", "reset"])


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_driver_that_shows_the_old_firmware_is_reloaded(rig, host, flash, is_installed):
    if not is_installed:  # as the vendor's operator leaves it
        boots = kmd.describe(host).path
        host.write(kmd.cached_module(host.kernel, "2.7.0"), host.path(boots).read_bytes())
        host.remove(boots)
        host.check("depmod")
    rig.fault(NAME, "stale-attributes")
    assert (flash(), story(rig), rig.versions(NAME)) == (True, ["flash", "reset", "rmmod"], ("2.7.0", "19.8.0.0"))


def test_a_view_left_stale_by_someone_elses_flash_is_renewed_without_a_write(rig, machine, flash):
    rig.fault(NAME, "stale-attributes")
    for chip in machine.chips:
        chip.store("19.8.0.0")
    machine.reset_chips()
    assert (flash(), rig.versions(NAME)[1:], rig.happened(NAME, "write-begins")) == (True, ("19.8.0.0",), [])


def test_what_a_stale_view_shows_does_not_refuse_the_next_run(rig, machine, flash):
    rig.fault(NAME, "needs-reboot")
    with pytest.raises(HostError, match="a reboot may start"):
        flash()
    rig.fault(NAME, "needs-reboot", clear=True)
    machine.write(f"{machine.chips[0].entry}/tt_fw_bundle_ver", "73.1.0.12")
    assert (flash(), len(rig.happened(NAME, "write-begins"))) == (True, 2)


@pytest.mark.parametrize("rig", ["n300"], indirect=True)
def test_a_copy_that_does_not_start_gets_a_reset_and_a_forced_write(rig, host, flash):
    rig.fault(NAME, "copy-fails")
    assert (flash(), story(rig)) == (True, ["flash", "reset", "flash --force", "reset"])
    assert (set(gather(host).firmware.values()), host.read(shutdown.MARK)) == ({"19.8.0.0"}, None)


def test_a_refusal_that_hides_a_failed_write_leaves_the_host_marked(rig, host, flash):
    for fault in ("flash-refused", "flash-corrupts"):
        rig.fault(NAME, fault)
    with pytest.raises(HostError, match="hides how the others' writes ended"):
        flash()
    assert (gather(host).flash.state, host.exists(shutdown.MARK), story(rig)) == ("damaged", True, ["flash"])
    for fault in ("flash-refused", "flash-corrupts"):
        rig.fault(NAME, fault, clear=True)
    assert (flash(), host.exists(shutdown.MARK)) == (True, False)


def test_a_refusal_that_every_chip_meets_leaves_no_mark(rig, host, machine, prepare):
    target = prepare()
    files = {"./manifest.json": '{"version": "2.0.0", "bundle_version": {"fwId": 19, "releaseId": 8}}'}
    host.write(target.bundle, _mirror.archive({**files, "./NEBULA_X1/image.bin": ""}))
    with pytest.raises(HostError, match=r"nothing was flashed .* Could not find param data"):
        firmware.activate(host, target, check_mode=False)
    assert (gather(host).flash.state, host.exists(shutdown.MARK)) == ("refused", False)


@pytest.mark.parametrize("guards", [{}, {"continue_on_readback_failure": True, "force_write": True}])
def test_a_hung_chip_is_refused_with_no_advice_to_drop_the_guards(machine, prepare, guards):
    machine.write(f"{machine.chips[0].entry}/tt_fw_bundle_ver", "255.255.255.255")
    with pytest.raises(HostError, match=r"0000:01:00\.0 is unreadable") as caught:
        prepare(**guards)
    assert "flasher." not in str(caught.value)


@pytest.mark.parametrize("rig", ["n300"], indirect=True)
def test_a_second_chip_is_read_on_firmware_that_umd_refuses(host, machine, flash):
    machine.unload_driver()
    for chip in machine.chips:
        chip.manufacture("80.17.0.0")
    machine.load_driver("2.1.0")
    assert (flash("18.12.1"), set(gather(host).firmware.values())) == (True, {"18.12.1.0"})


def install(host, name, version):
    return tools.install(host, name, version, install_packages=False, check_mode=False)


def test_tt_smi_gets_a_python_that_has_its_wheels(rig, host, answer):
    rig.fault(NAME, "new-python")
    with pytest.raises(HostError, match=r"no wheel for Python 3\.14: put python3\.13"):
        install(host, "tt-smi", "6.8.0")
    assert install(host, "tt-flash", "4.1.0")
    answer("python3.12 -c", "3.12 x86_64")
    assert tools.python_for(host, ["tt-smi"], install_packages=False).executable == "python3.12"


def test_an_older_python_is_installed_where_the_distribution_has_one(rig, host, machine, answer):
    rig.fault(NAME, "new-python")
    machine.write("/etc/os-release", "ID=fedora")
    ran = answer("dnf")
    tools.python_for(host, ["tt-flash"], install_packages=True)
    assert not [command for command in ran if command.startswith("dnf")]
    tools.python_for(host, ["tt-smi"], install_packages=True)
    assert "dnf --assumeyes install python3.12" in ran


def test_arm_is_told_what_builds_the_chip_library(host, machine):
    machine.write("/proc/sys/kernel/arch", "aarch64")
    with pytest.raises(HostError, match="pyluwen has no wheel for aarch64: install cargo"):
        install(host, "tt-flash", "4.1.0")
