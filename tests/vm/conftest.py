import os
import tempfile

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.apps.lab._guest.guest import boot_and_save
from ansible_collections.ttfleet.tenstorrent.apps.lab._layout import Lab, kill
from support.lab import ControlNode
from support.vm import HandledGuest
from support.vm_image import StandIns


@pytest.fixture(scope="session")
def image():
    return StandIns(os.environ.get("DEBIAN", "12"), boot_and_save)


@pytest.fixture
def board():
    return "n150"


@pytest.fixture
def cards():
    return 2


@pytest.fixture
def guest(image, board, cards, tmp_path):
    """Freshly booted, with no driver."""
    started = HandledGuest(Lab.at(tmp_path / "lab"), image)
    started.fit_cards(board, "19.6.0.0", cards)
    try:
        started.resume()
        yield started
    finally:
        kill(started.lab.running())
        (started.lab.guest / "disk.qcow2").unlink()


@pytest.fixture
def control(image, guest, tmp_path):
    guest.lab.inventory.write_text(yaml.safe_dump(guest.inventory))
    node = ControlNode(tmp_path, guest.lab.inventory, image.mirror)
    with tempfile.TemporaryDirectory() as sockets:  # a socket's path must be short
        node.env["ANSIBLE_SSH_CONTROL_PATH_DIR"] = sockets
        yield node
        node.close()
