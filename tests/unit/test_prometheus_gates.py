"""Reading a Prometheus gate: partial answers, and the token and authority from a Secret."""

import time
from contextlib import ExitStack

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._engine import health_gate_reader
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.client import Client
from support.builders import policy
from support.sites import Authority, Site, encoded

ONE = {"status": "success", "data": {"resultType": "vector", "result": [{"metric": {}, "value": [0, "1"]}]}}
AUTHORITY, TOKEN = Authority(), "reader-t0ken"


def problem(folder, url, client=None, options=None, **more):
    gate = {"name": "g", "prometheus": {"url": url, "query": "absent(ALERTS)", **more}}
    wanted = policy("driver", upgrade={"healthGates": [gate]})
    health_gate_reader.GateWatch(folder, client, time.time, **options or {}).read_now([wanted])
    return health_gate_reader.load(folder)[wanted.health_gates[0].id].problem


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({}, ""),
        ({"warnings": [], "infos": ["a hint"], "isPartial": False}, ""),
        ({"warnings": ["PromQL info: metric might not be a counter"]}, ""),
        ({"warnings": ["PromQL info: a hint", "No StoreAPIs matched for this query"]}, "No StoreAPIs matched"),
        ({"isPartial": True}, "part of its data"),
        ({"status": "error", "error": "a store timed out"}, "a store timed out"),
        ({"warnings": [{}]}, "does not answer like Prometheus"),
    ],
)
def test_an_answer_from_part_of_the_data_closes_the_gate(tmp_path, more, said):
    with Site(lambda _: (200, ONE | more)) as site:
        found = problem(tmp_path, site.url)
    assert said in found if said else not found


class TestWithASecret:
    @pytest.fixture
    def ask(self, tmp_path):
        def secret(asked):
            is_there = asked.path == "/api/v1/namespaces/ops/secrets/reader"
            return (200, {"data": {key: encoded(one) for key, one in self.data.items()}}) if is_there else (404, {})

        def ask(name="reader"):
            client = Client({"host": api.url}, str(tmp_path))
            return problem(tmp_path, self.site.url, client, {"namespace": "ops"}, secretRef={"name": name})

        self.data = {"token": f"{TOKEN}\n", "ca.crt": AUTHORITY.pem}
        with ExitStack() as self.stack:
            api = self.stack.enter_context(Site(secret))
            self.site = self.stack.enter_context(Site(lambda _: (200, ONE), AUTHORITY.server(tmp_path)))
            yield ask

    def test_its_token_and_authority_are_used_and_read_again(self, ask):
        assert ask() == ""
        self.data["token"] = "rotated"
        assert ask() == ""
        assert [one.headers["Authorization"] for one in self.site.requests] == [f"Bearer {TOKEN}", "Bearer rotated"]

    @pytest.mark.parametrize(
        ("data", "said"),
        [
            ({"token": TOKEN}, "certificate verify failed"),
            ({"token": TOKEN, "ca.crt": Authority().pem}, "certificate verify failed"),
            ({"token": TOKEN, "ca.crt": TOKEN}, "not a certificate in PEM"),
            ({"token": f"{TOKEN}\nmore"}, "must hold only the token"),
            ({"password": TOKEN}, "has neither token nor ca.crt"),
        ],
    )
    def test_one_that_will_not_do_closes_the_gate(self, ask, data, said):
        self.data = data
        found = ask()
        assert (said in found, TOKEN in found, self.site.requests) == (True, False, [])

    def test_so_does_one_that_is_missing(self, ask, tmp_path):
        assert ask("other") == "its Secret ops/other does not exist"
        assert "no cluster" in problem(tmp_path, self.site.url, secretRef={"name": "reader"})

    def test_the_token_follows_a_redirect_only_to_the_same_server(self, ask, tmp_path):
        other = self.stack.enter_context(Site(lambda _: (200, ONE), AUTHORITY.server(tmp_path)))
        self.site.answer = lambda asked: (307, b"", {"Location": other.url if asked.path == "/moved" else "/moved"})
        assert ask() == ""
        sent = [one.headers["Authorization"] for one in (*self.site.requests, *other.requests)]
        assert sent == [f"Bearer {TOKEN}", f"Bearer {TOKEN}", None]

    def test_a_redirect_to_plain_http_is_not_followed(self, ask, monkeypatch):
        proxy = self.stack.enter_context(Site(lambda _: (200, ONE)))
        monkeypatch.setenv("http_proxy", proxy.url)
        self.site.answer = lambda _: (302, b"", {"Location": "http://metrics.example/"})
        assert ("redirects to plain http" in ask(), proxy.requests) == (True, [])

    @pytest.mark.parametrize("status", [200, 400, 401])
    def test_a_server_that_says_the_token_back_is_not_quoted(self, ask, status):
        self.site.answer = lambda _: (status, {"error": f"bad {TOKEN}", "warnings": [f"bad {TOKEN}"]})
        found = ask()
        assert (bool(found), TOKEN in found) == (True, False)
