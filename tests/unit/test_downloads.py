import hashlib
import io
import tarfile

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab import _mirror, _programs
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import InputError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import archives
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._downloads import artifacts
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._downloads.mirror_index import artifact_name
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.registry import DRIVER
from support.builders import policy
from support.sites import Authority, Site


@pytest.fixture
def mirror(tmp_path, serve, monkeypatch):
    _mirror.fill(tmp_path / "mirror")
    url, requests = serve(tmp_path / "mirror")
    monkeypatch.setenv("TTFLEET_MIRROR", f"{url}/")
    return url, requests


def test_the_default_locations_are_the_vendors(monkeypatch):
    monkeypatch.delenv("TTFLEET_MIRROR", raising=False)
    assert [artifacts.default_location(policy(kind).kind, "1.2.3") for kind in ("driver", "firmware")] == [
        "https://github.com/tenstorrent/tt-kmd/archive/refs/tags/ttkmd-1.2.3.tar.gz",
        "https://github.com/tenstorrent/tt-system-firmware/releases/download/v1.2.3/fw_pack-1.2.3.fwbundle",
    ]


def test_a_file_is_downloaded_once(mirror, tmp_path):
    wanted = policy("driver", source={"sha256": hashlib.sha256(_mirror.driver_source("2.8.0")).hexdigest().upper()})
    assert artifacts.fetch_for(wanted, tmp_path) == artifacts.fetch_for(wanted, tmp_path)
    assert [request.path for request in mirror[1]] == ["/SHA256SUMS", "/ttkmd-2.8.0.tar.gz"]


@pytest.mark.parametrize(
    ("kind", "spec", "message"),
    [
        ("driver", {"version": "9.9.9"}, "spec.version: cannot download .* HTTP 404"),
        ("driver", {"source": {"sha256": "0" * 64}}, "spec.source.sha256: wrong checksum"),
        ("firmware", {"bundleSHA256": "0" * 64}, "spec.bundleSHA256: wrong checksum"),
        ("firmware", {"bundleURL": "/fw_pack-19.7.0.fwbundle"}, "spec.bundleURL: .* manifest says 19.7.0.0"),
        ("firmware", {"bundleURL": "/ttkmd-2.8.0.tar.gz"}, "spec.bundleURL: .* no ./manifest.json"),
        ("firmware", {"bundleURL": "/"}, "spec.bundleURL: .* not a whole gzipped tar"),
        ("firmware", {"readbackVersion": "19.8.0.1"}, "spec.readbackVersion: .* must read back 19.8.0.1"),
    ],
)
def test_a_bad_download_names_the_field(mirror, tmp_path, kind, spec, message):
    spec = {key: mirror[0] + value if key == "bundleURL" else value for key, value in spec.items()}
    with pytest.raises(InputError, match=message):
        artifacts.fetch_for(policy(kind, **spec), tmp_path)


def test_downloads_pass_the_proxy(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", mirror[0])
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match="404"):
        artifacts.fetch_for(policy("firmware", bundleURL="http://127.0.0.2:1/fw"), tmp_path)
    assert [request.path for request in mirror[1]] == [f"{mirror[0]}/SHA256SUMS", "http://127.0.0.2:1/fw"]


def test_credentials_in_a_url_are_sent_and_never_shown(mirror, tmp_path):
    url = mirror[0].replace("//", "//user:hunter2@") + "/missing?token=hunter2"
    with pytest.raises(InputError, match="404") as caught:
        artifacts.fetch(url, None, tmp_path)
    assert "hunter2" not in str(caught.value)
    assert mirror[1][0].headers["Authorization"].startswith("Basic ")


