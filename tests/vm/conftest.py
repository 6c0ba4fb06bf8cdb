import shlex
import shutil
import tempfile

import pytest
import yaml
from support.lab import ControlNode
from support.vm import Guest, boot_and_save
from support.vm_image import Image


@pytest.fixture(scope="session")
def image():
    built = Image()
    built.build(boot_and_save)
    return built


@pytest.fixture
def guest(image, tmp_path):
    """Freshly booted, with two cards and no driver."""
    shutil.copy(image.folder / "disk.qcow2", tmp_path)
    started = Guest(image, tmp_path)
    try:
        started.start()
        yield started
    finally:
        started.stop()
        (tmp_path / "disk.qcow2").unlink()


@pytest.fixture
def control(image, guest, tmp_path):
    """Logs in as an ordinary user, who has sudo."""
    connection = {
        "ansible_host": "127.0.0.1",
        "ansible_port": guest.port,
        "ansible_user": "admin",
        "ansible_ssh_common_args": shlex.join(guest.ssh_options),
        "ansible_python_interpreter": "/usr/bin/python3",
        "ansible_pipelining": True,
        "ansible_timeout": 60,
    }
    (tmp_path / "hosts.yml").write_text(yaml.safe_dump({"all": {"hosts": {"guest": connection}}}))
    node = ControlNode(tmp_path, tmp_path / "hosts.yml", image.mirror)
    with tempfile.TemporaryDirectory() as sockets:  # a socket's path must be short
        node.env["ANSIBLE_SSH_CONTROL_PATH_DIR"] = sockets
        yield node
        node.close()
