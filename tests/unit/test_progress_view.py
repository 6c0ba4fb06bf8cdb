"""The progress view's lines, and the help's groups."""

from dataclasses import asdict

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.cli._arguments import build, overview
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._report.journal import Journal
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._report.progress_view import ProgressView
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._report.result_table import Result


class Screen:
    def __init__(self, size, steps=lambda name: ["driver"], blocked=0):
        self.view, self.lines = ProgressView("DOCTOR", "AGAIN"), []
        self.hosts = [f"n{number}" for number in range(size)]
        nodes = [{"host": name, "wave": 1, "steps": steps(name), "blockedBy": []} for name in self.hosts]
        nodes += [
            {"host": f"b{one}", "wave": None, "steps": [], "blockedBy": [f"cause {one}"]} for one in range(blocked)
        ]
        self.tell("plan", {"nodes": nodes, "summary": "The plan.\nIts time."})

    def tell(self, kind, content):
        new = [line.text for line in self.view.lines({"kind": kind, "content": content}, 0)]
        self.lines += new
        return [text.partition("  ")[2] for text in new]

    def status(self, host, state, reason="", message="", kinds=("driver",)):
        return self.tell("status", {"host": host, "kinds": kinds, "state": state, "reason": reason, "message": message})

    def end(self, results, errors=()):
        self.tell("results", [asdict(one) for one in results])
        self.lines += [line.text for line in self.view.ending(dict(errors), 0)]
        return "\n".join(self.lines)


def result(host, state="Done", message=""):
    return Result(host, "1", "2", 3, state, "Why", message)


def test_a_host_is_done_once_all_its_kinds_are():
    screen = Screen(2)
    assert screen.status("n0", "Cordoning", kinds=("driver", "firmware")) == ["0/2  n0: out of service"]
    assert screen.status("n0", "Done") + screen.status("n0", "Flashing", "Flashing", kinds=("firmware",)) == []
    assert screen.view.status_line(61, is_utf8=False).endswith(">..........  0/2  1m01s  n0 Flashing")
    assert screen.status("n0", "Done", kinds=("firmware",)) == ["1/2  n0: done after 0.0s"]


@pytest.mark.parametrize("size", [1, 6, 8, 9, 1000])
@pytest.mark.parametrize("failing", [0, 5, 1000])
def test_the_worst_night_fits_80_lines(size, failing):
    screen, trouble = Screen(size, lambda name: [name], blocked=50), "\n".join(f"line {number}" for number in range(99))
    for number, host in enumerate(screen.hosts):
        for each in range(12):
            screen.tell("warning", f"{host} {each}")
            screen.status(host, "Draining", "EvictionBlocked", f"{each} {trouble}")
        screen.status(host, "Failed", "Why", trouble) if number < failing else screen.status(host, "Done")
    results = [
        result(host, "Failed" if number < failing else "Done", trouble) for number, host in enumerate(screen.hosts)
    ]
    text = screen.end(results, {f"x{number}": f"{number} {trouble}" for number in range(9)})
    assert len(text.splitlines()) < 79  # one more may explain the commands, and one names the log
    assert ("line 98" in text, "DOCTOR" in text, "AGAIN" in text) == (bool(failing),) * 3


def test_a_failure_is_said_once_more_at_the_end_and_cannot_steer_the_terminal():
    screen = Screen(1)
    screen.status("n0", "Failed", "Why", "\x1b[2Jno")
    text = screen.end([result("n0", "Failed", "\x1b[2Jno")], {"n0": "Why: no"})
    assert (text.count("[2Jno"), "\x1b" in text, "error" in text) == (2, False, False)


def test_the_journal_gives_each_whole_entry_once(tmp_path):
    journal = Journal(tmp_path / "journal")
    journal.write("text", "a\nb")
    with (tmp_path / "journal").open("a") as stream:
        print('{"kind": "text", ', end="", file=stream, flush=True)
        assert journal.read() == [{"kind": "text", "content": "a\nb"}]
        print('"content": "c"}', file=stream, flush=True)
    assert (journal.read(), journal.read()) == ([{"kind": "text", "content": "c"}], [])


def test_the_help_has_every_command_once():
    grouped = [name for names in (*overview.JOBS.values(), *overview.NAMES_ONLY.values()) for name in names]
    assert sorted(grouped) == sorted(build().commands)


def test_errors_that_are_left_out_are_counted():
    lines = ProgressView("DOCTOR", "AGAIN").ending({f"n{number}": f"cause {number}" for number in range(5)}, 0)
    assert [line.text for line in lines][1:] == ["error on n1: cause 1", "It also failed on n2, n3, n4."]
