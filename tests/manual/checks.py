"""What is wrong with a page: its examples, the names that it gives, and its links."""

import json
import re
from collections import Counter
from functools import cache
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import yaml
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import InputError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.registry import KINDS
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.schema import spec_schema
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy_loader import read_policies
from markdown_it import MarkdownIt

from . import commands
from .reference import ROOT, ansible_docs, chart_schema

PAGES = sorted(
    [*ROOT.glob("*.md"), *(one for top in ("docs", "examples", "roles") for one in ROOT.glob(f"{top}/**/*.md"))]
)
_PRODUCT = ("apps", "charts", "images", "playbooks", "plugins", "roles")
_HERE_DOCUMENT = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?([^\n]*\n)(.*?)^\1$", re.DOTALL | re.MULTILINE)
_markdown = MarkdownIt("commonmark").enable("table")


def problems(page):
    """Each as `line: cause`."""
    found, line = [], 0
    for token in _markdown.parse(page.read_text()):
        line = token.map[0] + 1 if token.map else line
        for part in token.children or [token]:
            found += [f"{line}: {problem}" for problem in _token_problems(part, page)]
    return found


def yaml_problems(text):
    """Whole policies, parts of one, and the chart's values. Other YAML need only be YAML."""
    try:
        documents = [one for one in yaml.safe_load_all(text) if isinstance(one, dict) and one]
    except yaml.YAMLError as error:
        return [" ".join(str(error).split())]
    return [problem for document in documents for problem in _document_problems(document)]


def name_problems(text):
    for name in re.findall(r"(?<!group/)\bttfleet\.tenstorrent\.([a-z]\w*)", text):
        is_plugin = any(f"ttfleet.tenstorrent.{name}" in found for found in ansible_docs().values())
        if not is_plugin and not (ROOT / f"playbooks/{name}.yml").exists():
            yield f"the collection has no {name}"
    starts = "|".join(["ttfleet", "TTFLEET", *(role.name for role in ROOT.glob("roles/*"))])
    for name in re.findall(rf"(?<![\w./-])(?:{starts})_\w+", text):
        if not {name, name.removesuffix("_total")} & _product_words():  # Prometheus adds that to a counter
            yield f"nothing reads or sets {name}"


def _token_problems(token, page):
    if token.type in ("link_open", "image"):
        yield from _link_problems(token.attrs.get("href") or token.attrs["src"], page)
    if token.type in ("code_inline", "fence"):
        yield from name_problems(token.content)
    if token.type == "code_inline":
        yield from commands.problems(token.content, whole=False)
    elif token.type == "fence":
        yield from _block_problems(token.info.strip(), token.content)


def _block_problems(language, text):
    if language in ("yaml", "yml", "json"):
        yield from yaml_problems(text)
    elif language in ("sh", "bash", "shell"):
        for _, _, document in _HERE_DOCUMENT.findall(text):
            yield from yaml_problems(document)
        for line in _HERE_DOCUMENT.sub(r"\2", text).replace("\\\n", " ").splitlines():
            yield from commands.problems(line, whole=True)
    elif not language:
        yield "a block must name its language, so that it can be checked; output is `text`"
    else:
        for line in re.findall(r"(?m)^\$ (.*)", text):
            yield from commands.problems(line, whole=True)


def _document_problems(document):
    if str(document.get("kind")).startswith("Tenstorrent"):
        return _policy_problems(document)
    if document.get("kind") == "HelmRelease":
        return commands.value_problems(document["spec"].get("values"))
    if document.keys() == {"spec"} or "upgradePolicy" in document or "nodeAffinity" in document:
        return min((_part_problems(document.get("spec", document), kind) for kind in KINDS), key=len)
    if "kind" not in document and any(
        document.keys() & spec_schema(kind)["properties"]["upgradePolicy"]["properties"] for kind in KINDS
    ):
        return _document_problems({"upgradePolicy": document})
    if document.keys() & chart_schema()["properties"]:
        return commands.value_problems(document)
    return []


def _part_problems(part, kind):
    spec = {"version": "1.2.3", **({} if "nodeSelector" in part else {"nodeAffinity": {}}), **part}
    head = {"apiVersion": kind.api_version, "kind": kind.resource, "metadata": {"name": "part"}}
    return _policy_problems({**head, "spec": spec})


def _policy_problems(manifest):
    try:
        read_policies(json.dumps(manifest, default=str).encode(), "")
    except InputError as error:
        return [line.partition(": ")[2] for line in str(error).splitlines()]
    return []


def _link_problems(link, page):
    parts = urlsplit(link)
    target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
    if parts.scheme:
        return
    if not target.exists():
        yield f"{link} leads nowhere"
    elif parts.fragment and (target.suffix != ".md" or unquote(parts.fragment) not in _anchors(target)):
        yield f"{target.name} has no heading #{parts.fragment}"


@cache
def _anchors(page):
    """As GitHub makes them."""
    tokens, seen, anchors = _markdown.parse(page.read_text()), Counter(), set()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            slug = re.sub(r"[^\w -]", "", "".join(part.content for part in heading.children).lower()).replace(" ", "-")
            anchors.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return anchors


@cache
def _product_words():
    files = (path for top in _PRODUCT for path in (ROOT / top).rglob("*") if path.is_file())
    return {
        word
        for path in files
        if path.suffix not in (".binpb", ".md", ".pyc")
        for word in re.findall(r"\w+", path.read_text())
    }
