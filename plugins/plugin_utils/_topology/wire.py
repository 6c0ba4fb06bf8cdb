"""The protocol buffers in protos/, which `make protos` compiles into one file."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

COMPILED = Path(__file__).with_name("protos") / "compiled.binpb"


@cache
def pool() -> Any:
    """The descriptor pool, with our files added. It is the default one, which gRPC's health and reflection use."""
    default = descriptor_pool.Default()
    for file in descriptor_pb2.FileDescriptorSet.FromString(COMPILED.read_bytes()).file:
        default.AddSerializedFile(file.SerializeToString())
    return default


def message(name: str) -> Any:
    return message_factory.GetMessageClass(pool().FindMessageTypeByName(name))
