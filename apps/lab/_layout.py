"""Where things are in a lab's folder."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...plugins.module_utils._errors import InputError
from ...plugins.module_utils._files import write_atomically
from ...plugins.plugin_utils import _processes
from ...plugins.plugin_utils._kube.client import Client
from ._sim.machine import Machine

GUEST = "guest"
_OWN_FOLDERS = ("bin", "control-plane", GUEST, "hosts", "mirror", "sim", "slurm", "state")
_OWN_FILES = ("env", "kubeconfig", "inventory.yml")


@dataclass(frozen=True)
class Lab:
    folder: Path

    @classmethod
    def at(cls, folder: str | Path) -> Lab:
        return cls(Path(folder).expanduser().resolve())

    @property
    def env(self) -> Path:
        return self.folder / "env"

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "kubeconfig"

    @property
    def inventory(self) -> Path:
        return self.folder / "inventory.yml"

    @property
    def mirror(self) -> Path:
        return self.folder / "mirror"

    @property
    def bin(self) -> Path:
        return self.folder / "bin"

    @property
    def control_plane(self) -> Path:
        return self.folder / "control-plane"

    @property
    def slurm(self) -> Path:
        return self.folder / "slurm"

    @property
    def guest(self) -> Path:
        """The folder of the guest's disk and console, in a lab that has a guest."""
        return self.folder / GUEST

    @property
    def marker(self) -> Path:
        return self.folder / ".ttfleet-lab"

    @property
    def tt_smi(self) -> Path:
        """The folder of tt-smi, as the node image carries it."""
        return self.folder / "sim/image/tt-smi-6.8.0"

    @property
    def is_instant(self) -> bool:
        return self.marker.read_text() == "instant"

    def require(self) -> None:
        if not self.marker.exists():
            raise InputError(f"{self.folder} is not a lab")

    def check_free(self) -> None:
        if self.running():
            raise InputError(f"a lab is already running in {self.folder}; stop it with: ttfleet lab down {self.folder}")
        taken = [name for name in (*_OWN_FOLDERS, *_OWN_FILES) if (self.folder / name).exists()]
        if taken and not self.marker.exists():
            raise InputError(f"{self.folder} is not a lab, and a lab would overwrite its {', '.join(taken)}")

    def clear(self, mark: str) -> None:
        """Delete an earlier lab here, and mark the folder as a new one's."""
        if self.marker.exists():
            for name in _OWN_FOLDERS:
                shutil.rmtree(self.folder / name, ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.marker.write_text(mark)

    def write_env(self, **more: str | Path) -> None:
        exports = {"ANSIBLE_INVENTORY": self.inventory, "TTFLEET_STATE_DIR": self.folder / "state", **more}
        lines = [f"export {name}={shlex.quote(str(value))}" for name, value in exports.items()]
        self.env.write_text("\n".join([*lines, f'export PATH={shlex.quote(str(self.bin))}:"$PATH"', ""]))

    def machines(self) -> list[Machine]:
        return [Machine(self.folder, path.name) for path in sorted(self.folder.glob("hosts/*"))]

    def machine(self, name: str) -> Machine:
        self.require()
        machines = {machine.name: machine for machine in self.machines()}
        if name not in machines:
            raise InputError(f"the lab has no host named {name}; it has {', '.join(list(machines)[:10]) or 'none'}")
        return machines[name]

    def client(self) -> Client:
        return Client({"kubeconfig": str(self.kubeconfig)}, str(self.control_plane))

    def start(self, name: str, command: Sequence[str | Path], keep: Sequence[int] = ()) -> subprocess.Popen[bytes]:
        """Start a program that outlives this one."""
        with (self.control_plane / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env={"GOGC": "400", **os.environ},  # Go's collector would take a quarter of the control plane's time
                start_new_session=True,
                pass_fds=keep,
            )
        record = [process.pid, _processes.identity(process.pid)]
        (self.control_plane / f"{name}.pid").write_text(json.dumps(record))
        return process

    def pid(self, name: str) -> int:
        return int(json.loads((self.control_plane / f"{name}.pid").read_text())[0])

    def running(self) -> list[tuple[int, str]]:
        records = (json.loads(path.read_text()) for path in self.control_plane.glob("*.pid"))
        return [(pid, process) for pid, process in records if _processes.is_alive(pid, process)]


def kill(programs: Sequence[tuple[int, str]]) -> None:
    """Kill the programs, and wait until they are gone. Nothing in a lab is worth a clean shutdown."""
    for pid, process in programs:
        with suppress(ProcessLookupError):
            if _processes.is_alive(pid, process):
                os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + 10
    while any(_processes.is_alive(*program) for program in programs) and time.monotonic() < deadline:
        time.sleep(0.02)


def write_script(path: Path, body: str) -> None:
    write_atomically(path, f"#!/bin/sh\n{body}\n".encode(), mode=0o755, durable=False)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ttfleet/lab").expanduser()


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
