"""One BMC's HTTPS server."""

import base64
import json
import socketserver
import ssl
import threading
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs, urlsplit

from fleetmend.simulator.metal.host import MetalHost
from fleetmend.simulator.metal.resources import Json, reset_path, resources

USER = "fleetmend"


class BmcServer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, host: MetalHost, tls: ssl.SSLContext) -> None:
        super().__init__(("127.0.0.1", 0), _Redfish)
        self.host = host
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[0.05], name="simulator-bmc", daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return not self.host.bmc_down

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that does not trust us hangs up."""

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Redfish(BaseHTTPRequestHandler):
    server: BmcServer
    timeout = 30

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if self._logs_in():
            skip = int(parse_qs(url.query).get("$skip", ["0"])[0])
            if found := resources(self.server.host, skip).get(url.path.rstrip("/")):
                self._reply(200, found)
            else:
                self._refuse(404, "Base.1.12.ResourceMissingAtURI")

    def do_POST(self) -> None:
        host = self.server.host
        reset_type = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("ResetType")
        if not self._logs_in():
            return
        if self.path != reset_path(host):
            self._refuse(404, "Base.1.12.ResourceMissingAtURI")
        elif reset_type not in host.vendor.reset_types:
            self._refuse(400, "Base.1.12.ActionParameterValueNotInList")
        elif self._happens("times_busy"):
            self._refuse(*host.vendor.busy)
        elif not self._happens("requests_to_drop"):
            host.reset(reset_type)
            host.on_reset(reset_type)
            if not self._happens("replies_to_drop"):
                self._reply(204, None)

    def _happens(self, fault: str) -> bool:
        with self.server.host.lock:
            left: int = getattr(self.server.host, fault)
            setattr(self.server.host, fault, max(left - 1, 0))
        return left > 0

    def _logs_in(self) -> bool:
        host = self.server.host
        right = f"Basic {base64.b64encode(f'{USER}:{host.password}'.encode()).decode()}"
        if self.headers["Authorization"] == right and not host.is_locked_out:
            return True
        host.refused_logins += 1
        self._refuse(host.refuses_with, "Base.1.12.InsufficientPrivilege")
        return False

    def _refuse(self, status: int, message_id: str) -> None:
        details = [{"MessageId": message_id, "Message": "The request was not carried out."}]
        self._reply(status, {"error": {"code": "Base.1.12.GeneralError", "@Message.ExtendedInfo": details}})

    def _reply(self, status: int, body: Json | None) -> None:
        content = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: object) -> None:
        """A line for each request would bury the simulator's own."""
