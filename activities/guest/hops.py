"""How a host is reached, by our settings and ssh_config. Where asyncssh reads that unlike OpenSSH, OpenSSH wins."""

import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import asyncssh

from fleetmend.activities.guest.host_keys import PublishedKeys
from fleetmend.config.ssh import SshSettings
from fleetmend.decoding import saved_text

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
    published: PublishedKeys | None = None

    @classmethod
    def of(cls, settings: SshSettings, host: str, user: str | None, published: PublishedKeys | None = None) -> "Hop":
        return cls(host, settings.port, user, settings.config_file, settings.key_file, settings.known_hosts, published)


@dataclass(frozen=True)
class SshRoute:
    arguments: dict[str, Any]
    """For `asyncssh.connect`."""
    user: str
    key_name: str
    """The name under which the host's key is known."""
    jumps: list[Hop]
    proxy_command: str | None


def route_to(hop: Hop) -> SshRoute:
    """Reads files. Raises OSError or ValueError."""
    arguments: dict[str, Any] = {
        "host": hop.host,
        "port": hop.port or (),
        "username": hop.user or (),
        "config": [hop.config_file] if hop.config_file else (),
        "preferred_auth": "publickey",
        "agent_forwarding": False,
        "gss_host": None,
    }
    options = asyncssh.SSHClientConnectionOptions(**arguments, client_keys=None)
    config = dict(options.config.get_options(False))
    if options.config.has_match_final():
        options.update(host=hop.host, reload=True, final=True)
        # The final pass only fills gaps, but for the keys, which add up.
        final = options.config.get_options(False)
        config |= {key: value for key, value in final.items() if key not in config or key == "IdentityFile"}
    key_name = options.host_key_alias or options.host
    arguments |= _client_keys(hop, config) | {"known_hosts": _known_hosts(hop, config, key_name, options.port)}
    way = next((key for key in config if key in ("ProxyJump", "ProxyCommand")), "")
    value = str(config.get(way) or "").lstrip("= \t")
    return SshRoute(
        arguments=arguments,
        user=options.username,
        key_name=key_name,
        jumps=[_jump(jump, hop) for jump in value.split(",")] if value and way == "ProxyJump" else [],
        proxy_command=value if value.lower() not in ("", "none") and way == "ProxyCommand" else None,
    )


def _client_keys(hop: Hop, config: dict[str, object]) -> dict[str, Any]:
    if hop.key_file:
        try:
            return {"client_keys": asyncssh.load_keypairs([hop.key_file]), "agent_path": None}
        except ValueError as error:
            raise ValueError(f"{hop.key_file} is not a private key without a passphrase") from error
    names = cast(list[str], config.get("IdentityFile", []))
    files = _existing(names)
    if names and config.get("IdentitiesOnly"):
        # A public key alone stands for one in the agent.
        files += _existing([f"{name}.pub" for name in names if not _existing([name])])
        if not files:
            raise ValueError("IdentitiesOnly is set, and no IdentityFile exists")
    return {"client_keys": [str(file) for file in files], "ignore_encrypted": True} if names else {}


def _known_hosts(hop: Hop, config: dict[str, object], name: str, port: int) -> asyncssh.SSHKnownHosts:
    names = [name for item in _DEFAULT_KNOWN_HOSTS.items() for name in cast(list[str], config.get(*item))]
    files = [hop.known_hosts] if hop.known_hosts else _existing([name.replace("%d", "~") for name in names])
    listed = "".join(saved_text(file.read_bytes(), "replace") + "\n" for file in files)
    known = asyncssh.import_known_hosts(listed + "\n")
    if hop.published and hop.published.keys and (hop.published.replace_known or not _is_listed(known, name, port)):
        known.load("".join(f"* {key}\n" for key in hop.published.keys))
    return known


def _is_listed(known: asyncssh.SSHKnownHosts, name: str, port: int) -> bool:
    addresses = {""}
    with suppress(OSError):  # behind a proxy it may have no address here
        addresses |= {str(found[4][0]) for found in socket.getaddrinfo(name, port)}
    return any(any(known.match(name, address, None if port == 22 else port)[:2]) for address in addresses)


def _existing(names: list[str]) -> list[Path]:
    return [path for name in names if (path := Path(name).expanduser()).is_file()]


def _jump(text: str, target: Hop) -> Hop:
    """As with ssh -J, a jump host's key and known hosts come from ssh_config alone."""
    url = urlsplit("//" + text.strip().removeprefix("ssh://"))
    return Hop(url.hostname or "", url.port, url.username, target.config_file)
