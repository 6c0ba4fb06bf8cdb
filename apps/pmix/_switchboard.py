"""The one PMIx port. It reads which job a rank belongs to, and puts it through to that job's own server.

OpenPMIx cannot use a namespace again once a rank has died in it, and can crash when one does. With a process for each
start of a job, neither reaches another job or a later try.
"""

from __future__ import annotations

import asyncio
import json
import socket
import struct
import sys
import tempfile
from asyncio import StreamReader, StreamWriter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...plugins.module_utils._errors import FleetError

_HEADER = struct.Struct("=8xI4x")
_LONGEST_GREETING, _GREETING_SECONDS = 1 << 16, 10
_START_SECONDS = 30
_PARTING_SECONDS = 5  # for the ranks of a run that is ending, while the first has begun the next
_KEEP_ALIVE = {socket.TCP_KEEPIDLE: 60, socket.TCP_KEEPINTVL: 30, socket.TCP_KEEPCNT: 20}
_PROGRAM = Path(__file__).with_name("_openpmix.py")


class _Run:
    """One start of a job, from its first rank's arrival until its last has gone."""

    def __init__(self, library: str, namespace: str, size: int) -> None:
        self.namespace, self.size = namespace, size
        self.seen: set[int] = set()
        self.connected = 0
        self.environment: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()
        self._ending = asyncio.Event()
        self.task = asyncio.create_task(self._serve(library))

    def end(self) -> None:
        self._ending.set()

    async def _serve(self, library: str) -> None:
        command = (sys.executable, "-I", "-S", str(_PROGRAM), library, self.namespace, str(self.size))
        pipe, process = asyncio.subprocess.PIPE, None
        with tempfile.TemporaryDirectory(prefix="pmix-", ignore_cleanup_errors=True) as scratch:
            try:
                process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, cwd=scratch)
                assert process.stdout
                answer = json.loads(await asyncio.wait_for(process.stdout.readline(), _START_SECONDS) or '"it died"')
                if not isinstance(answer, dict):
                    raise OSError(answer)
                self.environment.set_result(answer)
                await self._ending.wait()
            except (OSError, ValueError) as error:
                self.environment.set_exception(FleetError(f"cannot start OpenPMIx: {error or 'it does not answer'}"))
            finally:
                if process:
                    with suppress(ProcessLookupError):
                        process.kill()
                    await process.wait()


class Switchboard:
    def __init__(self, library: str, size_of: Callable[[str], int], log: Callable[..., None]) -> None:
        """`size_of` gives 0 for a namespace that no running job has."""
        self._library, self._size_of, self._log = library, size_of, log
        self._latest: dict[str, _Run] = {}
        self._runs: set[_Run] = set()
        self._is_leaving = False

    async def sample_environment(self) -> dict[str, str]:
        """What this OpenPMIx gives a rank."""
        run = _Run(self._library, "sample", 1)
        run.end()
        await run.task
        return await run.environment

    async def put_through(self, reader: StreamReader, writer: StreamWriter) -> None:
        try:
            greeting, namespace, rank = await asyncio.wait_for(_greeting(reader), _GREETING_SECONDS)
            await self._relay(self._join(namespace, rank), greeting, reader, writer)
        except FleetError as error:
            self._log("warning", str(error))
        except (OSError, EOFError, ValueError):
            pass  # a rank that hangs up, or something that is no rank
        finally:
            writer.close()

    async def wind_down(self) -> None:
        """Returns once the jobs that are under way have ended: a rank does not survive the loss of its server."""
        self._is_leaving = True
        for run in self._runs:
            self._end_if_short(run)
            if len(run.seen) < run.size:  # the rest would arrive at our successor
                run.end()
        if whole := sorted(run.namespace for run in self._runs if len(run.seen) == run.size):
            self._log("info", "staying until these jobs have ended", namespaces=whole)
        await asyncio.gather(*(run.task for run in self._runs))

    def _join(self, namespace: str, rank: int) -> _Run:
        run = self._latest.get(namespace)
        if rank >= (size := self._size_of(namespace)):
            raise FleetError(f"turned away rank {rank} of {namespace!r}: no running job has it")
        if run and (rank in run.seen or run.size != size):
            # No rank can rejoin a run. Its survivors end with their server, and are then replaced in their turn.
            asyncio.get_running_loop().call_later(_PARTING_SECONDS, run.end)
            run = None
        if run is None:
            run = self._latest[namespace] = _Run(self._library, namespace, size)
            self._runs.add(run)
            self._log("info", "a job starts", namespace=namespace, ranks=size)
        run.seen.add(rank)
        return run

    async def _relay(self, run: _Run, greeting: bytes, reader: StreamReader, writer: StreamWriter) -> None:
        run.connected += 1
        try:
            _keep_alive(writer.get_extra_info("socket"))
            host, _, port = (await run.environment)["PMIX_SERVER_URI2"].partition("://")[2].rpartition(":")
            answers, requests = await asyncio.open_connection(host, int(port))
            requests.write(greeting)
            await asyncio.gather(_pour(reader, requests), _pour(answers, writer))
        finally:
            run.connected -= 1
            self._end_if_short(run)
            if not run.connected:
                await self._free(run)

    def _end_if_short(self, run: _Run) -> None:
        """While leaving, end a run that has lost a rank: its replacement waits for the others at our successor."""
        if self._is_leaving and run.connected < run.size:
            asyncio.get_running_loop().call_later(_PARTING_SECONDS, run.end)

    async def _free(self, run: _Run) -> None:
        if self._latest.get(run.namespace) is run:
            del self._latest[run.namespace]
        run.end()
        await run.task
        self._runs.discard(run)
        self._log("info", "a job's last rank has gone", namespace=run.namespace)


async def _greeting(reader: StreamReader) -> tuple[bytes, str, int]:
    """A client's first message: its security module, a credential, its kind, its namespace and its rank."""
    header = await reader.readexactly(_HEADER.size)
    if (length := _HEADER.unpack(header)[0]) > _LONGEST_GREETING:
        raise ValueError("this is not PMIx")
    body = await reader.readexactly(length)
    rest = body.partition(b"\0")[2]
    namespace, _, rest = rest[4 + int.from_bytes(rest[:4]) + 1 :].partition(b"\0")
    if len(rest) < 4:
        raise ValueError("it names no rank")
    return header + body, namespace[:255].decode(), int.from_bytes(rest[:4])


async def _pour(source: StreamReader, sink: StreamWriter) -> None:
    with suppress(OSError):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()
    sink.close()


def _keep_alive(connection: socket.socket) -> None:
    """Keep open the path of a rank that is silent for days, and find a node that has died."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEP_ALIVE.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