class TestPlainHttp:
    """files.example is reached through a proxy on loopback, which answers for it."""

    SOURCE, URL = _mirror.driver_source("2.8.0"), "http://files.example/own.tgz"
    SUM = hashlib.sha256(SOURCE).hexdigest()

    @pytest.fixture
    def web(self, monkeypatch):
        with Site(lambda _: (200, self.SOURCE)) as proxy:
            for name in ("no_proxy", "NO_PROXY", "TTFLEET_MIRROR"):
                monkeypatch.delenv(name, raising=False)
            monkeypatch.setenv("http_proxy", proxy.url)
            yield proxy

    @pytest.mark.parametrize(
        "url", [URL, "HTTP://files.example/a", "http://127.0.0.1@files.example/a", "http://localhost.example/a"]
    )
    def test_without_a_checksum_it_is_not_even_fetched(self, web, tmp_path, url):
        for wanted in (policy("driver", source={"url": url}), policy("firmware", bundleURL=url)):
            with pytest.raises(InputError, match=r"spec\.(source.url|bundleURL): .* plain http and has no checksum"):
                artifacts.fetch_for(wanted, tmp_path)
        assert not web.requests

    @pytest.mark.parametrize("source", [{"url": URL, "sha256": SUM}, {"url": "http://localhost:1/a"}])
    def test_a_checksum_or_loopback_makes_it_safe(self, web, tmp_path, source):
        assert artifacts.fetch_for(policy("driver", source=source), tmp_path).read_bytes() == self.SOURCE

    @pytest.mark.parametrize("listed", ["own.tgz", artifact_name(DRIVER, "2.8.0", URL)])
    def test_so_does_a_mirrors_index(self, web, tmp_path, monkeypatch, listed):
        index = f"{self.SUM}  {listed}\n".encode()
        web.answer = lambda asked: (200, index if asked.path.endswith("SUMS") else self.SOURCE)
        monkeypatch.setenv("TTFLEET_MIRROR", "http://files.example")
        assert artifacts.fetch_for(policy("driver", source={"url": self.URL}), tmp_path).read_bytes() == self.SOURCE

    def test_https_may_redirect_to_it_only_with_a_checksum(self, web, tmp_path, monkeypatch):
        authority = Authority()
        (tmp_path / "ca.crt").write_text(authority.pem)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with Site(lambda _: (302, b"", {"Location": self.URL}), authority.server(tmp_path)) as site:
            url = site.url.replace("//", "//me:pass@")
            assert artifacts.fetch_for(policy("driver", source={"url": url, "sha256": self.SUM}), tmp_path).exists()
            with pytest.raises(InputError, match="redirects to plain http and has no checksum"):
                artifacts.fetch_for(policy("driver", source={"url": url}), tmp_path)
        assert [one.headers["Authorization"] for one in web.requests] == [None]

    def test_a_stored_policy_stays_valid_so_that_nodes_that_are_done_stay_so(self):
        assert policy("driver", file="", source={"url": self.URL}).defect is None


@pytest.mark.parametrize("name", ["../outside", "/outside", "a/../../outside"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name):
    (tmp_path / "bad").write_bytes(_mirror.archive({"fine": "", name: "x"}))
    with pytest.raises(InputError, match="points outside"):
        archives.unpack(tmp_path / "bad", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_archives_links_are_not_followed(tmp_path):
    with tarfile.open(tmp_path / "bad", "w:gz") as tar:
        link = tarfile.TarInfo("door")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo("door/file"), io.BytesIO())
    archives.unpack(tmp_path / "bad", tmp_path / "out")
    assert not (tmp_path / "file").exists()


def test_an_archive_cannot_expand_without_bound(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_BYTES", 1000)
    (tmp_path / "big").write_bytes(_mirror.archive({"zeros": "0" * 1001}))
    with pytest.raises(InputError, match="holds over"):
        archives.unpack(tmp_path / "big", tmp_path / "out")


class TestTheLabsPrograms:
    @pytest.fixture
    def releases(self, tmp_path, serve, monkeypatch):
        folder = tmp_path / "releases"

        def publish(path, content, sums, line="{digest}  {name}\n"):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
            text = line.format(digest=hashlib.sha256(content).hexdigest(), name=(folder / path).name)
            (folder / path).with_name(sums).write_text(text)

        for name in _programs.PROGRAMS[1:5]:
            path = f"dl.k8s.io/release/v{_programs.KUBERNETES}/bin/linux/amd64/{name}"
            publish(path, name.encode(), f"{name}.sha256", "{digest}")
        etcd, helm = f"etcd-v{_programs.ETCD}-linux-amd64", f"helm-v{_programs.HELM}-linux-amd64.tar.gz"
        content = _mirror.archive({f"{etcd}/etcdctl": "no", f"{etcd}/etcd": "etcd"})
        path = f"github.com/etcd-io/etcd/releases/download/v{_programs.ETCD}/{etcd}.tar.gz"
        publish(path, content, "SHA256SUMS", "0000  another.zip\n{digest}  {name}\n")
        publish(f"get.helm.sh/{helm}", _mirror.archive({"linux-amd64/helm": "helm"}), f"{helm}.sha256sum")
        (tmp_path / "bin").mkdir()
        monkeypatch.setattr("platform.machine", lambda: "x86_64")
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        url, requests = serve(folder)
        monkeypatch.setenv("TTFLEET_LAB_RELEASES", url)
        return folder, requests

    def test_they_come_from_the_official_releases_once(self, releases):
        found = _programs.find_programs()
        assert {name: path.read_text() for name, path in found.items()} == {name: name for name in _programs.PROGRAMS}
        assert all(path.stat().st_mode & 0o100 for path in found.values())
        releases[1].clear()
        assert (_programs.find_programs(), releases[1]) == (found, [])

    def test_path_comes_first_and_a_failing_conda_is_passed_over(self, releases, tmp_path):
        for name in ("helm", "conda"):
            (tmp_path / "bin" / name).write_text("#!/bin/sh\nexit 1\n")
            (tmp_path / "bin" / name).chmod(0o755)
        found = _programs.find_programs()
        assert (found["helm"], found["etcd"].read_text()) == (tmp_path / "bin/helm", "etcd")

    def test_a_wrong_checksum_installs_nothing(self, releases, tmp_path):
        next(releases[0].rglob("kube-apiserver")).write_text("tampered")
        with pytest.raises(InputError, match="wrong checksum"):
            _programs.find_programs()
        assert not list((tmp_path / "cache").rglob("kube-apiserver"))
