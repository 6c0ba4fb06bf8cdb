"""What 5ea6092 left on hosts and in a NodeTopology opens whole, and a host that it brought up is left alone."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim import kmod
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._codec import NewerFormatError, UnreadableError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import (
    certificates,
    dkms,
    flash_record,
    kmd,
    kmd_build,
    kmd_records,
    kmd_swap,
    remote_chips,
    services,
    signing,
)
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import Facts, read_driver
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import Host
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._topology import reports

RELEASED = Path(__file__).parents[1] / "fixtures/released/host"
RECORDS = {
    **dict.fromkeys(
        (f"flash-{state}.json" for state in ("running", "refused", "damaged", "unverified", "verified")),
        flash_record.RECORD,
    ),
    "swap.json": kmd_records.SWAP,
    "remote-chips.json": remote_chips.RECORD,
    "retired.json": dkms.RECORD,
    "services.json": services.RECORD,
    "build.json": kmd.build_record("6.8.0-51-generic", "2.8.0"),
}
CERTIFICATE = b"certificate"  # build.json was signed with it, given as PEM


def released(name):
    return json.loads((RELEASED / name).read_bytes())


@pytest.mark.parametrize("name", RECORDS)
def test_a_record_is_written_back_byte_for_byte(tmp_path, name):
    host, record, content = Host(str(tmp_path)), RECORDS[name], (RELEASED / name).read_bytes()
    host.write(record.path, content)
    value = record.load(host)
    host.remove(record.path)
    record.save(host, value)
    assert host.path(record.path).read_bytes() == content


@pytest.mark.parametrize("name", RECORDS)
def test_a_newer_or_damaged_record_is_named_as_such(tmp_path, name):
    host, record, stored = Host(str(tmp_path)), RECORDS[name], released(name)
    wrong = {key: value if key == "format" else 7 for key, value in stored.items()}
    for content, kind, said in (
        (json.dumps({**stored, "format": 2}), NewerFormatError, "was written by a newer ttfleet"),
        (json.dumps({**stored, "later": 1}), NewerFormatError, "was written by a newer ttfleet"),
        (json.dumps(stored)[:-2], UnreadableError, "is damaged"),
        (json.dumps(wrong), UnreadableError, "is damaged"),
    ):
        host.write(record.path, content.encode())
        with pytest.raises(kind, match=f"{record.path} {said}") as caught:
            record.load(host)
        assert not {"delete", "remove", "move"} & set(str(caught.value).split())


def is_within(old, new):
    if isinstance(old, dict):
        return all(is_within(value, new[key]) for key, value in old.items())
    return len(old) == len(new) and all(map(is_within, old, new)) if isinstance(old, list) else old == new


def test_facts_open_whole_and_as_the_api_server_or_a_newer_agent_leaves_them():
    stored = released("facts.json")
    facts = Facts.from_dict(stored)
    assert is_within(stored, facts.to_dict())
    pruned = json.loads(json.dumps(stored), object_hook=lambda one: {k: v for k, v in one.items() if v is not None})
    assert Facts.from_dict({**pruned, "later": 1}) == facts
    for damaged in ({}, None, {**stored, "devices": 3}):
        with pytest.raises(ValueError, match="damaged"):
            Facts.from_dict(damaged)


def test_a_node_topology_opens_whole():
    stored = released("nodetopology.json")
    report = reports.Report.from_object(stored)
    assert report.cards == (("wormhole", "n300"),) * 2
    assert reports.fabric_part(report.topology, reports.links_of(stored).answers) == stored["spec"]["fabric"]
    for form, part in ((reports.CARDS, stored["spec"]["cards"]), (reports.STATUS, stored["status"])):
        assert form.to_dict(form.from_dict(part, "it")) == part


@pytest.mark.parametrize("case", ["as left", "other PEM text", "built by the kernel hook"])
def test_a_host_that_it_brought_up_has_nothing_to_do(rig, host, machine, case):
    kernel, build, source = host.kernel, released("build.json"), rig.lab.mirror / "ttkmd-2.8.0.tar.gz"
    cached = "6.8.0-9-generic" if case == "built by the kernel hook" else kernel
    for path in (kmd.own_copy(kernel), kmd.cached_module(cached, "2.8.0")):
        machine.write(path, f"{kmod.module_file('2.8.0')}signer={CERTIFICATE.hex()}\0")
    machine.load_driver("2.8.0")
    host.write(certificates.ON_HOST, CERTIFICATE)
    record = kmd.build_record(cached, "2.8.0")
    shutil.copy(RELEASED / "build.json", host.path(record.path))
    if case == "other PEM text":
        record.save(host, replace(record.load(host), certificate="0" * 64))
        os.utime(host.path(certificates.ON_HOST), (0, 0))
    before, signed = rig.host_files(), kmd.Wanted("2.8.0", certificate=certificates.identity(CERTIFICATE))
    for wanted in (replace(signed, stock=True), replace(signed, source_sha256=build["source"])):
        assert read_driver(host).is_in_place(wanted)
        asked = kmd_build.Build(wanted, source, key=signing.Key(CERTIFICATE, secret=b"key"))
        assert not kmd_build.prepare(host, asked, check_mode=False, warn=pytest.fail)
        assert not kmd_swap.activate(host, kmd_swap.Swap(wanted), check_mode=False)
    assert rig.host_files() == before
    assert read_driver(host).needs_unload(replace(signed, source_sha256="f" * 64))
    assert not read_driver(host).is_in_place(replace(signed, certificate="f" * 64))
