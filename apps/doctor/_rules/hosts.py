"""What a host's own facts say will go wrong, or has."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ....plugins.module_utils._host import broker, flash_record
from ....plugins.module_utils._host.devices import still_ours, unreadable
from ....plugins.module_utils._host.facts import Facts
from ....plugins.module_utils._host.holders import PROBE, Holder
from ....plugins.module_utils._host.platforms import FAMILIES, Family
from ....plugins.module_utils._versions import REMOTE
from ....plugins.plugin_utils._rules.components.driver import KMD_VERSION
from ....plugins.plugin_utils._rules.components.firmware import FIRMWARE_VERSION, Firmware
from ....plugins.plugin_utils._rules.components.registry import DRIVER, FIRMWARE
from ....plugins.plugin_utils._rules.marks import node_status
from ....plugins.plugin_utils._rules.objects.health import describe
from ....plugins.plugin_utils._rules.policy.component import Need
from ....plugins.plugin_utils._rules.selectors import label_value
from ....plugins.plugin_utils._rules.states import PRESENCE_LABEL, Reason
from ....plugins.plugin_utils._rules.work.needs import need_of
from ....plugins.plugin_utils._text import listing
from .._evidence import Case, Evidence
from .._findings import Code, Finding
from .._shell import asked
from . import workloads

_PACKAGE = re.compile(r"\w[\w.+~-]*")
_NFD = "feature.node.kubernetes.io/"
_DEVICE_LABELS = ("tenstorrent.com/has-tt", "tenstorrent.com/device.present")
_FLASHER_FIELDS = ("forceWrite", "allowDowngrade", "allowMajorDowngrade", "continueOnReadbackFailure")
_OUR_TOOLS = ("tt-smi", "tt-flash")


def check(fleet: Evidence, case: Case) -> Iterator[Finding]:
    yield from _reach(fleet, case)
    yield from _presence(fleet, case)
    facts = case.facts
    if facts and not (facts.devices or case.is_in_turn or case.is_in_flux):  # it may have lost them all
        yield from _chips(fleet, case, facts)
    if not facts or not facts.devices or case.is_in_turn or facts.busy:
        return
    if case.snapshot.claims.owners or not any(policy.served for policy in fleet.policies):
        for rule in (_dkms, _build, _tools, _setup, _holders):
            yield from rule(fleet, case, facts)
    if not case.is_in_flux:
        for rule in (_chips, _firmware, _labels):
            yield from rule(fleet, case, facts)


def install(fleet: Evidence, case: Case, packages: Iterable[str]) -> str:
    # The names come from the host, and Ansible would evaluate a template in one.
    names = [name if _PACKAGE.fullmatch(name) else "PACKAGE" for name in packages]
    manager, yes = _family(case).install[:2]
    return fleet.on_host(case, manager, yes, "install", *names)


def reboot(fleet: Evidence, case: Case) -> list[str]:
    """The commands that drain and reboot it, and leave it cordoned. Our module refuses in a half-written flash."""
    drain = [fleet.shell.kubectl("drain", case.name, "--ignore-daemonsets")] if case.snapshot.node.in_cluster else []
    if case.host:
        return [*drain, fleet.shell.module(case.host, "ttfleet.tenstorrent.reboot")]
    return [*drain, fleet.on_host(case, "systemctl", "reboot")]


def reinstall_tools(fleet: Evidence, case: Case) -> str:
    if case.host:
        return fleet.shell.module(case.host, "ttfleet.tenstorrent.tools")
    return fleet.shell.rollout(playbook="bringup", host=case.name)


def _family(case: Case) -> Family:
    """The host's family of distributions, from the kernel's release, which is all that an agent sees of it."""
    distribution = "rhel" if re.search(r"\.(el|fc)\d", case.facts.kernel if case.facts else "") else "debian"
    return next(family for family in FAMILIES if distribution in family.ids)


def _reach(fleet: Evidence, case: Case) -> Iterator[Finding]:
    node, obstacle = case.snapshot.node, case.snapshot.progress.obstacle
    if case.is_in_turn or not case.is_of_concern:  # its turn may include a reboot
        return
    recorded = [record.status for record in case.records.values() if record.reason == Reason.HOST_UNREACHABLE]
    if not node.ready:
        message = "the node is not Ready, so no Job can run on it; start its kubelet, or power it on"
        yield Finding(case.name, Code.NODE_NOT_READY, message, [fleet.on_host(case, "systemctl", "restart", "kubelet")])
    elif obstacle and obstacle.reason == Reason.NODE_NOT_FOUND:
        use = asked("CONTEXT", "the context of its cluster")
        steps = [fleet.shell.kubectl("config", "use-context", use)]
        yield Finding(case.name, Code.NODE_NOT_FOUND, obstacle.message, steps)
    elif lost := obstacle or (recorded[0] if recorded and not case.host else None):
        test = fleet.shell.module(case.host, "ping") if case.host else fleet.on_host(case, "true")
        message = f"the host cannot be read ({lost.message}); restore the connection, which this command tests"
        yield Finding(case.name, Code.HOST_UNREACHABLE, message, [test])


def _presence(fleet: Evidence, case: Case) -> Iterator[Finding]:
    node, facts = case.snapshot.node, case.facts
    if not node.in_cluster:
        return
    if node.labels.get(PRESENCE_LABEL) == "true":
        if facts and not (
            facts.devices or facts.other_cards or facts.symptoms or case.is_in_flux or case.snapshot.slot
        ):
            message = f"it has the label {PRESENCE_LABEL} but no device on its PCI bus; reseat the card, or unlabel it"
            steps = [fleet.shell.kubectl("label", "node", case.name, f"{PRESENCE_LABEL}-")]
            yield Finding(case.name, Code.NO_DEVICE, message, steps)
        return
    signs = [f"the label {key}" for key in _DEVICE_LABELS if node.labels.get(key) == "true"]
    signs += [f"the label {key}" for key in (KMD_VERSION, FIRMWARE_VERSION) if key in node.labels]
    if facts:
        signs = [f"a device at {listing([device.address for device in facts.devices])}"] if facts.devices else []
    if signs and case.snapshot.run.require_presence:
        message = f"it has {signs[0]} but not {PRESENCE_LABEL}=true, so no policy selects it: {_why_unlabelled(case)}"
        steps = [fleet.shell.kubectl("label", "node", case.name, f"{PRESENCE_LABEL}=true", "--overwrite")]
        yield Finding(case.name, Code.PRESENCE_LABEL_MISSING, message, steps)


def _why_unlabelled(case: Case) -> str:
    labels = case.snapshot.node.labels
    features = [key for key in labels if key.startswith(_NFD)]
    if PRESENCE_LABEL in labels:
        return f"the label's value is {labels[PRESENCE_LABEL]!r}"
    if other := next((key for key in features if key.startswith(f"{_NFD}pci-") and "1e52" in key), None):
        return f"Node Feature Discovery calls it {other}; its deviceLabelFields must be class and vendor"
    if features:
        return "Node Feature Discovery leaves out PCI class 12, or the board was never flashed and has no class"
    return "Node Feature Discovery does not run on it"


def _may_want_our_driver(fleet: Evidence, case: Case) -> bool:
    """Whether a policy is to install the driver there, or the fleet has no policy yet."""
    policy = case.owner(DRIVER)
    return not policy.component.removes_driver if policy else not fleet.policies


def _dkms(fleet: Evidence, case: Case, facts: Facts) -> Iterator[Finding]:
    policy, driver = case.owner(DRIVER), facts.driver
    if not driver.dkms or not _may_want_our_driver(fleet, case):
        return
    if policy and need_of(case.snapshot, policy) is not Need.HOST_MANAGED:
        return
    source = f"package {driver.package}" if driver.package else driver.dkms[0]
    message = f"DKMS owns the driver, {driver.loaded or 'not loaded'} ({source}), so ttfleet leaves it alone"
    if policy and not policy.file:
        message += f"; spec.takeOver moves every DKMS host of {policy} to ttfleet{fleet.git_advice(policy)}"
        yield Finding(case.name, Code.HOST_MANAGED, message, [fleet.shell.edit(policy, {"takeOver": True})])
    else:
        migrate = fleet.shell.rollout(playbook="migrate_dkms", host=case.host.name if case.host else case.name)
        yield Finding(case.name, Code.HOST_MANAGED, f"{message}; migrate it, or set spec.takeOver", [migrate])


def _build(fleet: Evidence, case: Case, facts: Facts) -> Iterator[Finding]:
    policy = case.owner(DRIVER)
    if not _may_want_our_driver(fleet, case) or (policy and need_of(case.snapshot, policy) is Need.HOST_MANAGED):
        return
    if facts.unsupported:
        if policy:
            skip = fleet.shell.kubectl("label", "node", case.name, f"{DRIVER.key('skip')}=true", "--overwrite")
            steps = [skip if case.snapshot.node.in_cluster else fleet.shell.edit(policy)]
            yield Finding(case.name, Code.HOST_UNSUPPORTED, f"{facts.unsupported}; or leave it out of {policy}", steps)
        return
    if case.snapshot.progress.options.install_packages:
        return
    kernels = [] if facts.headers else [facts.kernel]
    kernels += [kernel.release for kernel in facts.driver.newer_kernels if not (kernel.headers or kernel.driver)]
    if kernels:
        packages = [_family(case).headers.format(kernel=kernel) for kernel in kernels]
        message = (
            f"kernel {listing(kernels)} has no headers, so no driver can be built for it: it needs {listing(packages)}"
        )
        yield Finding(case.name, Code.HEADERS_MISSING, message, [install(fleet, case, packages)])
    # A node Job brings its own compilers.
    if case.programs and case.programs.lacking and not _is_left_to_jobs(fleet, case):
        lacking = case.programs.lacking
        message = f"a build for kernel {facts.kernel} needs {' and '.join(dict.fromkeys(lacking.values()))}"
        yield Finding(case.name, Code.COMPILER_MISSING, message, [install(fleet, case, lacking)])


def _tools(fleet: Evidence, case: Case, _: Facts) -> Iterator[Finding]:
    flashes = any(policy.kind == FIRMWARE for policy in case.behind) and not _is_left_to_jobs(fleet, case)
    for name, trouble in case.programs.broken.items() if case.programs else ():
        if "--version failed" in trouble or (flashes and name == "tt-flash"):
            yield Finding(case.name, Code.TOOL_BROKEN, trouble, [reinstall_tools(fleet, case)])


def _setup(fleet: Evidence, case: Case, facts: Facts) -> Iterator[Finding]:
    policy = case.owner(DRIVER)
    if facts.driver.ban and not (policy and policy.component.removes_driver):
        yield Finding(case.name, Code.DRIVER_BLACKLISTED, facts.driver.ban, [fleet.on_host(case, "modprobe", "-c")])
    if facts.hugepages:
        again = fleet.shell.rollout(playbook="bringup", host=case.name)
        message = f"workloads cannot count on hugepages: {facts.hugepages}"
        step = fleet.shell.module(case.host, "ttfleet.tenstorrent.hugepages") if case.host else again
        yield Finding(case.name, Code.HUGEPAGES_UNUSABLE, message, [step])
    if facts.broker:
        message = (
            "tt-device-mcp's broker is installed. It resets chips and reboots the host by itself, with no drain and"
            f" even during a flash; remove it, or set {' and '.join(broker.OPT_OUTS)} in its unit"
        )
        step = fleet.on_host(case, "systemctl", "cat", broker.UNIT)
        yield Finding(case.name, Code.DEVICE_BROKER_INSTALLED, message, [step])


def _is_left_to_jobs(fleet: Evidence, case: Case) -> bool:
    return fleet.has_controller and case.snapshot.node.in_cluster and not fleet.shell.policy_file


def _holders(fleet: Evidence, case: Case, facts: Facts) -> Iterator[Finding]:
    snapshot = case.snapshot
    disrupting = [policy for policy in case.behind if need_of(snapshot, policy) is Need.DISRUPT]
    if snapshot.progress.options.has_hooks and (case.drain or not disrupting):
        return
    if any(policy.upgrade("forceUnload") for policy in disrupting or snapshot.claims.owners):
        return
    if case.drain.awaited_on_host(snapshot) or (facts.slurm and facts.slurm.is_occupied):
        return
    # Outside a cluster, that is how devices are used. Inside one, what is in no pod is out of every drain's reach.
    if not disrupting and not snapshot.node.in_cluster:
        return
    going = {pod.uid for pod in (*case.drain.pods(snapshot).pods, *(pod for pod, _ in case.drain.awaited(snapshot)))}
    staying = {pod.uid: pod for pod in snapshot.pods or () if disrupting and pod.uid not in going}
    is_preparing = any(record.status == node_status.PREPARING for record in case.records.values())

    def is_in_the_way(holder: Holder) -> bool:
        if holder.command == PROBE or (is_preparing and holder.command in _OUR_TOOLS):
            return False
        return holder.pod_uid in staying if holder.pod_uid else holder.pid > 1

    for holder in filter(is_in_the_way, facts.holders):
        pod = staying.get(holder.pod_uid or "")
        message = f"{replace(holder, pod=str(pod) if pod else None)} has a device open, and no drain would stop it"
        if pod:
            advice, step = workloads.send_away(fleet, case, pod)
        else:
            advice = "end it, or name its service in ttfleet_services"
            step = fleet.on_host(case, "kill", str(holder.pid))
        yield Finding(case.name, Code.DEVICE_IN_USE, f"{message}; {advice}", [step])


def _chips(fleet: Evidence, case: Case, facts: Facts) -> Iterator[Finding]:
    slot, flash, firmware = case.snapshot.slot, facts.flash, case.owner(FIRMWARE)
    if flash and flash.needs_rewrite:
        message = f"its last flash did not end well ({flash.message}); do not reboot it until that is written again"
        again = fleet.carry_on(case.name, from_file=not firmware or bool(firmware.file))
        yield Finding(case.name, Code.FLASH_INCOMPLETE, message, [again])
        return
    if facts.devices and not facts.driver.loaded:
        if any(status.reason == Reason.DRIVER_NOT_LOADED for _, status in case.work.settled):
            message = "no driver is loaded, so the chips cannot be read or flashed; load one, or apply a driver policy"
            yield Finding(case.name, Code.DRIVER_NOT_LOADED, message, [fleet.on_host(case, "modprobe", "tenstorrent")])
        return
    troubles = _chip_troubles(case, facts)
    if len(troubles) == 1 and facts.symptoms and not slot:
        message = f"{troubles[0]}; reset it, and if that does not help, reboot the host or see to the board"
        yield Finding(case.name, Code.CHIP_UNHEALTHY, message, [fleet.shell.reset(case.name)])
    elif troubles:
        then = " and uncordon it" if case.snapshot.node.in_cluster and not slot else ""
        message = f"{', and '.join(troubles)}; reboot the host{then}, and if that does not help, see to the board"
        yield Finding(case.name, Code.CHIP_UNHEALTHY, message, reboot(fleet, case))


def _chip_troubles(case: Case, facts: Facts) -> list[str]:
    slot, flash = case.snapshot.slot, facts.flash
    known = [*(slot.bound if slot else ()), *(flash.owed_chips if flash else ()), *facts.firmware]
    expected = still_ours(known, facts.other_cards)
    told = {*facts.bound, *(symptom.address for symptom in facts.symptoms)}
    troubles = [describe(facts)] if facts.symptoms else []
    if lost := sorted(address for address in expected - told if not address.endswith(REMOTE)):
        troubles.append(f"chip {listing(lost)} is gone from the bus")
    if flash and flash.hung and flash.boot_id == facts.boot_id:
        troubles.append("a reset of its chips never returned")
    elif flash and flash.awaits_reboot(facts.boot_id) and not troubles and case.owner(FIRMWARE) in case.behind:
        wrong = [version for version in facts.firmware.values() if version != flash.readback]
        if wrong:
            troubles.append(f"its chips do not run the firmware that was written; see {flash_record.LOG}")
    return troubles


def _firmware(fleet: Evidence, case: Case, facts: Facts) -> Iterator[Finding]:
    for held, status in case.work.settled:
        if status.reason == Reason.INCOMPATIBLE_VERSIONS:
            yield Finding(case.name, Code.INCOMPATIBLE_VERSIONS, status.message, [fleet.shell.edit(held)])
            return
    if unreadable(facts.devices):  # no field of a policy mends that
        return
    policy = case.owner(FIRMWARE)
    # An n300's second chip is unknown until a run asks tt-smi.
    chips = {address: version for address, version in facts.firmware.items() if version or REMOTE not in address}
    if policy and policy in case.behind and facts.bound and (refusal := Firmware(policy).rules.refusal(chips)):
        yield refused(fleet, case, refusal)


def refused(fleet: Evidence, case: Case, refusal: str) -> Finding:
    policy = case.owner(FIRMWARE)
    if policy is None:
        return Finding(case.name, Code.FIRMWARE_REFUSED, refusal, [])
    flasher = {name: True for name in _FLASHER_FIELDS if f"flasher.{name}" in refusal.partition(", and flasher")[0]}
    message = f"{refusal}. That holds for every node of {policy}{fleet.git_advice(policy)}"
    edit = fleet.shell.edit(policy, {"flasher": flasher} if flasher else None)
    return Finding(case.name, Code.FIRMWARE_REFUSED, message, [edit])


def _labels(fleet: Evidence, case: Case, facts: Facts) -> Iterator[Finding]:
    """Version labels that are wrong. Workloads are placed by them; a controller puts right those of its own nodes."""
    firmware = set(facts.firmware.values())
    running = {DRIVER: facts.driver.loaded, FIRMWARE: next(iter(firmware)) if len(firmware) == 1 else None}
    for kind, key in ((DRIVER, KMD_VERSION), (FIRMWARE, FIRMWARE_VERSION)):
        label, version = case.snapshot.node.labels.get(key), running[kind]
        if label and version and label != label_value(version) and not (fleet.leader and case.owner(kind)):
            fix = fleet.shell.kubectl("label", "node", case.name, f"{key}={label_value(version)}", "--overwrite")
            message = f"its label {key} says {label}, but the host runs {version}"
            yield Finding(case.name, Code.VERSION_LABEL_WRONG, message, [fix])
