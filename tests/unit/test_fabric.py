"""The model of chips and links: descriptors, sysfs, the mesh, the labels, and the commands that show them."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.apps.cli._main import main
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import InputError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._fabric.sysfs import read_topology
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._topology import (
    descriptor,
    factory,
    labels,
    mesh,
    reports,
    wire,
)
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from hypothesis import given, settings
from hypothesis import strategies as st
from support import chips
from support.chips import Sysfs
from support.lab import ROOT

A, B = "0000:01:00.0", "0000:41:00.0"
N300S = chips.descriptor([A, B], board="n300", links=[(0, 8, 2, 0), (0, 6, 1, 6), (1, 8, 3, 0)], exits=[(1, 7, 900, 7)])
SAMPLES = ROOT.parent / "shared/data/cluster-descriptors"


def parsed(text):
    return descriptor.parse(text.encode(), "d.yaml")


def places(topology):
    return [(chip.id, chip.tray, chip.location, chip.number) for chip in topology.chips]


@pytest.mark.parametrize(
    "content",
    [N300S.encode(), N300S.replace("\n", "\r\n").encode("utf-8-sig"), N300S.encode("utf-16"), f"---\n{N300S}".encode()],
)
def test_inspect_reads_a_descriptor_as_it_is_saved(content, tmp_path, capsys):
    (tmp_path / "file").write_bytes(content)
    assert main(["inspect", str(tmp_path / "file"), "-o", "json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [chip["pciAddress"] for chip in found["chips"]] == [A, B, None, None]
    assert found["devices"] == [{"name": f"tt-{n}", "chipCount": 2, "path": f"/dev/tenstorrent/{n}"} for n in (0, 1)]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("chips_with_mmio:", "other:", "d.yaml:1: chips_with_mmio: is missing"),
        ("  - 1: 1", "  - 9: 1", "d.yaml:15: chips_with_mmio[1]: names chip 9"),
        ("  - 1: 1", "  - 1: 0", "device 0 is given to two chips"),
        (f"1: {B}", "1: 2460.0", "d.yaml:26: chip_pci_bdfs[1]: must be a PCI address"),
        ("chan: 8", "chan: x", "ethernet_connections[0][0].chan: must be a whole number"),
        ("0: 100", f"0: {1 << 64}", "chip_unique_ids[0]"),
        ("boards:", "boards: 3\nother:", "boards: must be a list"),
        ("arch:\n", "arch:\n" + "".join(f"  {n}: x\n" for n in range(4, 300)), "limit of 256 chips"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_descriptor_is_refused_by_line_and_field(old, new, words):
    with pytest.raises(InputError) as refusal:
        parsed(N300S.replace(old, new))
    assert words in str(refusal.value)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_no_value_anywhere_in_a_descriptor_gives_a_traceback(data):
    document = {**yaml.safe_load(N300S), "chip_pci_bdfs": {0: "0000:a1:00.0"}, "harvesting": {0: {}}}
    holder, key = {"root": document}, "root"
    while isinstance(holder[key], dict | list) and holder[key] and (key == "root" or data.draw(st.booleans())):
        holder = holder[key]
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
    holder[key] = data.draw(st.sampled_from([None, -1, 1, 1.5, True, "", "x", [], [[]], {}, {"a": []}, [{}, {}]]))
    try:
        found = parsed(yaml.safe_dump(document))
    except InputError as error:
        assert str(error).startswith("d.yaml:")  # noqa: PT017
    else:
        assert set(mesh.join({"a": found}, factory.Factory()).groups) == {"a"}


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the published descriptors are not here")
@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_the_published_descriptors_read_as_the_vendors_library_reads_them(path):
    import tt_umd

    ours, theirs = parsed(path.read_text()), tt_umd.ClusterDescriptor.create_from_yaml_content(path.read_text())
    assert {chip.id: chip.unique_id for chip in ours.chips} == theirs.get_chip_unique_ids()
    assert {chip.id: chip.number for chip in ours.chips if not chip.is_remote} == theirs.get_chips_with_mmio()
    assert {chip.id: chip.address for chip in ours.chips if chip.address} == theirs.get_chip_pci_bdfs()
    assert 2 * len(ours.links) == sum(map(len, theirs.get_ethernet_connections().values()))
    assert all(theirs.get_tray_id(chip.id) in (None, chip.tray) for chip in ours.chips)


def test_sysfs_alone_gives_trays_memory_and_the_second_chip_of_an_n300(tmp_path):
    galaxy = read_topology(Sysfs(tmp_path / "g", chips.GALAXY[::9], "galaxy").host)
    assert places(galaxy) == [(0, 3, 1, 0), (1, 4, 2, 1), (2, 2, 3, 2), (3, 1, 4, 3)]

    box = Sysfs(tmp_path / "b", [A, B], "n300")
    assert places(read_topology(box.host)) == [(0, 1, 0, 0), (1, 65, 0, 1), (2, 1, 1, None), (3, 65, 1, None)]
    box.write("sys/class/dmi/id/board_name", "SIENAD8-2L2T")
    assert [chip.tray for chip in read_topology(box.host).chips] == [2, 3, 2, 3]
    assert [chip.memory >> 30 for chip in read_topology(Sysfs(tmp_path / "p", [A], "p100a").host).chips] == [28]
    assert [chip.memory >> 30 for chip in read_topology(Sysfs(tmp_path / "c", [A], "galaxy-cf").host).chips] == [28]


def test_a_hung_chip_has_no_ids_and_another_drivers_card_is_no_chip(tmp_path):
    sysfs = Sysfs(tmp_path, [A])
    sysfs.plug(B, None)
    sysfs.write(f"sys/bus/pci/devices/{B}/driver_override", "vfio-pci")
    for name in ("tt_serial", "tt_asic_id"):
        (sysfs.folder(A) / name).write_text("F" * 16)
    topology = read_topology(sysfs.host)
    assert [(chip.address, chip.board_id, chip.unique_id) for chip in topology.chips] == [(A, 0, 0)]
    assert topology.problems == (f"{A} is unreadable (it answers with all ones)",)


def test_sysfs_corrects_an_old_descriptor(tmp_path):
    sysfs = Sysfs(tmp_path, [B, A], "n300")
    assert [chip.number for chip in read_topology(sysfs.host, parsed(N300S)).chips] == [1, 0, None, None]

    sysfs.unplug(B)
    sysfs.plug("0000:81:00.0", 0)  # with the number that the lost one had
    now = read_topology(sysfs.host, parsed(N300S))
    assert [(chip.id, chip.address) for chip in now.chips] == [(0, A), (2, ""), (4, "0000:81:00.0")]
    assert (len(now.links), now.exits, len(now.problems)) == (1, (), 3)


def test_another_card_in_the_slot_is_not_taken_for_the_old_one(tmp_path):
    now = read_topology(Sysfs(tmp_path, [A], "p150b").host, parsed(N300S))
    assert [(chip.id, chip.arch, chip.board) for chip in now.chips] == [(4, "blackhole", "p150")]


def test_a_files_trays_follow_the_factorys_motherboard(tmp_path, capsys):
    (tmp_path / "a.yaml").write_text(N300S)
    (tmp_path / "plan").write_text(
        chips.factory(["a"], [((0, 2, 0, 6), (0, 3, 0, 6))]).replace('"X"', '"SIENAD8-2L2T"')
    )
    assert main(["topology", f"-f{tmp_path}/a.yaml", f"--factory={tmp_path}/plan", "-ojson"]) == 0
    assert [fault["kind"] for fault in json.loads(capsys.readouterr().out)["faults"]] == ["OneSided"]


def test_a_descriptor_with_no_addresses_is_matched_by_serial(tmp_path):
    text = N300S.partition("chip_pci_bdfs")[0]
    text = text.replace(f"board_id: {0x14 << 36 | 100}", f"board_id: {0x14 << 36 | 0x41}").replace(
        f"board_id: {0x14 << 36 | 101}", f"board_id: {0x14 << 36 | 1}"
    )
    assert [chip.address for chip in read_topology(Sysfs(tmp_path, [A, B], "n300").host, parsed(text)).chips][:2] == [
        B,
        A,
    ]


HOSTS = {
    "a": chips.descriptor([A], first_id=10, exits=[(0, 4, 20, 5), (0, 6, 20, 7), (0, 9, 999, 9)]),
    "b": chips.descriptor([A], first_id=20, exits=[(0, 5, 10, 4)]),
    "c": chips.descriptor([A], first_id=30),
}
PLAN = chips.factory(["a.example.com", "b", "c", "absent"], [((0, 1, 0, 4), (1, 1, 0, 5)), ((0, 1, 0, 6), (1, 1, 0, 7)),
                     ((1, 1, 0, 1), (2, 1, 0, 1)), ((2, 1, 0, 2), (3, 1, 0, 2))])  # fmt: skip


def test_hosts_are_joined_only_by_links_that_both_report_or_that_were_planned():
    hosts = {name: parsed(text) for name, text in HOSTS.items()}
    found = mesh.join(hosts, factory.Factory())
    assert (len(found.cables), found.groups) == (1, {"a": ("a", "b"), "b": ("a", "b"), "c": ("c",)})
    assert [(fault.kind, fault.host, fault.peer) for fault in found.faults] == [
        ("OneSided", "a", "b"),
        ("OneSided", "a", ""),
    ]

    planned = mesh.join(hosts, factory.parse(PLAN.encode(), "f"))
    assert planned.groups["c"] == ("a", "b", "c")
    assert [fault.message for fault in planned.faults[2:]] == [
        "b tray 1 chip 0 channel 1 should have a link to c tray 1 chip 0 channel 1"
    ]


def test_a_host_whose_links_are_unknown_has_none_missing(tmp_path):
    hosts = {"b": parsed(chips.descriptor([A])), "c": read_topology(Sysfs(tmp_path, [A]).host)}
    assert mesh.join(hosts, factory.parse(PLAN.encode(), "f")).faults == ()


def test_one_bad_file_in_a_factory_folder_costs_only_itself(tmp_path):
    bad = {"b": "hosts { rack: x }", "c": PLAN.replace("host_id: 3", "host_id: 7"), "d": "x {" * 5000, "e": ""}
    for name, text in {"a": f"\ufeff{PLAN}", **bad}.items():
        (tmp_path / f"{name}.textproto").write_text(text)
    found = factory.load(tmp_path)
    assert found.site_of("a") == {"hall": "H1", "aisle": "B", "rack": "3", "shelf_u": "1"}
    causes = ["b.textproto:1: ", "connection[3]: there is no host 7", "nests too deeply", "hosts: there must be"]
    assert [cause in problem for cause, problem in zip(causes, found.problems, strict=True)] == [True] * 4


def test_topology_as_a_table_and_a_picture(tmp_path, capsys):
    flags = ["--factory", str(tmp_path / "plan")]
    (tmp_path / "plan").write_text(PLAN)
    for name, text in {**HOSTS, "<i>": N300S}.items():
        (tmp_path / f"{len(flags)}.yaml").write_text(text)
        flags += ["-f", f"{name}={tmp_path}/{len(flags)}.yaml"]
    assert main(["topology", *flags]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "a a n150 1 0 3 staged b" in lines
    assert [line.split()[0] for line in lines[-4:]] == ["OneSided"] * 3 + ["Missing"]

    assert main(["topology", *flags, "-o", "svg"]) == 0
    drawn = list(ElementTree.fromstring(capsys.readouterr().out).iter())
    assert {"a: 3 hosts, links wrong: 3", "<i>: chips as tray.location, links wrong: 1"} <= {one.text for one in drawn}
    assert [one.get("class") for one in drawn if one.tag.endswith("line")] == [""] * 3 + ["bad"] * 2


def test_a_report_gives_back_its_topology_and_a_damaged_one_nothing():
    topology = parsed(N300S.replace("0: 100", f"0: {(1 << 64) - 1}"))
    part = json.loads(json.dumps(reports.fabric_part(topology)))
    assert reports.Report.from_object({"spec": {"fabric": part}}).topology == topology
    for damage in ({"format": 2}, {"chips": 3}, {"links": [[9, 0, 9, 0]]}):
        assert reports.Report.from_object({"spec": {"fabric": {**part, **damage}, "cards": 1}}) == reports.Report()


def test_unlike_cards_are_mixed_and_no_card_has_no_label():
    found = labels.for_cards([("wormhole", "galaxy-wormhole"), ("blackhole", "p150b")])
    assert {key.rpartition(".")[2]: value for key, value in found.items()} == {
        "present": "true",
        "count": "2",
        "family": "mixed",
        "families": "blackhole.wormhole",
        "product": "mixed",
        "products": "p150.ubb",
    }
    assert labels.for_cards([]) == dict.fromkeys(found)


def test_the_compiled_protocol_buffers_are_current(tmp_path):
    names = sorted(path.name for path in wire.COMPILED.parent.glob("*.proto"))
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={tmp_path}/set", *names]
    subprocess.run(command, cwd=wire.COMPILED.parent, check=True)
    fresh, stored = (
        FileDescriptorSet.FromString(Path(path).read_bytes()) for path in (tmp_path / "set", wire.COMPILED)
    )
    assert fresh == stored, "run `make protos`"
