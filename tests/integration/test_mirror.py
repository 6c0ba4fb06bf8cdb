"""The mirror's wheels, with the real pip and an index of small stand-ins; and a cluster's policies."""

import zipfile

import pytest
from support.builders import manifest
from support.chart import helm

PURE = "py3-none-any"
WHEELS = {
    # pip alone would pass over `backport`, and take the newer `pinned`, unless it ran on Python 3.10 itself.
    ("tt_smi", "6.8.0", PURE): ["chip[extra]", "pinned", 'pinned<2; python_version < "3.11"'],
    ("chip", "1", "cp310-abi3-manylinux_2_28_x86_64"): ['backport; python_version < "3.11" and extra == "extra"'],
    ("chip", "1", "cp310-abi3-manylinux2014_aarch64"): [],
    ("chip", "2", "cp310-abi3-manylinux_2_39_x86_64"): [],
    ("backport", "1", PURE): [],
    ("pinned", "1", PURE): [],
    ("pinned", "2", PURE): [],
}


@pytest.fixture
def index(tmp_path, serve):
    """pip's settings for it, and its requests."""
    for (name, version, tag), needs in WHEELS.items():
        folder = tmp_path / "index" / name.replace("_", "-")
        folder.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as wheel:
            fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", "Provides-Extra: extra"]
            fields += [f"Requires-Dist: {need}" for need in needs]
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(fields))
            wheel.writestr(f"{name}-{version}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
    url, requests = serve(tmp_path / "index")
    return {"PIP_CONFIG_FILE": "/dev/null", "PIP_INDEX_URL": url, "PIP_EXTRA_INDEX_URL": None}, requests


def test_a_host_gets_the_wheels_that_fit_it_and_only_whole_ones(make_rig, index):
    rig, (pip, requests) = make_rig(cluster=False, bare_hosts=1), index
    folder, policy = rig.folder / "mirror", rig.write("fleet.yml", manifest("driver"))

    def fill(*args, ok=True):
        return rig.start("ttfleet", "mirror", folder, "-f", policy, "--tt-flash=", *args, **pip).wait(ok=ok).output

    def install(ok=True):
        task = {"ttfleet.tenstorrent.tools": {"tt_smi": "6.8.0", "tt_flash": "4.1.0"}}
        playbook = rig.write("play.yml", [{"hosts": "all", "gather_facts": False, "tasks": [task]}])
        return rig.start("ansible-playbook", playbook, TTFLEET_MIRROR=str(folder)).wait(ok=ok)

    def listed(python):
        lines = (folder / f"wheels/tt-smi-6.8.0-python{python}-x86_64.txt").read_text().splitlines()[1:]
        return ["-".join(line.split("-")[:2]) for line in lines]

    fill("--python=3.10")
    assert listed("3.10") == ["backport-1", "chip-1", "pinned-1", "tt_smi-6.8.0"]
    assert "again with --tt-smi 6.8.0 --python 3.12 --arch x86_64" in install(ok=False).output
    fill("--python=3.12")
    assert listed("3.12") == ["chip-1", "pinned-2", "tt_smi-6.8.0"]
    requests.clear()
    fill("--python=3.10", "--python=3.12")
    assert not requests

    (folder / f"wheels/pinned-2-{PURE}.whl").write_text("other bytes")
    assert "wrong checksum" in install(ok=False).output
    assert not rig.lab.machine("bare-0001").path("/opt/ttfleet").exists()
    assert "mended" in fill("--python=3.12")
    assert [request.path for request in requests if request.path.endswith(".whl")] == [f"/pinned/pinned-2-{PURE}.whl"]

    install()
    pips = [entry["args"] for entry in rig.happened("bare-0001", "python")]
    assert {args[-1]: "--no-index" in args for args in pips} == {"tt-smi==6.8.0": True, "tt-flash==4.1.0": False}


def test_another_architecture_and_a_version_that_does_not_exist(make_rig, index):
    rig = make_rig(cluster=False, bare_hosts=1)
    command = ("ttfleet", "mirror", "out", "-f", rig.write("fleet.yml", manifest("driver")), "--python=3.12")
    said = rig.start(*command, "--arch=arm64", **index[0]).wait(ok=False).output
    assert "tt-flash 4.1.0 for Python 3.12 on aarch64 with glibc 2.34: pip failed" in said
    assert [path.name for path in rig.folder.glob("out/wheels/chip*")] == [
        "chip-1-cp310-abi3-manylinux2014_aarch64.whl"
    ]


def test_a_clusters_policies_and_kernels(make_rig):
    rig = make_rig(nodes=1, instant=True)
    assert "has no policy" in rig.ttfleet("mirror", "out", ok=False)
    assert len(rig.ttfleet("mirror", "out", "--context=wrong", ok=False).splitlines()) == 1
    rig.apply(manifest("driver"), manifest("firmware", version="19.9.0"))
    patch = '{"status": {"nodeInfo": {"kernelVersion": "6.8.0-45-generic"}}}'
    rig.kubectl("patch", "node", "tt-0001", "--subresource=status", "--patch", patch)

    rig.ttfleet("mirror", "out", "--no-tools")

    folder = rig.folder / "out"
    assert all((folder / name).exists() for name in ("ttkmd-2.8.0.tar.gz", "fw_pack-19.9.0.fwbundle"))
    assert "linux-headers-6.8.0-45-generic\n" in (folder / "packages-debian.txt").read_text()
    assert "0 chart(s) failed" in helm("lint", *folder.glob("ttfleet-*.tgz"))
