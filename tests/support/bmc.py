"""A BMC on loopback: pyghmi's emulator, which speaks IPMI 2.0. Run with a port and a file, in which it logs orders."""

import socket
import subprocess
import sys
from contextlib import contextmanager

_USER, _PASSWORD = "admin", "only-for-tests"


@contextmanager
def serving(folder):
    """Gives the start of an ipmitool command that logs in, and a function for the orders so far."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    log = folder / "bmc.log"
    log.touch()
    with subprocess.Popen([sys.executable, "-P", __file__, port, log], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline() == b"ready\n"
            login = ["-H", "127.0.0.1", "-p", port, "-U", _USER, "-P", _PASSWORD]
            yield ["ipmitool", "-I", "lanplus", "-C", "3", "-R", "1", *login], lambda: log.read_text().split()
        finally:
            server.kill()


def _serve(port, log):
    from pyghmi.ipmi.bmc import Bmc

    class Logging(Bmc):
        def power_cycle(self):
            with open(log, "a") as stream:
                print("cycle", file=stream)

    server = Logging({_USER: _PASSWORD}, port=int(port), address="::ffff:127.0.0.1")
    print("ready", flush=True)
    server.listen()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
