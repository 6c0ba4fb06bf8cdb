"""Debian's real Slurm on loopback, with some of the lab's hosts as its nodes."""

from __future__ import annotations

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from random import randrange

from ...plugins.module_utils._errors import FleetError
from ...plugins.module_utils._host import slurm_checks
from . import _programs
from ._layout import Lab, progress, write_script
from ._sim import slurm
from ._sim.machine import Machine

_COMMANDS = ("sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun", "salloc")
_START_SECONDS = 60
_CONF = """\
ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={run}/munge
PluginDir={plugins}
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={run}/state
SlurmdSpoolDir={run}/%n
SlurmctldPidFile={run}/slurmctld.pid
SlurmdPidFile={run}/%n.pid
# Nothing here may touch this machine's cgroups.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,nohold_on_prolog_fail
Prolog={run}/prolog
Epilog={run}/epilog
HealthCheckProgram={run}/health-check
HealthCheckInterval=5
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""


def conf(lab: Lab) -> Path:
    return lab.slurm / "slurm.conf"


def up(lab: Lab, machines: Sequence[Machine]) -> None:
    root = _programs.slurm()
    progress("Starting Slurm...")
    plugins = next(root.glob("usr/lib/*/slurm-wlm"))
    # A socket's path must be short, and a lab's need not be. Only this user can enter, and so get a credential.
    run = Path(tempfile.mkdtemp(prefix="ttfleet-slurm-"))
    lab.slurm.mkdir()
    (lab.slurm / "run").symlink_to(run)
    port, *ports = _free_ports(len(machines) + 1)
    nodes = "\n".join(
        f"NodeName={machine.name} NodeHostname={machine.name} NodeAddr=127.0.0.1 Port={node_port} CPUs=4"
        for machine, node_port in zip(machines, ports, strict=True)
    )
    conf(lab).write_text(_CONF.format(port=port, run=run, plugins=plugins, user=getpass.getuser(), nodes=nodes))
    _write_hooks(lab, run)
    env = ["env", f"LD_LIBRARY_PATH={plugins.parent}:{plugins}", f"SLURM_CONF={conf(lab)}"]
    for name in _COMMANDS:
        write_script(lab.bin / name, f'exec {shlex.join([*env, str(root / "usr/bin" / name)])} "$@"')

    def daemon(name: str) -> str:
        return str(next(root.glob(f"usr/sbin/{name}-wlm"), root / "usr/sbin" / name))

    (run / "key").touch(mode=0o600)
    (run / "key").write_bytes(os.urandom(128))
    files = (f"--{name}-file={run}/{name}" for name in ("key", "pid", "seed"))
    options = ("--foreground", "--force", "--origin=127.0.0.1", f"--socket={run}/munge", *files)
    lab.start("munged", [*env, daemon("munged"), *options])
    _wait(lab, "munged", (run / "munge").exists)
    lab.start("slurmctld", [*env, daemon("slurmctld"), "-D"])
    _wait(lab, "slurmctld", lambda: _is_listening(port))
    for machine in machines:
        command = shlex.join([*env, daemon("slurmd"), "-D", "-N", machine.name, "-d", daemon("slurmstepd")])
        log = shlex.quote(str(lab.control_plane / f"slurmd-{machine.name}.log"))
        write_script(machine.hardware / slurm.LAUNCHER, f'exec {command} "$@" >>{log} 2>&1')
        machine.write("/etc/slurm/slurm.conf", conf(lab).read_text())
        slurm.start(machine)
    _wait(lab, f"slurmd-{machines[0].name}", lambda: _idle_nodes(lab) == len(machines))


def down(lab: Lab) -> None:
    if (lab.slurm / "run").is_symlink():
        shutil.rmtree((lab.slurm / "run").resolve(), ignore_errors=True)


def _write_hooks(lab: Lab, run: Path) -> None:
    """Write the hooks by which each job holds a device, and ttfleet's checks run on the hosts that have them."""
    on_host = f'{shlex.quote(str(lab.bin / "on-host"))} "$SLURMD_NODENAME" slurm-job'
    own = f'{shlex.quote(str(lab.folder / "hosts"))}/"$SLURMD_NODENAME"{slurm_checks.FOLDER}'
    path = f"export PATH={shlex.quote(os.defpath)}"  # Slurm gives them none
    prolog, health_check = (f"{own}/{name}" for name in (slurm_checks.PROLOG, slurm_checks.HEALTH_CHECK))
    write_script(run / "prolog", f'{path}\n[ ! -x {prolog} ] || {prolog} || exit\n{on_host} begins "$SLURM_JOB_ID"')
    write_script(run / "epilog", f'{path}\n{on_host} ends "$SLURM_JOB_ID"')
    write_script(run / "health-check", f"[ ! -x {health_check} ] || {health_check}")


def _free_ports(count: int) -> list[int]:
    """Free ports below the range of outgoing connections, one of which could take a port while its host reboots."""
    ports: list[int] = []
    with ExitStack() as stack:
        while len(ports) < count:
            with suppress(OSError):
                port = randrange(10000, 32000)
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
                ports.append(port)
    return ports


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _idle_nodes(lab: Lab) -> int:
    command = [str(lab.bin / "sinfo"), "--noheader", "--Node", "--format=%T"]
    return subprocess.run(command, capture_output=True, text=True).stdout.split().count("idle")


def _wait(lab: Lab, name: str, is_up: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not is_up():
        if time.monotonic() > deadline:
            log = lab.control_plane / f"{name}.log"
            raise FleetError(f"Slurm did not start; the end of {log} says:\n{log.read_text()[-1000:]}")
        time.sleep(0.1)
