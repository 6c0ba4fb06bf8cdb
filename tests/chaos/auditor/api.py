"""The lab's API server, over plain HTTP calls."""

import base64
import http.client
import json
import socket
import ssl
from contextlib import closing, suppress
from urllib.parse import urlsplit

import yaml

NODES = "/api/v1/nodes"
PODS = "/api/v1/namespaces/default/pods"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
SYSTEM_MAPS = "/api/v1/namespaces/kube-system/configmaps"
LEDGER = "ttfleet-slots"
KINDS = ("driver", "firmware")
POLICIES = {kind: f"/apis/{kind}.tenstorrent.com/v1alpha1/tenstorrent{kind}policies" for kind in KINDS}
REPAIR, REPAIR_POLICIES = "repair", "/apis/ttfleet.io/v1alpha1/repairpolicies"
MAINTENANCE, MAINTENANCE_POLICIES = "maintenance", "/apis/ttfleet.io/v1alpha1/maintenancepolicies"
ALL_KINDS = (*KINDS, MAINTENANCE, REPAIR)


class Api:
    def __init__(self, kubeconfig):
        config = yaml.safe_load(kubeconfig.read_text())
        cluster = config["clusters"][0]["cluster"]
        self._address = urlsplit(cluster["server"]).netloc
        self._tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
        self.headers = {"Authorization": f"Bearer {config['users'][0]['user']['token']}", "User-Agent": "admin"}

    def connect(self):
        return http.client.HTTPSConnection(self._address, context=self._tls, timeout=3600)

    def call(self, method, path, body=None):
        """None if there is no such object."""
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with closing(self.connect()) as connection:
            connection.request(method, path, body and json.dumps(body), {**self.headers, "Content-Type": content})
            response = connection.getresponse()
            answer = response.read()
        if response.status == 404:
            return None
        if response.status >= 300:
            raise RuntimeError(f"{method} {path} gave {response.status}: {answer.decode()}")
        return json.loads(answer)

    def get(self, path):
        return self.call("GET", path)


def hang_up(connection):
    """Unlike close, this wakes a thread that is reading from the socket."""
    with suppress(OSError, AttributeError):
        connection.shutdown(socket.SHUT_RDWR)
