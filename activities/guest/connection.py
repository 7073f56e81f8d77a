"""One command over SSH, to a host whose key is known.

Proxies and jump hosts are opened here. Left to itself, asyncssh mixes a proxy's stderr into the SSH stream,
runs it without a shell, and checks no key where ssh_config says `UserKnownHostsFile none`.
"""

import asyncio
import os
import signal
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import cast

import asyncssh

from fleetmend.activities.errors import Permanent, Transient
from fleetmend.activities.guest.hops import Hop, route_to

_MOST_JUMPS = 8


@dataclass(frozen=True)
class Output:
    status: int | None
    """None if the command did not exit by itself."""
    stdout: bytes
    complaint: str


async def run(hop: Hop, command: str, stdin: bytes) -> Output:
    try:
        async with AsyncExitStack() as stack:
            connection = await _open(hop, stack)
            done = await connection.run(command, input=stdin, encoding=None, request_pty=False)
    except (OSError, asyncssh.Error) as error:
        raise unreachable(hop.host, str(error) or type(error).__name__) from error
    status = None if done.exit_signal else done.exit_status
    return Output(status, cast(bytes, done.stdout), _last_line(cast(bytes, done.stderr)))


def unreachable(host: str, cause: str) -> Transient:
    # OpenSSH hangs up without a word if it has no key of a type that we know for it.
    fix = (
        "Check that it is up, that backup.ssh and the firewall let the worker reach it, "
        "and that the known hosts list a key of a type that it has."
    )
    return Transient("guest_unreachable", f"Cannot reach {host} over SSH: {cause.rstrip('.')}.", fix=fix)


def misconfigured(host: str, cause: str) -> Permanent:
    fix = "Correct backup.ssh, or the ssh_config that it reads."
    return Permanent("ssh_config_invalid", f"The SSH settings for {host} are unusable: {cause}.", fix=fix)


async def _open(
    hop: Hop, stack: AsyncExitStack, via: asyncssh.SSHClientConnection | None = None, depth: int = 0
) -> asyncssh.SSHClientConnection:
    if depth > _MOST_JUMPS:
        raise misconfigured(hop.host, "ProxyJump goes round in a circle")
    try:
        route = await asyncio.to_thread(route_to, hop)
    except (OSError, ValueError) as error:
        raise misconfigured(hop.host, str(error)[:200]) from error
    for jump in [] if via else route.jumps:
        via = await _open(jump, stack, via, depth + 1)
    sock = (
        await stack.enter_async_context(_proxy(hop.host, route.proxy_command))
        if route.proxy_command and not via
        else None
    )
    try:
        connection = await asyncssh.connect(**route.arguments, tunnel=via, sock=sock, proxy_command=None)
    except (asyncssh.HostKeyNotVerifiable, asyncssh.KeyExchangeFailed) as error:
        # The exchange also fails where the host has no key of the type that is known for it.
        if isinstance(error, asyncssh.KeyExchangeFailed) and "host key" not in error.reason:
            raise misconfigured(hop.host, error.reason[:200]) from error
        message = f"The host key of {route.key_name} is not among the known hosts, or has changed."
        fix = (
            "Confirm the key and add it to backup.ssh.known_hosts. "
            "VMs that are made with the metadata enable-guest-attributes=TRUE need no entry there."
        )
        raise Permanent("ssh_host_key_unknown", message, fix=fix) from error
    except asyncssh.PermissionDenied as error:
        message = f"{hop.host} accepted no key for the user {route.user}."
        fix = "Check backup.ssh.user, and backup.ssh.key_file or the SSH agent."
        raise Permanent("ssh_auth_failed", message, fix=fix) from error
    except (ValueError, PermissionError) as error:  # from a key that ssh_config names
        raise misconfigured(hop.host, str(error)[:200]) from error
    stack.push_async_callback(connection.wait_closed)
    stack.callback(connection.abort)
    return connection


@asynccontextmanager
async def _proxy(host: str, command: str) -> AsyncIterator[socket.socket]:
    ours, theirs = socket.socketpair()
    with ours, tempfile.TemporaryFile() as stderr:
        with theirs:
            process = await asyncio.create_subprocess_shell(
                command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=stderr, start_new_session=True
            )
        try:
            yield ours
        except (OSError, asyncssh.Error) as error:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 0.5)
            stderr.seek(0)
            cause = f"ProxyCommand failed: {_last_line(stderr.read()) or error}"
            cannot_run = process.returncode in (126, 127)
            raise (misconfigured if cannot_run else unreachable)(host, cause) from error
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2][:200]
