"""Groups in a lab, and what their hosts' own records say of how they were disturbed."""

from . import chips
from .builders import manifest

KEY = "example.com/mesh"
_ADDRESSES = ["0000:01:00.0", "0000:02:00.0"]


def grouped(kind, **upgrade):
    return manifest(kind, upgrade={"groupBy": KEY, **upgrade})


def join(rig, name, *nodes):
    rig.kubectl("label", "nodes", *nodes, f"{KEY}={name}")


def cordon_changes(rig, nodes):
    """A + for each cordon among them, and a - for each uncordon."""
    out, changes = set(), ""
    for node in list(rig.history):
        name, is_out = node["metadata"]["name"], node["spec"].get("unschedulable", False)
        if name in nodes and is_out != (name in out):
            out ^= {name}
            changes += "+" if is_out else "-"
    return changes


def cable(rig, node, *channels):
    """What its fabric agent finds from now on."""
    (rig.folder / "descriptors").mkdir(exist_ok=True)
    (rig.folder / "next.yaml").write_text(chips.descriptor(_ADDRESSES, links=[(0, one, 1, one) for one in channels]))
    (rig.folder / "next.yaml").rename(rig.folder / f"descriptors/{node}.yaml")


def start_fabric_agent(rig, node):
    flags = (f"--descriptor={rig.folder}/descriptors", "--listen=127.0.0.1:0", "--interval=0.3")
    return rig.start(
        "ttfleet", "fabric-agent", *flags, NODE_NAME=node, TTFLEET_HOST_ROOT=str(rig.lab.machine(node).root)
    )
