"""What the first release's DRA driver and PMIx service stored."""

import json
from pathlib import Path

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.dra._checkpoint import Checkpoint, Grant
from ansible_collections.ttfleet.tenstorrent.apps.pmix._labels import NAMESPACE, SEAT, Seat
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._codec import NewerFormatError

FOLDER = Path(__file__).parents[1] / "fixtures/released/services"
CHECKPOINT, RANKS = FOLDER / "dra-checkpoint.json", FOLDER / "pmix-ranks.json"


def test_the_checkpoint_opens_whole_and_is_written_the_same():
    checkpoint = Checkpoint.load(CHECKPOINT)
    assert checkpoint.addresses == {"tt-0": "0000:01:00.0", "tt-1": "0000:02:00.0", "tt-2": "0000:03:00.0"}
    assert {uid[-1]: list(grants) for uid, grants in checkpoint.claims.items()} == {
        "1": [Grant("tt-0", "accel/n300")],
        "2": [Grant("tt-0", "watch", admin=True), Grant("tt-1", "watch", admin=True)],
        "3": [Grant("tt-2")],
    }
    assert checkpoint.dumps() == CHECKPOINT.read_bytes()


@pytest.mark.parametrize("more", [{"format": 3}, {"trays": {}}, {"claims": {"a": [{"device": "tt-0", "share": 1}]}}])
def test_a_newer_checkpoint_is_named_as_such_and_not_taken_for_a_damaged_one(tmp_path, more):
    (path := tmp_path / "checkpoint.json").write_text(json.dumps(json.loads(CHECKPOINT.read_text()) | more))
    with pytest.raises(NewerFormatError, match=r"checkpoint\.json was written by a newer ttfleet"):
        Checkpoint.load(path)


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1, "addresses": {"tt-0": 5}, "claims": {}}', '{"format": 1}'])
def test_a_damaged_checkpoint_is_told_from_an_empty_one(tmp_path, text):
    (path := tmp_path / "checkpoint.json").write_text(text)
    assert Checkpoint.load(path) is None


def seat(text):
    metadata = {"name": "a", "namespace": "default", "labels": {NAMESPACE: "job"}, "annotations": {SEAT: text}}
    return Seat.from_object({"metadata": metadata})


def test_a_pods_ranks_open_whole_and_are_written_the_same():
    found = seat(RANKS.read_text())
    assert (found.ranks, found.ticket, found.is_held) == ((2, 3), "5f1c0a9e7b3d2468", True)
    assert json.loads(found.dumps()) == json.loads(RANKS.read_text())
    assert seat(json.dumps({**json.loads(RANKS.read_text()), "later": 1})) == found


@pytest.mark.parametrize("ranks", ["[1e999]", "[NaN]", '["a"]', "5"])
def test_ranks_that_cannot_be_read_are_ignored(ranks):
    assert seat(f'{{"format": 1, "ranks": {ranks}, "ticket": ""}}') is None
