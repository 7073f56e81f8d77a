import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Inbox:
    """A webhook on loopback. `messages` are the bodies that it accepted, and `attempts` all that it was sent."""

    def __init__(self):
        self.messages, self.attempts, self.paths = [], [], []
        self.secret = f"s3cret{uuid.uuid4().hex[:20]}"
        self._status, self._failures_left = 200, 0
        self._lock, self._answering = threading.Lock(), threading.Event()
        self._answering.set()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.inbox = self
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}/{self.secret}"

    def events(self):
        return [message["event"] for message in self.messages]

    def fail(self, status=500, times=float("inf")):
        self._status, self._failures_left = status, times

    def hang(self):
        self._answering.clear()

    def recover(self):
        """Answers again. What it was hanging on is dropped."""
        self._failures_left = 0
        self._answering.set()

    def receive(self, path, body):
        with self._lock:
            answering = self._answering.is_set()
            self.paths.append(path)
            self.attempts.append(body)
            if answering and self._failures_left:
                self._failures_left -= 1
                return self._status
            if answering:
                self.messages.append(body)
                return 200
        self._answering.wait()
        return None

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.recover()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """A worker that is stopped hangs up."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if status := self.server.inbox.receive(self.path, body):
            # Real services quote the path in their errors too.
            reply = b"ok" if status == 200 else f"Cannot POST {self.path}".encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply)))
            if 300 <= status < 400:
                self.send_header("Location", f"{self.path}/moved")
            self.end_headers()
            self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def inbox():
    with Inbox() as inbox:
        yield inbox
