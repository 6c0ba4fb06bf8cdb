"""The driver's process that a playbook starts before the cordon."""

import re

import pytest
from support.builders import manifest
from support.lab import NEW_DRIVER, OLD

HOST = "bare-0001"


@pytest.fixture
def rig(make_rig):
    return make_rig(cluster=False, bare_hosts=1)


def modules_after_the_drain(run):
    return re.findall(r"Using module file \S+/(\w+)\.py", run.output.partition("TASK [Run the hooks]")[2])


def test_the_swap_starts_no_module(rig):
    run = rig.rollout(manifest("driver"), args=["-vvv"])

    assert "Load the driver and verify it" in run.output.partition("TASK [Run the hooks]")[2]
    assert (modules_after_the_drain(run), rig.versions(HOST)) == (["history"], NEW_DRIVER)


def test_its_failure_is_reported_like_the_modules(rig):
    rig.fault(HOST, "load-fails")

    run = rig.rollout(manifest("driver"), args=["-vvv"], ok=False)

    assert "RolledBack" in run.row(HOST)
    assert ("kmd_activate" in modules_after_the_drain(run), rig.versions(HOST)) == (False, OLD)


def test_the_module_does_the_work_if_the_process_has_gone(rig):
    socket = "{{ ansible_facts.ttfleet_turn.driver.process.socket | default('') }}"
    lose = [{"ansible.builtin.file": {"path": socket, "state": "absent"}}]

    run = rig.rollout(manifest("driver"), args=["-vvv"], ttfleet_drain_tasks=rig.write("drain.yml", lose))

    assert "kmd_activate" in modules_after_the_drain(run)
    assert (rig.versions(HOST), len(rig.happened(HOST, "rmmod"))) == (NEW_DRIVER, 1)
