"""Serving and calling the gRPC services of the compiled protocol buffers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc

from ..plugins.module_utils._errors import InputError
from ..plugins.plugin_utils._topology import wire

THREADS = 16


def new_server(services: Mapping[str, object]) -> grpc.Server:
    """A server for `services`, by full name. A method takes a request and a context, and gives the answer's fields."""
    server = grpc.server(ThreadPoolExecutor(THREADS), options=[("grpc.so_reuseport", 0)])
    for name, implementation in services.items():
        methods = wire.pool().FindServiceByName(name).methods
        handlers = {method.name: _handler(method, getattr(implementation, method.name)) for method in methods}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
    return server


@contextmanager
def listening(server: grpc.Server, addresses: Sequence[str]) -> Iterator[None]:
    for address in addresses:
        try:
            server.add_insecure_port(address)
        except RuntimeError:
            raise InputError(f"cannot listen on {address}") from None
    server.start()
    try:
        yield
    finally:
        server.stop(grace=2).wait()


def call(address: str, method: str, *, seconds: float, **fields: Any) -> Any:
    """Call a method by its full name, and return the answer. Raises grpc.RpcError."""
    found = wire.pool().FindMethodByName(method)
    asked, answered = (wire.message(one.full_name) for one in (found.input_type, found.output_type))
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        path = f"/{found.containing_service.full_name}/{found.name}"
        return channel.unary_unary(path, asked.SerializeToString, answered.FromString)(asked(**fields), timeout=seconds)


def _handler(method: Any, function: Any) -> Any:
    asked, answered = (wire.message(one.full_name) for one in (method.input_type, method.output_type))
    handler = grpc.unary_stream_rpc_method_handler if method.server_streaming else grpc.unary_unary_rpc_method_handler
    return handler(function, asked.FromString, lambda fields: bytes(answered(**fields).SerializeToString()))
