"""A known secret goes through every input that can hold one, well formed or not, and no message has it.

tests/controller/test_secrets.py follows it on to the cluster, the logs and the reports.
"""

import json
import os
import socket
import ssl
import time
import traceback
from functools import partial

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.doctor._redaction import Redactor
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils import _urls
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import FleetError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._downloads import artifacts
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._engine import health_gate_reader, webhook
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._helm import releases
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.client import Client
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._policy_files import read_policy_file
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.registry import DRIVER
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy_loader import read_policies
from support.builders import manifest, policy
from support.sites import Site, encoded

SECRET = "Zq7PLANTED"
# {at} is a server on loopback. So is the proxy, by which any other host would be reached.
FORMS = [
    *(f"http://me:{password}@{{at}}/a" for password in ("{s}", "Ab3x/{s}", "12/{s}", "{s}/x", "{s}?x", "{s}#x")),
    *(f"http://me:{password}@{{at}}/a" for password in ("[{s}]", "a@{s}", "{s} x", "{s}\nx", "{s}℀", "{s}%zz")),
    *(f"http://{{at}}/{rest}" for rest in ("{s}/a.tgz", "a/{s}", "a?token={s}", "a?{s}", "a#{s}", "{s} é")),
    *(
        f"{start}me:{{s}}@{{at}}/a"
        for start in ("", "//", "http:/", "http//", "htp://", " http://", "file://", "HTTP://")
    ),
    *("http://{s}@{at}/a", "http://{s}/x@{at}/a", "http://me:{s}/a", "http://me:{s}@/a", "{at}/a?token={s}"),
]


def echo(asked):
    """Says all that it was sent, in every place that it can."""
    said = f"{asked.path} {SECRET}"
    return 400, {"error": said if SECRET in asked.path else "no"}, {"reason": said}


@pytest.fixture(scope="module")
def site():
    with Site() as one:
        yield one


@pytest.fixture(autouse=True)
def _surroundings(site, monkeypatch):
    site.answer = echo
    for name in [name for name in os.environ if name.upper().endswith("_PROXY") or name == "TTFLEET_MIRROR"]:
        monkeypatch.delenv(name)
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, site.url)
    monkeypatch.setattr(artifacts, "_ATTEMPTS", 1)
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *_: None)  # slow, and no server here has TLS
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *_, **__: None)
    monkeypatch.setattr(socket, "getaddrinfo", partial(socket.getaddrinfo, flags=socket.AI_NUMERICHOST))  # no DNS


@pytest.fixture(params=FORMS)
def url(request, site):
    return request.param.format(s=SECRET, at=f"127.0.0.1:{site.port}")


def check(attempt, *, must_fail=False):
    """What it returns or raises, with every cause that a traceback would show."""
    try:
        said = repr(attempt())
        assert not must_fail
    except FleetError as error:
        said = f"{error}{'' if error.__suppress_context__ else error.__context__}"
    except Exception:
        pytest.fail(traceback.format_exc())
    assert SECRET.lower() not in said.lower()


def download(wanted, folder):
    return wanted.defect or artifacts.fetch_for(wanted, folder)


def gate_problem(url, folder):
    wanted = policy("driver", upgrade={"healthGates": [{"name": "g", "prometheus": {"url": url, "query": "up"}}]})
    health_gate_reader.GateWatch(folder, None, time.time).read_now([wanted])
    return wanted.defect, health_gate_reader.load(folder)


def config(cluster, user=None):
    return {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user or {}}],
    }


def call(options, folder):
    client = Client(options, str(folder))
    check(lambda: client.server)
    return client.get("/version", attempts=1)


def test_a_source_a_bundle_or_a_gate(url, tmp_path):
    for pinned in ({}, {"sha256": "0" * 64}):
        check(lambda pinned=pinned: download(policy("driver", source={"url": url, **pinned}), tmp_path))
    check(lambda: download(policy("firmware", bundleURL=url), tmp_path))
    check(lambda: artifacts.locate(DRIVER, "2.8.0", url, tmp_path).fetch(None, tmp_path), must_fail=True)  # a role's
    check(lambda: gate_problem(url, tmp_path))


def test_a_mirror(url, tmp_path, monkeypatch):
    monkeypatch.setenv("TTFLEET_MIRROR", url)
    check(lambda: download(policy("driver"), tmp_path), must_fail=True)
    check(lambda: _urls.shown(artifacts.location_of(policy("driver"))))


def test_a_webhook(url):
    check(lambda: webhook.Webhook(webhook.Receiver.at(url, "auto", "url"), print)._post("{}"))


def test_a_policy_files_name(url):
    check(lambda: read_policy_file(url), must_fail=True)


def test_an_api_server(url, site, tmp_path):
    site.answer = lambda _: (403, {})
    check(lambda: call({"host": url, "proxy": site.url}, tmp_path), must_fail=True)
    check(lambda: call({"kubeconfig": config({"server": url, "proxy-url": site.url})}, tmp_path), must_fail=True)


