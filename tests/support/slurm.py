"""A lab's Slurm, as its users and its admin see it."""

import re
import subprocess

from .lab import eventually


class Slurm:
    def __init__(self, rig):
        self._rig = rig

    def run(self, program, *args):
        done = subprocess.run([self._rig.lab.bin / program, *args], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def submit(self, node, *options, name="train", started=True):
        """A job that runs until `finish`, and then leaves proof that it was not cut short. Returns its id."""
        script = f"cd {self._rig.folder}; until [ -e end-$SLURM_JOB_ID ]; do sleep 0.2; done; touch ended-$SLURM_JOB_ID"
        job = self.run("sbatch", "--parsable", "-o", "/dev/null", "-J", name, "-w", node, *options, "--wrap", script)
        if started:
            eventually(lambda: self._rig.lab.machine(node).hardware.joinpath(f"holders/job-{job}").exists(), "the job")
        return job

    def finish(self, job):
        (self._rig.folder / f"end-{job}").touch()

    def has_finished(self, job):
        return (self._rig.folder / f"ended-{job}").exists()

    def job_state(self, job):
        return re.search(r"JobState=(\w+)", self.run("scontrol", "show", "job", job))[1]

    def node(self, name):
        """Whether it takes jobs, or else why not."""
        state, _, reason = self.run("sinfo", "--noheader", "-n", name, "--format=%T %E").partition(" ")
        return "open" if state.rstrip("*") in ("idle", "mixed", "allocated", "completing") else reason

    def update(self, name, *settings):
        self.run("scontrol", "update", f"NodeName={name}", *settings)

    def told(self, host):
        """The states that ttfleet has set."""
        return [event["args"][2].removeprefix("State=") for event in self._rig.happened(host, "scontrol")]
