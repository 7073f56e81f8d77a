"""Servers that say exactly what a test tells them to, for replies that the simulator would never give."""

import contextlib
import inspect
import json
import os
import threading
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, duration_pb2, empty_pb2, json_format, timestamp_pb2
from google.protobuf.message_factory import GetMessageClass

from fleetmend.activities.providers.nico.client import Nico
from fleetmend.config.nico import NicoSettings
from fleetmend.nico_schema import METHODS, SERVICE, message

MACHINE = "fm100ht4v4mce2qstjnl8970nnj3ie6ecek4mtjn27pea4kre5gsa49jg0g"
INSTANCE = "6f1d2c3a-0000-4000-8000-000000000001"
DOMAIN = "6f1d2c3a-0000-4000-8000-0000000000d1"


def soon():
    return datetime.now(UTC) + timedelta(minutes=2)


async def failure(call, kind, reason):
    """The error of a call, which must be of exactly this kind: Denied is a Permanent too."""
    with pytest.raises(kind) as raised:
        await call
    assert (type(raised.value), raised.value.reason) == (kind, reason), raised.value.message
    assert raised.value.fix
    return raised.value


def connected(timeout=20, **settings):
    return contextlib.aclosing(_Closable(NicoSettings(**settings), timeout, speedup=30_000))


class _Closable(Nico):
    aclose = Nico.close


class Status(Exception):
    """A reply that is a gRPC error: its code's name, and its text."""


class Script(dict):
    """By method: a reply as protobuf JSON or as bytes, a Status, or a function from the request to one of those."""

    def __init__(self, classes):
        super().__init__(Version={}, FindMachineIds={})
        self.classes = classes
        self.heard = []

    def requests(self, method):
        return [request for name, request in self.heard if name == method]

    def handler(self, method):
        async def handle(raw, context):
            asked, answered = map(self.classes, METHODS[method])
            request = json_format.MessageToDict(asked.FromString(raw), preserving_proto_field_name=True)
            self.heard.append((method, request))
            reply = self[method](request) if callable(self[method]) else self[method]
            reply = await reply if inspect.isawaitable(reply) else reply
            if isinstance(reply, Status):
                await context.abort(grpc.StatusCode[reply.args[0]], reply.args[1])
            return reply if isinstance(reply, bytes) else json_format.ParseDict(reply, answered()).SerializeToString()

        return grpc.unary_unary_rpc_method_handler(handle)


@contextlib.asynccontextmanager
async def scripted_nico(classes=message):
    script, server = Script(classes), grpc.aio.server()
    handlers = {method: script.handler(method) for method in METHODS}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
    script.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    script.stop = lambda: server.stop(None)
    await server.start()
    try:
        yield script
    finally:
        await script.stop()


@contextlib.contextmanager
def scripted_http():
    """`pages` maps a path to a status and a body. A status of None hangs up."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            server.heard.append((self.command, self.path, self.headers["Authorization"]))
            status, body = server.pages[self.path.partition("?")[0]]
            if status:
                self.send_response_only(status)
                self.end_headers()
                self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        do_GET = do_DELETE = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.heard, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@cache
def contract():
    folder = os.environ.get("FLEETMEND_REFERENCE_DATA")
    if not folder:
        pytest.skip("set FLEETMEND_REFERENCE_DATA to the folder that holds nico-grpc-contract.json")
    return json.loads(Path(folder, "nico-grpc-contract.json").read_text())


@cache
def contract_classes():
    """Like our `message`, but with every field of NICo's own contract, and none of our .proto files."""
    pool, standard = descriptor_pool.DescriptorPool(), (duration_pb2, empty_pb2, timestamp_pb2)
    for module in standard:
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    needs = [module.DESCRIPTOR.name for module in standard]
    for package in ("common", "health", "machine_discovery", "forge"):
        file = descriptor_pb2.FileDescriptorProto(name=package, package=package, syntax="proto3", dependency=needs)
        parents = {package: file}
        for name, described in sorted(contract()["messages"].items()):
            if described["package"] == package:
                parent, _, short = name.rpartition(".")
                parents[name] = (file.message_type if parent == package else parents[parent].nested_type).add(
                    name=short
                )
                _add_fields(parents[name], described["fields"])
        for name, described in contract()["enums"].items():
            if described["package"] == package:
                parent, _, short = name.rpartition(".")
                values = described["values"] | described.get("later_values", {})
                parents[parent].enum_type.add(name=short, value=[{"name": k, "number": n} for k, n in values.items()])
        pool.Add(file)
        needs.append(package)
    return lambda name: GetMessageClass(pool.FindMessageTypeByName(name))


def _add_fields(parent, fields):
    for field in fields:
        scalar = field["kind"] == "scalar"
        added = parent.field.add(
            name=field["name"],
            number=field["number"],
            type=f"TYPE_{field['type' if scalar else 'kind'].upper()}",
            type_name=None if scalar else f".{field['type']}",
            label="LABEL_REPEATED" if field["label"] == "repeated" else "LABEL_OPTIONAL",
        )
        if field["label"] == "optional" or "oneof" in field:
            # On the wire, all that either means is that a zero is sent.
            added.oneof_index = len(parent.oneof_decl)
            parent.oneof_decl.add(name=f"_{field['name']}")
