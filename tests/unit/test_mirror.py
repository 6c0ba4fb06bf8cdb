"""`ttfleet mirror`, and how a run uses its folder. Wheels have their own tests, which need pip."""

import hashlib
import os
import subprocess
import tarfile
import threading

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.apps.cli._main import main
from ansible_collections.ttfleet.tenstorrent.apps.lab import _mirror
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import InputError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._files import locked
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._controller_run.download_checks import DownloadChecks
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._downloads import artifacts
from support.builders import manifest, policy

SOURCE, BUNDLE = "ttkmd-2.8.0.tar.gz", "fw_pack-19.8.0.fwbundle"
PATCHED = _mirror.archive({"patched/Makefile": ""})


def sha256(content):
    return hashlib.sha256(content).hexdigest()


class Desk:
    """A machine with internet, where the mirror is filled."""

    def __init__(self, folder, serve, monkeypatch, capsys):
        self.work, self.folder, self.releases = folder, folder / "the mirror", folder / "releases"
        self._monkeypatch, self._capsys = monkeypatch, capsys
        _mirror.fill(self.releases)
        (self.releases / "patched.tgz").write_bytes(PATCHED)
        self.url, self._requests = serve(self.releases)

    def run(self, *manifests, args=(), code=0):
        """Returns what it said."""
        self._monkeypatch.setenv("TTFLEET_MIRROR", self.url)
        self._requests.clear()
        (self.work / "fleet.yml").write_text(yaml.safe_dump_all(manifests))
        assert main(["mirror", str(self.folder), "-f", str(self.work / "fleet.yml"), "--no-tools", *args]) == code
        return "".join(self._capsys.readouterr())

    @property
    def fetched(self):
        return [request.path.partition("?")[0][1:] for request in self._requests if "SHA256SUMS" not in request.path]

    def files(self):
        return {path: path.stat().st_mtime_ns for path in self.folder.rglob("*") if path.is_file()}

    def lines(self, name):
        return (self.folder / name).read_text().splitlines()

    def is_whole(self):
        command = ["sha256sum", "--check", "--strict", "--quiet", "SHA256SUMS"]
        return subprocess.run(command, cwd=self.folder, capture_output=True).returncode == 0


@pytest.fixture
def desk(tmp_path, serve, monkeypatch, capsys):
    monkeypatch.setattr(artifacts, "_ATTEMPTS", 1)
    return Desk(tmp_path, serve, monkeypatch, capsys)


@pytest.fixture(params=["folder", "file URL", "web server"])
def use(request, desk, serve, monkeypatch):
    """Fetches for a policy as a run would, with the releases gone."""

    def fetch(wanted):
        ways = {"folder": str, "file URL": lambda path: path.as_uri(), "web server": lambda path: serve(path)[0]}
        monkeypatch.setenv("TTFLEET_MIRROR", ways[request.param](desk.folder))
        for path in desk.releases.iterdir():
            path.unlink()
        return artifacts.fetch_for(wanted, desk.work / "downloads").read_bytes()

    return fetch


def test_a_second_run_fetches_and_writes_nothing(desk):
    policies = manifest("driver"), manifest("firmware"), manifest("driver", "gone", version="9.9.9", unmanage=True)
    desk.run(*policies)
    assert (desk.fetched, desk.is_whole()) == ([SOURCE, BUNDLE], True)
    before = desk.files()
    assert "added" not in desk.run(*policies)
    assert (desk.fetched, desk.files()) == ([], before)


def test_a_policys_own_url_works_offline_and_its_secrets_are_not_kept(desk, use):
    url = desk.url.replace("//", "//user:hunter2@") + "/patched.tgz?token=hunter2"
    said = desk.run(manifest("driver"), manifest("driver", "own", source={"url": url}))
    assert "hunter2" not in said + str(desk.files()) + str(desk.lines("SHA256SUMS"))
    assert use(policy("driver", source={"url": url.replace("user:", "other:")})) == PATCHED
    assert use(policy("driver")) == _mirror.driver_source("2.8.0")


def test_a_node_job_is_sent_to_the_mirrors_copy(desk, monkeypatch):
    own = {"source": {"url": f"{desk.url}/patched.tgz"}}
    desk.run(manifest("driver", **own))
    monkeypatch.setenv("TTFLEET_MIRROR", str(desk.folder))
    wanted, known = policy("driver", **own), threading.Event()
    sources = DownloadChecks(desk.work / "verdicts", "ttfleet-system", known.set)
    sources.digest(wanted)
    assert known.wait(60)
    assert (sources.digest(wanted), sources.location(wanted)) == (sha256(PATCHED), str(*desk.folder.glob("by-url/*/*")))


def test_an_own_url_that_the_mirror_lacks_or_cannot_give_is_used_as_it_is(desk, monkeypatch):
    desk.run(manifest("driver"))
    for mirror in (str(desk.folder), "http://127.0.0.1:1"):
        monkeypatch.setenv("TTFLEET_MIRROR", mirror)
        wanted = policy("driver", source={"url": f"{desk.url}/patched.tgz"})
        assert artifacts.fetch_for(wanted, desk.work).read_bytes() == PATCHED


def test_a_file_that_changed_in_the_mirror_is_refused_even_if_the_policy_pins_it(desk, use):
    desk.run(manifest("driver"))
    (desk.folder / SOURCE).write_bytes(PATCHED)
    for spec in ({}, {"source": {"sha256": sha256(PATCHED)}}):
        with pytest.raises(InputError, match=r"spec\.version: wrong checksum: .* as SHA256SUMS says"):
            use(policy("driver", **spec))


