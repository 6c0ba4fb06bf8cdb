"""What may not be read, as under SELinux, is never taken for absent."""

import builtins
import errno
import os
from pathlib import Path

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.agent._reporter import Reporter
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import holders, kmd
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.devices import PCI
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import Host
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._telemetry.exporter import Exporter
from support.chips import Sysfs

CHIP = "0000:01:00.0"


@pytest.fixture
def deny(monkeypatch):
    """Root may read anything, so the refusal is made at the calls that the kernel would refuse."""

    def refuse(ending, number=errno.EACCES):
        for owner, name in ((os, "listdir"), (os, "stat"), (Path, "open"), (builtins, "open")):

            def call(path, *args, real=getattr(owner, name), **options):  # noqa: B008
                if str(path).endswith(ending):
                    raise OSError(number, os.strerror(number), str(path))
                return real(path, *args, **options)

            monkeypatch.setattr(owner, name, call)

    return refuse


@pytest.mark.parametrize("way", ["read", "entries", "stamp", "exists", "is_file", "is_dir"])
def test_only_a_missing_file_or_a_silent_one_of_the_kernels_is_absent(tmp_path, deny, way):
    look = getattr(Host(str(tmp_path)), way)
    deny("/denied")
    deny("/broken", errno.EIO)
    assert not any(map(look, ("/etc/missing", "/sys/broken")))
    for name, cause in (("/sys/denied", "Permission denied.*SELinux"), ("/etc/broken", "Input/output error")):
        with pytest.raises(HostError, match=f"cannot read {name}: {cause}"):
            look(name)


def test_the_agent_reports_the_denial_and_no_facts(machine, deny, monkeypatch):
    reporter = Reporter(None, "node", str(machine.root))
    assert reporter.read()["facts"]["driver"]["loaded"] == "2.7.0"
    for name in ("/sys/module/tenstorrent/version", PCI, "/tt_fw_bundle_ver", "/modules.dep", "/usr/src"):
        deny(name)
        report = reporter.read()
        monkeypatch.undo()
        assert report["facts"] is None
        assert f"{name}: Permission denied" in report["error"]


def test_a_module_that_modinfo_may_not_read_is_not_missing(host, answer):
    answer("modinfo", "modinfo: ERROR: could not get modinfo from 'tenstorrent': Permission denied", code=1)
    with pytest.raises(HostError, match="cannot read the module tenstorrent"):
        kmd.describe(host)


@pytest.mark.parametrize("name", [PCI, "/hwmon"])
def test_the_exporter_counts_no_chips_that_it_may_not_see(tmp_path, deny, name):
    troubles = {}
    exporter = Exporter(Sysfs(tmp_path / "root", [CHIP]).host, "0.1.0", dict, troubles.__setitem__)
    deny(name)
    for _ in range(2):
        page = exporter.scrape().decode()
        assert ("tt_all_devices_accessible 0.0" in page, "tt_chip_count" in page) == (True, False)
    assert "Permission denied" in troubles["host"]


def test_a_holder_whose_name_is_denied_is_still_one(tmp_path, deny):
    deny("/comm")
    assert holders.identify(Host(str(tmp_path)), 7) == holders.Holder(7, "unknown")
