"""kubectl's habits, and the vendor's."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.apps.cli import _completion, _job_logs, _output
from ansible_collections.ttfleet.tenstorrent.apps.cli._arguments import parse
from ansible_collections.ttfleet.tenstorrent.apps.cli._main import main
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube import client
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import State


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch, tmp_path):
    for name in ("KUBECONFIG", "NO_COLOR", "K8S_AUTH_KUBECONFIG", "K8S_AUTH_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TERM", "xterm")


@pytest.mark.parametrize(
    "words", ["{} status", "status {}", "{} fw status", "fw {} status", "fw status {}", "pause {}"]
)
def test_kubectls_flags_go_anywhere(words):
    args = parse(words.format("--context c -n ns --kubeconfig=k").split())
    assert (args.context, args.namespace, args.kubeconfig) == ("c", "ns", "k")


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("90", 90), ("1h30m", 5400), ("1.5h", 5400), ("2d", 172800)])
def test_a_timeout_is_read_as_kubectl_reads_it(text, seconds):
    assert parse(["wait", "--timeout", text]).timeout == seconds


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ("driver frob", 1),
        ("fw restart a", 1),
        ("fw retry a", 2),
        ("fw clear ../x", 2),
        ("wait --timeout 5ms", 2),
        ("fw -h", 0),
    ],
)
def test_exit_codes_for_usage(words, code):
    with pytest.raises(SystemExit) as exit:
        main(words.split())
    assert exit.value.code == code


@pytest.mark.parametrize(
    ("words", "expected"), [("help", "report"), ("help wait", "--timeout"), ("driver help", "restart")]
)
def test_help_is_a_command(words, expected, capsys):
    assert main(words.split()) == 0
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    "words", ["status", "status -w", "wait", "report", "driver", "fw logs a", "fw clear a", "driver restart a"]
)
def test_no_cluster_is_one_line(words, capsys):
    assert main(words.split()) == 2
    assert capsys.readouterr() == ("", "ttfleet: no cluster is configured: set KUBECONFIG\n")


def test_colour_needs_a_terminal_and_gives_way_to_no_color(monkeypatch):
    assert _output.paint("a\x1b", _output.Colour.RED) == "a "
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert _output.paint("a", _output.Colour.RED) == "\x1b[31ma\x1b[0m"
    monkeypatch.setenv("NO_COLOR", "1")
    assert _output.paint("a", _output.Colour.RED) == "a"


def test_yaml_is_plain_and_printable():
    text = _output.serialised("yaml", {"state": State.DONE, "version": "2.10", "said": ("\x1b[2J",)})
    assert yaml.safe_load(text) == {"state": "Done", "version": "2.10", "said": ["\x1b[2J"]}
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        (["sta"], "status :4"),
        (["fw", ""], "status logs retry clear help :4"),
        (["status", "--w"], "--watch :4"),
        (["status", "--output=y"], "yaml :4"),
        (["plan", "-f", ""], ":0"),
        (["retry", ""], ":4"),
    ],
)
def test_kubectls_completion(words, answer, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["kubectl_complete-tt", *words])
    _completion.for_kubectl()
    assert capsys.readouterr().out.split() == answer.split()


def test_a_log_is_followed_through_a_silence_and_stays_text(monkeypatch, tmp_path, capsys):
    over = threading.Event()

    class Kubelet(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            again = "sinceSeconds" in self.path
            text = b"done\xff" if again else b"\x1b[2Jflashing\n"
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(text), text))
            self.wfile.write(b"0\r\n\r\n") if again else over.wait()

    monkeypatch.setattr(client, "WATCH_SECONDS", -14)  # a stream may be silent for 15 s more than this
    with ThreadingHTTPServer(("127.0.0.1", 0), Kubelet) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        api = client.Client({"host": f"http://127.0.0.1:{server.server_port}", "api_key": "none"}, str(tmp_path))
        code = _job_logs.follow(
            api, "ns", [_job_logs.WorkPod("p", "flash", "n1", "firmware", "fleet", "Running", 0, 0)]
        )
        over.set()
        server.shutdown()
    assert (code, capsys.readouterr().out) == (0, "[p]  [2Jflashing\n[p] done\ufffd\n")
