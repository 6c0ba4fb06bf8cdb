"""YAML or JSON as people save it, turned into documents that remember their lines."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from ....module_utils import _urls
from ....module_utils._errors import InputError
from .schema import FieldPath

MAX_BYTES = 8 << 20
MAX_DEPTH = 100  # a chart's output may hold CRDs, and JobSet's nests about 40 deep
MAX_VALUES = 300_000  # with aliases expanded
_HINTS = {
    "\t": "YAML takes no tabs here",
    "\xa0": "there is a no-break space, as a copy from a web page leaves",
    "```": "remove the Markdown fence",
}

_Base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_Base):  # type: ignore[misc]
    """A safe loader for which dates, times of day and a lone = stay text, as in Kubernetes."""

    decrypt: Callable[[str], str] | None = None

    def _whole_number(self, node: yaml.ScalarNode) -> int | str:
        return str(node.value) if ":" in node.value else int(self.construct_yaml_int(node))

    def _vaulted(self, node: yaml.ScalarNode) -> str:
        if not self.decrypt:
            raise _refuse("a !vault value is not taken here", node)
        try:
            return self.decrypt(self.construct_scalar(node))
        except InputError as error:
            raise _refuse(f"this value {error}", node) from None

    def _unknown_tag(self, node: yaml.Node) -> None:
        """Refuse the value without naming its tag, which may be a password that begins with !."""
        raise _refuse("a value has an unknown YAML tag; put quotes around text that begins with !", node)


for _name in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_name}", _Loader.construct_yaml_str)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader._whole_number)
_Loader.add_constructor("!vault", _Loader._vaulted)
_Loader.add_constructor(None, _Loader._unknown_tag)


@dataclass(frozen=True)
class Document:
    value: Any
    node: yaml.Node

    def locate(self, path: FieldPath) -> tuple[int, yaml.Node]:
        """The line and the node of a field, or of its nearest parent that is written out."""
        node, line = self.node, self.node.start_mark.line
        for part in path:
            if isinstance(node, yaml.SequenceNode) and isinstance(part, int):
                node = node.value[part]
                line = node.start_mark.line
                continue
            pairs = node.value if isinstance(node, yaml.MappingNode) else []
            pair = next(((key, value) for key, value in reversed(pairs) if key.value == part), None)
            if not pair:
                break
            node, line = pair[1], pair[0].start_mark.line
        return line + 1, node


def read_documents(
    content: bytes,
    name: str,
    *,
    decrypt: Callable[[str], str] | None = None,
    is_foreign: Callable[[Any], bool] = lambda _: False,
) -> list[Document]:
    """The file's documents, less the empty ones. Raises InputError.

    `decrypt` opens a value tagged !vault. A document that `is_foreign` may repeat a key below its top level.
    """
    if len(content) > MAX_BYTES:
        raise InputError(f"{name}: is larger than the limit of {MAX_BYTES >> 20} MiB")
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        # Files joined with cat keep each part's byte order mark.
        text = content.decode("utf-16" if utf16 else "utf-8-sig").replace("\n\ufeff", "\n")
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise InputError(f"{name}:{line}: is not UTF-8 text; save the file as UTF-8") from None
    try:
        _check_size(text)
        return [document for document in _load(text, decrypt, is_foreign) if document.value is not None]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        nearby = "\n".join(text.splitlines()[max(0, line - 2) : line])
        hints = [hint for culprit, hint in _HINTS.items() if culprit in nearby]
        # Without libyaml, PyYAML quotes an alias or a tag, which may be a password that begins with * or !.
        said = (re.sub(r"(alias|anchor|handle) '.*'", r"\1", part) for part in (error.context, error.problem) if part)
        cause = "; ".join([", ".join(said), *hints])
        raise InputError(f"{name}:{line}: {cause}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{name}: is not valid YAML: {str(error).splitlines()[0]}") from None
    except (ValueError, KeyError, IndexError):  # their text would quote the value
        raise InputError(f"{name}: is not valid YAML: a value is not of the type that its tag or form says") from None


def _load(text: str, decrypt: Callable[[str], str] | None, is_foreign: Callable[[Any], bool]) -> Iterator[Document]:
    loader = _Loader(text)
    loader.decrypt = decrypt
    while loader.check_node():
        node = loader.get_node()
        repeated = list(_repeated_keys(node))  # first, since constructing merges the keys under << in
        value = loader.construct_document(node)
        for mapping, key in repeated:
            if mapping is node or not is_foreign(value):
                hint = "; is a --- missing between two policies?" if key.value == "apiVersion" else ""
                raise _refuse(f"{_urls.shown(key.value)} is given twice{hint}", key)
        yield Document(value, node)


def _refuse(problem: str, where: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=where.start_mark)


def _check_size(text: str) -> None:
    """Refuse text that is too deep or too large. It reads events, before anything recursive sees the text."""
    total, deepest = 0, 0
    anchors: dict[str, tuple[int, int]] = {}
    opened: list[tuple[str | None, int, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _, _ in opened):
                raise _refuse(f"alias *{event.anchor} contains itself", event)
            size, depth = anchors.get(event.anchor or "", (1, 0))
            total, deepest = total + size, max(deepest, len(opened) + depth)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total, deepest))
            total, deepest = total + 1, len(opened)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, deepest_before = opened.pop()
            anchors[anchor or ""] = (total - before, deepest - len(opened))
            deepest = max(deepest, deepest_before)
        else:
            total += 1
        if deepest > MAX_DEPTH:
            raise _refuse(f"nests deeper than the limit of {MAX_DEPTH} levels", event)
        if total > MAX_VALUES:
            raise _refuse(f"holds more than the limit of {MAX_VALUES} values", event)


def _repeated_keys(node: yaml.Node) -> Iterator[tuple[yaml.Node, yaml.Node]]:
    """Each key that is given twice, after the mapping that it is in."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _repeated_keys(item)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    yield node, key
                seen.add(key.value)
            yield from _repeated_keys(value)
