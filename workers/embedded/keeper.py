"""The detached process that owns the server: it starts it, restarts it, and stops it when nobody is left.

It runs by path in the state directory and imports only the standard library, to start fast and stay
small. It inherits the keeper's lock, and writes into that file why it failed.
"""

import contextlib
import ctypes
import fcntl
import http.client
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
USUAL_PORTS = (7233, 8233)
SPARE_PORTS = range(20000, 31000)  # below those that the kernel hands to outgoing connections
RETENTION = f"{30 * 24 * 3600}s"
START_SECONDS = 60
STOP_SECONDS = 0.5  # it lingers over idle connections; what it has acknowledged is on disk already
START_ATTEMPTS = 5
LOG_BYTES = 10_000_000
PR_SET_PDEATHSIG = 1

DATABASE = "temporal.db"
UNFINISHED = "temporal.db.unfinished"
LOG = "temporal.log"
MEMBERS_LOCK = "members.lock"
SERVER_LOCK = "server.lock"


@dataclass(frozen=True)
class Orders:
    command: list[str]
    marker: str
    record: str
    ready_lock: str
    keeper_lock: int


class StartFailed(Exception):
    pass


class Dismissed(Exception):
    pass


def is_free(port: int) -> bool:
    # macOS lets a loopback socket shadow a wildcard one, so there the wildcard is tried too.
    for host in (HOST, "") if sys.platform == "darwin" else (HOST,):
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((host, port))
            except OSError:
                return False
    return True


def claim(ports: tuple[int, int]) -> contextlib.ExitStack | None:
    """Reserve TCP ports against other keepers, by holding the UDP ports of the same numbers."""
    with contextlib.ExitStack() as claims, contextlib.suppress(OSError):
        for port in ports:
            claims.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((HOST, port))
        if all(map(is_free, ports)):
            return claims.pop_all()
    return None


def choose_ports(record: Path) -> tuple[tuple[int, int], contextlib.ExitStack]:
    choices = [USUAL_PORTS, *((port, port + 1000) for port in random.sample(SPARE_PORTS, 100))]
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        last = json.loads(record.read_bytes())
        choices.insert(0, (int(last["address"].split(":")[-1]), int(last["ui_url"].split(":")[-1])))
    for ports in choices:
        if claims := claim(ports):
            return ports, claims
    raise StartFailed(f"no port is free on {HOST}")


def describe_namespace(ui_port: int, name: str) -> Any:
    """Ask through the UI, which asks the server: one answer vouches for both ports."""
    with contextlib.closing(http.client.HTTPConnection(HOST, ui_port, timeout=2)) as ui:
        try:
            ui.request("GET", f"/api/v1/namespaces/{name}")
            answer = json.load(ui.getresponse())
            return answer if answer["namespaceInfo"]["name"] == name else None
        except (OSError, http.client.HTTPException, ValueError, LookupError, TypeError):
            return None


