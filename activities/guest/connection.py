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
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import asyncssh

from fleetmend.activities.errors import Permanent, Transient
from fleetmend.config.ssh import SshSettings

_MOST_JUMPS = 8
_DEFAULT_KNOWN_HOSTS = {
    "UserKnownHostsFile": ["~/.ssh/known_hosts"],
    "GlobalKnownHostsFile": ["/etc/ssh/ssh_known_hosts"],
}


@dataclass(frozen=True)
class Hop:
    host: str
    port: int | None = None
    user: str | None = None
    config_file: Path | None = None
    key_file: Path | None = None
    known_hosts: Path | None = None

    @classmethod
    def of(cls, settings: SshSettings, host: str, user: str | None) -> "Hop":
        return cls(host, settings.port, user, settings.config_file, settings.key_file, settings.known_hosts)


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
    fix = "Check that the VM is up, and that backup.ssh and the firewall let the worker reach it."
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
        arguments, options = await asyncio.to_thread(_resolve, hop)
        jumps = [] if via or not options.tunnel else [_jump(j, hop) for j in str(options.tunnel).split(",")]
    except (OSError, ValueError) as error:
        raise misconfigured(hop.host, str(error)[:200]) from error
    for jump in jumps:
        via = await _open(jump, stack, via, depth + 1)
    if not via and options.proxy_command:
        proxy = _proxy(hop.host, str(options.config.get("ProxyCommand")))
        arguments["sock"] = await stack.enter_async_context(proxy)
    try:
        connection = await asyncssh.connect(**arguments, tunnel=via)
    except (asyncssh.HostKeyNotVerifiable, asyncssh.KeyExchangeFailed) as error:
        # The exchange also fails where the host has no key of the type that is known for it.
        if isinstance(error, asyncssh.KeyExchangeFailed) and "host key" not in error.reason:
            raise misconfigured(hop.host, error.reason[:200]) from error
        name = options.host_key_alias or options.host
        message = f"The host key of {name} is not among the known hosts, or has changed."
        fix = "Confirm the key and add it to backup.ssh.known_hosts. A recreated VM has a new one."
        raise Permanent("ssh_host_key_unknown", message, fix=fix) from error
    except asyncssh.PermissionDenied as error:
        message = f"{hop.host} accepted no key for the user {options.username}."
        fix = "Check backup.ssh.user, and backup.ssh.key_file or the SSH agent."
        raise Permanent("ssh_auth_failed", message, fix=fix) from error
    except ValueError as error:
        raise misconfigured(hop.host, str(error)[:200]) from error
    stack.push_async_callback(connection.wait_closed)
    stack.callback(connection.abort)
    return connection


def _resolve(hop: Hop) -> tuple[dict[str, Any], asyncssh.SSHClientConnectionOptions]:
    """Arguments for `connect`, and what they come to once ssh_config and the keys are read."""
    arguments: dict[str, Any] = {
        "host": hop.host,
        "port": hop.port or (),
        "username": hop.user or (),
        "config": [hop.config_file] if hop.config_file else (),
        "preferred_auth": "publickey",
        "agent_forwarding": False,
        "gss_host": None,
    }
    if hop.key_file:
        try:
            arguments.update(client_keys=asyncssh.load_keypairs([hop.key_file]), agent_path=None)
        except ValueError as error:
            raise ValueError(f"{hop.key_file} is not a private key without a passphrase") from error
    options = asyncssh.SSHClientConnectionOptions(**arguments)
    if hop.known_hosts:
        files = [hop.known_hosts]
    else:
        lists = (cast(list[str], options.config.get(*item)) for item in _DEFAULT_KNOWN_HOSTS.items())
        files = [path for names in lists for name in names if (path := Path(name).expanduser()).is_file()]
    text = "\n".join(file.read_text(errors="replace") for file in files)
    arguments["known_hosts"] = asyncssh.import_known_hosts(text + "\n")
    return arguments, options


def _jump(text: str, target: Hop) -> Hop:
    """As with ssh -J, a jump host's key and known hosts come from ssh_config alone."""
    url = urlsplit("//" + text.strip().removeprefix("ssh://"))
    return Hop(url.hostname or "", url.port, url.username, target.config_file)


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
