"""A driver is right only if its source and its certificate are, and a failed swap leaves evidence."""

import hashlib
import shutil
import ssl
import sys
from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab import _mirror
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim import kmod
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError, InputError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._files import sha256_of
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import (
    certificates,
    cleanup,
    kmd,
    kmd_build,
    kmd_swap,
    signing,
)
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import read_driver
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.kmd_records import INSTALLED

NAME, VERSION, NEWER = "bare-0001", "2.7.0", "6.8.0-101-generic"
STOCK = kmd.Wanted(VERSION, stock=True)
SRCVERSION = "/sys/module/tenstorrent/srcversion"


class Sources:
    """Archives of the version that the host starts with."""

    def __init__(self, rig, host):
        self._rig, self._host, self.files = rig, host, {"": rig.lab.mirror / f"ttkmd-{VERSION}.tar.gz"}

    def patched(self, patch):
        content = _mirror.archive({"Makefile": "", "dkms.conf": f"PACKAGE_VERSION={VERSION}", "module.c": patch})
        digest = hashlib.sha256(content).hexdigest()
        self.files[digest] = self._rig.folder / f"{patch}.tar.gz"
        self.files[digest].write_bytes(content)
        return kmd.Wanted(VERSION, source_sha256=digest)

    def prepare(self, wanted, key=None):
        build = kmd_build.Build(wanted, self.files[wanted.source_sha256], key=key)
        return kmd_build.prepare(self._host, build, check_mode=False, warn=pytest.fail)

    def activate(self, **options):
        return kmd_swap.activate(self._host, kmd_swap.Swap(kmd.Wanted(VERSION), **options), check_mode=False)

    def apply(self, wanted, key=None):
        return self.prepare(wanted, key) | self.activate()

    @property
    def unloads(self):
        return len(self._rig.happened(NAME, "rmmod"))


@pytest.fixture
def sources(rig, host):
    return Sources(rig, host)


def test_a_patched_source_is_loaded_once_and_its_removal_goes_back(host, sources):
    one, two = sources.patched("one"), sources.patched("two")
    assert not sources.apply(STOCK)
    loaded = []
    for count, wanted in enumerate((one, two, STOCK), 1):
        assert sources.prepare(wanted)
        assert read_driver(host).needs_unload(wanted)  # built is not loaded
        assert not sources.activate(unload=False)
        assert (sources.activate(), sources.apply(wanted), sources.unloads) == (True, False, count)
        driver = read_driver(host)
        assert (driver.is_in_place(wanted), driver.custom_source) == (True, wanted is not STOCK)
        assert driver.loaded_source == driver.installed_source == sha256_of(sources.files[wanted.source_sha256])
        loaded.append(host.read(SRCVERSION))
    assert len(set(loaded)) == 3


def test_naming_the_releases_own_archive_and_then_not_unloads_nothing_more(host, sources):
    sources.files[digest := sha256_of(sources.files[""])] = sources.files[""]
    sources.apply(kmd.Wanted(VERSION, source_sha256=digest))
    sources.apply(STOCK)
    assert (read_driver(host).is_in_place(STOCK), sources.unloads) == (True, 1)


@pytest.mark.parametrize("installed", [True, False], ids=["ours", "the vendor's"])
def test_a_bad_build_of_the_same_version_is_rolled_back(host, sources, answer, installed):
    good, bad = sources.patched("good"), sources.patched("bad")
    sources.apply(good)
    running = host.read(SRCVERSION)
    if not installed:
        for path in (kmd.own_copy(host.kernel), kmd.build_record(host.kernel, VERSION).path, INSTALLED.path):
            host.remove(path)
        host.check("depmod", "-a", host.kernel)
    sources.prepare(bad)
    answer(f"insmod {kmd.cached_module(host.kernel, VERSION)}", "Input/output error", code=1)
    with pytest.raises(HostError, match="is loaded again"):
        sources.activate()
    driver = read_driver(host)
    assert (host.read(SRCVERSION), driver.failed_version, driver.needs_unload(bad)) == (running, VERSION, True)
    if installed:
        assert good.source_sha256 in host.read("/etc/kernel/postinst.d/ttfleet")
        answer(f"insmod {kmd.cached_module(host.kernel, VERSION)}", "File exists", code=1)
        unloads = sources.unloads
        sources.apply(good)
        driver = read_driver(host)
        assert (driver.is_in_place(good), driver.failed_version, sources.unloads) == (True, "", unloads)


