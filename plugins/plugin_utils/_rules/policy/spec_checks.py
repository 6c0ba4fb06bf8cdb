"""What is wrong with a policy's spec, beyond what its schema can say."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....module_utils import _urls
from ....module_utils._versions import firmware_order
from ..._text import Json
from ..selectors import Requirement, Selector
from . import schema
from .component import Kind
from .health_gates import Gate
from .schema import Problem
from .validation_checks import Check
from .windows import Window

NODE_SELECTORS = ("nodeAffinity", "nodeSelector")
_PULL_POLICIES = ("Always", "IfNotPresent", "Never")


def spec_problems(kind: Kind, spec: Json) -> Iterator[Problem]:
    """What is wrong with a spec that has the right shape."""
    spec = schema.with_defaults(spec, schema.spec_schema(kind))
    upgrade = spec["upgradePolicy"]
    selectors = [name for name in NODE_SELECTORS if name in spec]
    if len(selectors) != 1:
        advice = "nodeSelector is the old name of nodeAffinity" if selectors else "nodeAffinity: {} selects every node"
        yield Problem(("spec",), f"set exactly one of nodeAffinity and nodeSelector; {advice}")
    try:
        path: schema.FieldPath = ("spec", *selectors[:1])
        Selector.from_object(spec[selectors[0]] if selectors else {})
        path = ("spec", "upgradePolicy", "drain", "podSelectorLabel")
        Selector.from_text(upgrade["drain"].get("podSelectorLabel", ""))
        path = ("spec", "upgradePolicy", "drain", "waitForCompletion", "podSelector")
        Selector.from_either(upgrade["drain"].get("waitForCompletion", {}).get("podSelector", ""))
        path = ("spec", "upgradePolicy", "canary", "selector")
        Selector.from_either(upgrade.get("canary", {}).get("selector", ""))
        path = ("spec", "upgradePolicy", "perDomain", "topologyKey")
        if "perDomain" in upgrade:
            Requirement(upgrade["perDomain"]["topologyKey"], "Exists")
        path = ("spec", "upgradePolicy", "groupBy")
        if "groupBy" in upgrade:
            Requirement(upgrade["groupBy"], "Exists")
        for index, window in enumerate(upgrade.get("windows", ())):
            path = ("spec", "upgradePolicy", "windows", index, "timeZone")
            Window.from_object(window)
    except ValueError as error:
        yield Problem(path, str(error))
    yield from _entry_problems(upgrade)
    yield from (Problem(("spec", name), cause) for name, cause in kind.spec_problems(spec))
    wait = upgrade["drain"].get("waitForCompletion", {})
    if wait.get("cancelSlurmJobs") and not wait.get("timeoutSeconds"):
        path = ("spec", "upgradePolicy", "drain", "waitForCompletion", "cancelSlurmJobs")
        yield Problem(path, "needs timeoutSeconds beside it, which says when")
    if spec.get("readbackVersion") and firmware_order(spec["readbackVersion"]) is None:
        yield Problem(("spec", "readbackVersion"), "must be a version such as 19.8.0.0")
    url = schema.text_at(spec, kind.url_field)
    if url and (cause := _location_flaw(url)):
        yield Problem(("spec", *kind.url_field.split(".")), cause)
    block = spec.get(kind.image_block, {})
    if block.get("imagePullPolicy") not in (None, "", *_PULL_POLICIES):
        yield Problem(("spec", kind.image_block, "imagePullPolicy"), f"must be one of {', '.join(_PULL_POLICIES)}")
    if any(map(str.isspace, block.get("image", ""))):
        yield Problem(("spec", kind.image_block, "image"), "must be the name of an image, with no spaces")


def _entry_problems(upgrade: Json) -> Iterator[Problem]:
    for name, entry_class in (("healthGates", Gate), ("validation", Check)):
        for index, entry in enumerate(upgrade.get(name, ())):
            for problem in entry_class(entry).problems():
                yield replace(problem, path=("spec", "upgradePolicy", name, index, *problem.path))


def _location_flaw(url: str) -> str:
    if _urls.is_web(url):
        return _urls.flaw(url)
    is_path = url.startswith(("/", "file:///")) and not (url.startswith("//") and "@" in url)
    return "" if is_path else "must be an http, https or file URL, or an absolute path"
