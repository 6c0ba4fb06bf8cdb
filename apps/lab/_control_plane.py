"""A real etcd, API server, controller manager and scheduler on loopback."""

from __future__ import annotations

import base64
import secrets
import socket
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import yaml

from ...plugins.module_utils._errors import FleetError
from ...plugins.module_utils._files import write_atomically
from ...plugins.plugin_utils._kube.client import ApiError
from ...plugins.plugin_utils._rules.components.registry import KINDS
from ...plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from ...plugins.plugin_utils._rules.policy.schema import CRD_FOLDER
from . import _certificates
from ._kubelet import lease_seconds
from ._layout import Lab, kill

_START_SECONDS = 180
_ATTEMPTS = 3


class ControlPlane:
    def __init__(self, lab: Lab, programs: Mapping[str, Path]) -> None:
        self._lab = lab
        self._programs = programs
        self._started: dict[str, subprocess.Popen[bytes]] = {}

    def start(self) -> None:
        _certificates.create(self._lab.control_plane)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                self._start_api(attempt)
                break
            except FleetError as error:
                # Another program can take a port between our choosing it and our server binding it.
                if attempt == _ATTEMPTS or "address already in use" not in str(error):
                    raise
                kill(self._lab.running())
                self._started.clear()
        self._start_controllers()
        self._install()

    def wait(self, what: str, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            for name, process in self._started.items():
                if process.poll() is not None:
                    log = self._lab.control_plane / f"{name}.log"
                    raise FleetError(f"{name} stopped; the end of {log} says:\n{log.read_text()[-1000:]}")
            with suppress(ApiError):
                if condition():
                    return
            time.sleep(0.2)
        raise FleetError(f"waited {_START_SECONDS} s for {what}; see the logs in {self._lab.control_plane}")

    def _run(self, name: str, flags: Mapping[str, object]) -> None:
        arguments = [f"--{flag}={value}" for flag, value in flags.items()]
        self._started[name] = self._lab.start(name, [self._programs[name], *arguments])

    def _start_api(self, attempt: int) -> None:
        folder, token = self._lab.control_plane, secrets.token_hex(16)
        ca, cert, key = folder / "ca.crt", folder / "server.crt", folder / "server.key"
        api_port, *etcd_ports = _free_ports(3)
        clients, peers = (f"https://127.0.0.1:{port}" for port in etcd_ports)
        tls = {"cert-file": cert, "key-file": key, "trusted-ca-file": ca, "client-cert-auth": "true"}
        self._run(
            "etcd",
            {
                "data-dir": folder / f"etcd-{attempt}",
                "listen-client-urls": clients,
                "advertise-client-urls": clients,
                "listen-peer-urls": peers,
                "initial-advertise-peer-urls": peers,
                "initial-cluster": f"default={peers}",
                "unsafe-no-fsync": "true",
                **_progress_flag(self._programs["etcd"]),
                **tls,
                **{f"peer-{flag}": value for flag, value in tls.items()},
            },
        )
        write_atomically(folder / "tokens.csv", f"{token},admin,admin,system:masters\n".encode(), mode=0o600)
        self._run(
            "kube-apiserver",
            {
                "etcd-servers": clients,
                "etcd-cafile": ca,
                "etcd-certfile": cert,
                "etcd-keyfile": key,
                "bind-address": "127.0.0.1",
                "advertise-address": "127.0.0.1",
                "endpoint-reconciler-type": "none",  # it refuses a loopback address
                "secure-port": api_port,
                "tls-cert-file": cert,
                "tls-private-key-file": key,
                "token-auth-file": folder / "tokens.csv",
                "authorization-mode": "Node,RBAC",
                "service-account-issuer": "https://kubernetes.default.svc",
                "service-account-key-file": key,
                "service-account-signing-key-file": key,
                "service-cluster-ip-range": "10.96.0.0/16",
                "kubelet-preferred-address-types": "InternalIP",
                "kubelet-client-certificate": cert,
                "kubelet-client-key": key,
                "allow-privileged": "true",
                "disable-admission-plugins": "TaintNodesByCondition",  # a new node would wait 5 s to lose its taint
                "enable-priority-and-fairness": "false",
                "max-requests-inflight": 0,
                "max-mutating-requests-inflight": 0,
            },
        )
        self._write_kubeconfig(api_port, token)
        client = self._lab.client()
        self.wait("the API server", lambda: client.open("GET", "/readyz"))

    def _write_kubeconfig(self, port: int, token: str) -> None:
        ca = base64.b64encode((self._lab.control_plane / "ca.crt").read_bytes()).decode()
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": ca}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        }
        write_atomically(self._lab.kubeconfig, yaml.safe_dump(config).encode(), mode=0o600)

    def _start_controllers(self) -> None:
        folder = self._lab.control_plane
        common = {
            "kubeconfig": self._lab.kubeconfig,
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": 5000,
            "kube-api-burst": 5000,
        }
        self._run("kube-scheduler", common)
        own = {
            "service-account-private-key-file": folder / "server.key",
            "root-ca-file": folder / "ca.crt",
            "node-monitor-grace-period": f"{5 * lease_seconds(len(self._lab.machines()))}s",
            "flex-volume-plugin-dir": folder / "volume-plugins",  # it would make one under /usr
        }
        self._run("kube-controller-manager", {**common, **own})

    def _install(self) -> None:
        client = self._lab.client()
        for path in sorted(CRD_FOLDER.glob("*.yaml")):
            crd = yaml.safe_load(path.read_text())
            client.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)
        client.call("POST", "/api/v1/namespaces", {"metadata": {"name": DEFAULT_NAMESPACE}})
        paths = [kind.api_path() for kind in KINDS]
        paths += [f"/api/v1/namespaces/{name}/serviceaccounts/default" for name in ("default", DEFAULT_NAMESPACE)]
        self.wait("the CRDs and service accounts", lambda: all(map(client.get, paths)))


def _progress_flag(etcd: Path) -> dict[str, str]:
    """The flag that makes an old etcd, such as conda-forge's, say how far it is.

    The API server cannot ask it, and a new watch would time out.
    """
    version = subprocess.run([etcd, "--version"], capture_output=True, text=True).stdout
    return {"experimental-watch-progress-notify-interval": "500ms"} if "Version: 3.4." in version else {}


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
