"""Builds the images as a user would, but with no registry: the base comes from mmdebstrap.

It needs root. buildah gets a store of its own in the user's cache, where its layers outlive the run.
"""

import json
import os
import shutil
import ssl
import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml
from ansible_collections.ttfleet.tenstorrent.apps.lab._guest.debian import run
from ansible_collections.ttfleet.tenstorrent.apps.lab._layout import cache_folder
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._files import locked

from .lab import ROOT

REGISTRY = "localhost"
TAG = yaml.safe_load((ROOT / "galaxy.yml").read_text())["version"]
TTFLEET, NODE, BUSYBOX = (f"{REGISTRY}/{name}:{TAG}" for name in ("ttfleet", "ttfleet-node", "busybox"))
BASE = f"{REGISTRY}/debian:13"
CACHE = cache_folder().with_name("images")
CONTAINERD = CACHE / "containerd/usr/bin"
SLIM = ("--variant=apt", "--mode=root", "--dpkgopt=force-unsafe-io", "--dpkgopt=path-exclude=/usr/share/doc/*",
        "--dpkgopt=path-exclude=/usr/share/locale/*", "--dpkgopt=path-exclude=/usr/share/man/*")  # fmt: skip
# buildah leaves mounts behind, and writes under /var/lib wherever its store is.
_CONFINED = ("unshare", "--mount", "sh", "-ec", 'mount -t tmpfs none /var/lib; exec "$@"', "sh")


def with_store(*command, **options):
    environment = {**os.environ, "CONTAINERS_STORAGE_CONF": str(CACHE / "storage.conf"), "BUILDAH_ISOLATION": "chroot"}
    environment.pop("MAKEFLAGS", None)
    return run(*_CONFINED, *command, env=environment, **options).decode().strip()


def build():
    with ready() as flags:
        flags = " ".join(flags)
        with_store("make", "images", "BUILDER=buildah", f"BASE={BASE}", f"TAG={TAG}", f"BUILD_FLAGS={flags}", cwd=ROOT)


def unpack_containerd():
    """The base's own, since Debian 12 has 1.6, which knows no CDI."""
    script = (
        'container=$(buildah from --pull-never "$0"); trap \'buildah rm "$container" >/dev/null\' EXIT\n'
        'buildah run --volume "$1:/out" "$container" sh -ec "apt-get update; cd /tmp; apt-get download containerd;'
        ' dpkg -x containerd_*.deb /out"'
    )
    if not (CONTAINERD / "containerd").exists():
        CONTAINERD.mkdir(parents=True, exist_ok=True)
        with_store("sh", "-ec", script, BASE, CONTAINERD.parents[1])


@contextmanager
def ready():
    """Holds the store, with the bases in it. Gives the flags of a build, quoted for a shell."""
    with locked(CACHE / "lock", timeout=3600):
        (CACHE / "storage.conf").write_text(
            f'[storage]\ndriver = "overlay"\ngraphroot = "{CACHE}/store"\nrunroot = "{CACHE}/run"\n'
        )
        present = with_store("buildah", "images", "--format", "{{.Name}}:{{.Tag}}").split()
        for name, fill in ((BASE, _fill_base), (BUSYBOX, _fill_busybox)):
            if name not in present:
                _from_scratch(name, fill)
        yield ["--pull-never", *_pip_mounts()]


def inspect(name):
    return json.loads(with_store("buildah", "inspect", "--type", "image", name))["OCIv1"]


def export(name, archive, as_name=None):
    """In Docker's format, because buildah compresses an OCI archive whatever it is told."""
    with_store("buildah", "push", "--quiet", name, f"docker-archive:{archive}:{as_name or name}")


def with_root(name, *command):
    """Runs a command of this machine, with $IMAGE_ROOT at a writable copy of the image's files."""
    script = (
        'container=$(buildah from --pull-never "$0"); trap \'buildah rm "$container" >/dev/null\' EXIT\n'
        'IMAGE_ROOT=$(buildah mount "$container") "$@"'
    )
    return with_store("sh", "-ec", script, name, *command)


def _from_scratch(name, fill):
    with tempfile.TemporaryDirectory(dir=CACHE) as context:
        instructions = fill(Path(context))
        Path(context, "Containerfile").write_text(f"FROM scratch\n{instructions}\n")
        with_store("buildah", "build", "--layers=false", "--tag", name, context)


def _fill_base(context):
    run("mmdebstrap", *SLIM, "trixie", context / "root.tar")
    return "ADD root.tar /"


def _fill_busybox(context):
    """It is the pods' sandbox, the workload, and an image that is not ours."""
    folder = context / "bin"
    folder.mkdir()
    shutil.copy(shutil.which("busybox"), folder)
    for applet in ("sh", "sleep"):
        (folder / applet).symlink_to("busybox")
    return 'COPY bin /bin\nCMD ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]'


def _pip_mounts():
    """pip in a build step trusts what this machine trusts, and uses the same index."""
    settings = {"cert": "/etc/pip.crt", "index-url": os.environ.get("PIP_INDEX_URL")}
    (CACHE / "pip.conf").write_text("[global]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items() if v))
    authorities = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    return [f"--volume='{CACHE}/pip.conf:/etc/pip.conf:ro'", f"--volume='{authorities}:/etc/pip.crt:ro'"]
