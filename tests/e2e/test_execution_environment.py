"""The execution environment, with the real ansible-builder."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.apps.lab._guest.debian import run
from support import images
from support.lab import ROOT

DEFINITION = "examples/awx/execution-environment.yml"
BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    """From a copy of the checkout, in which the collection is built as `make dist` builds it."""
    folder = tmp_path_factory.mktemp("builder")
    for name in ("galaxy.yml", "README.md", "requirements.txt", "bindep.txt"):
        shutil.copy(ROOT / name, folder)
    for name in ("crds", "examples", "meta", "playbooks", "plugins", "roles"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    run(BIN / "ansible-galaxy", "collection", "build", "--output-path=dist", cwd=folder, input=b"")
    run(BIN / "ansible-builder", "create", "-f", DEFINITION, "--output-filename=Containerfile", cwd=folder)
    return folder / "context"


def test_ansible_builder_finds_the_collection_and_what_it_needs(context, tmp_path):
    (tarball,) = context.glob("_build/collection/*.tar.gz")
    shutil.unpack_archive(tarball, tmp_path / "ansible_collections/ttfleet/tenstorrent")
    found = run(BIN / "ansible-builder", "introspect", tmp_path).decode()
    needs = yaml.safe_load(found[found.index("---") :])
    assert all(name in str(needs["python"]) for name in ("jmespath", "kubernetes", "tzdata"))
    assert "openssh-client" in str(needs["system"])


@pytest.mark.slow
def test_the_image_builds_and_runs_a_plan(context):
    name = f"{images.REGISTRY}/ttfleet-ee:{images.TAG}"
    with images.ready() as flags:
        flags = [*shlex.split(" ".join(flags)), f"--build-arg=EE_BASE_IMAGE={images.BASE}"]
        images.with_store("buildah", "build", "--layers", *flags, "--tag", name, context)

    script = """
        container=$(buildah from --pull-never "$0"); trap 'buildah rm "$container" >/dev/null' EXIT
        buildah copy -q --chown 1000 "$container" examples/awx/rollout.yml examples/fleet.yml /runner/project/
        buildah run "$container" /opt/builder/bin/entrypoint sh -ec "$1"
    """
    inside = """
        ssh -V; python3 -c 'import kubernetes'; ansible-doc -t inventory ttfleet.tenstorrent.nodes >/dev/null
        ansible-runner run /runner -j -p rollout.yml \\
            --cmdline='--check -i localhost, -c local -e ansible_become=false -e policy=fleet.yml'
    """
    stats = json.loads(images.with_store("sh", "-ec", script, name, inside, cwd=ROOT).splitlines()[-1])
    assert stats["event_data"]["artifact_data"] == {"ttfleet_plan": {"format": 1, "nodes": []}}
