"""The controller works on the nodes that hold slots side by side."""

import threading

from support.admission import webhook
from support.builders import manifest
from support.controller import Controller, everywhere
from support.lab import NEW_DRIVER, OLD


def test_a_call_that_hangs_for_one_node_holds_up_no_other(make_rig):
    rig, hangs, may_answer = make_rig(nodes=2, instant=True), threading.Event(), threading.Event()
    rig.add_pod("stuck", "tt-0001")
    rig.add_pod("job", "tt-0002")
    rig.protect("job")

    def hang(request):
        if request["name"] == "stuck" and not request["dryRun"]:
            hangs.set()
            may_answer.wait(30)

    with webhook(rig, "pods/eviction", before_answer=hang, timeoutSeconds=30) as requests:
        rig.apply(manifest("driver", upgrade={"maxParallel": 2}))
        controller = Controller(rig)
        controller.until(hangs.is_set, "the eviction")
        rig.kubectl("delete", "poddisruptionbudgets", "--all")
        # Its dry run was refused, so it goes last, after the other node.
        controller.until(lambda: rig.versions("tt-0002") == NEW_DRIVER, "the other node's upgrade")
        assert [one["name"] for one in requests if not one["dryRun"]].count("stuck") == 1
        assert rig.versions("tt-0001") == OLD
        may_answer.set()
        controller.reaches("driver", everywhere("Done/Ready", 2))


def test_slow_turns_fill_a_wide_budget_and_never_exceed_it(make_rig):
    rig, width = make_rig(nodes=14, instant=True), 10
    names = list(everywhere("", 14))
    for name in names:
        rig.fault(name, "burn-in-hangs")
    check = {"name": "burn-in", "command": ["burn-in"], "timeoutSeconds": 600}
    rig.apply(manifest("driver", upgrade={"maxParallel": width, "validation": [check]}))
    controller = Controller(rig)

    controller.until(lambda: list(rig.states("driver").values()).count("Uncordoning/Validating") == width, "every slot")

    assert (len(rig.slots()), rig.cordons()[1]) == (width, width)
