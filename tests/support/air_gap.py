"""What is carried into a network with no way out: a mirror, and the images, in a registry that needs a password."""

import platform
import socket
import sys

import yaml

from . import images
from .builders import manifest
from .lab import eventually
from .upstream import serving

SERVER = "localhost:5000"  # of the cluster's own network; containerd asks no TLS of localhost
REGISTRY = f"{SERVER}/tt"
TTFLEET, NODE = (f"{REGISTRY}/{name}:{images.TAG}" for name in ("ttfleet", "ttfleet-node"))
USER, PASSWORD, PULL_SECRET = "fleet", "open-sesame", "registry"
_BCRYPT = "$2b$04$wd4h4VoW5qCl5tjZF6cOSu1YdW7pcNcPZ4ySrYHWNiNn9a3NC44ym"
# "next" is for an upgrade to go to.
_PUSH = """
for image in $(cat "$1"); do
    for name in "$image" "${image%:*}:next"; do
        buildah push --quiet --tls-verify=false --creds="$2" --compression-format=zstd --compression-level=1 \
            "$image" "docker://$3/$name"
    done
done
"""


def fill_mirror(control, releases, folder):
    """Returns its policies. One names its own URL, which nothing answers afterwards."""
    with serving(releases) as (url, _):
        policies = manifest("driver"), manifest("firmware", bundleURL=f"{url}/fw_pack-19.8.0.fwbundle")
        others = manifest("driver", "old", version="2.7.0"), manifest("firmware", "release")
        host = (f"--python=3.{sys.version_info.minor}", f"--arch={platform.machine()}")
        command = ("ttfleet", "mirror", folder, "-f", control.write("mirrored.yml", *policies, *others), *host)
        control.start(*command, TTFLEET_MIRROR=url).wait(quiet=True)
    return policies


def start_registry(lab, folder):
    """It ends with the thread that starts it."""
    folder.mkdir()
    (folder / "passwords").write_text(f"{USER}:{_BCRYPT}\n")
    settings = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(folder / "store")}},
        "http": {"addr": "127.0.0.1:5000"},
        "auth": {"htpasswd": {"realm": "ttfleet", "path": str(folder / "passwords")}},
    }
    (folder / "config.yml").write_text(yaml.safe_dump(settings))
    lab.start("registry", ["docker-registry", "serve", folder / "config.yml"])
    eventually(_is_listening, "the registry")


def push_images(mirror):
    images.with_store("sh", "-ec", _PUSH, "sh", mirror / "images.txt", f"{USER}:{PASSWORD}", REGISTRY)


def _is_listening():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", 5000)) == 0
