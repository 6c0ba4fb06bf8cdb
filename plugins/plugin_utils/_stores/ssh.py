"""The ledger on a coordination host, for runs that share neither a cluster nor a disk.

It is reached with plain ssh, and not through the inventory: a slice may not have that host, and the heartbeat and the
command line have no Ansible connection. Each process keeps one session, in which slot_server answers.
"""

from __future__ import annotations

import hashlib
import json
import re
import shlex
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ...module_utils import _files
from ...module_utils._errors import FleetError, InputError
from ...module_utils._host import slot_server
from .._kube.client import ApiError
from .._rules.ledger.model import Ledger
from .._text import Json

DEFAULT_FOLDER = "/var/lib/ttfleet-slots"
_ANSWER_SECONDS = 15
_ATTEMPTS = 3
_NO_FILE = hashlib.sha256(b"").hexdigest()  # the version that slot_server gives it
_JITTER_SECONDS = 0.25
_ADDRESS = re.compile(
    r"(ssh://)?((?P<user>\w[\w.@-]*)@)?(?P<name>\w[\w.-]*|\[[0-9a-fA-F:]+\])(:(?P<port>\d{1,5})?)?(?P<folder>/[ -~]*)?",
    re.ASCII,
)
_OPTIONS = ("BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=5", "ServerAliveCountMax=3")
_SOCKET_PATH = re.compile(r"[\w./-]{1,80}", re.ASCII)  # ssh adds to it, and the kernel takes about 100 bytes
# The host needs no ttfleet: the first line brings the modules.
_BOOTSTRAP = """
import json, sys, types
for name, source in json.loads(sys.stdin.readline()):
    module = sys.modules[name] = types.ModuleType(name)
    module.__package__ = name.rpartition(".")[0]
    exec(source, vars(module))
module.serve()
"""


@dataclass(frozen=True)
class CoordinationHost:
    name: str
    folder: str
    ssh_args: tuple[str, ...]
    address: str = field(default="", compare=False)
    """As it was given."""

    @classmethod
    def at(cls, address: str, ssh_args: str = "") -> CoordinationHost:
        """Parse an address. The folder is never relative to a home, which would give each user their own budget."""
        found = _ADDRESS.fullmatch(address.strip())
        if not found:
            form = "[USER@]HOST[:PORT][/FOLDER], such as ops@bastion.example.com/srv/ttfleet"
            raise InputError(f"the coordination host must be given as {form}")
        try:
            words = shlex.split(ssh_args)
        except ValueError as error:
            raise InputError(f"the coordination host's ssh arguments: {error}") from None
        # For ssh, the first value of an option wins.
        own = [word for flag, key in (("-l", "user"), ("-p", "port")) if found[key] for word in (flag, found[key])]
        folder = (found["folder"] or "").rstrip("/") or DEFAULT_FOLDER
        return cls(found["name"].strip("[]"), str(PurePosixPath(folder)), (*own, *words), address.strip())

    def __str__(self) -> str:
        return f"{self.folder} on the coordination host {self.name}"


class HostLedgerStore:
    """The ledger over SSH. An outage is an ApiError, so that a run waits it out as it would a cluster's."""

    def __init__(self, host: CoordinationHost, scratch: Path | None = None, clock_offset: float = 0) -> None:
        """The processes that have the same `scratch` share one connection."""
        self._host, self._clock_offset = host, clock_offset
        self._control_path = str(scratch / "ssh") if scratch else ""
        self._session: _Session | None = None

    def now(self) -> float:
        """That host's time, as of its last answer, so that all runs agree on a heartbeat's age."""
        return time.time() + self._clock_offset

    def read(self) -> tuple[Ledger, str]:
        text, version = self.read_text()
        return Ledger.loads(text, f"slots.json in {self._host}") if text else Ledger(), version

    def read_text(self) -> tuple[str, str]:
        answer = self._ask()
        if not answer["writable"]:
            raise InputError(f"cannot write to {self._host}: make that folder, and give it to the user who logs in")
        return answer["text"], answer["version"] if answer["text"] else ""

    def swap(self, ledger: Ledger, version: str) -> bool:
        """Write unless the version has changed.

        If the answer is lost, the retry is refused and the caller reads anew.
        """
        return bool(self._ask(text=ledger.dumps(), version=version or _NO_FILE)["swapped"])

    def close(self) -> str:
        """End the session, and return the last line of ssh's errors."""
        session, self._session = self._session, None
        return session.close() if session else ""

    def _ask(self, **request: str) -> Json:
        for attempt in range(_ATTEMPTS):
            time.sleep(0.25 * attempt)
            self._session = self._session or _Session(self._command())
            try:
                answer = self._session.ask({"folder": self._host.folder, **request})
                break
            except (OSError, ValueError) as error:  # a late answer must never pass for that of the next request
                cause = self.close() or str(error)
        else:
            raise ApiError(f"cannot reach the coordination host {self._host.name}: {cause}")
        if abs(answer["now"] - self.now()) > _JITTER_SECONDS:
            self._clock_offset = answer["now"] - time.time()
        if "error" in answer:
            message = f"{self._host}: {answer['error']}"
            raise ApiError(message) if answer["transient"] else FleetError(message)
        return answer

    def _command(self) -> list[str]:
        # Never a connection from the user's own settings, which the end of another program could take away.
        sharing = ["ControlPath=none"]
        if _SOCKET_PATH.fullmatch(self._control_path):
            sharing = ["ControlMaster=auto", f"ControlPath={self._control_path}", "ControlPersist=15"]
        options = [f"-o{option}" for option in (*_OPTIONS, *sharing)]
        program = shlex.join(["python3", "-ISc", f"exec({_BOOTSTRAP!r})"])
        return ["ssh", "-T", *self._host.ssh_args, *options, "--", self._host.name, program]


class _Session:
    def __init__(self, command: list[str]) -> None:
        # A socket, unlike a pipe, has a timeout for both directions.
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_ANSWER_SECONDS)
        self._answers = self._socket.makefile(errors="replace")
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            with theirs:
                self._ssh = subprocess.Popen(
                    command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=self._errors
                )
        except FileNotFoundError:
            raise InputError("a coordination host needs the program ssh on the control node") from None
        sources = [Path(str(module.__file__)).read_text() for module in (_files, slot_server)]
        self._unsent: list[object] = [[("tt", ""), *zip(("tt._files", "tt._host.slot_server"), sources, strict=True)]]

    def ask(self, request: Json) -> Json:
        lines, self._unsent = [*self._unsent, request], []
        self._socket.sendall("".join(f"{json.dumps(line)}\n" for line in lines).encode())
        for line in self._answers:
            if line.startswith(slot_server.MARK):
                return dict(json.loads(line.removeprefix(slot_server.MARK)))
        raise ConnectionError("the connection has ended")

    def close(self) -> str:
        self._answers.close()
        self._socket.close()
        try:
            self._ssh.wait(timeout=1)
        except subprocess.TimeoutExpired:
            self._ssh.kill()
            self._ssh.wait()
        with self._errors:
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        return "".join(filter(str.isprintable, said))
