"""Each kubeconfig brings ttfleet to the same server, as the same user, as it brings the real kubectl."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._programs import find_programs
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import FleetError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube import connection
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.client import Client
from support.sites import Authority, Site, Socks, encoded

EXEC = "client.authentication.k8s.io/v1"
PAST, FUTURE = "2001-01-01T00:00:00Z", "2201-01-01T00:00:00Z"
LOGIN = "me:p%40ss%2F"


def who(asked):
    names = sorted({name for name in asked.headers if name.lower().startswith(("impersonate-", "authorization"))})
    return {"path": asked.path, "certificate": asked.certificate} | {
        name.lower(): asked.headers.get_all(name) for name in names
    }


class Desk:
    """A user's home, and an API server that answers with whom it takes the caller for."""

    def __init__(self, folder, stack, monkeypatch):
        self.folder, self.stack, self.setenv, self.authority = folder, stack, monkeypatch.setenv, Authority()
        self.program = find_programs()["kubectl"]
        for name in list(os.environ):
            if name.upper().endswith("_PROXY") or name.startswith("K8S_"):
                monkeypatch.delenv(name)
        self.setenv("HOME", str(folder))
        self.setenv("KUBECONFIG", str(folder / "kube/config"))
        monkeypatch.chdir(folder)
        self.api = self.serve("127.0.0.1", "api.example")

    def serve(self, *hosts, authority=None):
        tls = (authority or self.authority).server(self.folder, *hosts)
        return self.stack.enter_context(Site(lambda asked: (200, who(asked)), tls))

    def proxy(self, tls=None):
        wanted = f"Basic {encoded('me:p@ss/')}"
        proxy = Site(lambda asked: (200 if asked.headers["Proxy-Authorization"] == wanted else 407, b""), tls)
        return self.stack.enter_context(proxy)

    def put(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o700)

    def configure(self, cluster=None, user=None, *, file="kube/config", name="c", **top):
        usual = {"server": self.api.url, "certificate-authority-data": encoded(self.authority.pem)}
        config = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": usual | (cluster or {})}],
            "users": [{"name": name, "user": user or {"token": "t"}}],
        }
        self.put(file, json.dumps(config | top))

    def plugin(self, *statuses, **more):
        """Answers with each status in turn, and then always with the last."""
        for number, status in enumerate(statuses):
            self.put(f"answers/{number}", json.dumps({"apiVersion": EXEC, "kind": "ExecCredential", "status": status}))
        script = 'echo "$KUBERNETES_EXEC_INFO $1 $TEAM" >told; set -- answers/*; cat $1; [ $# = 1 ] || rm $1'
        self.put("kube/login", f"#!/bin/sh\n{script}\n")
        return {"exec": {"apiVersion": EXEC, "command": "./login", "interactiveMode": "Never", **more}}

    def certificate(self, name):
        return dict(zip(("clientCertificateData", "clientKeyData"), self.authority.issue(name), strict=True))

    def kubectl(self):
        done = subprocess.run([self.program, "get", "--raw", "/who"], capture_output=True, stdin=subprocess.DEVNULL)
        return None if done.returncode else json.loads(done.stdout)

    def client(self):
        return Client(connection.resolve({}), str(self.folder))

    def agreed(self, proxy=None, *, is_used=True):
        theirs = self.kubectl()
        assert theirs, "kubectl cannot use it"
        tunnels = len(proxy.requests) if proxy else 0
        assert self.client().get("/who", attempts=1) == theirs
        assert proxy is None or (tunnels > 0) == (len(proxy.requests) > tunnels) == is_used
        return theirs


@pytest.fixture
def desk(tmp_path, monkeypatch):
    with ExitStack() as stack:
        yield Desk(tmp_path, stack, monkeypatch)


@pytest.mark.parametrize(
    ("cluster", "user"),
    [
        pytest.param({}, {"token": "t"}, id="old-authority"),
        pytest.param({}, {"username": "me", "password": "päss"}, id="basic"),
        pytest.param({}, {"token": "t", "as": "zoë", "as-groups": ["a", "b,c"], "as-uid": "7"}, id="as"),
        pytest.param({}, {"token": "t", "as": "x", "as-user-extra": {"acme.com/team": ["a", "b"]}}, id="as-extra"),
        pytest.param({}, {"tokenFile": "token"}, id="token-file"),
        pytest.param({}, {"tokenFile": "token", "token": "stale"}, id="token-and-file"),
        pytest.param({}, {"client-certificate": "me.crt", "client-key": "me.key", "token": "t"}, id="relative-paths"),
        pytest.param(
            {"certificate-authority-data": "", "certificate-authority": "../kube/ca.crt"}, {}, id="blank-data"
        ),
        pytest.param({"certificate-authority-data": None, "insecure-skip-tls-verify": True}, {}, id="insecure"),
        pytest.param({}, {"token": "t", "exec": None, "as": "", "username": ""}, id="blank-fields"),
    ],
)
def test_the_same_user(desk, cluster, user):
    files = ["from-file\n", desk.authority.pem, *desk.authority.issue("me")]
    for name, text in zip(("token", "ca.crt", "me.crt", "me.key"), files, strict=True):
        desk.put(f"kube/{name}", text)
    desk.configure(cluster, user)
    assert desk.agreed()["authorization"]


