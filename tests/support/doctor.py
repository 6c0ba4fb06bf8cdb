"""`ttfleet doctor` beside a lab, and running the fixes that it prints; or its rules on one host's facts."""

import json
import os
import subprocess

from ansible_collections.ttfleet.tenstorrent.apps.doctor._evidence import Case, Evidence, Objects
from ansible_collections.ttfleet.tenstorrent.apps.doctor._rules import hosts
from ansible_collections.ttfleet.tenstorrent.apps.doctor._shell import Shell

from .builders import NOW, snapshot


def findings_of(facts, *policies):
    case = Case(snapshot(*policies, host=facts))
    fleet = Evidence(NOW, {case.name: case}, policies, case.snapshot.ledger, frozenset(), Objects(), Shell())
    return list(hosts.check(fleet, case))


class Doctor:
    def __init__(self, rig, *args, inventory=True):
        self.rig, self.args = rig, args
        self.env = {name: value for name, value in rig.env.items() if inventory or name != "ANSIBLE_INVENTORY"}
        # A stand-in for `ssh HOST sudo COMMAND`, which runs the command on the simulated host.
        ssh = rig.folder / "bin/ssh"
        ssh.parent.mkdir(exist_ok=True)
        ssh.write_text('#!/bin/sh\nhost=$1; eval "set -- $2"; shift; exec on-host "$host" "$@"\n')
        ssh.chmod(0o755)
        self.env["PATH"] = os.pathsep.join([str(ssh.parent), str(rig.lab.bin), self.env["PATH"]])

    def run(self, *command, **env):
        options = {"cwd": self.rig.folder, "stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run(command, env={**self.env, **env}, timeout=300, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def findings(self):
        """By node and code."""
        done = self.run("ttfleet", "doctor", "-o", "json", *self.args)
        assert done.stdout, done.stderr
        found = json.loads(done.stdout)["findings"]
        assert done.returncode == int(bool(found))
        assert all(list(one) == ["node", "code", "message", "fix"] and one["fix"] for one in found)
        if found:
            print(done.stdout)
        return {(one["node"], one["code"]): one for one in found}

    def fix(self, *findings, **env):
        for fix in dict.fromkeys(finding["fix"] for finding in findings):
            done = self.run("sh", "-c", fix, **env)
            assert done.returncode == 0, f"{fix}\n{done.stdout}{done.stderr}"
