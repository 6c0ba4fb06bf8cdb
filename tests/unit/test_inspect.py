import json

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.cli._main import main
from ansible_collections.ttfleet.tenstorrent.apps.lab import _mirror
from support.lab import ROOT

SAMPLES = ROOT.parent / "shared/data/tt-smi"


def chip(board_type, bus_id, **sections):
    return {"board_info": {"board_type": board_type, "bus_id": bus_id, "board_id": "100014510000001"}, **sections}


def bundle(version):
    return {"firmwares": {"fw_bundle_version": version}}


SNAPSHOT = json.dumps(
    {
        "host_info": {"Driver": "TT-KMD 2.10.0"},
        "device_info": [chip("n300 L", "0000:c1:00.0", **bundle("19.6.0.0")), chip("n300 R", "N/A", **bundle("N/A"))],
    },
    indent=4,
)


@pytest.fixture
def inspect(tmp_path, capsys):
    def run(content, *, code=0, form="json"):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        assert main(["inspect", str(tmp_path / "file"), "-o", form]) == code
        out, err = capsys.readouterr()
        return err if code else json.loads(out) if form == "json" else out

    return run


@pytest.mark.parametrize(
    "content",
    [
        SNAPSHOT,
        json.dumps(json.loads(SNAPSHOT)),
        "\ufeff" + SNAPSHOT.replace("\n", "\r\n"),
        SNAPSHOT.encode("utf-16"),
        f'\x1b[93mDetected Chips: 2\x1b[0m\n{{"level": "info"}}\n{SNAPSHOT}\nUMD | info | closing',
    ],
)
def test_a_snapshot_as_it_is_really_saved(inspect, content):
    assert inspect(content)["chips"] == [
        {"boardType": "n300", "pciAddress": "0000:c1:00.0", "firmware": "19.6.0.0"},
        {"boardType": "n300", "pciAddress": None, "firmware": None},
    ]


@pytest.mark.parametrize(
    ("device", "board", "firmware"),
    [
        (chip("n150 L", "x", smbus_telem={"SMBUS_TX_FW_BUNDLE_VERSION": "0x500a0000"}), "n150", "80.10.0.0"),
        (chip("n150 L", "x", smbus_telem={"SMBUS_TX_FW_BUNDLE_VERSION": "0xffffffff"}), "n150", None),
        (
            chip("wh_4u R", "x", firmwares={"fw_bundle_version": "N/A", "tt_flash_version": "80.15.0.0"}),
            "wh_4u",
            "80.15.0.0",
        ),
        (chip("wh_4u R", "x", firmwares={"tt_flash_version": "0.3.2.0"}), "wh_4u", None),
        (chip("tt-galaxy-wh L", "x", **bundle("18.12.1.0")), "tt-galaxy-wh", "18.12.1.0"),
        (chip("p150a", "x", **bundle("19.15.0.0"), gddr_telemetry={}), "p150a", "19.15.0.0"),
        (chip("N/A", "x", firmwares=None), None, None),
        ({}, None, None),
    ],
)
def test_each_generation(inspect, device, board, firmware):
    (found,) = inspect(json.dumps({"device_info": [device]}))["chips"]
    assert (found["boardType"], found["firmware"]) == (board, firmware)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("n150_smi-3.0.15.json", [("n150", "80.17.0.0")]),
        ("p300c_smi-6.6.0.json", [("p300c", "19.15.0.0")]),
        ("n300x4_smi-3.0.20_edited-upstream.json", [("n300", None if n == 1 else "80.17.0.0") for n in range(8)]),
    ],
)
def test_published_snapshots(inspect, name, expected):
    if not SAMPLES.is_dir():
        pytest.skip("they are not part of the project")
    assert [(one["boardType"], one["firmware"]) for one in inspect((SAMPLES / name).read_bytes())["chips"]] == expected


def test_a_bundle(inspect):
    content = _mirror.firmware_bundle("18.12.1")
    assert inspect(content) == {"version": "18.12.1.0", "boards": ["NEBULA_X1", "NEBULA_X2"]}
    assert "NEBULA_X2  n300" in inspect(content, form="text")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it has no device_info"),
        ("\x1b[91mNo Tenstorrent driver detected!", "it has no device_info"),
        (SNAPSHOT[:-40], "not valid JSON"),
        ('{"device_info": 3}', "device_info: must be a list"),
        pytest.param('{"a":' * 100_000, "nests too deeply", id="deep"),
        pytest.param(" " * (17 << 20), "larger than the limit", id="large"),
        (_mirror.firmware_bundle("19.8.0")[:-60], "not a whole gzipped tar"),
        (_mirror.archive({"manifest.json": "{}"}), "no ./manifest.json"),
        (_mirror.archive({"./manifest.json": "[]"}), "no readable bundle_version"),
    ],
)
def test_bad_input(inspect, content, message):
    error = inspect(content, code=2)
    assert "file: " in error
    assert message in error
