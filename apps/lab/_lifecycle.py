"""Bringing a lab up and down."""

from __future__ import annotations

import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass

from . import _agents, _hosts, _kubelet, _mirror, _programs, _slurm
from ._control_plane import ControlPlane
from ._layout import Lab, kill, progress


@dataclass(frozen=True)
class LabSize:
    nodes: int = 4
    plain_nodes: int = 0
    bare_hosts: int = 0
    kmd: str = "2.7.0"
    firmware: str = "19.6.0"
    board: str = "n150"
    instant: bool = False
    tt_flash: str = _programs.TT_FLASH
    slurm: tuple[str, ...] = ()
    """The hosts that are nodes of Slurm."""

    @property
    def names(self) -> list[str]:
        counts = {"tt": self.nodes, "cpu": self.plain_nodes, "bare": self.bare_hosts}
        return [f"{prefix}-{number:04}" for prefix, count in counts.items() for number in range(1, count + 1)]


def up(lab: Lab, fleet: LabSize, start_control_plane: Callable[[Lab], None] | None = None) -> None:
    """Start a lab, by default with a control plane of its own."""
    lab.check_free()
    programs = _programs.find_programs()
    make_hosts(lab, fleet)
    progress("Starting the control plane...")
    try:
        if start_control_plane:
            start_control_plane(lab)
        else:
            ControlPlane(lab, programs).start()
        _start_kubelet(lab)
    except BaseException:
        down(lab)
        raise
    for name in ("kubectl", "helm"):
        (lab.bin / name).symlink_to(programs[name])
    slurm = {"SLURM_CONF": _slurm.conf(lab)} if fleet.slurm else {}
    lab.write_env(KUBECONFIG=lab.kubeconfig, TTFLEET_MIRROR=lab.mirror, **slurm)


def _start_kubelet(lab: Lab) -> None:
    client, nodes = lab.client(), list(filter(_kubelet.is_node, lab.machines()))
    agents = _agents.Agents(client, nodes)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for node in nodes:
            _kubelet.register(client, node, listener.getsockname()[1])
            agents.report(node)
        command = [sys.executable, "-P", "-m", _kubelet.__name__, str(lab.folder), str(listener.fileno())]
        lab.start("kubelet", command, keep=[listener.fileno()])


def make_hosts(lab: Lab, fleet: LabSize) -> None:
    """Make all of a lab but its cluster."""
    flasher = _programs.flasher_python(fleet.tt_flash)
    lab.clear("instant" if fleet.instant else "")
    _mirror.fill(lab.mirror)
    for name in fleet.names:
        kmd, firmware = (None, None) if name.startswith("cpu") else (fleet.kmd, fleet.firmware)
        _hosts.create(lab, name, in_cluster=not name.startswith("bare"), kmd=kmd, firmware=firmware, board=fleet.board)
    _hosts.connect(lab, flasher)
    lab.control_plane.mkdir(mode=0o700)
    try:
        if fleet.slurm:
            _slurm.up(lab, [lab.machine(name) for name in fleet.slurm])
    except BaseException:
        down(lab)
        raise


def down(lab: Lab) -> None:
    lab.require()
    kill(lab.running())
    for machine in lab.machines():
        _hosts.power_off(machine)
    _slurm.down(lab)


def fault(lab: Lab, host: str, kind: str, *, clear: bool = False) -> None:
    _hosts.set_fault(lab.machine(host), kind, clear=clear)


def reboot(lab: Lab, host: str) -> None:
    machine = lab.machine(host)
    _hosts.power_cycle(machine)
    if _kubelet.is_node(machine) and lab.running():
        _agents.report_boot(lab.client(), machine)
