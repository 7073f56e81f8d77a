"""Protobuf classes for NICo's gRPC API, from the .proto files here as scripts/nico-schema compiled them.

They live in a private pool, so a program that also loads NICo's generated code gets no clash of names.
The client and the simulator both use this package, so it imports nothing else of ours.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

SERVICE = "forge.Forge"

# Before v0.9. The messages had other names too, but are the same on the wire.
FORMER_NAMES = {
    "ListMachineHealthReports": "ListHealthReportOverrides",
    "InsertMachineHealthReport": "InsertHealthReportOverride",
    "RemoveMachineHealthReport": "RemoveHealthReportOverride",
    "ListRackHealthReports": "ListRackHealthReportOverrides",
}

COMPILED = FileDescriptorSet.FromString((files(__name__) / "compiled.binpb").read_bytes())

_POOL = DescriptorPool()
for _file in COMPILED.file:
    _POOL.Add(_file)

METHODS: Mapping[str, tuple[str, str]] = {
    method.name: (method.input_type.full_name, method.output_type.full_name)
    for method in _POOL.FindServiceByName(SERVICE).methods
}
"""The full names of each method's request and response."""


@cache
def message(full_name: str) -> type[Any]:
    """The class of a message, such as `forge.Machine`."""
    return GetMessageClass(_POOL.FindMessageTypeByName(full_name))
