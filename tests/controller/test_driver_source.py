"""A driver of the right version is still wrong if its source or its signing key is not the policy's."""

from ansible_collections.ttfleet.tenstorrent.apps.lab import _mirror
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim.machine import KERNEL
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._fleet.pods import DEFAULT_NAMESPACE
from support.builders import manifest
from support.controller import Controller

NODE, VERSION = "tt-0001", "2.7.0"


def patched_source(rig, patch):
    path = rig.folder / f"{patch}.tar.gz"
    path.write_bytes(_mirror.archive({"Makefile": "", "dkms.conf": f"PACKAGE_VERSION={VERSION}", "module.c": patch}))
    return {"url": str(path)}


def give_key(rig, certificate):
    metadata, data = {"name": "mok", "namespace": DEFAULT_NAMESPACE}, {"tls.key": "key", "tls.crt": certificate}
    rig.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})


def test_a_patched_source_is_loaded_once_and_a_new_key_signs_it_with_no_drain(make_rig):
    rig = make_rig(nodes=1)
    module = rig.lab.folder / "hosts" / NODE / f"lib/modules/{KERNEL}/ttfleet/tenstorrent.ko"
    first = manifest("driver", version=VERSION, source=patched_source(rig, "one"))
    assert rig.plan(first)[NODE]["wave"] == 1
    rig.rollout(first)
    assert (rig.plan(first)[NODE]["wave"], len(rig.happened(NODE, "rmmod"))) == (None, 1)

    controller = Controller(rig)
    give_key(rig, "the first certificate")
    signing = {"secretRef": {"name": "mok"}}
    rig.apply(manifest("driver", version=VERSION, source=patched_source(rig, "two"), signing=signing))
    controller.until(lambda: len(rig.happened(NODE, "rmmod")) == 2, "the second source")
    controller.reaches("driver", {NODE: "Done/Ready"})

    signed = module.read_bytes()
    give_key(rig, "the second certificate")
    controller.until(lambda: module.read_bytes() != signed, "the new signature")
    controller.reaches("driver", {NODE: "Done/Ready"})
    assert (len(rig.happened(NODE, "rmmod")), rig.cordons()[0]) == (2, {NODE: 2})
