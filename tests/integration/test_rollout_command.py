"""`ttfleet rollout`, and its view as a callback plugin."""

import os
import pty
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from support.builders import manifest
from support.lab import NEW, NEW_DRIVER, eventually


@pytest.fixture
def rig(make_rig):
    return make_rig(cluster=False, bare_hosts=2)


def ended(run):
    run.process.wait(timeout=900)
    run.wait(ok=not run.process.returncode)
    return run.process.returncode


def test_a_failure_shows_its_cause_and_the_commands_that_it_names_carry_on(rig):
    policy = rig.write("my {{ fleet }}.yml", manifest("driver"))
    rig.fault("bare-0002", "build-fails")
    run = rig.start("ttfleet", "rollout", "-f", policy)
    assert (ended(run), "TASK [" in run.output, len(run.output.splitlines()) < 25) == (3, False, True)
    assert re.search(r"Failed BuilderCrashLoop .*error", run.row("bare-0002"))
    log = Path(re.search("Full log: (.*)", run.output)[1])
    assert (log.stat().st_mode & 0o777, "TASK [" in log.read_text(), "SECONDS OUT" in log.read_text()) == (
        0o600,
        True,
        True,
    )

    doctor, again = re.findall(r"(?m)^(?:To see what to do|Then, to carry on): (.*)", run.output)
    assert doctor == "ttfleet doctor -f 'my {{ fleet }}.yml'"
    rig.fault("bare-0002", "build-fails", clear=True)
    assert "\n2 Done.\n" in rig.start("sh", "-c", again).wait().output
    assert {rig.versions(name) for name in ("bare-0001", "bare-0002")} == {NEW_DRIVER}


def test_a_paused_policy_from_a_pipe_exits_with_4_and_bad_input_with_2(rig):
    rig.write("paused.yml", manifest("driver", paused=True))
    run = rig.start("sh", "-c", "cat paused.yml | ttfleet rollout -f - --log my.log -- -u me -e password=hunter2")
    assert (ended(run), "Pending Paused" in run.row("bare-0001"), "hunter2" in run.output) == (4, True, False)
    assert "carry on: ttfleet rollout -f FILE -- -u me -e ...\nIn place of ..., give again" in run.output
    assert "PLAY RECAP" in (rig.folder / "my.log").read_text()

    run = rig.start("ttfleet", "rollout", "-f", rig.write("bad.yml", manifest("driver", pased=True)))
    assert (ended(run), len(run.output.splitlines())) == (2, 2)
    assert re.match(r"error: bad\.yml.*pased", run.output)


def test_the_view_shows_the_cause_of_a_failure_in_a_playbook_of_ones_own(rig):
    failing = {"name": "Mine", "command": {"argv": ["sh", "-c", "echo the cause >&2; exit 3"]}}
    ignored = {"fail": {"msg": "no matter"}, "ignore_errors": True}
    rig.env["ANSIBLE_STDOUT_CALLBACK"] = "ttfleet.tenstorrent.progress"
    output = rig.play({"block": [failing], "always": [ignored]}, ok=False).output
    assert output.splitlines()[-1] == 'error: a task failed: exit code 3: the cause (task "Mine")'


def test_sigterm_names_the_command_that_finishes_the_host_and_sigkill_ends_the_playbook_too(rig):
    command = ("ttfleet", "rollout", "-f", rig.write("fleet.yml", manifest("driver"), manifest("firmware")))
    for name in ("bare-0001", "bare-0002"):
        rig.fault(name, "slow-flash=3")
    run = rig.start(*command)
    eventually(lambda: rig.happened("bare-0001", "write-begins"), "the flash")
    run.process.send_signal(signal.SIGTERM)
    assert (ended(run), "\n  ttfleet rollout -f fleet.yml --limit bare-0001\n" in run.output) == (143, True)

    run = rig.start(*command)
    eventually(lambda: rig.happened("bare-0002", "write-begins"), "the next flash")
    run.kill()
    eventually(lambda: "The run has ended with these hosts out of service" in run.output, "the playbook to end")
    assert rig.versions("bare-0001") == NEW


def test_the_callback_draws_a_status_line_on_a_terminal_and_ctrl_c_is_heard_once(rig):
    rig.fault("bare-0001", "slow-flash=5")
    env = rig.env | {"ANSIBLE_STDOUT_CALLBACK": "ttfleet.tenstorrent.progress", "TERM": "xterm"}
    policy = rig.write("fleet.yml", manifest("firmware"))

    def on_terminal(*command, interrupt_at=None):
        (screen, terminal), seen = pty.openpty(), b""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        with subprocess.Popen(["setsid", "--ctty", "--wait", *command], env=env, cwd=rig.folder, **streams) as process:
            os.close(terminal)
            with suppress(OSError):
                while chunk := os.read(screen, 4096):
                    seen += chunk
                    if interrupt_at and interrupt_at in seen:
                        interrupt_at = os.write(screen, b"\x03") and None
        os.close(screen)
        return process.returncode, seen.decode()

    code, seen = on_terminal("ttfleet", "rollout", "-f", policy, interrupt_at=b"bare-0001 Flashing")
    assert (code, seen.count("ttfleet rollout -f fleet.yml --limit bare-0001"), "Traceback" in seen) == (130, 1, False)
    code, seen = on_terminal("ansible-playbook", "ttfleet.tenstorrent.rollout", "-e", f"policy={policy}")
    left = [line.rpartition("\x1b[K")[2] for line in seen.split("\r\n")]
    assert (code, "bare-0002 Flashing" in seen, "Flashing" in "".join(left)) == (0, True, False)
    assert "2 Done." in left[-2]


def test_a_vaulted_policy_and_a_become_password_work_from_a_terminal(rig):
    (rig.folder / "password").write_text("sesame\n")
    policy = rig.write("fleet.yml", manifest("driver"))
    rig.start("ansible-vault", "encrypt", "--vault-password-file", "password", policy).wait()
    command = ["ttfleet", "rollout", "-f", policy, "--vault-id", "password", "--log", "my.log", "--", "-K"]
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process, shown = subprocess.Popen(["setsid", "--ctty", *command], env=rig.env, cwd=rig.folder, **streams), b""
    os.close(theirs)

    with suppress(OSError), open(ours, "r+b", buffering=0) as terminal:  # it ends with EIO
        while b"BECOME password" not in shown:
            shown += terminal.read(4096)
        terminal.write(b"hunter2\n")
        while True:
            shown += terminal.read(4096)

    assert (process.wait(), rig.versions("bare-0002")) == (0, NEW_DRIVER), shown.decode()
    assert not re.search(b"hunter2|sesame", shown + (rig.folder / "my.log").read_bytes())
