"""One job's OpenPMIx server, version 4.2 or later: `python _openpmix.py LIBRARY NAMESPACE SIZE`.

It listens on loopback, prints the environment of rank 0 as a line of JSON, and ends with its standard input. There is
one of these for each running job, so it imports next to nothing.

OpenPMIx's own Python bindings are compiled for one Python and one build of the library. These few calls are part of its
stable ABI, and pass every structure but two as an opaque pointer.
"""

from __future__ import annotations

import ctypes
import itertools
import json
import os
import sys
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_size_t, c_uint16, c_uint32, c_void_p

_SERVER = "ttfleet-pmix"
_DONE = -157  # PMIX_OPERATION_SUCCEEDED
_STRING, _UINT32, _RANK = 3, 14, 40
_CALLBACKS, _ON_ABORT = 64, 2  # more than any version has, and the place of one


class _Proc(ctypes.Structure):
    _fields_ = (("namespace", ctypes.c_char * 256), ("rank", c_uint32))


class _Array(ctypes.Structure):
    _fields_ = (("type", c_uint16), ("size", c_size_t), ("items", c_void_p))


def _abort() -> int:
    """MPI_Abort. The other ranks end when they lose their server."""
    os._exit(0)


class _Server:
    """Every rank counts as a local client on a node of its own, so this one server completes each fence."""

    def __init__(self, library: str) -> None:
        # Ranks are in other containers, so neither their user ids nor shared memory can be relied on.
        os.environ.update(PMIX_MCA_psec="none", PMIX_MCA_gds="hash")
        self._lib = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        self._lib.PMIx_Info_list_start.restype = c_void_p
        self._lib.PMIx_Error_string.restype = c_char_p
        self._callbacks = (c_void_p * _CALLBACKS)()
        self._on_abort = CFUNCTYPE(c_int)(_abort)
        self._callbacks[_ON_ABORT] = ctypes.cast(self._on_abort, c_void_p)
        settings = {"pmix.srv.nspace": _SERVER, "pmix.hname": _SERVER, "pmix.srvr.tmpdir": os.getcwd()}
        self._call("server_init", self._callbacks, *self._info({**settings, "pmix.srv.rank": 0}))

    def register(self, namespace: bytes, size: int) -> None:
        settings: dict[str, str | int] = {
            **dict.fromkeys(("pmix.univ.size", "pmix.job.size", "pmix.max.size"), size),
            "pmix.nmap": ",".join(f"rank{rank}" for rank in range(size)),
            "pmix.pmap": ";".join(map(str, range(size))),
        }
        self._call("server_register_nspace", namespace, size, *self._info(settings), None, None)
        for rank in range(size):
            self._call("server_register_client", byref(_Proc(namespace, rank)), 0, 0, None, None, None)

    def environment(self, namespace: bytes) -> dict[str, str]:
        words = POINTER(c_char_p)()
        self._call("server_setup_fork", byref(_Proc(namespace, 0)), byref(words))
        pairs = itertools.takewhile(bool, (words[place] for place in itertools.count()))
        return dict(pair.decode().split("=", 1) for pair in pairs)

    def _call(self, name: str, *args: object) -> None:
        if (status := getattr(self._lib, f"PMIx_{name}")(*args)) not in (0, _DONE):
            raise OSError(f"PMIx_{name} failed: {self._lib.PMIx_Error_string(status).decode()}")

    def _info(self, settings: dict[str, str | int]) -> tuple[c_void_p, c_size_t]:
        pending, array = c_void_p(self._lib.PMIx_Info_list_start()), _Array()
        for key, value in settings.items():
            if isinstance(value, str):
                self._call("Info_list_add", pending, key.encode(), value.encode(), _STRING)
            else:
                kind = _RANK if key.endswith(".rank") else _UINT32
                self._call("Info_list_add", pending, key.encode(), byref(c_uint32(value)), kind)
        self._call("Info_list_convert", pending, byref(array))
        return c_void_p(array.items), c_size_t(array.size)


def _main(library: str, namespace: str, size: str) -> None:
    try:
        server = _Server(library)
        server.register(namespace.encode(), int(size))
        print(json.dumps(server.environment(namespace.encode())), flush=True)
    except (OSError, AttributeError) as error:
        print(json.dumps(str(error)), flush=True)
        return
    sys.stdin.read()
    os._exit(0)  # the library's threads are still at work


if __name__ == "__main__":
    _main(*sys.argv[1:])