@pytest.mark.parametrize("step", ["unload", "install", "retire"])
def test_a_swap_that_was_killed_is_done_for_neither_source(host, sources, monkeypatch, step):
    wanted = sources.patched("one")
    sources.prepare(wanted)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        owner = {"unload": kmd_swap, "install": kmd_swap.kmd_boot, "retire": kmd_swap.dkms}[step]
        patch.setattr(owner, step, lambda *_: sys.exit())
        sources.activate()
    assert all(map(read_driver(host).needs_unload, (wanted, STOCK)))
    sources.apply(STOCK)
    assert read_driver(host).is_in_place(STOCK)
    assert f"srcversion={host.read(SRCVERSION)}\0" in host.read(kmd.own_copy(host.kernel))


def test_the_source_is_known_without_the_cache_and_for_a_module_of_the_kernel_hook(host, machine, sources):
    wanted = sources.patched("one")
    sources.apply(wanted)
    shutil.rmtree(host.path(kmd.CACHE))
    assert read_driver(host).is_in_place(wanted)
    kmod.add_kernel(machine, NEWER)
    machine.write(kmd.own_copy(NEWER), kmod.module_file(VERSION, NEWER))
    host.check("depmod", "-a", NEWER)
    machine.write("/proc/sys/kernel/osrelease", NEWER)
    assert read_driver(host).is_in_place(wanted)


def test_a_kernel_that_missed_the_new_source_is_not_in_place(host, machine, sources):
    kmod.add_kernel(machine, NEWER)
    sources.apply(sources.patched("one"))
    machine.remove(f"/lib/modules/{NEWER}/build")
    sources.apply(wanted := sources.patched("two"))
    kmod.add_headers(machine, NEWER)
    assert not read_driver(host).is_in_place(wanted)
    assert (sources.apply(wanted), read_driver(host).is_in_place(wanted), sources.unloads) == (True, True, 2)


def test_another_certificate_signs_again_without_an_unload(host, sources):
    for der in (b"first", b"second"):
        wanted = replace(STOCK, certificate=certificates.identity(der))
        driver = read_driver(host)
        assert (driver.is_in_place(wanted), driver.needs_unload(wanted)) == (False, False)
        assert sources.prepare(STOCK, signing.Key(ssl.DER_cert_to_PEM_cert(der).encode(), secret=b"key"))
        assert not read_driver(host).is_in_place(wanted)
        assert (sources.activate(), read_driver(host).is_in_place(wanted)) == (True, True)
        assert not sources.apply(STOCK, signing.Key(der, secret=b"key"))
    assert not sources.unloads


def test_a_certificate_has_one_identity_in_every_form():
    der = bytes(range(256))
    pem = ssl.DER_cert_to_PEM_cert(der).encode()
    forms = (der, pem, pem.replace(b"\n", b"\r\n"), b"Subject: x\n" + pem + ssl.DER_cert_to_PEM_cert(b"CA").encode())
    assert set(map(certificates.identity, forms)) == {hashlib.sha256(der).hexdigest()}
    with pytest.raises(InputError, match="neither PEM nor DER"):
        certificates.identity(pem[:100])


@pytest.mark.parametrize("rollback", [True, False])
def test_a_failed_swap_is_remembered_until_the_driver_is_removed(rig, host, rollback):
    wanted = kmd.Wanted("2.8.0")
    build = kmd_build.Build(wanted, rig.lab.mirror / "ttkmd-2.8.0.tar.gz")
    kmd_build.prepare(host, build, check_mode=False, warn=pytest.fail)
    rig.fault(NAME, "load-fails")
    with pytest.raises(HostError, match="does not load"):
        kmd_swap.activate(host, kmd_swap.Swap(wanted, rollback=rollback), check_mode=False)
    assert read_driver(host).failed_version == "2.8.0"
    cleanup.remove_driver(host, kill=False, check_mode=False)
    assert read_driver(host).failed_version == ""


def test_the_role_alone_loads_a_patched_source_and_fails_where_dkms_owns_the_driver(rig, sources):
    def role(**variables):
        return {"import_role": {"name": "ttfleet.tenstorrent.kmd"}, "vars": {"kmd_version": VERSION, **variables}}

    patched = role(kmd_url=str(sources.files[sources.patched("one").source_sha256]))
    rig.play(patched, patched, role(), hosts=NAME)
    assert sources.unloads == 2
    rig.fault(NAME, "dkms")
    output = rig.play(role(kmd_version="2.8.0"), hosts=NAME, ok=False).output
    assert "set kmd_take_over, or spec.takeOver" in output
