"""Each way in which a run of the real tt-flash can end, for a release whose exit code lies, and for 3.x and 4.x."""

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab import _mirror
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.tt_flash import Effect, effect

NAME = "bare-0001"
NOTHING, WRITTEN, AWAITS_RESET, DAMAGED = Effect.NOTHING, Effect.WRITTEN, Effect.AWAITS_RESET, Effect.DAMAGED
UNSEEN, AWAITS_COPY = Effect.UNSEEN, Effect.AWAITS_COPY
BOTH = "--force --allow-major-downgrades"

# What the two chips run and hold, the bundle, options or a fault, the verdict, and how many chips were written.
CASES = {
    "upgrade": ("19.6", "19.8.0", "", WRITTEN, 2),
    "same version": ("19.8", "19.8.0", "", NOTHING, 0),
    "lower within the major": ("19.8", "19.6.0", "", NOTHING, 0),
    "release candidate to final": ("19.6.0.1", "19.6.0", "", NOTHING, 0),
    "flash current, old firmware runs": ("19.6/19.8", "19.8.0", "", AWAITS_RESET, 0),
    "forced": ("19.8", "19.6.0", "--force", WRITTEN, 2),
    "lower major": ("19.6", "18.12.1", "--force", UNSEEN, 0),
    "lower major, allowed but not forced": ("19.6", "18.12.1", "--allow-major-downgrades", UNSEEN, 0),
    "two majors up": ("80.17", "19.6.0", "", UNSEEN, 0),
    "lower major with both flags": ("19.6", "18.12.1", BOTH, WRITTEN, 2),
    "one major up, from the old numbering": ("80.18", "19.6.0", "", WRITTEN, 2),
    "board not in the bundle": ("19.6", "other", "", NOTHING, 0),
    "board not in the bundle, skipped": ("19.6", "other", "--skip-missing-fw", NOTHING, 0),
    "read-back fails twice": ("19.6", "19.8.0", "flash-corrupts", DAMAGED, 2),
    "one chip refused": ("19.6 80.17", "19.8.0", "", UNSEEN, 1),
    "told not to reset": ("19.6", "19.8.0", "--no-reset", AWAITS_RESET, 2),
    "the copy does not start": ("19.6", "19.8.0", "copy-fails", AWAITS_COPY, 2),
    "reset raises": ("19.6", "19.8.0", "reset-fails", AWAITS_RESET, 2),
    "silently not reset": ("19.6", "19.8.0", "needs-reboot", AWAITS_RESET, 2),
    "no driver": ("19.6", "19.8.0", "unloaded", NOTHING, 0),
    "missing bundle": ("19.6", "missing", "", NOTHING, 0),
    "bad arguments": ("19.6", "19.8.0", "--nonsense", NOTHING, 0),
}


def four_parts(version):
    return ".".join([*version.split("."), "0", "0"][:4])


@pytest.mark.parametrize("release", ["3.6.5", "3.11.0", "4.1.0"])
@pytest.mark.parametrize("case", CASES)
def test_outcome(make_rig, make_host, release, case):
    chips, bundle, twist, verdict, written = CASES[case]
    rig = make_rig(cluster=False, bare_hosts=1, tt_flash=release, board="n300" if twist == "copy-fails" else "n150")
    machine, host = rig.lab.machine(NAME), make_host(rig)
    machine.unload_driver()
    for chip, versions in zip(machine.chips, chips.split() * 2, strict=False):
        running, _, stored = versions.partition("/")
        chip.manufacture(four_parts(stored or running))
        chip.note_running(four_parts(running))
    if twist != "unloaded":
        machine.load_driver("2.7.0")
    if twist not in ("", "unloaded") and not twist.startswith("--"):
        rig.fault(NAME, twist)
    if bundle != "missing":
        host.write("/fw", _mirror.firmware_bundle(*(("19.8.0", ("P150A-1",)) if bundle == "other" else (bundle,))))

    done = host.run("tt-flash", "--no-color", "--no-tty", "flash", "/fw", *(twist.split() if "--" in twist else ()))

    assert effect(done.output, done.code, (chips.split() * 2)[:2]) is verdict, done.output
    assert len({event["chip"] for event in rig.happened(NAME, "write-ends")}) == written
