"""Who counts as holding a device, and who is signalled."""

import signal
import subprocess
from contextlib import ExitStack

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import holders, processes
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import Host, Outcome


class Recording(Host):
    """Its commands are noted, and never run."""

    def __init__(self, root):
        super().__init__(str(root))
        self.ran = []

    def run(self, *command, timeout=0):
        self.ran.append(command)
        return Outcome(0, "")


@pytest.fixture
def plain(tmp_path, monkeypatch):
    """A procfs of plain files, in which the driver lists 10, which is no holder, and 11, which is gone."""
    monkeypatch.setattr(holders, "_SECONDS_TO_DIE", 0)
    host = Recording(tmp_path)
    host.write("/sys/module/tenstorrent/refcnt", b"1")
    host.write(f"{holders.PIDS}/0/pids", b"10\n11\n")
    add(host, "10", "/home/user/dev/tenstorrent/0")
    return host


def add(host, process, *files):
    host.path(f"/proc/{process}/fd").mkdir(parents=True)
    for number, target in enumerate(files):
        (host.path(f"/proc/{process}/fd") / str(number)).symlink_to(target)


def test_only_what_descriptors_and_maps_show_is_named_and_killed(plain):
    add(plain, "20", "/dev/null", "/dev/tenstorrent/0")
    add(plain, "21", "/dev/null")
    plain.write("/proc/21/maps", b"7f00-7f10 rw-s 00000000 00:05 99     /dev/tenstorrent/1 (deleted)\n")
    add(plain, "22")
    add(plain, "22/task/23", "/dev/tenstorrent/0")
    assert [holder.pid for holder in holders.read_holders(plain)] == [20, 21, 22]
    with pytest.raises(HostError, match="in use by pid 20"):
        holders.require_idle(plain, grace=0, kill=True)
    assert plain.ran == [("kill", "-KILL", pid) for pid in ("20", "21", "22")]


def test_a_listed_process_that_cannot_be_looked_into_is_named_and_never_killed(plain):
    plain.write("/proc/11/comm", b"hidden")
    with pytest.raises(HostError, match=r"in use by pid 11 \(hidden\)$"):
        holders.require_idle(plain, grace=0, kill=True)
    assert not plain.ran


def test_real_processes_are_told_apart_and_signalled_through_procfs(tmp_path, mounted):
    """/dev/full stands for the device, which the holder has under another name. The host shows only these two."""
    with ExitStack() as stack, open("/dev/full") as device:
        holder, heir = (
            stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=kept))
            for kept in ([device.fileno()], [])
        )
        outside = Host(str(tmp_path))
        outside.write("/dev/tenstorrent/0", b"")
        outside.write(f"{holders.PIDS}/0/pids", str(heir.pid).encode())
        shown = [f"/proc/{one.pid}" for one in (holder, heir)]
        for folder in shown:
            outside.path(folder).mkdir()
        binds = {"/dev/full": "/dev/tenstorrent/0", **{folder: folder for folder in shown}}
        host = Recording(
            mounted(*(("--bind", real, outside.path(name)) for real, name in binds.items())) + str(tmp_path)
        )
        assert [(one.pid, one.command) for one in holders.read_holders(host)] == [(holder.pid, "cat")]
        processes.kill_if_holder(host, heir.pid, processes.device_numbers(host))
        holders.require_idle(host, grace=0, kill=True)
        assert (holder.wait(), heir.poll(), host.ran) == (-signal.SIGKILL, None, [])


@pytest.mark.parametrize(
    ("mount", "pod"),
    [
        ("/var/lib/kubelet/pods/{uid}/etc-hosts /etc/hosts rw", "ml/train-0"),
        ("/pods/{uid}/etc-hosts /etc/hosts rw", "ml/train-0"),  # the kubelet's folder is a disk of its own
        ("/ /var/lib/kubelet/pods/{uid}/volumes/token rw", None),  # a process of the host sees every pod's mounts
    ],
)
def test_a_pod_that_has_no_cgroup_of_its_own_is_known_by_its_mounts(tmp_path, mount, pod):
    uid = "0a1b2c3d-0000-4000-8000-123456789abc"
    (tmp_path / f"var/log/pods/ml_train-0_{uid}").mkdir(parents=True)
    (tmp_path / "proc/70").mkdir(parents=True)
    (tmp_path / "proc/70/cgroup").write_text("0::/k8s.io/5f2c")
    (tmp_path / "proc/70/mountinfo").write_text(f"311 298 254:0 {mount.format(uid=uid)} - ext4 /dev/vda rw\n")
    assert holders.identify(Host(str(tmp_path)), 70).pod == pod
