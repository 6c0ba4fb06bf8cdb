"""The main job, away from the checkout, after each way of installing it."""

import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest
from support.builders import manifest
from support.chart import helm
from support.lab import NEW, ROLLOUT, ROOT


def run(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **options
    )


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as one commit."""
    folder = tmp_path_factory.mktemp("repository")
    ignored = (line.strip("/") for line in (ROOT / ".gitignore").read_text().split())
    shutil.copytree(ROOT, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git", *ignored))
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.test commit -m all"):
        run("git", *command.split(), cwd=folder)
    return folder


def wheel(repository, python, rig):
    run(sys.executable, "-m", "build", "--outdir", rig.folder / "dist", repository)
    run(python, "-m", "pip", "install", "--no-deps", *rig.folder.glob("dist/*.whl"))


def pip_from_git(repository, python, rig):
    run(python, "-m", "pip", "install", "--no-deps", f"git+{repository.as_uri()}")


def galaxy_tarball(repository, python, rig):
    rig.start("ansible-galaxy", "collection", "build", repository).wait()
    rig.start("ansible-galaxy", "collection", "install", *rig.folder.glob("*.tar.gz")).wait()


def galaxy_from_git(repository, python, rig):
    rig.start("ansible-galaxy", "collection", "install", "--force", f"git+{repository.as_uri()}").wait()


@pytest.mark.parametrize("install", [wheel, galaxy_tarball, pip_from_git, galaxy_from_git])
def test_the_main_job_runs(make_rig, repository, install):
    rig = make_rig(nodes=1)
    # An environment with our dependencies, but not the .pth file that leads to the checkout.
    environment = rig.folder / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    packages = Path(sysconfig.get_path("purelib", vars={"base": environment}))
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if "ttfleet" not in path.name:
            (packages / path.name).symlink_to(path)
    python = environment / "bin/python"
    for name in ("galaxy", "playbook"):
        (environment / f"bin/ansible-{name}").write_text(f'#!/bin/sh\nexec {python} -m ansible {name} "$@"\n')
        (environment / f"bin/ansible-{name}").chmod(0o755)
    rig.env["PATH"] = f"{environment / 'bin'}:{rig.env['PATH']}"
    assert "could not be found" in rig.start("ansible-playbook", ROLLOUT).wait(ok=False).output

    install(repository, python, rig)

    rig.fault("tt-0001", "slow-flash=11")  # longer than a heartbeat, so that its process must run too
    policies = manifest("driver"), manifest("firmware")
    if install in (wheel, pip_from_git):
        rollout = rig.start(environment / "bin/ttfleet", "rollout", "-f", rig.write("fleet.yml", *policies))
    else:
        rollout = rig.start_rollout(*policies, env={"ANSIBLE_STDOUT_CALLBACK": "ttfleet.tenstorrent.progress"})
    beats = set()
    while rollout.process.poll() is None:
        beats |= {slot["heartbeat"] for slot in rig.slots().values()}
        time.sleep(0.5)
    rollout.wait()
    assert (rig.versions("tt-0001"), len(beats) > 1, "\n1 Done" in rollout.output) == (NEW, True, True)
    if install in (wheel, pip_from_git):
        assert (
            "nothing to do"
            in rig.start(environment / "bin/kubectl-tt", "plan", "-f", rig.write("p.yml", manifest("driver")))
            .wait()
            .output
        )
        rig.start(environment / "bin/ttfleet", "mirror", "mirror", "-f", "p.yml", "--no-tools").wait()
        assert "kind: Deployment" in helm("template", *rig.folder.glob("mirror/ttfleet-*.tgz"))
