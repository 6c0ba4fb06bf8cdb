"""Really runs ttfleet's own Jobs, as processes of this machine that see their node's simulated host."""

from __future__ import annotations

import base64
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import yaml

from ...plugins.module_utils._files import write_atomically
from ...plugins.plugin_utils._jobs.job_manifest import ANSWER_FILE, CUE
from ...plugins.plugin_utils._jobs.job_states import own_container
from ...plugins.plugin_utils._jobs.protocol import ORDER_VARIABLE, Answer, Cue, Order
from ...plugins.plugin_utils._kube.client import ApiError, Client
from ...plugins.plugin_utils._text import Json, timestamp
from . import _instant
from ._layout import Lab
from ._sim import containers
from ._sim.machine import Machine

_MAIN = f"import sys; from {__package__.rpartition('.')[0]}.cli._main import main; sys.exit(main())"
_INHERITED = ("PATH", "PYTHONPATH", "PYTHONWARNINGS", "LANG", "SSL_CERT_FILE")
_POLL_SECONDS = 0.1
_SHUTDOWN_SECONDS = 5


def is_ttfleet_job(pod: Json) -> bool:
    container = own_container(pod["spec"])
    in_job = any(owner["kind"] == "Job" for owner in pod["metadata"].get("ownerReferences", ()))
    return in_job and (container["command"][0] == "ttfleet" if "command" in container else _is_ours(container))


def log_of(lab: Lab, namespace: str, pod: str) -> Path:
    return lab.folder / "sim/pods" / f"{namespace}_{pod}" / "log"


