"""Version order, and the outputs of tt-flash that a simulated Wormhole cannot provoke."""

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.tt_flash import Effect, effect
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._versions import FlashRules

FORCE, MAJOR = {"force_write": True}, {"force_write": True, "allow_major_downgrade": True}


@pytest.mark.parametrize(
    ("running", "target", "rules", "refusal"),
    [
        ("80.17.0.0", "18.2.0.0", {}, None),
        ("80.18.1.0", "19.0.0.0", {}, None),
        ("18.2.0.0", "80.18.1.0", {}, "a downgrade needs"),
        ("80.17.0.0", "19.6.0.0", {}, "one major version at a time"),
        ("80.17.0.0", "19.6.0.0", FORCE, None),
        ("19.9.0.0", "19.10.0.0", {}, None),
        ("19.6.0.1", "19.6.0.0", {}, None),
        ("19.6.99.0", "19.6.0.0", {}, "a downgrade needs"),
        ("19.8.0.0", "19.6.0.0", FORCE, None),
        ("19.6.0.0", "18.12.1.0", FORCE, "allowMajorDowngrade"),
        ("19.6.0.0", "18.12.1.0", {"allow_major_downgrade": True}, "forceWrite"),
        ("19.6.0.0", "18.12.1.0", MAJOR, None),
        (None, "19.6.0.0", FORCE, "continueOnReadbackFailure"),
        (None, "19.6.0.0", {"continue_on_readback_failure": True}, None),
    ],
)
def test_which_moves_are_refused_before_the_drain(running, target, rules, refusal):
    found = FlashRules(target, **rules).refusal({"0000:01:00.0": running})
    assert found is None if refusal is None else refusal in found


@pytest.mark.parametrize(
    ("versions", "forced"),
    [(("19.6.0.0", "19.9.0.0"), True), (("19.9.0.0", "19.9.0.0"), False), (("19.9.0.0", None), False)],
)
def test_homogenize_forces_only_chips_that_are_readable_and_disagree(versions, forced):
    assert FlashRules("19.8.0.0", homogenize=True).forces(dict(zip("ab", versions, strict=True))) is forced


def test_a_release_candidate_does_not_license_a_downgrade_of_another_chip():
    assert "b runs 19.9.0.0" in FlashRules("19.6.0.0").refusal({"a": "19.6.0.1", "b": "19.9.0.0"})


WROTE = "Stage: FLASH\nFirmware verification... SUCCESS\n"


@pytest.mark.parametrize(
    ("output", "code", "expected"),
    [
        (WROTE + "Stage: RESET\nConfig space reset not completed for device 0\nFLASH SUCCESS", 0, Effect.AWAITS_RESET),
        (WROTE + "Stage: RESET\nWARNING: Post flash check failed for chip 0\nFLASH SUCCESS", 0, Effect.WRITTEN),
        ("Stage: FLASH\nError: This firmware is not compatible with this board: x", 1, Effect.NOTHING),
        ("Stage: DETECT\nError: P300 board has 1 chip(s) detected\nFLASH FAILED: Aborting flash", 1, Effect.NOTHING),
        ("Stage: FLASH\nTraceback (most recent call last):\nOSError: [Errno 5]", 1, Effect.DAMAGED),
        ("Stage: FLASH\nError: SPI write timed out", 0, Effect.DAMAGED),
        ("Stage: FLASH\nWriting new firmware... SUCCESS", 0, Effect.DAMAGED),
        ("", -15, Effect.DAMAGED),
    ],
)
def test_what_an_output_means(output, code, expected):
    assert effect(output, code) is expected
