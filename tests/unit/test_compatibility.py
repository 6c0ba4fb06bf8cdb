"""What ttfleet installs by default meets every minimum, and the images are built from exact versions."""

import re
import tomllib

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._compatibility import MINIMUMS, shortfall
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.lab import ROOT

DEFAULTS = yaml.safe_load((ROOT / "roles/bringup/defaults/main.yml").read_text())


def pins(name):
    lines = (ROOT / f"images/pins/{name}.txt").read_text().splitlines()[1:]
    return {canonicalize_name(package): version for package, version in (line.split("==") for line in lines)}


@pytest.mark.parametrize("tool", ["tt-smi", "tt-flash"])
def test_hosts_and_the_node_image_get_a_tool_that_serves_every_board(tool):
    version = DEFAULTS[f"bringup_{tool.replace('-', '_')}_version"]
    assert shortfall(version, [one for one in MINIMUMS if one.program == tool], "some board") == ""
    in_image = re.findall(rf"{tool}(?:-|==| )([0-9.]+[0-9])", (ROOT / "images/Containerfile.node").read_text())
    assert {*in_image, pins(tool)[tool]} == {version}


def test_each_dependency_is_pinned_for_the_images():
    project, pinned = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"], pins("ttfleet")
    for need in map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["devices"]]):
        assert pinned[canonicalize_name(need.name)] in need.specifier, "run images/pin"
    for name in ("Containerfile", "Containerfile.node"):
        assert "--constraint /opt/venv/pins.txt" in (ROOT / "images" / name).read_text()


def test_the_readme_says_which_python_the_newest_ansible_needs_on_hosts():
    assert re.search(r"Python 3\.9 or later.*3\.8.*ansible-core 2\.19", (ROOT / "README.md").read_text())


def test_the_manual_lists_each_minimum():
    section = (
        (ROOT / "docs/reference/firmware.md").read_text().partition("## What works together")[2].partition("\n## ")[0]
    )
    assert [one for one in MINIMUMS if one.least != "0" and f"{one.program} {one.least}" not in section] == []
