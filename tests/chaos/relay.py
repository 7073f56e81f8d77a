"""An HTTP server on loopback that passes each request on, and lets the gate hold or spoil it."""

import http.client
import json
import socket
import threading
from collections.abc import Callable
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain

from tests.chaos.gate import AGAIN, DROP, TWICE
from tests.chaos.plan import AFTER, BEFORE

_PASSED_ON = ("Authorization", "Accept", "Content-Type", "User-Agent", "Audit-ID")


def forwarding_to(connect: Callable[[], http.client.HTTPConnection]):
    own = threading.local()

    def forward(verb, url, headers, body):
        if "watch=true" in url.partition("?")[2].split("&"):
            (connection := connect()).request(verb, url, None, headers)
            reply = connection.getresponse()
            return reply.status, _lines(connection, reply)
        if not hasattr(own, "connection"):
            own.connection = connect()
        own.connection.request(verb, url, body or None, headers)
        reply = own.connection.getresponse()
        return reply.status, reply.read()

    return forward


def _lines(connection, reply):
    with closing(connection):
        yield from reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        with suppress(OSError, http.client.HTTPException):  # workers are killed on purpose
            raise


@contextmanager
def relay(gate, forward, classify, refusal):
    """`classify` names a request's machine and write, or gives None. `refusal` is the body for an error status."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def serve(self):
            length = int(self.headers.get("Content-Length", 0))
            if len(body := self.rfile.read(length)) < length:
                return self.hang_up()
            request = self.command, self.path, {k: self.headers[k] for k in _PASSED_ON if k in self.headers}, body
            write = classify(self.command, self.path.partition("?")[0], body)
            if (verdict := write and gate.meet(*write, BEFORE)) is None:
                status, content = forward(*request)
                verdict = gate.meet(*write, AFTER) if write and status < 300 else None
            if verdict == DROP:
                return self.hang_up()
            if verdict == AGAIN:
                status, content = forward(*request)
            elif isinstance(verdict, int):
                status, content = verdict, json.dumps(refusal(verdict)).encode()
            if not isinstance(content, bytes):
                return self.stream(status, content)
            head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nContent-Length: {len(content)}\r\n"
            # As the API server echoes it.
            head += f"Audit-ID: {self.headers['Audit-ID']}\r\n\r\n" if "Audit-ID" in self.headers else "\r\n"
            for _ in range(2 if verdict == TWICE else 1):
                self.wfile.write(head.encode() + content)
            return None

        def stream(self, status, lines):
            head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n"
            self.wfile.write(head.encode())
            with closing(lines):
                for line in chain(lines, [b""]):
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))

        def hang_up(self):
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
