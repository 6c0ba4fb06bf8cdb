"""One control plane for all the tests of a worker, emptied between them. Starting one costs as much as a rollout."""

import json
import os
import shutil
import signal

from ansible_collections.ttfleet.tenstorrent.apps.lab._control_plane import ControlPlane
from ansible_collections.ttfleet.tenstorrent.apps.lab._layout import Lab, kill
from ansible_collections.ttfleet.tenstorrent.apps.lab._programs import find_programs
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.client import ApiError

# An old etcd reports to each of the API server's caches twice a second, which costs an idle lab a tenth of a core.
_UNCACHED = {
    "": "endpoints events limitranges namespaces persistentvolumeclaims persistentvolumes podtemplates"
    " replicationcontrollers resourcequotas secrets serviceaccounts services",
    "admissionregistration.k8s.io": "mutatingwebhookconfigurations validatingadmissionpolicies"
    " validatingadmissionpolicybindings validatingwebhookconfigurations",
    "apiextensions.k8s.io": "customresourcedefinitions",
    "apiregistration.k8s.io": "apiservices",
    "apps": "controllerrevisions daemonsets deployments replicasets statefulsets",
    "autoscaling": "horizontalpodautoscalers",
    "batch": "cronjobs",
    "certificates.k8s.io": "certificatesigningrequests",
    "discovery.k8s.io": "endpointslices",
    "flowcontrol.apiserver.k8s.io": "flowschemas prioritylevelconfigurations",
    "networking.k8s.io": "ingressclasses ingresses ipaddresses networkpolicies servicecidrs",
    "node.k8s.io": "runtimeclasses",
    "rbac.authorization.k8s.io": "clusterrolebindings clusterroles rolebindings roles",
    "resource.k8s.io": "deviceclasses resourceclaims resourceclaimtemplates resourceslices",
    "scheduling.k8s.io": "priorityclasses",
    "storage.k8s.io": "csidrivers csinodes csistoragecapacities storageclasses volumeattachments"
    " volumeattributesclasses",
}
_CRDS, _NAMESPACES = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "/api/v1/namespaces"
_SERVERS_OWN = ("flowcontrol.apiserver.k8s.io", "apiregistration.k8s.io", "events.k8s.io")
_SWEEPS = 5


class LeanControlPlane(ControlPlane):
    """It caches only what ttfleet lists and watches at length."""

    def _run(self, name, flags):
        uncached = (f"{one}.{group}".rstrip(".") for group, names in _UNCACHED.items() for one in names.split())
        more = {"watch-cache-sizes": ",".join(f"{one}#0" for one in uncached)} if name == "kube-apiserver" else {}
        super()._run(name, {**flags, **more})


class SharedControlPlane:
    def __init__(self, new_folder):
        self._new_folder, self.lab = new_folder, None

    def start(self, lab):
        """Lend it to `lab`, in the state of a new one."""
        self._signal(signal.SIGCONT)
        if self.lab is None or not self._emptied():
            self.close()
            self._start_anew()
        for name in ("ca.crt", "server.crt", "server.key"):
            shutil.copy(self.lab.control_plane / name, lab.control_plane)
        shutil.copy(self.lab.kubeconfig, lab.kubeconfig)

    def freeze(self):
        """Until it is lent again. Four idle ones would take a tenth of the machine from the tests with no cluster."""
        self._signal(signal.SIGSTOP)

    def _signal(self, number):
        for pid, _ in self.lab.running() if self.lab else ():
            os.kill(pid, number)

    def close(self):
        if self.lab:
            kill(self.lab.running())

    def _start_anew(self):
        self.lab = Lab.at(self._new_folder())
        self.lab.control_plane.mkdir()
        plane = LeanControlPlane(self.lab, find_programs())
        plane.start()
        self._client = self.lab.client()
        last = [f"{_NAMESPACES}/{one['metadata']['name']}/configmaps" for one in self._client.items(_NAMESPACES)]
        plane.wait("the namespaces' contents", lambda: all(self._client.get(f"{one}/kube-root-ca.crt") for one in last))
        self._resources = list(self._discover())
        self._at_start = {path: _settings(path, one) for path, one in self._objects()}

    def _discover(self):
        groups = (one for one in self._client.get("/apis")["groups"] if one["name"] not in _SERVERS_OWN)
        for api in ["/api/v1", *(f"/apis/{one['preferredVersion']['groupVersion']}" for one in groups)]:
            resources = self._client.get(api)["resources"]
            yield from ((api, one["name"]) for one in resources if {"list", "delete"} <= {*one["verbs"]})

    def _objects(self):
        for api, resource in self._resources:
            for one in self._client.items(f"{api}/{resource}"):
                name, namespace = one["metadata"]["name"], one["metadata"].get("namespace")
                if not (resource == "leases" and name.startswith("apiserver-")):
                    yield "/".join(filter(None, (api, namespace and f"namespaces/{namespace}", resource, name))), one

    def _emptied(self):
        """Delete all that a test has added. False if it has changed what was there, or something will not go."""
        try:
            for _ in range(_SWEEPS):
                found = dict(self._objects())
                if any(
                    path not in found or _settings(path, found[path]) != was for path, was in self._at_start.items()
                ):
                    return False
                added = sorted(
                    found.keys() - self._at_start.keys(), key=lambda path: "admissionregistration" not in path
                )
                if any(path.startswith(_CRDS) for path in added):
                    return False
                if not added:
                    return True
                self._delete({path: found[path] for path in added})
        except ApiError as error:
            print(f"the control plane cannot be emptied: {error}")
        return False

    def _delete(self, objects):
        call, at_once = self._client.call_unless, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        namespaces = [path for path in objects if path.rpartition("/")[0] == _NAMESPACES]
        for path in dict.fromkeys([*namespaces, *objects]):  # nothing new comes into a namespace that is being deleted
            call((404, 409), "DELETE", path, at_once)
            if objects[path]["metadata"].get("finalizers"):
                call((404,), "PATCH", path, {"metadata": {"finalizers": None}})
        for path in namespaces:
            call((404,), "PUT", f"{path}/finalize", {"metadata": {"name": objects[path]["metadata"]["name"]}})


def _settings(path, stored):
    """What a test may not have changed. The servers fill in some roles and ConfigMaps by themselves."""
    metadata = stored["metadata"]
    contents = stored.get("spec"), stored.get("subjects"), path.startswith(_NAMESPACES) and metadata.get("labels")
    return metadata["uid"], json.dumps(contents)
