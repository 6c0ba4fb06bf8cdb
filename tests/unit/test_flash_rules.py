"""Version order, and the outputs of tt-flash that a simulated Wormhole cannot provoke."""

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.tt_flash import Effect, effect, passed_over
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
IN_TURN = "Stage: FLASH\nVerifying Wormhole[0] can be flashed\nSub Stage FLASH Step 1: Wormhole[0]\n"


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
        ("", 137, Effect.DAMAGED),
        ("Stage: FLASH\nError: Failed to unlock spi", 1, Effect.DAMAGED),  # it is asked for anew at each write
        ("Error: P300 board has 1 chip(s)\n" + WROTE + "Stage: RESET\nFLASH SUCCESS", 0, Effect.WRITTEN),
        # Before 3.6.0
        (IN_TURN + "Error: no such file", 0, Effect.NOTHING),
        (IN_TURN + "Sub Stage FLASH Step 2: Wormhole[0]\nError: Hit error", 0, Effect.DAMAGED),
        (
            WROTE + "Stage: RESET\nWould have reset, but did not due to --no-reset\nFLASH SUCCESS",
            0,
            Effect.AWAITS_RESET,
        ),
        (WROTE + "Failed to disable the m3 autoreset\nStage: RESET\nFLASH FAILED", 1, Effect.AWAITS_COPY),
    ],
)
def test_what_an_output_means(output, code, expected):
    assert effect(output, code, ["one chip"]) is expected


ALL, ALIKE, ALONE = 3, 2, 1


@pytest.mark.parametrize(
    ("error", "certain_for"),
    [
        ("Bundle version (18, 0, 0, 0) does not meet the requirements", ALL),
        ("Unsupported manifest version (3.0.0)", ALL),
        ("The firmware on this board will not allow a flash until these are verified", ALIKE),
        ("Did not recognize board type for Blackhole[0]", ALIKE),
        ("Couldn't find boardcfg on chip", ALIKE),
        ("Couldn't find boardcfg in flash package", ALIKE),
        ("Chip type not supported", ALIKE),
        ("Could not find flash image for P150A", ALIKE),
        ("Invalid mask format for P150A", ALIKE),
        ("Invalid tag x for P150A", ALIKE),
        ("A parameter write (0:4) splits a writeable region", ALIKE),
        ("Could not parse compat-variables.json", ALIKE),
        ("Board variable value -1 is not a 32 bit unsigned integer", ALIKE),
        ("This firmware is not compatible with this board", ALONE),
        ("Hit error x while trying to determine running firmware", ALONE),
    ],
)
def test_a_refusal_clears_only_the_chips_that_it_must_hold_for(error, certain_for):
    found = [effect(f"Stage: FLASH\nError: {error}", 1, makes) for makes in ("a", "aa", "ab")]
    assert found == [Effect.NOTHING] * certain_for + [Effect.UNSEEN] * (ALL - certain_for)


def test_a_rewrite_must_reach_every_chip():
    assert [passed_over(IN_TURN, chips) for chips in (1, 2)] == [False, True]
    assert passed_over("Error: P300 board has 1 chip(s) detected, expected 2. Skipping flash for this board.", 3)