def test_a_policys_pin_and_a_missing_version_are_told_apart(desk, use):
    desk.run(manifest("driver"))
    with pytest.raises(InputError, match=r"spec\.source\.sha256: wrong checksum"):
        use(policy("driver", source={"sha256": "0" * 64}))
    with pytest.raises(InputError, match=r"has no ttkmd-2\.9\.0\.tar\.gz; add it with `ttfleet mirror`"):
        use(policy("driver", version="2.9.0"))


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        (f"\ufeff{'A' * 64} *./{SOURCE}\r\n", "wrong checksum"),
        ("# ttfleet mirror, format 2\n", "a newer ttfleet"),
        ("\n<html>", "SHA256SUMS:2: expected a SHA-256"),
    ],
)
def test_a_list_of_sums_from_elsewhere(desk, monkeypatch, listing, message):
    monkeypatch.setenv("TTFLEET_MIRROR", str(desk.releases))
    (desk.releases / "SHA256SUMS").write_text(listing)
    with pytest.raises(InputError, match=message):
        artifacts.fetch_for(policy("driver"), desk.work)


def test_damage_is_mended_or_named(desk):
    desk.run(manifest("driver"), manifest("firmware"))
    for name in (SOURCE, BUNDLE):
        (desk.folder / name).write_bytes(b"cut sh")
    assert f"damaged or missing in {desk.folder}: {BUNDLE};" in desk.run(manifest("driver"), code=1)
    desk.run(manifest("driver"), manifest("firmware"))
    assert (desk.fetched, desk.is_whole()) == ([BUNDLE], True)


def test_a_new_pin_fetches_again_but_never_at_the_cost_of_another_policy(desk):
    def pinned(name, content):
        return manifest("driver", name, source={"url": f"{desk.url}/patched.tgz", "sha256": sha256(content)})

    desk.run(pinned("old", PATCHED))
    newer = _mirror.archive({"newer/Makefile": ""})
    (desk.releases / "patched.tgz").write_bytes(newer)
    assert "policy new: spec.source.sha256" in desk.run(pinned("old", PATCHED), pinned("new", newer), code=1)
    assert "replaced by-url/" in desk.run(pinned("new", newer))


def test_what_cannot_be_had_stops_nothing_else_and_leaves_nothing(desk):
    (desk.releases / "ttkmd-2.9.0.tar.gz").write_text("<html>Please log in</html>")
    bad = manifest("driver", "a", version="9.9.9"), manifest("driver", "b", version="2.9.0")
    said = desk.run(*bad, manifest("firmware"), code=1)
    assert "fleet.yml: driver policy a: spec.version: cannot download" in said
    assert "not a whole gzipped tar" in said
    assert [path.name for path in desk.folder.glob("[tf][tw][k_]*")] == [BUNDLE]


def test_an_interruption_at_any_write_leaves_only_whole_files(desk, monkeypatch):
    policies, replace = (manifest("driver"), manifest("firmware")), os.replace
    desk.run(*policies)
    whole = {path.name: path.read_bytes() for path in desk.files()}
    left = [0]

    def interrupted(*paths):
        left[0] -= 1
        if not left[0]:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(os, "replace", interrupted)
    for writes in range(1, 13):
        desk.folder, left[0] = desk.work / str(writes), writes
        desk.run(*policies, code=130)
        assert all(path.read_bytes() == whole[path.name] for path in desk.files() if path.name != "SHA256SUMS")
        assert desk.is_whole() or not (desk.folder / "SHA256SUMS").exists()
        (desk.folder / ".partial").mkdir()  # as a SIGKILL leaves it
        (desk.folder / ".partial/half").touch()
        desk.run(*policies)
        assert {path.name: path.read_bytes() for path in desk.files()} == whole


def test_a_mirror_filled_by_hand_keeps_all_its_versions(desk, monkeypatch):
    desk.folder = desk.releases
    desk.run(manifest("driver"))
    monkeypatch.setenv("TTFLEET_MIRROR", str(desk.folder))
    assert (desk.fetched, artifacts.fetch_for(policy("firmware"), desk.work)) == ([], desk.folder / BUNDLE)


def test_two_runs_cannot_fill_one_folder(desk):
    with locked(desk.folder / ".lock", timeout=0):
        assert "another `ttfleet mirror` is filling" in desk.run(manifest("driver"), code=1)


def test_the_chart_and_the_lists(desk):
    desk.run(manifest("firmware", flasher={"image": "registry.example.com/flasher:1"}))
    assert "linux-headers-$(uname -r)" in desk.lines("packages-debian.txt")
    kernels = ["--kernel=6.8.0-45-generic", "--kernel=5.14.0-427.el9.x86_64"]
    desk.run(manifest("driver"), args=[*kernels, "--gcc=12"])

    with tarfile.open(*desk.folder.glob("ttfleet-*.tgz")) as chart:
        tag = yaml.safe_load(chart.extractfile("ttfleet/Chart.yaml"))["appVersion"]
    assert desk.lines("images.txt") == ["registry.example.com/flasher:1", f"ttfleet-node:{tag}", f"ttfleet:{tag}"]
    debian = ["gcc", "gcc-12", "kmod", "linux-headers-6.8.0-45-generic", "make", "python3-venv"]
    assert desk.lines("packages-debian.txt") == debian
    assert [name for name in desk.lines("packages-rhel.txt") if "kernel" in name] == [
        "kernel-devel-5.14.0-427.el9.x86_64"
    ]


def test_a_bad_policy_file_makes_no_folder(desk):
    assert "fleet.yml:" in desk.run(manifest("driver", version="2.8"), code=2)
    assert not desk.folder.exists()
