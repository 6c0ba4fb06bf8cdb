"""One host in Debian's real Slurm: how it is found, drained and returned, and the checks that keep jobs off it."""

import time

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim import slurm as lab_slurm
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import cleanup, shutdown, slurm, slurm_drain
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import Host
from support.lab import eventually
from support.slurm import Slurm

NODE = "bare-0001"


@pytest.fixture
def rig(make_rig):
    return make_rig(cluster=False, bare_hosts=1, slurm=(NODE,))


def test_a_drain_is_lifted_after_a_reboot_and_an_admins_never(rig, host, monkeypatch):
    admin = Slurm(rig)
    limited, endless = admin.submit(NODE, "--time=5", name="a {{ b }} $(c)"), admin.submit(NODE)
    slurm_drain.carry_out(host, "drain", now=5)
    node = slurm.read(host)
    assert (admin.node(NODE), node.drained_at, node.is_anothers) == (slurm.TURN_REASON, 5, False)
    assert [(job.id, job.name, bool(job.ends)) for job in node.jobs] == [
        (endless, "train", False),
        (limited, "a {{ b }} $(c)", True),
    ]
    slurm_drain.carry_out(host, "cancel")
    eventually(lambda: not slurm.read(host).is_occupied, "the jobs to end")

    before = slurm.read(host).slurmd_started
    lab_slurm.stop(rig.lab.machine(NODE))
    eventually(lambda: time.time() > before + 1, "another second")
    lab_slurm.start(rig.lab.machine(NODE))  # as an upgrade of its package does
    eventually(lambda: slurm.read(host).slurmd_started > before, "slurmd")
    rig.fault(NODE, "slurmd-stays-down")
    shutdown.reboot(host, check_mode=False)
    monkeypatch.setattr(slurm_drain, "PATIENCE_SECONDS", 0)
    with pytest.raises(HostError, match="slurmd has not registered since the reboot"):
        slurm_drain.carry_out(host, "resume")
    monkeypatch.setattr(slurm_drain, "PATIENCE_SECONDS", 120)
    rig.fault(NODE, "slurmd-stays-down", clear=True)
    slurm_drain.carry_out(host, "resume")
    assert (admin.node(NODE), admin.told(NODE)) == ("open", ["DRAIN", "RESUME"])  # Slurm had marked it DOWN

    slurm_drain.carry_out(host, "drain")
    for action in ("resume", "drain", "quarantine", "resume"):
        admin.update(NODE, "State=DRAIN", "Reason=ttfleet: broke this [me@home], keep it")
        slurm_drain.carry_out(host, action, sickness="chip 1")
        assert (admin.node(NODE), slurm.read(host).is_held) == ("ttfleet: broke this [me@home], keep it", False)


def test_the_prolog_and_the_health_check_keep_jobs_off_a_sick_chip(rig, host):
    admin = Slurm(rig)
    assert rig.playbook("slurm_checks").changed == 1
    rig.fault(NODE, "chip-hung")
    prolog = host.path("/opt/ttfleet/slurm/prolog")
    refused = Host().run(str(prolog))
    assert (refused.code, refused.output) == (1, "ttfleet: chip 0000:01:00.0 answers with all ones\n")
    assert admin.node(NODE) == "ttfleet: sick chip: chip 0000:01:00.0 answers with all ones"

    admin.update(NODE, "State=RESUME")
    job = admin.submit(NODE, started=False)
    eventually(lambda: admin.node(NODE) != "open" and admin.job_state(job) == "PENDING", "one of them to act")
    assert admin.node(NODE).startswith(slurm.SICK_REASON)
    assert not [event for event in rig.happened(NODE, "slurm-job") if event["args"][0] == "begins"]

    rig.fault(NODE, "chip-hung", clear=True)
    eventually(lambda: admin.node(NODE) == "open", "the health check to return the node")
    host.write("/var/lib/ttfleet/maintenance.json", b"{")
    assert Host().run(str(prolog)).code == 0


def process(host, pid, cmdline, environ="", cgroup="0::/system.slice/slurmd.service"):
    for name, text in {"comm": "slurmd", "cmdline": cmdline, "environ": environ, "cgroup": cgroup}.items():
        host.write(f"/proc/{pid}/{name}", text.replace(" ", "\0").encode())


@pytest.mark.parametrize(
    ("cmdline", "environ", "asked"),
    [
        ("/usr/sbin/slurmd -D -s", "", "scontrol show node gpu7"),
        ("slurmd -N n9 -f /a.conf", "", "SLURM_CONF=/a.conf scontrol show node n9"),
        (
            "/opt/slurm/sbin/slurmd -Nn9",
            "SLURM_CONF=/b.conf",
            "SLURM_CONF=/b.conf /opt/slurm/bin/scontrol show node n9",
        ),
    ],
)
def test_the_node_is_asked_for_as_its_slurmd_knows_it(make_rig, make_host, monkeypatch, cmdline, environ, asked):
    host = make_host(make_rig(cluster=False, bare_hosts=1))
    host.write("/proc/sys/kernel/hostname", b"gpu7.example.com")
    host.write("/opt/slurm/bin/scontrol", b"")
    process(host, 41, "slurmd -N in-a-pod", cgroup="0::/kubepods.slice/pod")
    host.write("/etc/slurm/slurm.conf", b"")
    assert slurm.read(host) is None  # a login node, or what is left of an old installation
    process(host, 42, cmdline, environ)
    ran, run = [], host.run
    monkeypatch.setattr(host, "run", lambda *words, **options: ran.append(" ".join(words)) or run(*words, **options))
    assert slurm.read(host).error == "the host runs slurmd, but has no scontrol"
    assert ran[-1] == f"env SLURM_TIME_FORMAT=%s {asked}"


def test_a_node_that_registers_with_too_little_memory_has_not_come_back(rig, host, answer, monkeypatch):
    slurm_drain.carry_out(host, "drain")
    answer("env SLURM_TIME_FORMAT=%s scontrol show node", "   State=IDLE+DRAIN+INVALID_REG\n   Reason=Low RealMemory")
    monkeypatch.setattr(slurm_drain, "PATIENCE_SECONDS", 0)
    with pytest.raises(HostError, match="Slurm refuses the node as it now is: Low RealMemory"):
        slurm_drain.carry_out(host, "resume")
    assert slurm.read(host).is_held


def test_a_host_is_not_cleaned_while_slurm_depends_on_it(rig, host):
    host.write("/opt/ttfleet/slurm/prolog", b"")
    with pytest.raises(HostError, match=r"take them out of slurm\.conf"):
        cleanup.clean(host, vendor_too=False, check_mode=True)
    slurm_drain.carry_out(host, "drain")
    with pytest.raises(HostError, match="has drained this host in Slurm"):
        cleanup.clean(host, vendor_too=False, check_mode=True)
