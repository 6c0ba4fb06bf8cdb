"""The real programs that a lab runs: Kubernetes, etcd, Helm, Slurm and tt-flash."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ...plugins.module_utils._errors import FleetError
from ...plugins.module_utils._files import locked, write_atomically
from ...plugins.module_utils._host.archives import regular_files
from ...plugins.plugin_utils._downloads.artifacts import fetch
from ._layout import cache_folder, progress

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "helm")
KUBERNETES, ETCD, HELM, TT_FLASH = "1.34.3", "3.6.5", "4.2.0", "4.1.0"
_CONDA_PACKAGES = ("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd", "kubernetes-helm")
_SLURM_PACKAGES = ("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "munge")
_INSTALL_SECONDS = 1800


def find_programs() -> dict[str, Path]:
    """The control plane's programs by name, each from PATH, else from conda-forge, else from its project's release."""
    on_path = {name: Path(found).resolve() for name in PROGRAMS if (found := shutil.which(name))}
    cache = cache_folder()
    conda, releases = cache / f"conda-{KUBERNETES}", cache / f"releases-{KUBERNETES}"
    with locked(cache / "programs.lock", timeout=_INSTALL_SECONDS):
        missing = [name for name in PROGRAMS if name not in on_path and not (releases / name).exists()]
        if missing and ((conda / ".complete").exists() or _install_with_conda(conda)):
            return {name: on_path.get(name, conda / "bin" / name) for name in PROGRAMS}
        for name in missing:
            write_atomically(releases / name, _release(name), mode=0o755)
    return {name: on_path.get(name, releases / name) for name in PROGRAMS}


def flasher_python(version: str = TT_FLASH) -> Path:
    """The Python of tt-flash. That pins its dependencies, so it gets an environment of its own, as on a real host."""
    folder = cache_folder() / f"tt-flash-{version}"
    python = folder / "bin/python"
    with locked(cache_folder() / "flasher.lock", timeout=_INSTALL_SECONDS):
        if not ((folder / ".complete").exists() and python.exists()):
            progress(f"Installing tt-flash {version}, once...")
            _run(sys.executable, "-m", "venv", "--clear", str(folder))
            _run(str(python), "-m", "pip", "install", "--quiet", f"tt-flash=={version}")
            (folder / ".complete").touch()
    return python


def slurm() -> Path:
    """The root of Debian's Slurm and MUNGE. They are unpacked and not installed, which would start their services."""
    root = cache_folder() / "slurm"
    with locked(cache_folder() / "slurm.lock", timeout=_INSTALL_SECONDS):
        if not (root / ".complete").exists():
            if not shutil.which("apt-get"):
                raise FleetError("a lab with Slurm needs Debian or Ubuntu, whose packages it unpacks")
            progress("Unpacking Slurm, once...")
            if os.geteuid() == 0:
                _run("apt-get", "update", "-qq")
            lacking = _run("apt-get", "install", "--simulate", "--no-install-recommends", *_SLURM_PACKAGES)
            with tempfile.TemporaryDirectory() as scratch:
                _run("apt-get", "download", *{*_SLURM_PACKAGES, *re.findall(r"(?m)^Inst (\S+)", lacking)}, cwd=scratch)
                for package in Path(scratch).glob("*.deb"):
                    _run("dpkg-deb", "--extract", str(package), str(root))
            (root / ".complete").touch()
    return root


def _install_with_conda(prefix: Path) -> bool:
    tool = shutil.which("micromamba") or shutil.which("conda")
    if not tool:
        return False
    progress(f"Installing Kubernetes from conda-forge with {Path(tool).name}, once...")
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        _run(tool, "create", "--yes", "--quiet", "--prefix", str(prefix), "--override-channels", "--channel",
             "conda-forge", *_CONDA_PACKAGES)  # fmt: skip
    except FleetError as error:
        progress(f"{error}\nTrying the official releases instead.")
        return False
    (prefix / ".complete").touch()
    return True


def _release(name: str) -> bytes:
    if platform.system() != "Linux":
        raise FleetError("the lab needs Linux: Kubernetes releases its servers for nothing else")
    machine = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
    if name == "etcd":
        folder = f"github.com/etcd-io/etcd/releases/download/v{ETCD}"
        file, sums = f"{folder}/etcd-v{ETCD}-linux-{machine}.tar.gz", f"{folder}/SHA256SUMS"
    elif name == "helm":
        file = f"get.helm.sh/helm-v{HELM}-linux-{machine}.tar.gz"
        sums = f"{file}.sha256sum"
    else:
        file = f"dl.k8s.io/release/v{KUBERNETES}/bin/linux/{machine}/{name}"
        sums = f"{file}.sha256"
    mirror = os.environ.get("TTFLEET_LAB_RELEASES")
    base = f"{mirror.rstrip('/')}/" if mirror else "https://"
    progress(f"Downloading {name}, once...")
    with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
        digest = _digest(fetch(base + sums, None, Path(scratch)).read_text(errors="replace"), Path(file).name)
        path = fetch(base + file, digest, Path(scratch))
        if not file.endswith(".tar.gz"):
            return path.read_bytes()
        for member, stream in regular_files(path):
            if Path(member.name).name == name:
                return stream.read()
    raise FleetError(f"{Path(file).name} does not hold {name}")


def _digest(sums: str, file: str) -> str:
    for digest, *names in filter(None, map(str.split, sums.splitlines())):
        if not names or names[0].lstrip("*") == file:
            return digest
    raise FleetError(f"the release publishes no checksum for {file}")


def _run(*command: str, cwd: str | None = None) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment, cwd=cwd)
    if done.returncode:
        raise FleetError(f"{' '.join(command)} failed:\n{(done.stdout + done.stderr).strip()[-1500:]}")
    return done.stdout
