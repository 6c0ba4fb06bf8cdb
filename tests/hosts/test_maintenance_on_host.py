"""A maintenance on one host: with real commands, and with the lab's kernels."""

import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._codec import UnreadableError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import maintenance, maintenance_record
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import gather
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.maintenance import Maintenance
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import Host
from support.lab import eventually

NEWER = "6.11.0-9-generic"


@pytest.fixture
def plain(tmp_path):
    """A host whose commands are this machine's."""
    host = Host(str(tmp_path))
    host.write("/proc/sys/kernel/osrelease", b"6.8.0")
    host.write("/proc/sys/kernel/random/boot_id", b"first")
    return host


def counting(folder, then="true"):
    return "sh", "-c", f"echo >>{folder}/count; {then}"


def count(folder):
    return len((folder / "count").read_text())


def test_an_id_is_done_once_however_many_have_followed(plain, tmp_path):
    first = Maintenance("first", counting(tmp_path))
    assert [maintenance.run(plain, first) for _ in range(2)] == [True, False]
    for number in range(20):
        maintenance.carry_out(plain, Maintenance(str(number)), str)
    assert "first" not in maintenance_record.recent(plain).done

    maintenance.check(plain, first)

    assert ("first" in maintenance_record.recent(plain).done, maintenance.run(plain, first)) == (True, False)
    assert count(tmp_path) == 1


def test_a_failed_command_is_not_done_and_shows_no_standard_output(plain, tmp_path):
    with pytest.raises(HostError, match=r"sh exited with code 3: no space \(its output is in /var/lib/ttfleet/maint"):
        maintenance.run(
            plain, Maintenance("a", counting(tmp_path, "echo hunter2; echo no space >&2; exit 3"), "Always")
        )
    record = maintenance_record.load(plain)
    assert (record.done, "hunter2" in record.failure, "hunter2" in plain.read(maintenance.LOG)) == ((), False, True)
    assert maintenance.run(plain, Maintenance("a", counting(tmp_path)))
    assert maintenance_record.load(plain).failure == ""


def test_a_command_outlives_its_run_and_is_recorded(plain, tmp_path):
    wanted = Maintenance("a", counting(tmp_path, f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"), "Always")
    script = f"from {maintenance.__name__} import *\nrun(Host({str(tmp_path)!r}), {wanted!r})"
    with subprocess.Popen([sys.executable, "-c", script]) as run:
        eventually((tmp_path / "count").exists, "the command")
        run.kill()
    assert plain.busy
    (tmp_path / "go").touch()
    eventually(lambda: not plain.busy, "its end")
    assert (maintenance.run(plain, wanted), count(tmp_path)) == (False, 1)
    assert maintenance_record.load(plain).owes_reboot("a", "first")


def test_the_timeout_also_ends_a_child_in_a_session_of_its_own_as_dpkg_is(plain, tmp_path):
    child = f"echo $$ >{tmp_path}/pid; exec sleep 600"
    with pytest.raises(HostError, match="did not finish within 2 s"):
        maintenance.run(plain, Maintenance("a", ("sh", "-c", 'setsid sh -c "$0"; true', child), timeout=2))
    stat = Path("/proc", (tmp_path / "pid").read_text().strip(), "cmdline")
    eventually(lambda: not (stat.exists() and stat.read_text()), "the child to end", seconds=5)


def test_a_damaged_record_does_not_count_as_empty(plain, tmp_path):
    plain.write(maintenance_record.RECORD.path, b"{")
    with pytest.raises(UnreadableError, match=r"maintenance\.json is damaged"):
        maintenance.run(plain, Maintenance("a", counting(tmp_path)))
    assert not (tmp_path / "count").exists()


def test_a_slip_in_the_program_is_found_before_the_drain(plain):
    with pytest.raises(HostError, match="has no program apt-gte"):
        maintenance.check(plain, Maintenance("a", ("apt-gte",)))


@pytest.mark.parametrize("sentinel", ["/run/reboot-required", "/var/run/reboot-required", "/run/reboot-needed", None])
def test_the_host_asks_for_a_reboot_by_a_file(plain, sentinel):
    if sentinel:
        plain.write(sentinel, b"")
    maintenance.run(plain, Maintenance("a", reboot="IfRequired"))
    assert maintenance_record.load(plain).owes_reboot("a", "first") == bool(sentinel)


def test_a_new_kernel_calls_for_a_reboot_and_gets_none_without_the_driver(rig, host):
    wanted = Maintenance("kernel", ("apt-get", "install", f"linux-image-{NEWER}"), "IfRequired")
    for _ in range(2):
        with pytest.raises(HostError, match=f"not rebooted, because kernel {NEWER} would boot without tt-kmd 2.7.0"):
            maintenance.run(host, wanted)
    assert (len(rig.happened("bare-0001", "apt-get")), gather(host).reboot_required) == (1, False)
