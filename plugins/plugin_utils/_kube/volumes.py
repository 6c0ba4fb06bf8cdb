"""VolumeAttachments that have outlived their pods. A reboot under one can corrupt the volume."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .._rules.objects.pods import Pod
from .client import Client

PATH = "/apis/storage.k8s.io/v1/volumeattachments"


@dataclass(frozen=True)
class Attachment:
    name: str
    uid: str
    volume: str

    def __str__(self) -> str:
        return f"volume {self.volume} (VolumeAttachment {self.name})"


def idle(client: Client, node: str, pods: Iterable[Pod]) -> list[Attachment]:
    """The node's attachments whose volume none of its pods uses."""
    attachments = [
        Attachment(
            one["metadata"]["name"], one["metadata"]["uid"], one["spec"]["source"].get("persistentVolumeName", "")
        )
        for one in client.items(PATH)
        if one["spec"]["nodeName"] == node
    ]
    if not attachments:
        return []
    claims = {(pod.namespace, claim) for pod in pods if not pod.finished for claim in pod.volume_claims}
    stored = (client.get(f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}") for namespace, name in claims)
    used = {claim["spec"].get("volumeName") for claim in stored if claim}
    # Nothing says which pod an inline volume belongs to, so it counts as used.
    return [attachment for attachment in attachments if attachment.volume and attachment.volume not in used]


def force_detach(client: Client, attachment: Attachment) -> None:
    path, same = f"{PATH}/{attachment.name}", {"uid": attachment.uid}
    client.call_unless((404, 409), "DELETE", path, {"preconditions": same})
    client.call_unless((404, 409, 422), "PATCH", path, {"metadata": {**same, "finalizers": None}})
