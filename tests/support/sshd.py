"""An sshd of the test's own, on loopback."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from .lab import eventually

SEARCH_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", str(Path(sys.prefix, "openssh/bin"))])


def start_sshd(rig):
    folder, sshd = rig.folder, shutil.which("sshd", path=SEARCH_PATH)
    if not sshd:
        pytest.fail("there is no sshd; `make test` installs one")
    rig.env["PATH"] += os.pathsep + SEARCH_PATH
    for key in ("host_key", "user_key"):
        rig.start("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key).wait()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host_key",
        "AuthorizedKeysFile": folder / "user_key.pub",
        "PasswordAuthentication": "no",
        "PidFile": "none",
        "SetEnv": f"PATH={rig.env['PATH']}",
        "StrictModes": "no",
        "Subsystem": "sftp internal-sftp",
    }
    (folder / "sshd_config").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    command = [sshd, "-D", "-e", "-f", str(folder / "sshd_config")]
    if os.geteuid() == 0:  # root's sshd wants a folder and a user of its own; make them where nobody else sees
        (folder / "passwd").write_text(Path("/etc/passwd").read_text() + "sshd:x:65533:65534::/run/sshd:/bin/false\n")
        top, name = ("/var", "empty") if sshd.startswith(sys.prefix) else ("/run", "sshd")  # conda-forge's, or Debian's
        script = f'mount -t tmpfs -o mode=755 none {top}; mkdir {top}/{name}; mount --bind "$0" /etc/passwd; exec "$@"'
        command = ["unshare", "--mount", "sh", "-ec", script, folder / "passwd", *command]
    server = rig.start(*command)
    eventually(lambda: "Server listening" in server.output or server.process.poll() is not None, "sshd")
    assert server.process.poll() is None, server.output
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host_key.pub').read_text()}")
    return server, {
        "ansible_host": "127.0.0.1",
        "ansible_port": port,
        "ansible_user": getpass.getuser(),
        "ansible_ssh_private_key_file": str(folder / "user_key"),
        "ansible_ssh_args": f"-F none -o IdentitiesOnly=yes -o UserKnownHostsFile={folder / 'known_hosts'}",
        "ansible_ssh_executable": "ssh",
        "ansible_ssh_transfer_method": "sftp",
        "ansible_pipelining": False,
        "ansible_remote_tmp": str(folder / "remote"),
    }


def cut_sessions(server):
    for session in _children(server.process.pid):
        for pid in (*_children(session), session):
            with suppress(ProcessLookupError):  # it may have gone with its child
                os.kill(pid, signal.SIGKILL)


def _children(pid):
    return list(map(int, subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()))