def test_a_proxy(url, site, tmp_path, monkeypatch):
    site.answer = lambda _: (407, {})
    check(lambda: call({"host": "api.example", "proxy": url}, tmp_path), must_fail=True)
    check(lambda: call({"kubeconfig": config({"server": "https://api.example", "proxy-url": url})}, tmp_path))
    monkeypatch.setenv("https_proxy", url)
    check(lambda: call({"host": "api.example"}, tmp_path), must_fail=True)
    check(lambda: download(policy("firmware", bundleURL="https://files.example/a"), tmp_path), must_fail=True)
    check(lambda: gate_problem("https://metrics.example", tmp_path))


def test_a_redirect(url, site, tmp_path):
    location = url.replace("\n", "").encode().decode("latin-1")
    site.answer = lambda asked: (302, b"", {"Location": location}) if "first" in asked.path else (404, b"")
    check(lambda: download(policy("firmware", bundleURL=f"{site.url}/first"), tmp_path), must_fail=True)
    check(lambda: gate_problem(f"{site.url}/first", tmp_path))


@pytest.mark.parametrize(
    "line",
    [
        *("source: {u}", "source: [{u}]", "source: {{url: [{u}]}}", "source: {{url:{u}}}", "source: {{sha256: '{u}'}}"),
        *("source: {{url: '{u}}}", 'source: {{url: "{u}\\q"}}', "source: {{url: {u}: x}}", "\tsource: {u}", "{u}"),
        *("source: {{url: !{s} }}", "source: {{url: *{s} }}", "source: {{url: !!int {s}}}", "source: !!set {{{s}}}"),
        *(
            "{u}: 1",
            "{u}: 1\n  {u}: 2",
            "paused: {u}",
            "upgradePolicy: {{healthGates: [{u}]}}",
            "nodeSelector: {{{u}: a}}",
        ),
        "upgradePolicy: {{healthGates: [{{name: a, prometheus: '{u}'}}]}}",
    ],
)
def test_a_slip_in_a_policy_file(line):
    head = "apiVersion: driver.tenstorrent.com/v1alpha1\nkind: TenstorrentDriverPolicy\nmetadata: {name: a}\nspec:\n"
    text = f"{head}  version: 2.8.0\n  nodeAffinity: {{}}\n  {line.format(u=f'https://me:{SECRET}@host/a', s=SECRET)}\n"
    check(lambda: read_policies(text.encode(), "fleet.yml"), must_fail=True)


def test_content_in_place_of_a_files_name(tmp_path):
    check(lambda: read_policy_file(json.dumps(manifest("driver", source={"url": f"https://h/{SECRET}"}))))
    text = json.dumps(config({"server": "https://127.0.0.1:1"}, {"token": SECRET}))
    check(lambda: call({"kubeconfig": text}, tmp_path), must_fail=True)
    check(lambda: call({"kubeconfig": SECRET + encoded(text)}, tmp_path), must_fail=True)


@pytest.mark.parametrize(
    "user",
    [
        *({"token": token} for token in (SECRET, f"{SECRET}\nx", f"{SECRET}€", [SECRET], {SECRET: 1})),
        {"username": "me", "password": f"{SECRET}€"},
        {"client-certificate-data": SECRET, "client-key-data": SECRET},
        {"client-certificate": f"-----BEGIN\n{SECRET}", "client-key": SECRET},
        {"exec": SECRET},
        {"exec": {"apiVersion": "v", "command": "echo", "args": [SECRET]}},
        {"exec": {"apiVersion": "v", "command": "sh", "args": ["-c", 'echo "$0" >&2; exit 1', SECRET]}},
        {"auth-provider": {"name": "oidc", "config": {"id-token": SECRET}}},
    ],
)
def test_a_kubeconfigs_user(user, site, tmp_path, capfd, caplog):
    site.answer = lambda _: (401, {"message": SECRET})
    check(lambda: call({"kubeconfig": config({"server": site.url}, user)}, tmp_path), must_fail=True)
    check(lambda: (capfd.readouterr(), caplog.text))


@pytest.mark.parametrize("value", ["'{}", "*{}", "!{} x", "{}: a: b", "!!int {}"])
def test_a_slip_in_a_kubeconfig_or_in_the_charts_values(value, tmp_path):
    (tmp_path / "file").write_text(f"token: {value.format(SECRET)}\n")
    check(lambda: call({"kubeconfig": str(tmp_path / "file")}, tmp_path), must_fail=True)
    check(lambda: releases.read_values(str(tmp_path / "file")), must_fail=True)


def test_what_must_gather_makes_of_it(url):
    def pod(name, value):
        return {"env": [{"name": name, "value": value}]}

    gate = {"healthGates": [{"prometheus": {"url": url}}]}
    for item in (
        *({"spec": spec} for spec in ({"bundleURL": url}, {"source": {"url": url}}, gate)),
        *(pod(name, url) for name in ("TTFLEET_MIRROR", "HTTPS_PROXY", "TTFLEET_WEBHOOK_URL")),
        pod("TTFLEET_ORDER", json.dumps({"inputs": {"url": url}})),
    ):
        check(lambda item=item: Redactor().data(item))
