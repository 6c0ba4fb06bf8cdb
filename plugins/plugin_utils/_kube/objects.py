"""Objects of any kind, found through the API server's discovery."""

from __future__ import annotations

from itertools import islice
from urllib.parse import quote

from ...module_utils._errors import FleetError
from .._rules.selectors import Selector
from .._text import Json
from .client import Client

MOST_OBJECTS = 10_000


def find(client: Client, target: Json) -> list[Json]:
    """The objects that `target` names: by apiVersion and kind, a name or a selector, and perhaps a namespace."""
    version, kind, name = target["apiVersion"], target["kind"], target.get("name")
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    served = (client.get(root, attempts=1) or {}).get("resources", ())
    resource = next((entry for entry in served if entry["kind"] == kind and "/" not in entry["name"]), None)
    if resource is None:
        raise FleetError(f"the cluster has no kind {kind} in {version}")
    namespace = target.get("namespace") if resource["namespaced"] else None
    path = f"{root}/namespaces/{namespace}/{resource['name']}" if namespace else f"{root}/{resource['name']}"
    if name and (namespace or not resource["namespaced"]):
        stored = client.get(f"{path}/{quote(name, safe='')}", attempts=1)
        return [stored] if stored else []
    if name:
        items = client.items(path, fieldSelector=f"metadata.name={name}")
    else:
        items = client.items(path, labelSelector=Selector.from_either(target["selector"]).as_text())
    found = list(islice(items, MOST_OBJECTS + 1))
    if len(found) > MOST_OBJECTS:
        raise FleetError(f"its selector matches more than {MOST_OBJECTS} objects")
    return found