def test_a_server_with_a_path(desk):
    desk.configure({"server": f"{desk.api.url}/k8s/clusters/c-1/"})
    # With --raw, kubectl leaves the prefix out.
    subprocess.run([desk.program, "version"], capture_output=True)
    assert desk.client().get("/version")["path"] == desk.api.requests[0].path.partition("?")[0]


def test_tls_server_name(desk):
    desk.configure({"server": desk.serve("kubernetes").url, "tls-server-name": "kubernetes"})
    desk.agreed()


def test_an_intermediate_authority(desk):
    middle = Authority("middle", desk.authority)
    desk.configure({"server": desk.serve(authority=middle).url, "certificate-authority-data": encoded(middle.pem)})
    desk.agreed()


@pytest.mark.parametrize(
    ("cluster", "user"),
    [
        ({"certificate-authority-data": encoded(Authority().pem)}, {}),
        ({"tls-server-name": "other"}, {}),
        ({}, {"token": "t", "as-groups": ["a"]}),
        ({}, {"exec": {"apiVersion": EXEC, "command": "false", "interactiveMode": "Never"}}),
        ({}, {"exec": {"apiVersion": EXEC, "command": "./missing", "interactiveMode": "Never"}}),
    ],
)
def test_what_kubectl_refuses_reaches_no_server(desk, cluster, user):
    desk.configure(cluster, user)
    with pytest.raises(FleetError):
        desk.client().get("/who", attempts=1)
    assert (desk.kubectl(), desk.api.requests) == (None, [])


def test_of_merged_files_the_first_wins(desk):
    desk.put("empty", "")
    desk.put("two/token", "second")
    desk.configure(file="one", name="a", users=[])
    desk.configure({"server": "https://127.0.0.1:1"}, {"tokenFile": "token"}, file="two/config", name="a")
    desk.configure(file="three", name="b")
    desk.setenv("KUBECONFIG", "missing::empty:one:two/config:three")
    assert desk.agreed()["authorization"] == ["Bearer second"]


@pytest.mark.parametrize("host", ["127.0.0.1", "api.example"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_url_with_a_password_is_used_whatever_no_proxy_says(desk, host, scheme):
    proxy = desk.proxy(desk.authority.server(desk.folder) if scheme == "https" else None)
    desk.setenv("NO_PROXY", "*")
    desk.configure(
        {"server": f"https://{host}:{desk.api.port}", "proxy-url": f"{scheme}://{LOGIN}@127.0.0.1:{proxy.port}"}
    )
    desk.agreed(proxy)


@pytest.mark.parametrize(("host", "is_used"), [("127.0.0.1", False), ("api.example", True)])
@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_proxy_in_the_environment(desk, host, is_used, scheme):
    proxy = desk.proxy()
    desk.setenv("HTTPS_PROXY", f"{scheme}{LOGIN}@127.0.0.1:{proxy.port}")
    desk.configure({"server": f"https://{host}:{desk.api.port}"})
    desk.agreed(proxy, is_used=is_used)


def test_socks5(desk):
    with Socks() as proxy:
        desk.configure(
            {"server": f"https://api.example:{desk.api.port}", "proxy-url": f"socks5://{LOGIN}@127.0.0.1:{proxy.port}"}
        )
        desk.agreed(proxy)
    assert set(proxy.requests) == {("me", "p@ss/", "api.example")}


def test_a_plugin_is_told_the_same_and_may_give_a_token_with_a_certificate(desk):
    options = {"args": ["arg"], "env": [{"name": "TEAM", "value": "ml"}], "provideClusterInfo": True}
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    desk.configure({"extensions": [extension]}, desk.plugin({"token": "t", **desk.certificate("me")}, **options))

    def told():
        info, *words = (desk.folder / "told").read_text().rsplit(maxsplit=2)
        return json.loads(info), words

    theirs, to_theirs = desk.kubectl(), told()
    assert (desk.client().get("/who"), told()) == (theirs, to_theirs)
    assert (theirs["certificate"], theirs["authorization"]) == ("me", ["Bearer t"])


@pytest.mark.parametrize("kind", ["token", "certificate"])
@pytest.mark.parametrize("expires", [PAST, FUTURE, None])
def test_a_plugin_runs_again_when_its_answer_has_expired_or_is_refused(desk, kind, expires):
    old, new = ({"token": name} if kind == "token" else desk.certificate(name) for name in ("old", "new"))
    desk.configure(user=desk.plugin({**old, "expirationTimestamp": expires}, new))
    client = desk.client()
    assert "old" in str(client.get("/who"))
    if expires != PAST:
        assert "old" in str(client.get("/who"))
        desk.api.answer = lambda asked: (401, {}) if "old" in str(who(asked)) else (200, who(asked))
    assert client.get("/who") == desk.kubectl()


def test_the_older_oidc_provider(desk):
    token = ".".join(encoded(json.dumps(part)).rstrip("=") for part in ({}, {"exp": 7258118400}, "s"))
    settings = {"id-token": token, "client-id": "c", "idp-issuer-url": desk.api.url}
    desk.configure(user={"auth-provider": {"name": "oidc", "config": settings}})
    assert desk.agreed()["authorization"] == [f"Bearer {token}"]
