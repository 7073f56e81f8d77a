"""One SSH server for the whole fleet. The user name picks the VM, and only the fleet's own key gets in."""

import asyncio
import os
import signal
import socket
import threading
import warnings
from asyncio.subprocess import PIPE, Process, SubprocessStreamProtocol
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fleetmend.simulator.gce.vm import Vm
from fleetmend.simulator.gce.world import World

with warnings.catch_warnings():
    # asyncssh names DSA types that cryptography has deprecated. No DSA key is used here.
    warnings.filterwarnings("ignore", message="DSA is deprecated")
    import asyncssh

CHUNK = 64 * 1024

SessionHook = Callable[[str, bytes, bool], bool]
"""Takes the VM's name, all of the command's input, and whether the command has run. False hangs up."""


def _key(path: Path) -> asyncssh.SSHKey:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(asyncssh.generate_private_key("ssh-ed25519").export_private_key())
    return asyncssh.read_private_key(path)


def _reachable(vm: Vm) -> bool:
    return vm.status == "RUNNING" and vm.ssh_up


class _Login(asyncssh.SSHServer):
    def __init__(self, world: World, key: asyncssh.SSHKey, connections: set[asyncssh.SSHServerConnection]):
        self._world, self._key, self._connections = world, key, connections
        self._loop = asyncio.get_running_loop()
        self._vm: Vm | None = None

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn
        self._connections.add(conn)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self._connection)
        if self._vm:
            self._vm.guest.hang_ups.discard(self._hang_up)

    def _hang_up(self) -> None:
        with suppress(RuntimeError):  # the server has closed already
            self._loop.call_soon_threadsafe(self._connection.abort)

    def begin_auth(self, username: str) -> bool:
        with self._world.lock:
            self._vm = self._world.vms.get(username)
            if self._vm and _reachable(self._vm):
                self._vm.guest.hang_ups.add(self._hang_up)
            elif self._vm:
                # A VM that is down must look like a network failure, not like a wrong key.
                self._connection.abort()
        return True

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        return self._vm is not None and key.public_data == self._key.public_data


class SshServer:
    def __init__(self, world: World, keys: Path, port: int) -> None:
        self.port = port
        self.key_file = keys / "client_key"
        self.known_hosts = keys / "known_hosts"
        self.environment: dict[str, str] = {}
        self.hook: SessionHook | None = None
        self._host_key_file = keys / "host_key"
        self._world = world
        self._connections: set[asyncssh.SSHServerConnection] = set()
        self._sessions: set[asyncio.Task[object]] = set()

    @property
    def host_keys(self) -> dict[str, str]:
        kind, key = _key(self._host_key_file).export_public_key().decode().split()[:2]
        return {kind: key}

    def open(self) -> None:
        host_key, client_key = _key(self._host_key_file), _key(self.key_file)
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self.known_hosts.write_bytes(f"[127.0.0.1]:{self.port} ".encode() + host_key.export_public_key())
        ready = threading.Event()
        serve = self._serve(listener, host_key, client_key, ready)
        self._thread = threading.Thread(target=asyncio.run, args=(serve,), name="simulator-ssh", daemon=True)
        self._thread.start()
        ready.wait()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    async def _serve(
        self,
        listener: socket.socket,
        host_key: asyncssh.SSHKey,
        client_key: asyncssh.SSHKey,
        ready: threading.Event,
    ) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        try:
            server = await asyncssh.listen(
                sock=listener,
                server_factory=lambda: _Login(self._world, client_key, self._connections),
                server_host_keys=[host_key],
                process_factory=self._session,
                encoding=None,
                gss_host=None,
                allow_pty=False,
                agent_forwarding=False,
            )
        finally:
            ready.set()
        await self._closing.wait()
        server.close()
        for connection in list(self._connections):
            connection.abort()
        with self._world.lock:
            for vm in self._world.vms.values():
                vm.guest.halt()
        if self._sessions:
            await asyncio.wait(self._sessions, timeout=2)
        await server.wait_closed()

    async def _session(self, session: asyncssh.SSHServerProcess[bytes]) -> None:
        hook, given = self.hook, b""
        if hook:
            with suppress(OSError, asyncssh.Error):
                given = await session.stdin.read()
            if not await _passes(hook, session, given, has_run=False):
                return
        with self._world.lock:
            vm = self._world.vms[session.get_extra_info("username")]
            if self._closing.is_set() or not _reachable(vm):
                session.channel.get_connection().abort()
                return
            vm.ssh_commands.append(session.command or "")
            environment, boot = vm.guest.log_in(vm.name) | self.environment, vm.guest.boots
        if task := asyncio.current_task():
            self._sessions.add(task)
            task.add_done_callback(self._sessions.discard)
        transport, protocol = await self._loop.subprocess_exec(
            lambda: SubprocessStreamProtocol(CHUNK, self._loop),
            "/bin/sh",
            *(("-c", session.command) if session.command else ()),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env=environment,
            cwd=vm.guest.home,
            start_new_session=True,
        )
        try:
            with self._world.lock:
                if vm.guest.boots != boot:  # the VM stopped while the shell was starting
                    with suppress(ProcessLookupError):
                        os.killpg(transport.get_pid(), signal.SIGKILL)
            shell = Process(transport, protocol, self._loop)
            await (_relay_whole(session, shell, given, hook) if hook else _relay(session, shell))
        finally:
            transport.close()


async def _passes(hook: SessionHook, session: asyncssh.SSHServerProcess[bytes], given: bytes, *, has_run: bool) -> bool:
    name, connection = session.get_extra_info("username"), session.get_extra_info("connection")
    if name is None:  # the client has gone
        return False
    if not (passes := await asyncio.to_thread(hook, name, given, has_run)):
        connection.abort()
    return passes and session.get_extra_info("username") is not None


async def _relay_whole(
    session: asyncssh.SSHServerProcess[bytes], shell: Process, given: bytes, hook: SessionHook
) -> None:
    output, complaint = await shell.communicate(given)
    if await _passes(hook, session, given, has_run=True):
        with suppress(OSError, asyncssh.Error):
            session.stdout.write(output)
            session.stderr.write(complaint)
        _exit(session, await shell.wait())


async def _relay(session: asyncssh.SSHServerProcess[bytes], shell: Process) -> None:
    assert shell.stdin
    assert shell.stdout
    assert shell.stderr
    feeding = asyncio.create_task(_feed(session.stdin, shell.stdin))
    try:
        # Like sshd, stay until the output is closed, also by children that were not properly detached.
        await asyncio.gather(_forward(shell.stdout, session.stdout), _forward(shell.stderr, session.stderr))
        status = await shell.wait()
    finally:
        feeding.cancel()
    _exit(session, status)


def _exit(session: asyncssh.SSHServerProcess[bytes], status: int) -> None:
    with suppress(OSError):
        if status < 0:
            session.exit_with_signal(signal.Signals(-status).name.removeprefix("SIG"))
        else:
            session.exit(status)


async def _feed(source: asyncssh.SSHReader[bytes], sink: asyncio.StreamWriter) -> None:
    with suppress(OSError, asyncssh.Error, asyncssh.SignalReceived, asyncssh.BreakReceived):
        while data := await source.read(CHUNK):
            sink.write(data)
            await sink.drain()
    sink.close()


async def _forward(source: asyncio.StreamReader, sink: asyncssh.SSHWriter[bytes]) -> None:
    while data := await source.read(CHUNK):
        with suppress(OSError, asyncssh.Error):  # the command outlives a client that has gone
            sink.write(data)
            await sink.drain()
