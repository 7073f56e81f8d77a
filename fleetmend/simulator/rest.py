"""The HTTP server: a thread for each connection, so that a slow reply holds up nobody else."""

import json
import socket
import socketserver
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, unquote

from fleetmend.simulator import contract
from fleetmend.simulator.api import Call
from fleetmend.simulator.errors import ApiError, Json, injected
from fleetmend.simulator.traffic import Request, Switch, Traffic
from fleetmend.simulator.world import World

Reply = tuple[int, Json]


class RestServer(socketserver.TCPServer):
    allow_reuse_address = True
    request_queue_size = 256

    def __init__(self, world: World, traffic: Traffic, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.port: int = self.server_address[1]
        self.callback_errors: list[Exception] = []
        self._world, self._traffic = world, traffic
        self._closing = threading.Event()
        self._connections: dict[threading.Thread, socket.socket] = {}
        self._thread = threading.Thread(target=self._accept, name="simulator-rest", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        with suppress(OSError):  # wakes the accepting thread, which thus never has to poll
            socket.create_connection(("127.0.0.1", self.port)).close()
        self._thread.join()
        self.server_close()
        for thread, connection in self._connections.items():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()

    def _accept(self) -> None:
        while not self._closing.is_set():
            self.handle_request()

    def process_request(self, request: Any, client_address: Any) -> None:
        def serve() -> None:
            try:
                with suppress(ConnectionError):  # clients are killed on purpose
                    self.finish_request(request, client_address)
            finally:
                self.shutdown_request(request)

        thread = threading.Thread(target=serve, name="simulator-request", daemon=True)
        self._connections = {t: c for t, c in self._connections.items() if t.is_alive()} | {thread: request}
        thread.start()

    def respond(self, verb: str, url: str, content: bytes) -> Reply | None:
        """The reply, or None to drop the connection."""
        path, _, query = url.partition("?")
        if (verb, path) == ("GET", "/simulator/requests"):
            return 200, dict(Counter(request.method for request in self._traffic.requests()))
        method, names = contract.route(verb, path)
        names = {name: unquote(value) for name, value in names.items()}
        request = Request(
            method=method.name if method else "unknown",
            path=path,
            target=names.get("instance"),
            query=dict(parse_qsl(query, keep_blank_values=True)),
            body=_parse(content),
            time=time.time(),
        )
        switches = self._traffic.admit(request)
        if method is None:
            request.status = 404
            return 404, ApiError(404, "notFound", f"{verb} {path} is not a method of this API.").envelope
        return self._play(method, names, request, switches)

    def _play(
        self, method: contract.Method, names: dict[str, str], request: Request, switches: list[Switch]
    ) -> Reply | None:
        spoiler = next((switch for switch in switches if switch.kind == "spoil"), None)
        reply = None
        self._call_back(request, [switch for switch in switches if not switch.after_effect])
        if spoiler is None or spoiler.after_effect:
            reply = self._answer(method, names, request)
        if spoiler and spoiler.error is None:
            reply = None
        elif spoiler and spoiler.error is not None:
            resource = _resource(method, names)
            error = injected(spoiler.error, spoiler.status, method.permission, resource)
            reply = error.status, error.envelope
        request.status = reply[0] if reply else None
        self._call_back(request, [switch for switch in switches if switch.after_effect])
        return None if self._closing.wait(sum(switch.seconds for switch in switches)) else reply

    def _answer(self, method: contract.Method, names: dict[str, str], request: Request) -> Reply:
        try:
            contract.check(method, names, request.query, request.body)
            return 200, Call(self._world, method, names, request.query).answer()
        except ApiError as error:
            return error.status, error.envelope

    def _call_back(self, request: Request, switches: list[Switch]) -> None:
        for switch in switches:
            try:
                switch.callback(request)
            except Exception as error:  # raised when the fleet closes; here it would pass for a lost reply
                self.callback_errors.append(error)


def _resource(method: contract.Method, names: dict[str, str]) -> str:
    """The path up to its last name, which is what a permission applies to."""
    return method.path[: method.path.rindex("}") + 1].format(**names)


def _parse(content: bytes) -> Any:
    try:
        return json.loads(content) if content else None
    except ValueError:
        return content.decode(errors="replace")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: RestServer

    def _handle(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or "Transfer-Encoding" in self.headers:
            self.send_error(411)
            return
        content = self.rfile.read(int(length))
        complete = len(content) == int(length)
        reply = self.server.respond(self.command, self.path, content) if complete else None
        if reply is None:
            self.close_connection = True
            return
        payload = json.dumps(reply[1]).encode()
        self.send_response(reply[0])
        self.send_header("Content-Type", "application/json; charset=UTF-8")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _handle

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are recorded, not logged."""
