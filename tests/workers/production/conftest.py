"""A front for the real Temporal server that asks for what a production one does."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client

from fleetmend.simulator.nico.certificates import Certificates
from fleetmend.workers.search_attributes import register_search_attributes
from tests.cli.conftest import shell as shell


class Front(grpc.GenericRpcHandler):
    """Like Temporal Cloud, it lets no worker use the operator service."""

    def __init__(self, upstream, folder):
        self.certificates, self.folder = Certificates(folder), folder
        self.keys = None
        self._upstream = grpc.insecure_channel(upstream)
        self._server = grpc.server(ThreadPoolExecutor(200), handlers=[self])
        identity = [(self.certificates.server.key_pem, self.certificates.server.certificate_pem)]
        self.tls, self.mtls = (
            f"127.0.0.1:{self._server.add_secure_port('127.0.0.1:0', credentials)}"
            for credentials in (
                grpc.ssl_server_credentials(identity),
                grpc.ssl_server_credentials(identity, self.certificates.trusted, require_client_auth=True),
            )
        )
        self._server.start()

    def close(self):
        self._server.stop(0).wait()
        self._upstream.close()

    def settings(self, client=None, **tls):
        files = (
            dict(zip(("cert_file", "key_file"), map(str, self.certificates.client(client)), strict=True))
            if client
            else {}
        )
        return {
            "address": self.mtls if client else self.tls,
            "tls": {"ca_file": str(self.certificates.ca_file)} | files | tls,
        }

    def key_file(self, key):
        (path := self.folder / "api-key").write_text(key, newline="")
        return str(path)

    def service(self, call):
        def forward(request, context):
            metadata = {key: value for key, value in call.invocation_metadata if key != "user-agent"}
            if self.keys is not None and metadata.pop("authorization", "").removeprefix("Bearer ") not in self.keys:
                context.abort(grpc.StatusCode.UNAUTHENTICATED, "Request unauthorized.")
            if "OperatorService" in call.method:
                context.abort(grpc.StatusCode.PERMISSION_DENIED, "Request unauthorized.")
            timeout = min(context.time_remaining(), 100)
            answer = self._upstream.unary_unary(call.method).future(request, timeout, tuple(metadata.items()))
            context.add_callback(answer.cancel)
            try:
                return answer.result()
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata())
                context.abort(error.code(), error.details())
            except grpc.FutureCancelledError:
                context.abort(grpc.StatusCode.CANCELLED, "")

        return grpc.unary_unary_rpc_method_handler(forward)


@pytest.fixture
def front(connection, tmp_path):
    front = Front(connection.temporal.service_client.config.target_host, tmp_path / "front")
    yield front
    front.close()


@pytest.fixture
async def namespace(connection):
    """With our search attributes, as its administrator would leave it."""
    name, service = f"fleet-{uuid.uuid4().hex[:8]}", connection.temporal.service_client
    await service.workflow_service.register_namespace(
        RegisterNamespaceRequest(namespace=name, workflow_execution_retention_period={"seconds": 86400})
    )
    await register_search_attributes(Client(service, namespace=name))
    return name
