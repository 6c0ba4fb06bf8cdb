"""The controllers and playbooks of an episode, each a real process behind a proxy of its own."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import yaml
from support.lab import ROLLOUT

_MARK = "TTFLEET_CHAOS_ACTOR"


class Actor:
    def __init__(self, rig, proxy, kubeconfig, command, env):
        self.name, self.proxy, self.began = proxy.actor, proxy, time.time()
        self._folder = rig.folder / f"actor-{len(rig.runs)}"
        self._folder.mkdir()
        config = yaml.safe_load(kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": proxy.url}
        (self._folder / "kubeconfig").write_text(yaml.safe_dump(config))
        own = {"KUBECONFIG": self._folder / "kubeconfig", "TMPDIR": self._folder, _MARK: self._folder}
        self.run = rig.start(*command, **{name: str(value) for name, value in (env | own).items()})

    @property
    def is_alive(self):
        return self.run.process.poll() is None

    def signal(self, number, *, itself=True, children=True):
        """Returns whether there was anyone to get it. A flash has left the family by then, as it would on a host."""
        if not self.is_alive:
            return False
        pids = [self.run.process.pid] * itself + (_descendants(self.run.process.pid) if children else [])
        _send(pids, number)
        return bool(pids)

    def close(self):
        """Also ends the orphans of a kill, which are known by a variable that they inherit."""
        self.run.kill()
        _send([pid for pid, text in _each("environ") if f"{_MARK}={self._folder}\0" in text], signal.SIGKILL)
        self.proxy.close()


class Controller(Actor):
    def __init__(self, stage, proxy, env):
        flags = ("--metrics-bind-address=127.0.0.1:0", "--health-probe-bind-address=127.0.0.1:0")
        super().__init__(stage.rig, proxy, stage.controllers_kubeconfig, ("ttfleet", "controller", *flags), env)

    @property
    def is_busy(self):
        said = self.run.output
        return said.count("starting a run") > said.count("the run has ended") + said.count("the run was ended")


class Playbook(Actor):
    def __init__(self, stage, proxy, env, plan):
        command = ("ansible-playbook", ROLLOUT, "--limit", ",".join(plan.nodes), f"--forks={plan.forks}")
        super().__init__(stage.rig, proxy, stage.rig.lab.kubeconfig, command, env)


def _descendants(pid):
    parents = {child: int(stat.rpartition(")")[2].split()[1]) for child, stat in _each("stat") if stat}
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return family[1:]


def _each(name):
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            yield int(pid), Path(f"/proc/{pid}/{name}").read_text(errors="replace")


def _send(pids, number):
    # Stopped first, so that none sees another die and has time to tidy up.
    for each in (signal.SIGSTOP, number) if number == signal.SIGKILL else (number,):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, each)
