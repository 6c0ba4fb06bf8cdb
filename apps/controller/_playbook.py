"""One run of the fleet playbook under ansible-runner, on a thread of its own."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import threading
import time
from contextlib import suppress

import ansible_runner

from ...plugins.plugin_utils import _processes
from ...plugins.plugin_utils._controller_run.run_files import RunFiles
from ...plugins.plugin_utils._text import Json
from .. import _own_ansible

KEPT_ARTIFACTS = 5
_SILENCE_SECONDS = 120  # a healthy run shows life every second, and no API call takes this long


class PlaybookRun:
    def __init__(self, run_files: RunFiles, run_id: str, deadline: float) -> None:
        self.id, self.began = run_id, time.monotonic()
        self._run_files, self._deadline = run_files, deadline
        self._stopped_because = self._failure = ""
        self._has_stats = False
        self._thread = threading.Thread(target=self._run, name="ansible-runner", daemon=True)
        self._thread.start()

    @property
    def has_ended(self) -> bool:
        return not self._thread.is_alive()

    @property
    def error(self) -> str:
        """Why a run that has ended failed; empty if it did not. One with no closing statistics was cut short."""
        return self._stopped_because or self._failure or ("" if self._has_stats else "ansible-playbook was cut short")

    def lateness(self) -> str:
        """Why it should be ended; empty if it should not."""
        now, pulse = time.monotonic(), self._run_files.pulse()
        if now > self.began + self._deadline:
            return f"it reached its deadline of {self._deadline:.0f} s"
        silent = now > (pulse[0] if pulse else self.began) + _SILENCE_SECONDS
        return f"it has hung for {_SILENCE_SECONDS} s" if silent else ""

    def stop(self, why: str) -> None:
        """Kill the run. That is safe at any point: all progress is in the cluster or on the hosts, and Jobs go on."""
        self._stopped_because = why
        self._kill_worker()
        self._thread.join()

    def _run(self) -> None:
        folder = self._run_files.folder
        try:
            runner = ansible_runner.run(
                private_data_dir=str(folder),
                playbook=str(_own_ansible.COLLECTION / "playbooks/_fleet.yml"),
                cmdline=shlex.join(_own_ansible.LOCALHOST),
                envvars={"_TTFLEET_WORKSPACE": str(folder), "TMPDIR": str(self._run_files.scratch)},
                settings={"pexpect_timeout": 0.1},
                ident=self.id,
                rotate_artifacts=KEPT_ARTIFACTS,
                suppress_env_files=True,
                quiet=True,
                event_handler=self._on_event,
                cancel_callback=lambda: bool(self._stopped_because),
            )
            if runner.rc and not self._failure:
                with runner.stdout as output:
                    self._failure = f"ansible-playbook ended with exit code {runner.rc}: {output.read()[-500:].strip()}"
        except Exception as error:  # the controller carries on, whatever became of a run
            self._failure = str(error) or repr(error)
        finally:
            self._kill_worker()
            for litter in (folder / "ansible/tmp", self._run_files.scratch):
                shutil.rmtree(litter, ignore_errors=True)

    def _on_event(self, event: Json) -> bool:
        if event.get("event") == "runner_on_failed":
            self._failure = str(event["event_data"].get("res", {}).get("msg") or "the task failed")
        self._has_stats |= event.get("event") == "playbook_on_stats"
        return True

    def _kill_worker(self) -> None:
        """Kill Ansible's worker. It has a session of its own, which ansible-runner's kill does not reach."""
        if (pulse := self._run_files.pulse()) and _processes.is_alive(*pulse[1:]):
            with suppress(ProcessLookupError):
                os.kill(pulse[1], signal.SIGKILL)


def reap_orphans() -> None:
    """Reap children, as a container's first process must. Only between runs: ansible-runner must reap its own."""
    with suppress(ChildProcessError):
        while os.getpid() == 1 and os.waitpid(-1, os.WNOHANG)[0]:
            pass
