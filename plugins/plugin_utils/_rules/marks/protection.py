"""The marks that keep autoscalers and remediators off a node, which looks idle or broken to them in mid-turn."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ....module_utils._codec import TEXT, Format, Maybe, Named, Struct, UnreadableError
from ..objects.node import Node, Patch

ANNOTATION = "ttfleet.io/protection"
_LABELS = ("remediation.medik8s.io/exclude-from-remediation",)
_ANNOTATIONS = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")


@dataclass(frozen=True)
class _Before:
    """What the marks were before ttfleet set them. None for one that the node did not have."""

    labels: Mapping[str, str | None] = field(default_factory=dict)
    annotations: Mapping[str, str | None] = field(default_factory=dict)


_STORED = Format(Struct(_Before, {"labels": Named(Maybe(TEXT)), "annotations": Named(Maybe(TEXT))}))


def impose(node: Node) -> Patch:
    own = _Before(
        {key: node.labels.get(key) for key in _LABELS}, {key: node.annotations.get(key) for key in _ANNOTATIONS}
    )
    stored = node.annotations.get(ANNOTATION) or _STORED.dumps(own)
    marks = Patch(dict.fromkeys(_LABELS, "true"), {**dict.fromkeys(_ANNOTATIONS, "true"), ANNOTATION: stored})
    return marks.against(node)


def lift(node: Node) -> Patch:
    """Put back what the marks were. Empty if that is not known, since they may be an admin's."""
    try:
        before = _STORED.loads(node.annotations[ANNOTATION], ANNOTATION)
    except (KeyError, UnreadableError):
        return Patch()
    return Patch(
        {key: was for key, was in before.labels.items() if node.labels.get(key) == "true"},
        {
            **{key: was for key, was in before.annotations.items() if node.annotations.get(key) == "true"},
            ANNOTATION: None,
        },
    ).against(node)
