"""The gRPC server. It takes every method as bytes, so that one which is not served is still recorded."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc

from fleetmend.nico_schema import FORMER_NAMES, METHODS, SERVICE, message
from fleetmend.simulator.nico import wire
from fleetmend.simulator.nico.certificates import Certificates, is_admin
from fleetmend.simulator.nico.errors import Refusal, forbidden
from fleetmend.simulator.nico.reads import READS
from fleetmend.simulator.nico.relays import RELAYS
from fleetmend.simulator.nico.traffic import Dropped, Request, Traffic
from fleetmend.simulator.nico.world import World
from fleetmend.simulator.nico.writes import WRITES

HANDLERS = READS | RELAYS | WRITES
_PRESENT_NAMES = {former: name for name, former in FORMER_NAMES.items()}
_AFTER_V09 = {"ListNVLinkDomainHealthReports", "NmxcBrowse", "ListNvlinkNmxcEndpoints"}
_LACKING = {
    "v0.8": {*_AFTER_V09, *FORMER_NAMES},
    "v0.9": {*_AFTER_V09, "ListRackHealthReportOverrides"},
    "older": {"ListNVLinkDomainHealthReports", "NmxmBrowse", "ListRackHealthReportOverrides"},
    "newer": {"NmxmBrowse", "ListRackHealthReportOverrides"},
}


class GrpcServer(grpc.GenericRpcHandler):
    def __init__(self, world: World, traffic: Traffic, certificates: Certificates | None) -> None:
        self._world, self._traffic, self._certificates = world, traffic, certificates
        self._threads = ThreadPoolExecutor(16, thread_name_prefix="simulator-nico")
        self._server = grpc.server(self._threads, handlers=[self], options=[("grpc.so_reuseport", 0)])
        if certificates is None:
            self.port = self._server.add_insecure_port("127.0.0.1:0")
        else:
            # Asked at every handshake, so that the certificate can expire while the site runs.
            current = partial(_configuration, certificates)
            credentials = grpc.dynamic_ssl_server_credentials(current(), current, require_client_authentication=True)
            self.port = self._server.add_secure_port("127.0.0.1:0", credentials)
        self._server.start()

    def close(self) -> None:
        self._server.stop(None).wait()
        self._threads.shutdown()

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any]":
        method = handler_call_details.method.removeprefix(f"/{SERVICE}/")
        return grpc.unary_unary_rpc_method_handler(partial(self._answer, method))

    def _answer(self, called: str, raw: bytes, context: grpc.ServicerContext) -> bytes:
        method = _PRESENT_NAMES.get(called, called)
        request = Request(method, message(METHODS[method][0]).FromString(raw) if method in HANDLERS else raw)
        try:
            return self._traffic.serve(request, lambda: self._carry_out(called, request, context))
        except Refusal as refusal:
            context.abort(refusal.code, refusal.details)
        except Dropped:
            context.abort(grpc.StatusCode.UNAVAILABLE, "Socket closed")

    def _carry_out(self, called: str, request: Request, context: grpc.ServicerContext) -> bytes:
        method = request.method
        # NICo checks its table of permissions first, so a method that it lacks is forbidden, not unimplemented.
        if method not in HANDLERS or called in _LACKING[self._world.layout]:
            raise forbidden()
        if self._certificates and method != "Version":
            presented: Any = context.auth_context()["x509_pem_cert"]  # a list of bytes, whatever the stubs say
            if not any(map(is_admin, presented)):
                raise forbidden()
        with self._world.lock:
            reply = HANDLERS[method](self._world, request.request)
        return reply if isinstance(reply, bytes) else wire.encode(METHODS[method][1], reply)


def _configuration(certificates: Certificates) -> grpc.ServerCertificateConfiguration:
    pair = certificates.server.key_pem, certificates.server.certificate_pem
    return grpc.ssl_server_certificate_configuration([pair], certificates.trusted)
