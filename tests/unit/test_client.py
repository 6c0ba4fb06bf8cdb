"""The API client's manners: Retry-After, and credentials shared between a playbook's workers."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import InputError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube import client, connection, kubeconfig, transport


@pytest.fixture
def api():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.tokens.append(self.headers["Authorization"])
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(b"{}")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.statuses, server.tokens, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "waits"), [("/nodes", [7]), ("/pods/a/eviction", []), ("/pods/a/eviction?dryRun=All", [])]
)
def test_retry_after_holds_back_the_next_call_too(api, tmp_path, monkeypatch, path, waits):
    slept, asking = [], client.Client({"host": api.url}, str(tmp_path))
    monkeypatch.setattr(client.time, "sleep", slept.append)
    api.statuses += [429]
    with pytest.raises(client.ApiError, match="429"):
        asking.get(path, attempts=1)
    assert (asking.get("/other"), list(map(round, slept))) == ({}, waits)


def test_a_credential_plugin_runs_once_for_many_workers_and_again_when_it_is_refused(api, tmp_path):
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "T"}}
    runs = tmp_path / "runs"
    script = (
        f"log = open({str(runs)!r}, 'a'); log.write('x'); print({json.dumps(answer)!r}.replace('T', str(log.tell())))"
    )
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": api.url}}],
        "users": [
            {
                "name": "u",
                "user": {
                    "exec": {"apiVersion": answer["apiVersion"], "command": sys.executable, "args": ["-c", script]}
                },
            }
        ],
    }
    workers = [client.Client({"kubeconfig": config}, str(tmp_path), shared=True) for _ in range(3)]
    for worker in workers[1:]:
        worker.get("/")
    api.statuses += [401, 200, 401]
    for worker in workers[1:]:
        worker.get("/")
    assert api.tokens == [f"Bearer {number}" for number in (1, 1, 1, 2, 1, 2)]


def config_for(server, **cluster):
    return {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server, **cluster}}],
        "users": [{"name": "u", "user": {"token": "mine"}}],
    }


def test_a_run_keeps_to_its_cluster_when_the_kubeconfig_is_switched_to_another(api, tmp_path):
    path, other = tmp_path / "config", config_for("http://127.0.0.1:1")
    path.write_text(json.dumps(config_for(api.url)))
    client.Client({"kubeconfig": str(path)}, str(tmp_path), shared=True)
    other["users"][0]["user"]["token"] = "theirs"
    path.write_text(json.dumps(other))
    api.statuses += [401]
    with pytest.raises(client.ApiError, match="does not accept"):
        client.Client({"kubeconfig": str(path)}, str(tmp_path), shared=True).get("/")
    assert api.tokens == ["Bearer mine"]


def test_a_kubeconfigs_token_is_kept_from_plain_http_beyond_loopback(api, tmp_path):
    client.Client({"kubeconfig": config_for("http://api.example", **{"proxy-url": api.url})}, str(tmp_path)).get("/")
    assert api.tokens == [None]


def test_a_pods_token_is_read_again_when_it_has_been_rotated(api, tmp_path):
    config = config_for(api.url)
    config["users"][0]["user"] = {"tokenFile": str(tmp_path / "token")}
    (tmp_path / "token").write_text("old")
    asking = client.Client({"kubeconfig": config}, str(tmp_path))
    (tmp_path / "token").write_text("new")
    api.statuses += [401]
    asking.get("/")
    assert api.tokens == ["Bearer old", "Bearer new"]


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_direct"),
    [
        ("https://api.corp.example", "", False),
        ("https://127.0.0.2", "", True),
        *(
            ("https://api.corp.example", entry, True)
            for entry in ("*", "a, CORP.example", ".corp.example", "*.example")
        ),
        ("https://api.corp.example", "orp.example", False),
        ("https://corp.example", ".corp.example", False),
        ("https://corp.example:6443", "corp.example:6443", True),
        ("https://corp.example:6443", "corp.example:443", False),
        ("https://10.1.2.3:6443", "10.0.0.0/8", True),
        ("https://10.1.2.3:6443", "10.0.0.0/16", False),
        ("https://[fd00::1]:6443", "[fd00::1]:6443", True),
        ("https://[fd00::1]:6443", "fd00::/64", True),
    ],
)
def test_no_proxy_is_read_as_go_reads_it(monkeypatch, server, no_proxy, is_direct):
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    assert transport.proxy_for(server, kubeconfig.Context(""), {}) == ("" if is_direct else "http://127.0.0.1:3128")


@pytest.mark.parametrize("option", ["kubeconfig", "context", "host", "impersonate_user"])
def test_an_empty_option_does_not_mean_the_default_cluster(option):
    with pytest.raises(InputError, match=f"{option} is empty"):
        connection.resolve({option: ""})


def test_dev_null_means_no_cluster_though_there_is_a_default_one(tmp_path, monkeypatch):
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", "/dev/null")
    assert connection.resolve({}) == {}
