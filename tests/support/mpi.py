"""Open MPI from conda-forge, a program built on it, and Jobs that have opted in."""

import functools
import shutil
import subprocess

from ansible_collections.ttfleet.tenstorrent.apps.lab._layout import cache_folder
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._files import locked

from .lab import ROOT

PREFIX = cache_folder().with_name("openmpi")
LIBRARY = PREFIX / "lib/libpmix.so.2"
JOBSET_UID = "0b5f7f0e-3c1d-4c58-9d53-7f1f1e0c2a11"


@functools.cache
def install():
    with locked(PREFIX.with_suffix(".lock"), timeout=1800):
        if not LIBRARY.exists():
            conda = shutil.which("micromamba") or shutil.which("conda")
            assert conda, "these tests need Open MPI from conda-forge: install micromamba"
            channel = ("--override-channels", "-c", "conda-forge")
            subprocess.run([conda, "create", "-qy", "-p", PREFIX, *channel, "openmpi=5"], check=True)


def build(folder):
    install()
    flags = (f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lmpi")
    subprocess.run(["gcc", "-o", folder / "allreduce", ROOT / "tests/e2e/allreduce.c", *flags], check=True)
    return folder / "allreduce"


def vendors(**labels):
    return {f"kubepmix.dev/{key}": str(value) for key, value in labels.items()}


def job(name, pods, *, indexed=False, labels=None, pod_labels=None, pod=None, **spec):
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}], **(pod or {})}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": {**vendors(enabled="true"), **(labels or {})}},
        "spec": {
            **dict.fromkeys(("parallelism", "completions"), pods),
            "completionMode": "Indexed" if indexed else "NonIndexed",
            "template": {"metadata": {"labels": dict(pod_labels or {})}, "spec": pod},
            **spec,
        },
    }


def child(jobset, place, pods, *, attempt=0, labels=None, **options):
    """As JobSet's controller makes and labels one."""
    own = {
        "jobset-name": jobset,
        "jobset-uid": JOBSET_UID,
        "replicatedjob-name": "ranks",
        "job-index": place,
        "job-global-index": place,
        "restart-attempt": attempt,
    }
    own = {f"jobset.sigs.k8s.io/{key}": str(value) for key, value in own.items()}
    pod_labels = own | options.pop("pod_labels", {})
    name = f"{jobset[:40]}-ranks-{place}"
    return job(name, pods, indexed=True, labels=own | (labels or {}), pod_labels=pod_labels, **options)


def wiring(container):
    env = {entry["name"]: entry.get("value") for entry in container.get("env", ())}
    return env.get("PMIX_NAMESPACE"), int(env.get("PMIX_RANK", -1))
