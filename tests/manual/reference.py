"""The generated pages of docs/reference, from what Ansible, the API server and Helm themselves read."""

import json
import os
import re
import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path

import yaml
from ansible.parsing.plugin_docs import read_docstring
from ansible_collections.ttfleet.tenstorrent.apps._own_ansible import COLLECTION
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.registry import KINDS
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.schema import spec_schema

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "docs/reference"
MARK = "`make docs` writes this page"
CHART = ROOT / "charts/ttfleet"
_MARKUP = re.compile(r"\b(RV|[BCEILMOPUV])\(((?:\\.|[^)\\])*)\)")


@cache
def ansible_docs():
    """By type, such as module or role, and then by full name."""
    command = [sys.executable, "-m", "ansible", "doc", "--metadata-dump", "ttfleet.tenstorrent"]
    environment = {**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(COLLECTION.parents[2])}
    dump = subprocess.check_output(command, stdin=subprocess.DEVNULL, env=environment)
    return {kind: found for kind, found in json.loads(dump)["all"].items() if found and kind != "keyword"}


@cache
def chart_schema():
    return json.loads((CHART / "values.schema.json").read_text())


def pages():
    """By file name."""
    parts = {"Policy fields": ("`crds/`", _policy_fields()), "Chart values": ("`charts/ttfleet`", _chart_values())}
    for kind, found in ansible_docs().items():
        title = f"{kind.title()}s" if kind in ("module", "role") else f"{kind.title()} plugins"
        describe, source = (_role, "`roles/`") if kind == "role" else (_plugin, "`plugins/`")
        parts[title] = source, [block for name in sorted(found) for block in describe(name, found[name])]
    names = {title: f"{title.lower().replace(' ', '-')}.md" for title in parts}
    return {names[title]: _page(title, source, blocks) for title, (source, blocks) in parts.items()}


def _page(title, source, blocks):
    return "\n\n".join(filter(None, [f"# {title}", f"{MARK} from {source}.", *blocks])) + "\n"


def _table(header, rows):
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, *rows)]
    return (
        "\n".join([f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:])])
        if rows
        else ""
    )


def _literal(value):
    return f"`{value if isinstance(value, str) and value else json.dumps(value)}`"


def _one_of(choices):
    return f"One of {', '.join(map(_literal, choices))}." if choices else ""


def _sentences(*parts):
    return " ".join(filter(None, parts))


# Plugins and roles


def _text(description):
    """From Ansible's markup."""

    def convert(found):
        style, text = found[1], re.sub(r"\\(.)", r"\1", found[2])
        label, _, url = text.rpartition(",")
        forms = {"B": f"**{text}**", "I": f"*{text}*", "U": f"<{text}>", "L": f"[{label}]({url.strip()})"}
        return forms.get(style, f"`{text}`")

    lines = [description] if isinstance(description, str) else description or ()
    return _MARKUP.sub(convert, " ".join(" ".join(lines).split()))


def _flat(entries, inner, prefix=""):
    for name, entry in sorted((entries or {}).items()):
        yield prefix + name, entry
        for key in inner:
            yield from _flat(entry.get(key), inner, f"{prefix}{name}.")


def _type(entry):
    return " of ".join(filter(None, (entry.get("type", "str"), entry.get("elements"))))


def _options(noun, options):
    rows = []
    for name, one in _flat(options, ("suboptions", "options")):
        default = "required" if one.get("required") else "" if one.get("default") is None else _literal(one["default"])
        variables = " or ".join(f"`{entry['name']}`" for entry in one.get("env", ()))
        more = _one_of(one.get("choices")), variables and f"Also set by {variables}."
        rows.append((f"`{name}`", _type(one), default, _sentences(_text(one["description"]), *more)))
    return _table((noun, "Type", "Default", "Meaning"), rows)


def _own_part(doc):
    """Ansible's own fragments change with its releases, so they are only named."""
    fragments = read_docstring(doc["filename"])["doc"].get("extends_documentation_fragment", ())
    for name in [fragments] if isinstance(fragments, str) else fragments:
        if not name.startswith("ttfleet."):
            fragment = import_module(f"ansible.plugins.doc_fragments.{name.removeprefix('ansible.builtin.')}")
            theirs = yaml.safe_load(fragment.ModuleDocFragment.DOCUMENTATION)
            options = {key: one for key, one in doc["options"].items() if key not in theirs["options"]}
            notes = [note for note in doc.get("notes", ()) if note not in theirs.get("notes", ())]
            doc = {**doc, "options": options, "notes": [*notes, f"It also takes the options of C({name})."]}
    return doc


