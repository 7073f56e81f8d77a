"""How a worker reaches a VM over SSH."""

from pathlib import Path

from pydantic import Field

from fleetmend.contracts.base import Input


class SshSettings(Input):
    """What is left unset comes from ssh_config, and then from OpenSSH's defaults."""

    host: str = "{name}"
    """May use {name}, {zone}, {project}, {id}, {internal_ip} and {external_ip}."""
    port: int | None = Field(None, ge=1, le=65535)
    user: str | None = None
    key_file: Path | None = None
    known_hosts: Path | None = None
    config_file: Path | None = None
    """An ssh_config file to read instead of ~/.ssh/config."""
    sudo: bool = False
    """Run the copy through `sudo -n`, to read every user's files and keep their owners."""
