"""`make crds`: each policy's CRD, from its template and the one that they all share."""

import textwrap

from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.registry import KINDS
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.schema import CRD_FOLDER
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import State
from jinja2 import Environment, FileSystemLoader, StrictUndefined


def rendered():
    """Each file's path and text."""
    loader = FileSystemLoader(CRD_FOLDER / "templates")
    environment = Environment(loader=loader, trim_blocks=True, undefined=StrictUndefined)
    environment.filters["nested"] = lambda text, width: textwrap.indent(text, " " * width)
    for kind in KINDS:
        states = [state for state in State if state in kind.states]
        text = environment.get_template(f"{kind.plural}.yaml.j2").render(kind=kind, states=states)
        yield CRD_FOLDER / f"{kind.plural}.yaml", text


if __name__ == "__main__":
    for path, text in rendered():
        path.write_text(text)