class Container:
    def __init__(self, lab: Lab, client: Client, machine: Machine, pod: Json) -> None:
        self._lab, self._client, self._machine, self._pod = lab, client, machine, pod
        self._spec, metadata = own_container(pod["spec"]), pod["metadata"]
        self._folder = log_of(lab, metadata["namespace"], metadata["name"]).parent
        self._path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        self._sidecars = [other for other in pod["spec"]["containers"] if other["name"] != self._spec["name"]]
        self._kill_at: float | None = None
        self._changed, self._lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._live, daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self, grace: float) -> None:
        self._kill_at = min(time.monotonic() + grace, self._kill_at or float("inf"))
        self._changed.set()

    def update(self, pod: Json) -> None:
        """Show changed annotations in the pod's downward API volumes, as a kubelet does."""
        if pod["metadata"].get("annotations") != self._pod["metadata"].get("annotations"):
            self._pod = pod
            self._project()
            self._changed.set()

    def _live(self) -> None:
        began, image = timestamp(time.time()), self._spec["image"]
        if not self._pull():
            end = {"exitCode": 137, "reason": "ContainerStatusUnknown"}
        elif not _is_ours(self._spec):
            message = f'exec: "ttfleet": executable file not found in $PATH of {image}'
            end = {"exitCode": 128, "reason": "StartError", "message": message}
        else:
            began = timestamp(time.time())
            end = self._run(began)
        state = {"terminated": {**end, "startedAt": began, "finishedAt": timestamp(time.time())}}
        if self._sidecars:  # they keep the pod running until it is deleted
            self._report("Running", state)
            while self._kill_at is None:
                time.sleep(_POLL_SECONDS)
        self._report("Failed" if end["exitCode"] else "Succeeded", state)

    def _pull(self) -> bool:
        """Wait until the image can be pulled. False if the pod was deleted first."""
        image, told = self._spec["image"], False
        while self._kill_at is None:
            lacking = ".invalid/" in image or self._machine.has_fault("no-image")
            if lacking and not told:
                self._report("Pending", {"waiting": {"reason": "ErrImagePull", "message": f"{image}: not found"}})
                told = True
            if not lacking and not self._machine.has_fault("unreachable"):
                return True
            time.sleep(_POLL_SECONDS)
        return False

    def _run(self, began: str) -> Json:
        self._folder.mkdir(parents=True, exist_ok=True)
        answer, environment = self._folder / "answer", self._environment()
        is_instant = self._lab.is_instant and ORDER_VARIABLE in environment
        self._project()
        self._report("Running", {"running": {"startedAt": began}}, ready=is_instant or not self._probed_file())
        if is_instant:
            order = Order.loads(environment[ORDER_VARIABLE])
            goes = not order.on_cue or self._await_cue() == Cue.GO
            outcome = _instant.carry_out(self._machine, order, self._folder) if goes else Answer()
            code, message = int(bool(outcome.fault)), outcome.dumps()
        else:
            answer.touch()
            code, message = self._execute(environment, began), answer.read_text()[-4096:]
        return {"exitCode": code, "reason": "Error" if code else "Completed", "message": message}

    def _await_cue(self) -> str:
        while self._kill_at is None:
            if cue := self._pod["metadata"].get("annotations", {}).get(CUE):
                return str(cue)
            self._changed.wait(1)
        return ""

    def _project(self) -> None:
        with self._lock:
            for volume in self._pod["spec"].get("volumes", ()):
                for item in volume.get("downwardAPI", {}).get("items", ()):
                    key = item["fieldRef"]["fieldPath"].partition("['")[2].removesuffix("']")
                    value = self._pod["metadata"].get("annotations", {}).get(key, "")
                    path = self._folder / "volumes" / volume["name"] / item["path"]
                    write_atomically(path, value.encode(), durable=False)

    def _probed_file(self) -> Path | None:
        """The file that the readiness probe tests. The lab knows only `test -e FILE`, on a volume."""
        probed = Path(self._spec.get("readinessProbe", {}).get("exec", {}).get("command", [""])[-1])
        return next((folder / probed.name for mount, folder in self._mounts() if mount == str(probed.parent)), None)

    def _execute(self, environment: dict[str, str], began: str) -> int:
        unready = self._probed_file()
        machine, uid, told = self._machine, self._pod["metadata"]["uid"], False
        boot, arguments = machine.boot_id, [*self._spec.get("command", [""])[1:], *self._spec.get("args", ())]
        with (self._folder / "log").open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _MAIN, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**environment, **containers.enter(machine, uid)},
                start_new_session=True,
            )
        while process.poll() is None:
            if unready and unready.exists():
                self._report("Running", {"running": {"startedAt": began}}, ready=True)
                unready = None
            if self._kill_at is not None and not told:
                process.send_signal(signal.SIGTERM)
                told = True
            if machine.boot_id != boot:  # after a power cut there is nothing left to signal
                containers.terminate(machine, uid)
                boot, self._kill_at, told = machine.boot_id, time.monotonic() + _SHUTDOWN_SECONDS, True
            if self._kill_at is not None and time.monotonic() > self._kill_at:
                containers.end(machine, uid)
            time.sleep(_POLL_SECONDS / 4)
        containers.end(machine, uid)  # nothing outlives its container
        return process.returncode if process.returncode >= 0 else 128 - process.returncode

    def _environment(self) -> dict[str, str]:
        """The container's variables. Nothing is mounted, so a path under a mount becomes where its files really are."""
        given: dict[str, str] = {}
        for entry in self._spec.get("env", ()):
            text = re.sub(
                r"\$\$|\$\((\w+)\)", lambda hit: given.get(hit[1], hit[0]) if hit[1] else "$", entry.get("value", "")
            )
            given[entry["name"]] = self._looked_up(entry["valueFrom"]) if "valueFrom" in entry else text
        places = {ANSWER_FILE: self._folder / "answer", **dict(self._mounts())}
        mounted = re.compile(rf'(?:^|(?<="))({"|".join(map(re.escape, places))})(?=[/"]|$)')
        image = {
            "HOME": str(self._folder),
            "TTFLEET_COMMAND_PREFIX": shlex.join([str(self._lab.bin / "on-host"), self._machine.name]),
            "TTFLEET_TT_SMI": str(self._lab.tt_smi),
            **({} if self._pod["spec"].get("automountServiceAccountToken") is False else self._credentials()),
        }
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        return {
            **inherited,
            **{name: mounted.sub(lambda hit: str(places[hit[1]]), value) for name, value in given.items()},
            **image,
        }

    def _looked_up(self, source: Json) -> str:
        if reference := source.get("secretKeyRef"):
            return self._secret(reference["name"]).get(reference["key"], b"").decode()
        section, _, name = source.get("fieldRef", {}).get("fieldPath", "").partition(".")
        return str(self._pod.get(section, {}).get(name, ""))

    def _mounts(self) -> Iterator[tuple[str, Path]]:
        volumes = {volume["name"]: volume for volume in self._pod["spec"].get("volumes", ())}
        for mount in self._spec.get("volumeMounts", ()):
            volume, folder = volumes[mount["name"]], self._folder / "volumes" / mount["name"]
            if "hostPath" in volume:
                yield mount["mountPath"], self._machine.path(volume["hostPath"]["path"])
            elif "secret" in volume:
                for name, content in self._secret(volume["secret"]["secretName"]).items():
                    write_atomically(folder / name, content, mode=0o600, durable=False)
                yield mount["mountPath"], folder
            elif volume.keys() & {"downwardAPI", "emptyDir"}:
                folder.mkdir(parents=True, exist_ok=True)
                yield mount["mountPath"], folder

    def _secret(self, name: str) -> dict[str, bytes]:
        secret = self._client.get(f"/api/v1/namespaces/{self._pod['metadata']['namespace']}/secrets/{name}") or {}
        return {key: base64.b64decode(value) for key, value in secret.get("data", {}).items()}

    def _credentials(self) -> dict[str, str]:
        """A KUBECONFIG for the pod's service account, so that the chart's RBAC counts."""
        namespace, account = self._pod["metadata"]["namespace"], self._pod["spec"]["serviceAccountName"]
        config = yaml.safe_load(self._lab.kubeconfig.read_text())
        issued = self._client.call("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token", {})
        config["users"][0]["user"]["token"] = issued["status"]["token"]
        write_atomically(self._folder / "kubeconfig", yaml.safe_dump(config).encode(), mode=0o600, durable=False)
        return {"KUBECONFIG": str(self._folder / "kubeconfig")}

    def _report(self, phase: str, state: Json, *, ready: bool = False) -> None:
        beside: Json = {"terminated": {"exitCode": 0}} if phase in ("Succeeded", "Failed") else {"running": {}}
        states = [(self._spec, ready, state), *((one, "running" in beside, beside) for one in self._sidecars)]
        statuses = [
            {"name": one["name"], "image": one["image"], "imageID": "", "restartCount": 0, "ready": up, "state": now}
            for one, up, now in sorted(states, key=lambda entry: entry[0]["name"])
        ]
        status = {"phase": phase, "containerStatuses": statuses}
        patch = {"metadata": {"uid": self._pod["metadata"]["uid"]}, "status": status}
        while self._lab.marker.exists():
            with suppress(ApiError):
                self._client.call_unless((404, 409, 422), "PATCH", f"{self._path}/status", patch)
                return
            time.sleep(1)


def _is_ours(container: Json) -> bool:
    return "ttfleet" in container["image"]
