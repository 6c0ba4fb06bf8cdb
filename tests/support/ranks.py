"""Open MPI programs as Jobs of four pods on the two device nodes. Open MPI is mounted, and the image gives it a libc."""

from contextlib import suppress

from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.client import ApiError

from . import air_gap, mpi
from .kubelets import wait_for
from .release import NAMESPACE

HOME = "mpi"


class Ranks:
    def __init__(self, cluster):
        self._cluster, self._folder = cluster, cluster.folder / "mpi"
        self._folder.mkdir()
        mpi.build(self._folder)
        cluster.kubectl("create", "namespace", HOME)
        secret = cluster.api.get(f"/api/v1/namespaces/{NAMESPACE}/secrets/{air_gap.PULL_SECRET}")
        cluster.apply({**secret, "metadata": {"name": air_gap.PULL_SECRET, "namespace": HOME}})

    def kubectl(self, *args, **options):
        return self._cluster.kubectl("--namespace", HOME, *args, **options)

    def start(self, name, *, scale, held=False, gated=False, **options):
        env = {"SCALE": str(scale), **({"HOLD": f"/mpi/{name}"} if held else {})}
        paths = {"/mpi": self._folder, str(mpi.PREFIX): mpi.PREFIX}
        container = {
            "name": "rank",
            "image": air_gap.TTFLEET,
            "command": ["tini", "--", "/mpi/allreduce"],
            "env": [{"name": key, "value": value} for key, value in env.items()],
            "securityContext": {"runAsUser": 0},
            "volumeMounts": [{"name": f"v{place}", "mountPath": path} for place, path in enumerate(paths)],
        }
        spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule"}
        pod = {
            "containers": [container],
            "volumes": [{"name": f"v{n}", "hostPath": {"path": str(path)}} for n, path in enumerate(paths.values())],
            "imagePullSecrets": [{"name": air_gap.PULL_SECRET}],
            "nodeSelector": {"tenstorrent.com/device.present": "true"},
            "topologySpreadConstraints": [{**spread, "labelSelector": {"matchLabels": {"job-name": name}}}],
            "schedulingGates": [{"name": "example.com/gate"}] * gated,
        }
        job = mpi.job(name, 4, pod=pod, **{"backoffLimit": 0, **options})
        self._cluster.api.call("POST", f"/apis/batch/v1/namespaces/{HOME}/jobs", job)
        wait_for(lambda: len(self.pods(name)) >= 4, f"the pods of {name}")

    def pods(self, name):
        pods = self._cluster.api.items(f"/api/v1/namespaces/{HOME}/pods", labelSelector=f"job-name={name}")
        return sorted(pods, key=lambda pod: mpi.wiring(pod["spec"]["containers"][0]))

    def open_gates(self, name):
        for pod in self.pods(name):
            path = f"/api/v1/namespaces/{HOME}/pods/{pod['metadata']['name']}"
            self._cluster.api.call("PATCH", path, {"spec": {"schedulingGates": None}})

    def wait_for_service(self, release):
        """Until a new pod answers through the Service, which takes kube-proxy a moment longer than the pod."""

        def answers():
            (pod, *others) = release.pods("pmix") or [{}]
            if others or not pod.get("status", {}).get("containerStatuses", [{}])[0].get("ready"):
                return False
            with suppress(ApiError):
                return self._cluster.api.call(
                    "POST", f"/apis/batch/v1/namespaces/{HOME}/jobs?dryRun=All", mpi.job("a", 1)
                )

        wait_for(answers, "the new service")

    def wait_until_held(self, name):
        wait_for(lambda: {pod["status"]["phase"] for pod in self.pods(name)} == {"Running"}, f"{name} to run")
        wait_for(lambda: all(map(self._log, self.pods(name))), f"the first sum of {name}")

    def let_go(self, name):
        (self._folder / name).touch()

    def finish(self, name):
        """What its ranks have printed, in their order."""

        def ending():
            status = self._cluster.api.get(f"/apis/batch/v1/namespaces/{HOME}/jobs/{name}")["status"]
            return {one["type"] for one in status.get("conditions", ())} & {"Complete", "Failed"}

        assert wait_for(ending, f"{name} to end") == {"Complete"}, [*map(self._log, self.pods(name))]
        return [self._log(pod) for pod in self.pods(name) if pod["status"]["phase"] == "Succeeded"]

    def _log(self, pod):
        return self.kubectl("logs", pod["metadata"]["name"])
