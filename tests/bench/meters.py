"""Reading time, CPU, memory and API calls from outside the programs that are measured."""

import ctypes
import json
import os
import resource
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

_SET_CHILD_SUBREAPER = 36
_WRITES = ("POST", "PUT", "PATCH", "DELETE", "APPLY")


class Cordons:
    """When each node was cordoned and uncordoned, as a watch saw it."""

    def __init__(self, client):
        self.clear()
        threading.Thread(target=self._watch, args=(client,), daemon=True).start()

    def clear(self):
        self.began, self.ended = {}, {}

    @property
    def median(self):
        return statistics.median(self.ended[name] - self.began[name] for name in self.ended)

    @property
    def span(self):
        return max(self.ended.values()) - min(self.began.values())

    def _watch(self, client):
        version = "0"
        with suppress(Exception):  # it ends when the lab does
            while True:
                for event in client.watch("/api/v1/nodes", version, fieldSelector="spec.unschedulable=true"):
                    metadata = event["object"]["metadata"]
                    version = metadata["resourceVersion"]
                    if times := {"ADDED": [self.began], "DELETED": [self.ended]}.get(event["type"]):
                        times[0][metadata["name"]] = time.monotonic()


class Footprint:
    """Of a process and all that it starts."""

    def __init__(self, pid):
        self._pid, self.peak_mib, self._stop = pid, 0, threading.Event()
        threading.Thread(target=self._sample, daemon=True).start()

    def stop(self):
        self._stop.set()

    @property
    def cpu_seconds(self):
        """Its own, and that of the children that it has reaped."""
        fields = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    def _sample(self):
        while not self._stop.wait(1):
            family, kib = [self._pid], 0
            for pid in family:
                with suppress(OSError, IndexError):
                    for task in Path(f"/proc/{pid}/task").iterdir():
                        family += map(int, (task / "children").read_text().split())
                    kib += int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0])
            self.peak_mib = max(self.peak_mib, kib / 1024)


def api_calls(client):
    """By verb and resource, whoever made them. Watches and Leases go with time and not with work, so they are left out."""
    lines = client.open("GET", "/metrics").data.decode().splitlines()
    text = "\n".join(line for line in lines if line.startswith("apiserver_request_total"))
    calls = {}
    for sample in (sample for family in text_string_to_metric_families(text) for sample in family.samples):
        labels = sample.labels
        if labels["verb"] != "WATCH" and labels["resource"] not in ("", "leases"):
            key = labels["verb"], "/".join(filter(None, (labels["resource"], labels["subresource"])))
            calls[key] = calls.get(key, 0) + sample.value
    return calls


def calls_since(before, client):
    return {key: more for key, count in api_calls(client).items() if (more := count - before.get(key, 0))}


def writes_among(calls):
    return {(verb, resource): count for (verb, resource), count in calls.items() if verb in _WRITES}


def _time(result_file, *command):
    """The CPU includes that of a process which the command leaves behind, such as a playbook's keeper."""
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)
    began = time.monotonic()
    code, wall = subprocess.run(command).returncode, time.monotonic() - began
    with suppress(ChildProcessError):
        while os.wait():
            pass
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    Path(result_file).write_text(json.dumps({"wall": wall, "cpu": usage.ru_utime + usage.ru_stime}))
    return code


if __name__ == "__main__":
    sys.exit(_time(*sys.argv[1:]))