def _plugin(name, entry):
    doc, examples = _own_part(entry["doc"]), (entry["examples"] or "").strip()
    results = [
        (f"`{key}`", _type(one), _text(one["description"])) for key, one in _flat(entry["return"], ("contains",))
    ]
    notes = [*map(_text, doc.get("notes", ())), *(f"Needs {_text(one)}." for one in doc.get("requirements", ()))]
    notes += [f"Support for `{key}`: {one['support']}." for key, one in doc.get("attributes", {}).items()]
    return [
        f"## {name}",
        f"{_text(doc['short_description'])}. {_text(doc['description'])}",
        _options("Option", doc.get("options")),
        _table(("Result", "Type", "Meaning"), results),
        "\n".join(f"- {note}" for note in notes),
        examples and f"```yaml\n{examples}\n```",
    ]


def _role(name, entry):
    points = dict(entry["entry_points"])
    main = points.pop("main")
    blocks = [
        f"## {name}",
        _sentences(f"{_text(main['short_description'])}.", _text(main.get("description"))),
        "\n".join(f"- `tasks_from: {key}`: {_text(one['short_description'])}." for key, one in points.items()),
        _options("Variable", main.get("options")),
    ]
    for key, one in points.items():
        if one.get("options") != main.get("options"):
            blocks += [f"With `tasks_from: {key}`:", _options("Variable", one.get("options"))]
    return blocks


# Schemas


def _policy_fields():
    tables = {kind.resource: list(_fields(spec_schema(kind))) for kind in KINDS}
    shared = [row for row in next(iter(tables.values())) if all(row in rows for rows in tables.values())]
    own = {name: [row for row in rows if row not in shared] for name, rows in tables.items()}
    blocks = ["[Policies](policies.md) says how they are matched and carried out. A boolean with no default is false."]
    for title, rows in {"Every kind": shared, **own}.items():
        blocks += [f"## {title}", _table(("Under `spec`", "Type", "Default", "Meaning"), rows)]
    return blocks


def _fields(schema, prefix=""):
    for name, field in schema.get("properties", {}).items():
        items = field.get("items", {})
        inner = {} if field.get("x-kubernetes-map-type") == "atomic" else items or field
        assert "description" in field or "properties" in inner, f"crds: {prefix}{name} has no description"
        if "description" in field:
            kind = field.get("type", "integer or string" if field.get("x-kubernetes-int-or-string") else "any")
            required = "required" if name in schema.get("required", ()) else ""
            least = f"At least {field['minimum']}." if field.get("minimum", 0) > 1 else ""
            most = f"At most {field['maxItems']}." if "maxItems" in field else ""
            meaning = _sentences(field["description"].replace("<", "\\<"), _one_of(field.get("enum")), least, most)
            yield f"`{prefix}{name}`", kind, _literal(field["default"]) if "default" in field else required, meaning
        yield from _fields(inner, f"{prefix}{name}{'[]' if items else ''}.")


def _chart_values():
    rows = list(_values(chart_schema(), yaml.safe_load((CHART / "values.yaml").read_text())))
    return [
        "[The chart](../tasks/chart.md#values) says how they are read.",
        _table(("Value", "Default", "Meaning"), rows),
    ]


def _values(schema, defaults, prefix=""):
    """A value with a description is a row. One without must be a group of them."""
    for name, given in schema["properties"].items():
        default = (defaults or {}).get(name)
        if given.get("$ref", "").endswith("/ignored"):
            continue
        if "description" in given:
            choices = _one_of([one for one in given.get("enum", ()) if isinstance(one, str)])
            shown = "" if default in (None, "") else _literal(default)
            yield (
                f"`{prefix}{name}`",
                shown if len(shown) < 100 else "see `values.yaml`",
                _sentences(given["description"], choices),
            )
        else:
            assert "properties" in given, f"values.schema.json: {prefix}{name} has no description"
            yield from _values(given, default, f"{prefix}{name}.")
