"""Rendering the chart, and finding things in the result."""

import functools
import json
import subprocess

import yaml
from ansible_collections.ttfleet.tenstorrent.apps.lab._programs import find_programs

from .lab import ROOT

CHART = ROOT / "charts/ttfleet"
SWITCHES = (
    "node-feature-discovery",
    "tt-feature-discovery",
    "tt-telemetry",
    "tt-fabric-manager",
    "tt-dra-driver",
    "kubepmix",
)
NO_DEVICE_SERVICES = ("--set", ",".join(f"{key}.enabled=false" for key in SWITCHES))


@functools.cache
def _program():
    return find_programs()["helm"]


def helm(*args, values=None, ok=True):
    """What it prints, or with `ok=False` its complaint."""
    command = [_program(), *map(str, args), *(() if values is None else ("--values", "-"))]
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=300)
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    return done.stdout if ok else done.stderr


def refusal(values, *args):
    return helm("template", CHART, *args, values=values, ok=False)


class Rendered:
    def __init__(self, values=None, *args, release="ttfleet", devices=False):
        args += () if devices else NO_DEVICE_SERVICES
        text = helm("template", release, CHART, "--namespace", "fleet", *args, values=values)
        self.objects = list(filter(None, yaml.load_all(text, yaml.CSafeLoader)))

    def all(self, *kinds):
        return [item for item in self.objects if item["kind"] in kinds]

    def one(self, kind):
        (item,) = self.all(kind)
        return item

    @property
    def workloads(self):
        """By the command that each runs."""
        found = self.all("Deployment", "DaemonSet", "Job")
        return {item["spec"]["template"]["spec"]["containers"][0]["args"][0]: item for item in found}

    def pod(self, command="controller"):
        return self.workloads[command]["spec"]["template"]["spec"]

    def container(self, command="controller"):
        (container,) = self.pod(command)["containers"]
        return container

    def env(self, command="controller"):
        entries = self.container(command)["env"]
        by_name = {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in entries}
        assert len(by_name) == len(entries), "server-side apply refuses a name that comes twice"
        return by_name

    @property
    def job_pod(self):
        return json.loads(self.env()["TTFLEET_JOB_POD"])

    @property
    def images(self):
        return self.container()["image"], self.env()["DRIVER_IMAGE"], self.env()["FLASHER_IMAGE"]
