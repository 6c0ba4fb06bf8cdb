"""What must-gather keeps out, what it keeps in, and its limits."""

import base64
import io
import json
import tarfile
from types import SimpleNamespace

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.doctor import _archive, _pod_logs
from ansible_collections.ttfleet.tenstorrent.apps.doctor._archive import Archive, private_file
from ansible_collections.ttfleet.tenstorrent.apps.doctor._redaction import Redactor
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.client import ApiError

KEY = "-----BEGIN RSA PRIVATE KEY-----\nPLANTED\n-----END RSA PRIVATE KEY-----"


def unpacked(archive):
    stream = io.BytesIO()
    archive.write(stream, {})
    with tarfile.open(fileobj=io.BytesIO(stream.getvalue())) as packed:
        return {one.name.partition("/")[2]: packed.extractfile(one).read().decode() for one in packed}


@pytest.mark.parametrize(
    "text",
    [
        "via http://me:PLANTED@proxy:3128, it failed",
        "http://me:PLANTED/with?odd#signs@proxy",
        "http://me:a@PLANTED@proxy",
        "socks5h://PLANTED@proxy",
        "HTTPS_PROXY=me:PLANTED@proxy:3128",
        "https://files/fw_pack-19.8.0.fwbundle?X-Amz-Signature=PLANTED",
        "https://files/x?sig=a@PLANTED",
        "https://files/PLANTED/ttkmd-2.8.0.tar.gz",
        "cannot post to https://hooks.example/services/T0/B0/PLANTED.",
        r'{"url": "https:\/\/me:PLANTED@files\/x"}',
        "Authorization: Bearer PLANTED",
        "sent bearer PLANTED-123",
        "ansible_become_pass=PLANTED other=1",
        'msg="{\\"api_key\\": \\"a PLANTED\\"}"',
        "{'password': 'a PLANTED'}",
        "client-key-data: PLANTED",
        "password:   PLANTED",
        '{"auths": {"registry": {"auth": "PLANTED"}}}',
        "GET /bundles/x?sv=1&sig=PLANTED failed",
        "kubectl --token PLANTED get",
        "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJ4In0.PLANTED",
        "ghp_PLANTED0123456789",
        KEY,
        json.dumps({"msg": KEY}),
        KEY.rpartition("\n")[0],
        f"{'PLANTED/' * 8}\n-----END PRIVATE KEY-----",
        "LS0tLS1CRUdJTiBQLANTED",
    ],
)
def test_text_that_is_shaped_like_a_secret_goes(text):
    assert "LANTED" not in Redactor().text(text)


@pytest.mark.parametrize(
    "text",
    [
        "cannot download https://files:8443/ttkmd-2.8.0.tar.gz: HTTP 404 Not Found",
        f"registry.example.com/ttfleet:0.1.0@sha256:{'a' * 64}",
        "ab" * 32,
        'secret "signing" not found; unauthorized: basic checks passed',
        "0000:01:00.0 did not return; see /var/lib/ttfleet/flash.log",
        "file:///srv/mirror/ttkmd-2.8.0.tar.gz",
    ],
)
def test_ordinary_text_stays(text):
    assert Redactor().text(text) == text


@pytest.mark.parametrize(
    "data",
    [
        {"env": [{"name": "ANYTHING", "value": "PLANTED"}]},
        {"env": [{"name": "https_proxy", "value": "http://me:a PLANTED@proxy"}]},
        {"env": [{"name": "TTFLEET_ORDER", "value": json.dumps({"inputs": {"url": "https://files/x?PLANTED"}})}]},
        {"httpHeaders": [{"name": "X-Anything", "value": "PLANTED"}]},
        {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "PLANTED", "example.com/x": "PLANTED"}},
        {"annotations": {"ttfleet.io/driver-status": json.dumps({"message": "http://me:PLANTED@proxy"})}},
        {"args": ["--password", "PLANTED", "--token=PLANTED"]},
        {"csi": {"volumeAttributes": {"anything": "PLANTED"}}},
        {"labels": {"example.com/token": "PLANTED"}},
        {"message": json.dumps({"reading": "PLANTED"})},
    ],
)
def test_where_people_put_secrets_only_the_harmless_stays(data):
    assert "PLANTED" not in json.dumps(Redactor().data(data))


@pytest.mark.parametrize("form", ["http://me:{}@proxy:3128", "me:{}@proxy"])
@pytest.mark.parametrize("password", ['a"PLANTED', "a'PLANTED", "a<PLANTED", "a PLANTED", "a@PLANTED/x"])
def test_a_proxys_password_goes_whatever_signs_it_has(form, password):
    in_pod, in_shell = Redactor(), Redactor()
    assert "LANTED" not in json.dumps(in_pod.data({"env": [{"name": "HTTPS_PROXY", "value": form.format(password)}]}))
    in_shell.learn_environment({"https_proxy": form.format(password)})
    assert [one.again(f"tried {password}") for one in (in_pod, in_shell)] == ["tried REDACTED"] * 2


def test_a_secret_that_is_met_later_is_taken_from_an_earlier_log_in_each_of_its_forms():
    redactor = Redactor()
    redactor.learn_environment({"MY_TOKEN": "of-this-shell", "HOME": "/home/someone"})
    archive, login = Archive(redactor), base64.b64encode(b"me:open/sesame").decode()
    archive.add_text("log", f"open/sesame open%2Fsesame {login} of-this-shell T0-hook-secret /home/someone n1")
    env = {"HTTP_PROXY": "http://me:open%2Fsesame@proxy", "TTFLEET_WEBHOOK_URL": "https://chat/hooks/T0-hook-secret"}
    archive.add("pod", {"env": [{"name": name, "value": value} for name, value in {**env, "NODE_NAME": "n1"}.items()]})
    parts = unpacked(archive)
    assert parts["log"].replace("=", "").split() == [*["REDACTED"] * 5, "/home/someone", "n1"]
    assert [one["value"] for one in json.loads(parts["pod"])["env"]] == ["http://REDACTED@proxy", "REDACTED", "n1"]


def test_lists_and_logs_end_at_their_limits_and_the_summary_says_so(monkeypatch):
    monkeypatch.setattr(_archive, "MOST_LIST_BYTES", 100)
    monkeypatch.setattr(_pod_logs, "MOST_BYTES", 20)
    monkeypatch.setattr(_pod_logs, "MOST_BYTES_IN_ALL", 50)

    def open_log(_, path, stream):
        if "/p0/" in path:
            raise ApiError("its node is down", 500)
        return SimpleNamespace(
            stream=lambda _: [b"password=", b"PLANTED " * 4, b"\nthe\x1b[2Jend\n"], close=lambda: None
        )

    archive = Archive(Redactor())
    archive.add_list("many", ({"number": number} for number in range(1000)))
    _pod_logs.gather(
        SimpleNamespace(open=open_log), archive, [_pod_logs.Log("ns", f"p{n}", "c", False) for n in range(20)]
    )
    parts = unpacked(archive)
    problems = {one["part"]: one["problem"] for one in json.loads(parts["summary.json"])["problems"]}
    assert len(json.loads(parts["many"])["items"]) == 7
    assert parts["logs/ns/p1/c.log"] == "the [2Jend\n"
    assert problems["logs/ns/p0/c.log"] == "its node is down"
    assert problems["many"].startswith("cut off after 7")
    assert problems["logs"].startswith("the last 12 were left out")


def test_an_archive_that_is_not_finished_is_not_left_behind(tmp_path):
    with pytest.raises(KeyboardInterrupt), private_file(tmp_path / "out"):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
