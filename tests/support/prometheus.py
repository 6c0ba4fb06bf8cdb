"""The real Prometheus and promtool."""

import os
import random
import shutil
import socket
import subprocess
import sys
from pathlib import Path


def program(name):
    found = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    assert found, f"this test needs {name}: see the Makefile"
    return found


def promtool(*args, stdin=None):
    done = subprocess.run([program("promtool"), *args], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def free_address():
    """Not on 127.0.0.1, where any client's connection could take the port before it is used."""
    with socket.create_server((f"127.1.{random.randrange(256)}.{random.randrange(1, 255)}", 0)) as server:
        return "{}:{}".format(*server.getsockname())


def start_prometheus(control_node, address, targets=None):
    """It scrapes the targets or else itself, and ends with the control node."""
    job = {"job_name": "self", "scrape_interval": "1s", "static_configs": [{"targets": targets or [address]}]}
    config = control_node.write("prometheus.yml", {"scrape_configs": [job]})
    return control_node.start(program("prometheus"), f"--config.file={config}", f"--web.listen-address={address}")
