"""A full disk, on a real tmpfs: refused before the drain, and never the cause of a false do-not-reboot."""

from contextlib import suppress

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import (
    firmware,
    kmd,
    kmd_build,
    services,
    shutdown,
)
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import gather
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import STATE, Host
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._versions import FlashRules

NAME = "bare-0001"
FLASH = firmware.Flash("19.8.0", FlashRules("19.8.0.0"), holder_grace=0)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def cramped(rig, machine, mounted):
    """The host, with each of the folders on a small file system of its own."""

    def make(*folders, options="size=256k"):
        for folder in folders:
            machine.path(folder).mkdir(parents=True, exist_ok=True)
        view = mounted(*(("-t", "tmpfs", "-o", options, "tmpfs", machine.path(folder)) for folder in folders))
        return Host(f"{view}{machine.root}", [str(rig.lab.bin / "on-host"), NAME])

    return make


def fill(host, folder, leave=0):
    with host.path(f"{folder}/filler").open("wb", buffering=0) as stream:
        with suppress(OSError):
            while stream.write(bytes(4096)):
                pass
        stream.truncate(stream.tell() - leave)


def prepare_firmware(rig, host):
    source = rig.lab.mirror / "fw_pack-19.8.0.fwbundle"
    return firmware.prepare(host, FLASH, source=source, sha256=None, check_mode=False)


def prepare_driver(rig, host):
    build = kmd_build.Build(kmd.Wanted("2.8.0"), rig.lab.mirror / "ttkmd-2.8.0.tar.gz")
    return kmd_build.prepare(host, build, check_mode=False, warn=pytest.fail)


def prepare_services(rig, host):
    return services.stop(host, ["tt-workload"], check_mode=True)


def test_every_place_that_the_work_writes_to_is_tried_first(rig, cramped):
    rig.on_host(NAME, "systemctl", "start", "tt-workload")
    places = {
        STATE: (prepare_firmware, prepare_driver, prepare_services),
        "/etc/motd.d": (prepare_firmware,),
        "/etc/udev/rules.d": (prepare_driver,),
    }
    host = cramped(*places)
    for folder, halves in places.items():
        for leave in (0, 4096) if folder == STATE else (4096,):
            fill(host, folder, leave)
            for prepare in halves:
                with pytest.raises(HostError, match=f"{folder} has no room .* No space left"):
                    prepare(rig, host)
        host.remove(f"{folder}/filler")
    assert prepare_firmware(rig, host)


def test_no_inodes_are_no_room(rig, cramped):
    with pytest.raises(HostError, match=f"{STATE} has no room"):
        prepare_driver(rig, cramped(STATE, options="nr_inodes=3"))


def test_a_disk_that_fills_later_leaves_no_mark_and_cuts_no_flash_short(rig, cramped, monkeypatch):
    host = cramped(STATE)
    prepare_firmware(rig, host)
    fill(host, STATE, 4096)
    with pytest.raises(HostError, match="has no room"):
        firmware.activate(host, FLASH, check_mode=False)
    assert (gather(host).flash, host.exists(shutdown.MARK)) == (None, False)

    host.remove(f"{STATE}/filler")
    with monkeypatch.context() as patch:  # between the start marker and the write
        patch.setattr(shutdown, "outlast_shutdown", lambda _: fill(host, STATE))
        with pytest.raises(HostError, match=r"nothing was flashed.*No space left"):
            firmware.activate(host, FLASH, check_mode=False)
    assert (gather(host).flash.state, host.exists(shutdown.MARK)) == ("refused", False)
    assert not rig.happened(NAME, "write-begins")

    host.remove(f"{STATE}/filler")
    spawn = host.spawn

    def fill_and_spawn(command, *args, **options):
        if "flash" in command:
            fill(host, STATE)
        return spawn(command, *args, **options)

    monkeypatch.setattr(host, "spawn", fill_and_spawn)
    assert firmware.activate(host, FLASH, check_mode=False)
    assert (gather(host).flash.state, host.exists(shutdown.MARK)) == ("verified", False)
    assert host.read(f"{STATE}/flash.log").endswith("FLASH SUCCESS")