def complaint(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    fatal = [line for line in lines if line.startswith(("Error", "panic"))]
    return (fatal or lines or ["it exited without a word"])[-1][:500]


class Keeper:
    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self.members, self.server_lock, self.ready = (
            os.open(name, os.O_RDWR | os.O_CREAT, 0o600) for name in (MEMBERS_LOCK, SERVER_LOCK, orders.ready_lock)
        )
        self.server: subprocess.Popen[bytes] | None = None
        self.signalled = False

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "signalled", True))
        fcntl.flock(self.server_lock, fcntl.LOCK_EX)
        failures = 0
        while True:
            ports, claims = choose_ports(Path(self.orders.record))
            with claims:
                try:
                    while True:
                        self.serve(ports)
                        failures = 0
                except StartFailed as failure:
                    failures += 1
                    if "address already in use" not in str(failure) or failures == START_ATTEMPTS:
                        raise

    def serve(self, ports: tuple[int, int]) -> None:
        """One life of the server. Returns if it dies after it was ready."""
        try:
            server = self.start(*ports)
            self.publish(server.pid, *ports)
            while server.poll() is None:
                self.pause(0.1)
        finally:
            fcntl.flock(self.ready, fcntl.LOCK_UN)
            self.stop()

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)
        if self.signalled:
            raise Dismissed
        with contextlib.suppress(BlockingIOError):
            # Kept until we exit, so that a newcomer waits rather than join a server that is stopping.
            fcntl.flock(self.members, fcntl.LOCK_EX | fcntl.LOCK_NB)
            raise Dismissed

    def start(self, port: int, ui_port: int) -> subprocess.Popen[bytes]:
        prepare_files()
        with open(LOG, "ab") as log:
            log_start = log.tell()
            self.server = server = subprocess.Popen(
                [*self.orders.command, "--ip", HOST, "--port", str(port), "--ui-port", str(ui_port)],
                stdout=log,
                stderr=log,
                pass_fds=[self.server_lock],
                preexec_fn=self.tie_to_keeper,
            )
        deadline = time.monotonic() + START_SECONDS
        while not (describe_namespace(ui_port, self.orders.marker) and self.keeps_history(port, ui_port)):
            if server.poll() is not None:
                raise StartFailed(complaint(Path(LOG).read_bytes()[log_start:].decode(errors="replace")))
            if time.monotonic() > deadline:
                raise StartFailed(f"it was not ready after {START_SECONDS} s")
            self.pause(0.03)
        Path(UNFINISHED).unlink(missing_ok=True)
        return server

    def tie_to_keeper(self) -> None:
        """Runs in the server's process, before the exec."""
        os.ftruncate(self.server_lock, 0)
        os.pwrite(self.server_lock, str(os.getpid()).encode(), 0)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    def keeps_history(self, port: int, ui_port: int) -> bool:
        """`start-dev` has no flag for retention, and gives one day."""
        default = describe_namespace(ui_port, "default")
        if default and default["config"]["workflowExecutionRetentionTtl"] == RETENTION:
            return True
        update = [self.orders.command[0], "operator", "namespace", "update", "--namespace", "default"]
        update += ["--retention", RETENTION, "--address", f"{HOST}:{port}", "--command-timeout", "10s"]
        return subprocess.run(update, stdout=subprocess.DEVNULL).returncode == 0

    def publish(self, pid: int, port: int, ui_port: int) -> None:
        record = {"address": f"{HOST}:{port}", "ui_url": f"http://{HOST}:{ui_port}"}
        draft = Path(f"{self.orders.record}.new")
        identity = {"marker": self.orders.marker, "pid": pid, "keeper_pid": os.getpid()}
        draft.write_text(json.dumps(record | identity))
        draft.replace(self.orders.record)
        fcntl.flock(self.ready, fcntl.LOCK_EX)

    def stop(self) -> None:
        if self.server is not None:
            self.server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.server.wait(STOP_SECONDS)
            self.server.kill()
            self.server.wait()


def prepare_files() -> None:
    # The server makes its tables only in a new file, so a first start that was cut short is done again.
    if os.path.exists(UNFINISHED) or not os.path.exists(DATABASE):
        Path(UNFINISHED).touch()
        for suffix in ("", "-wal", "-shm", "-journal"):
            with contextlib.suppress(FileNotFoundError):
                os.replace(DATABASE + suffix, f"{DATABASE}.discarded{suffix}")
    if os.path.exists(LOG) and os.path.getsize(LOG) > LOG_BYTES:
        os.replace(LOG, f"{LOG}.old")


def main(orders: Orders) -> None:
    if os.fork():  # so that the member who started us has no child to reap
        os._exit(0)
    try:
        Keeper(orders).run()
    except Dismissed:
        pass
    except Exception as failure:
        os.pwrite(orders.keeper_lock, str(failure).encode(), 0)


if __name__ == "__main__":
    main(Orders(**json.loads(sys.argv[1])))
